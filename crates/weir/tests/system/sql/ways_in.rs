//! The same answers and errors by `weir sql`, the HTTP API and exports, and what Weir adds to PostgreSQL.

use arrow::array::RecordBatchReader;
use arrow::util::display::array_value_to_string;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::json;

use crate::harness::*;

/// Of 5, 19.99 and 20, around midnight in Berlin.
fn with_orders() -> Weir {
    let weir = Weir::start();
    let order = |(time, more): (&str, &str)| {
        event("paid", &format!(r#","timestamp":"2026-03-{time}Z","properties":{{{more}}}"#))
    };
    weir.send(
        &[
            ("01T22:30:00", r#""total":5,"n":1e3,"odd":"n/a","o":{"b": 1,"a":[1.50]}"#),
            ("01T23:30:00", r#""total":19.99,"odd":"7","nul":"a\u0000b""#),
            ("02T10:00:00", r#""total":20,"odd":null"#),
        ]
        .map(order),
    );
    weir.accounts();
    weir
}

#[test]
fn the_zone_of_a_query_decides_its_days_by_every_way_in() {
    let weir = with_orders();
    let query = "SELECT timestamp::date AS day, sum((properties->>'total')::numeric), min(timestamp) FROM events GROUP BY 1 ORDER BY 1";
    let local = "day,sum,min\n2026-03-01,5,2026-03-01T23:30:00+01:00\n2026-03-02,39.99,2026-03-02T00:30:00+01:00\n";
    let zoned = ["--format", "csv", "--timezone", "Europe/Berlin"];
    assert_eq!(weir.cli(&[&["sql", query][..], &zoned].concat()), local);
    assert_eq!(weir.cli(&[&["export", "--query", query][..], &zoned].concat()), local);
    assert!(
        weir.cli(&["sql", query, "--format", "csv"])
            .contains("2026-03-01,24.99,2026-03-01T22:30:00Z")
    );

    let token = weir.cli(&["token", "create", "bi"]);
    let headers = [
        ("authorization", &*format!("Bearer {}", token.trim())),
        ("content-type", "application/json"),
    ];
    let body = json!({"sql": query, "timezone": "Europe/Berlin"}).to_string();
    let answer =
        request("POST", &format!("{}/api/sql", weir.admin_url), &headers, body.as_bytes()).unwrap();
    assert!(
        answer.text.contains(r#"["2026-03-02",39.99,"2026-03-02T00:30:00+01:00"]"#),
        "{}",
        answer.text
    );
    weir.assert_fails(&["sql", "SELECT 1", "--timezone", "+02:00"], "could be east or west");
    weir.assert_fails(
        &["sql", "SELECT 1", "--timezone", "Berlin"],
        "Use a name such as Europe/Berlin",
    );
}

#[test]
fn parquet_keeps_every_digit_of_a_numeric_and_gives_a_local_time_no_zone() {
    let weir = with_orders();
    let query = "SELECT sum(total), avg(total), min(timestamp AT TIME ZONE 'Asia/Tokyo'), 'NaN'::numeric \
                 FROM (SELECT timestamp, (properties->>'total')::numeric AS total FROM events) AS orders";
    weir.cli(&["export", "sums.parquet", "--query", query]);
    let file = std::fs::File::open(weir.path("sums.parquet")).unwrap();
    let mut reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap();
    let types =
        Vec::from_iter(reader.schema().fields().iter().map(|it| it.data_type().to_string()));
    assert_eq!(types, ["Decimal128(38, 2)", "Decimal128(38, 16)", "Timestamp(µs)", "Utf8"]);
    let batch = reader.next().unwrap().unwrap();
    let values =
        Vec::from_iter(batch.columns().iter().map(|it| array_value_to_string(it, 0).unwrap()));
    assert_eq!(values, ["44.99", "14.9966666666666667", "2026-03-02T07:30:00", "NaN"]);

    let late = "SELECT repeat('x', 1000000), CASE WHEN n < 9 THEN 1 ELSE 1e-30 END AS fine FROM generate_series(1, 9) AS n";
    weir.assert_fails(&["export", "late.parquet", "--query", late], "`fine` does not fit");
}

#[test]
fn what_postgresql_has_no_answer_to_gets_the_plain_one() {
    let weir = with_orders();
    for (select, expected) in [
        (
            "count(*) FILTER (WHERE properties->'total' > 10), count(*) FILTER (WHERE properties->'total' > 10.0)",
            json!([2, 2]),
        ),
        (
            "sum(properties->'total'), sum((properties->'total')::int), round(avg((properties->>'total')::double), 2)::text",
            json!([44.99, 45, "15.00"]),
        ),
        (
            "sum(try_cast(properties->>'odd' AS int)), count((properties->'odd')::int) FILTER (WHERE properties->'odd' = 'null')",
            json!([7, 0]),
        ),
        (
            "max(properties->>'n'), max(properties->>'nul'), count(*) FILTER (WHERE properties LIKE '%\"b\": 1,\"a\"%')",
            json!(["1e3", "a\0b", 1]),
        ),
        (
            "max(json_get_str(properties, 'odd')), max(json_get_int(properties, 'total')), max(json_get_float(properties, 'o', 'a', 0))",
            json!(["n/a", 20, 1.5]),
        ),
        (
            "max(json_get_json(properties, 'o')), max(json_length(properties, 'o')), max(json_object_keys(properties, 'o'))",
            json!([r#"{"b": 1,"a":[1.50]}"#, 2, ["b", "a"]]),
        ),
        (
            "min(to_local_time(timestamp AT TIME ZONE 'Europe/Berlin')), 'NaN'::float, '-inf'::float, 2::float",
            json!(["2026-03-01T23:30:00", null, "-Infinity", 2.0]),
        ),
    ] {
        assert_eq!(
            weir.values(&format!("SELECT {select} FROM events")),
            json!([expected]),
            "{select}"
        );
    }
    let stored =
        weir.values("SELECT DISTINCT ON (event) properties FROM events ORDER BY event, timestamp");
    assert!(
        text(&stored[0][0])
            .starts_with(r#"{"total":5,"n":1e3,"odd":"n/a","o":{"b": 1,"a":[1.50]}"#),
        "{stored}"
    );
}

#[test]
fn an_error_is_one_line_with_its_place_and_its_fix() {
    let weir = with_orders();
    for (query, expected) in [
        (
            "SELECT sum(properties->>'total') FROM events",
            "Write (properties->>'total')::numeric (line 1, column 8)",
        ),
        (
            "SELECT 1 FROM events\nWHERE properties->>'total' > 10",
            "Write (properties->>'total')::numeric (line 2, column 7)",
        ),
        ("SELECT 1 FROM events WHERE properties->'odd' = 'n/a'", "take it with ->> and not ->"),
        ("SELECT 1 FROM events WHERE event = \"paid\"", "Text is written 'paid'"),
        ("SELECT total FROM events", "A property is properties->>'total' (line 1, column 8)"),
        ("SELECT distinctId FROM events", "Perhaps you meant \"distinct_id\""),
        (
            "SELECT event, count(*) FROM events",
            "column \"event\" must appear in the GROUP BY clause",
        ),
        (
            "SELECT (properties->>'odd')::int FROM events",
            "\"n/a\". try_cast(x AS integer) gives null for such a value (line 1, column 9)",
        ),
        ("SELECT 2147483647 + length(event) FROM events", "integer out of range"),
        ("SELECT (properties->>'total')::int FROM events", "Cast to numeric"),
        ("SELECT properties->>'total'::numeric FROM events", "write (properties->>'key')::type"),
        ("SELECT properties.plan FROM events", "A property is properties->>'key'"),
        ("SELECT count(*) AS n FROM events HAVING n > 1", "repeat its expression"),
        ("SELECT date_trunc(day, timestamp) FROM events", "written 'day'"),
        ("SELECT now() - 7", "Write interval '7 days'"),
        ("SELECT median(1)", "Write percentile_cont(0.5) WITHIN GROUP (ORDER BY x)"),
        ("SELECT * FROM event", "The tables are event_counts"),
        ("SELECT event, FROM events", "at \"FROM\": expected an expression (line 1, column 15)"),
        ("SELECT 'a' ~ '(a)\\1'", "a back reference in a regular expression is not supported"),
        ("SET TIME ZONE 'Europe/Berlin'", "use --timezone"),
    ] {
        let output = weir.run(&["sql", query]);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && said.lines().count() == 1 && said.contains(expected),
            "{query}: {said}"
        );
    }
}

#[test]
fn a_time_that_a_broken_clock_claims_fails_no_query() {
    let weir = Weir::start();
    let times = ["0000-06-01T00:00:00Z", "9999-12-31T23:00:00Z"];
    weir.send(&times.map(|time| event("e", &format!(r#","timestamp":"{time}""#))));
    weir.accounts();
    assert_eq!(
        weir.values("SELECT DISTINCT ON (1) client_timestamp FROM events ORDER BY 1"),
        json!(times.map(|it| [it]))
    );
}

/// The columns of a view are declared for the catalog, and must be those that its query gives.
#[test]
fn the_catalog_has_the_columns_that_each_table_gives() {
    let weir = Weir::start();
    for table in weir.sql("SHOW TABLES") {
        let name = text(&table["table_name"]);
        let columns = weir.cli(&["sql", &format!("DESCRIBE {name}"), "--format", "csv"]);
        let columns =
            Vec::from_iter(columns.lines().skip(1).map(|it| Vec::from_iter(it.split(','))));
        let header = weir.cli(&["sql", &format!("SELECT * FROM {name}"), "--format", "csv"]);
        assert_eq!(header.trim(), Vec::from_iter(columns.iter().map(|it| it[0])).join(","));
        let types =
            Vec::from_iter(columns.iter().map(|it| format!("pg_typeof({})", it[0]))).join(", ");
        let found =
            weir.values(&format!("SELECT {types} FROM (SELECT) AS one LEFT JOIN {name} ON false"));
        assert_eq!(found, json!([Vec::from_iter(columns.iter().map(|it| it[1]))]), "{name}");
    }
}
