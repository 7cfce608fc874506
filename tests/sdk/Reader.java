import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Timestamp;

/** What a BI tool does through JDBC. Takes a URL and a token, and prints a line for each step. */
class Reader {
    public static void main(String[] arguments) throws SQLException {
        var connection = DriverManager.getConnection(arguments[0], "reader", arguments[1]);
        var catalog = connection.getMetaData();
        print(catalog.getTables(null, "public", "%", new String[] {"TABLE", "VIEW"}), "TABLE_NAME");
        print(catalog.getColumns(null, "public", "groups", "%"), "COLUMN_NAME");
        if (catalog.getPrimaryKeys(null, "public", "events").next()
            || catalog.getImportedKeys(null, "public", "events").next()
            || catalog.getIndexInfo(null, "public", "events", false, true).next()
            || !catalog.getTypeInfo().next()) {
            throw new AssertionError("there are types, and no keys");
        }
        var span = connection.createStatement().executeQuery("SELECT max(timestamp) - min(timestamp) FROM events");
        span.next();
        span.getObject(1);

        connection.setAutoCommit(false);
        connection.setReadOnly(true);
        var query = connection.prepareStatement(
            "SELECT distinct_id, timestamp, (properties->>'total')::float8 AS total FROM events"
                + " WHERE event = ? AND timestamp > ? AND length(event) > ? ORDER BY 1");
        query.setFetchSize(1);
        // From the fifth run on, the driver names the statement and asks for binary values.
        for (int run = 1; run <= 7; run++) {
            query.setString(1, "paid");
            query.setTimestamp(2, new Timestamp(0));
            query.setInt(3, 1);
            var line = new StringBuilder();
            for (var rows = query.executeQuery(); rows.next();) {
                line.append(rows.getString(1) + " " + rows.getTimestamp(2).toInstant() + " " + rows.getDouble(3) + ";");
            }
            System.out.println(line);
        }
        try {
            connection.createStatement().execute("DELETE FROM events");
        } catch (SQLException refusal) {
            System.out.println(refusal.getSQLState());
        }
        connection.close();
    }

    static void print(ResultSet rows, String column) throws SQLException {
        while (rows.next()) {
            System.out.print(rows.getString(column) + " ");
        }
        System.out.println();
    }
}
