import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.sql.Array;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.OffsetDateTime;
import java.util.Arrays;
import java.util.StringJoiner;

/**
 * Lends the JDBC driver to a test. Each line of input is a call and its arguments, URL-encoded, and
 * gets a line of JSON: a list of the labels, the types and then the rows, or the text of an error.
 */
class Replay {
    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        Connection connection = null;
        for (String line; (line = input.readLine()) != null;) {
            var words = Arrays.stream(line.split(" "))
                .map(word -> URLDecoder.decode(word, StandardCharsets.UTF_8))
                .toArray(String[]::new);
            var answer = "[[], []]";
            try {
                if (words[0].equals("connect")) {
                    if (connection != null) {
                        connection.close();
                    }
                    connection = DriverManager.getConnection(words[1], words[2], words[3]);
                } else {
                    try (var rows = call(connection, words)) {
                        answer = rows == null ? answer : json(rows);
                    }
                }
            } catch (SQLException error) {
                answer = quoted(error.getSQLState() + " " + error.getMessage());
            }
            System.out.println(answer);
        }
    }

    static ResultSet call(Connection connection, String[] words) throws SQLException {
        var catalog = connection.getMetaData();
        switch (words[0]) {
            case "execute": return execute(connection, words);
            case "getCatalogs": return catalog.getCatalogs();
            case "getSchemas": return catalog.getSchemas();
            case "getTypeInfo": return catalog.getTypeInfo();
            case "getTables": return catalog.getTables(null, "public", "%", new String[] {"TABLE", "VIEW"});
            case "getColumns": return catalog.getColumns(null, "public", words[1], "%");
            case "getPrimaryKeys": return catalog.getPrimaryKeys(null, "public", words[1]);
            case "getImportedKeys": return catalog.getImportedKeys(null, "public", words[1]);
            case "getIndexInfo": return catalog.getIndexInfo(null, "public", words[1], false, true);
            case "getSQLKeywords": catalog.getSQLKeywords(); break;
            case "getTransactionIsolation": connection.getTransactionIsolation(); break;
            case "setTransactionIsolation": connection.setTransactionIsolation(Integer.parseInt(words[1])); break;
            case "setReadOnly": connection.setReadOnly(Boolean.parseBoolean(words[1])); break;
            case "setAutoCommit": connection.setAutoCommit(Boolean.parseBoolean(words[1])); break;
            case "isValid":
                if (!connection.isValid(60)) {
                    throw new SQLException("the connection is not valid");
                }
                break;
            default: throw new IllegalArgumentException(words[0]);
        }
        return null;
    }

    static ResultSet execute(Connection connection, String[] words) throws SQLException {
        var statement = connection.prepareStatement(words[1]);
        // It takes effect in a transaction, where the driver reads a portal in pieces.
        statement.setFetchSize(500);
        for (int at = 2; at < words.length; at++) {
            var typed = words[at].split(":", 2);
            statement.setObject(at - 1, switch (typed[0]) {
                case "int" -> Long.valueOf(typed[1]);
                case "datetime" -> OffsetDateTime.parse(typed[1].replace(' ', 'T'));
                default -> typed[1];
            });
        }
        return statement.execute() ? statement.getResultSet() : null;
    }

    static String json(ResultSet rows) throws SQLException {
        var columns = rows.getMetaData();
        var labels = list();
        var types = list();
        for (int at = 1; at <= columns.getColumnCount(); at++) {
            labels.add(quoted(columns.getColumnLabel(at)));
            // For a column of a table, this makes the driver ask the catalog.
            types.add(quoted(columns.getColumnTypeName(at)));
        }
        var all = list().add(labels.toString()).add(types.toString());
        while (rows.next()) {
            var row = list();
            for (int at = 1; at <= columns.getColumnCount(); at++) {
                // So does taking an array apart.
                if (rows.getObject(at) instanceof Array array) {
                    array.getBaseTypeName();
                }
                row.add(quoted(rows.getString(at)));
            }
            all.add(row.toString());
        }
        return all.toString();
    }

    static StringJoiner list() {
        return new StringJoiner(",", "[", "]");
    }

    static String quoted(String text) {
        if (text == null) {
            return "null";
        }
        var json = new StringBuilder("\"");
        for (char c : text.toCharArray()) {
            if (c < ' ' || c > '~' || c == '"' || c == '\\') {
                json.append("\\u").append(Integer.toHexString(0x10000 | c), 1, 5);
            } else {
                json.append(c);
            }
        }
        return json.append('"').toString();
    }
}
