"""DuckDB reads what `weir export` writes, and agrees with `weir sql`."""

import json

import duckdb
import pytest

READERS = {
    "parquet": "read_parquet(?)",
    "ndjson.gz": "read_json(?)",
    "csv": "read_csv(?, types = {'distinct_id': 'VARCHAR'})",
}
# The same for both, once each has its own way to say microseconds.
SUMMARY = """
    SELECT event, count(*) AS events, count(DISTINCT person_id) AS persons,
        min(distinct_id) AS least_id, max({micros}) AS latest,
        sum(CAST(properties->>'n' AS BIGINT)) AS total, max(properties->>'note') AS note
    FROM {table} GROUP BY event ORDER BY event
"""


def import_rows(weir):
    rows = [
        {
            "event": ["paid", "seen", 'a "b",\nc'][n % 3],
            "distinct_id": f"00{n % 7}",
            "timestamp": f"2026-03-01T10:{n % 60:02}:00.{n:06}Z",
            "n": 2**53 + n,
            "note": f"Zoë;{n}\n",
        }
        for n in range(500)
    ]
    rows.append(rows[0] | {"event": "$identify", "$anon_distinct_id": "001"})
    path = weir.directory / "rows.json"
    path.write_text(json.dumps(rows))
    weir.run("import", path)


def duck(query, path):
    config = {"autoinstall_known_extensions": False}
    return duckdb.connect(config=config).execute(query, [str(path)]).fetchall()


@pytest.mark.parametrize("ending", READERS)
def test_events(weir, ending):
    import_rows(weir)
    path = weir.directory / f"events.{ending}"
    weir.run("export", path)
    query = SUMMARY.format(micros="epoch_us(timestamp)", table="events")
    ours = [tuple(json.loads(row).values()) for row in weir.run("sql", "--format", "json", query)]
    micros = "epoch_us(CAST(timestamp AS TIMESTAMPTZ))"
    assert duck(SUMMARY.format(micros=micros, table=READERS[ending]), path) == ours
    assert [row[1:3] for row in ours] == [(1, 1), (166, 6), (167, 6), (167, 6)]


def test_a_query_keeps_its_types(weir):
    path = weir.directory / "query.parquet"
    values = {
        "-1::bigint": ("BIGINT", "-1"),
        "0.5::float": ("DOUBLE", "0.5"),
        "CAST('12345678901234567.89' AS DECIMAL(20, 2))": ("DECIMAL(20,2)", "12345678901234567.89"),
        "'007'": ("VARCHAR", "007"),
        "true": ("BOOLEAN", "true"),
        "CAST('2026-03-01' AS DATE)": ("DATE", "2026-03-01"),
        "ARRAY[1::bigint, NULL]": ("BIGINT[]", "[1, NULL]"),
        "CAST(NULL AS INT)": ("INTEGER", None),
    }
    columns = ", ".join(f"{value} AS c{n}" for n, value in enumerate(values))
    weir.run("export", path, "--query", f"SELECT {columns}")
    for n, expected in enumerate(values.values()):
        query = f"SELECT typeof(c{n}), CAST(c{n} AS VARCHAR) FROM read_parquet(?)"
        assert duck(query, path) == [expected]
