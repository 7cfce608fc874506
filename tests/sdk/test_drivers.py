"""psycopg, SQLAlchemy, ADBC, polars and DuckDB's ATTACH, each the real one."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import date, timedelta, timezone
from decimal import Decimal
from importlib.resources import files

import adbc_driver_postgresql.dbapi as adbc
import duckdb
import polars
import psycopg
import pytest
import sqlalchemy

from harness import DEADLINE_SECONDS
from warehouse import (
    COLUMNS,
    END,
    FILTERED,
    IN_RANGE,
    LARGE,
    START,
    TABLES,
    assert_large,
    columns_as,
    march,
    parsed,
)


@pytest.fixture
def connection(warehouse):
    with psycopg.connect(warehouse.url()) as connection:
        yield connection


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg_reads_a_named_cursor_in_pieces(connection, binary):
    with connection.cursor("large", binary=binary) as large:
        large.execute(LARGE)
        assert [column.type_display for column in large.description] == [
            "int4",
            "text",
            "timestamptz",
        ]
        rows = [large.fetchone(), *large.fetchmany(2)]
        assert len(rows) == 3
        # The session goes on while a cursor is open.
        with connection.cursor("few", binary=binary) as few:
            few.execute(
                "SELECT distinct_id, timestamp, properties FROM events"
                " WHERE timestamp >= %s AND timestamp < %s ORDER BY timestamp",
                [START, END],
            )
            few.scroll(1)
            assert few.fetchall() == IN_RANGE[1:]
        large.itersize = 10_000
        assert_large([*rows, *large])
    with pytest.raises(psycopg.errors.InvalidCursorName):
        connection.execute("FETCH 1 FROM large")


@pytest.mark.parametrize("form", ["text", "binary"])
def test_psycopg_copies_rows_out(connection, form):
    def copied(query, types):
        with connection.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT {form})") as copy:
            copy.set_types(types)
            return list(copy.rows())

    assert copied(FILTERED, ["text", "timestamptz", "jsonb"]) == IN_RANGE
    mixed = (
        "SELECT properties->>'note', (properties->>'total')::numeric, warnings, timestamp::date"
        " FROM events WHERE distinct_id IN ('dee', 'fay') ORDER BY timestamp"
    )
    assert copied(mixed, ["text", "numeric", "text[]", "date"]) == [
        (None, Decimal("19.99"), [], date(2026, 3, 2)),
        ('a\t"b",\n\\c', None, [], date(2026, 3, 3)),
    ]
    assert_large(copied(LARGE, ["int4", "text", "timestamptz"]))


def test_psycopg_copies_csv_out(connection):
    def copied(statement):
        with connection.cursor().copy(statement) as copy:
            return b"".join(copy).decode()

    query = (
        "SELECT timestamp, properties->>'note' AS note, '' AS empty FROM events"
        " WHERE distinct_id IN ('dee', 'fay') ORDER BY 1"
    )
    assert copied(f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)") == (
        "timestamp,note,empty\n"
        '2026-03-02 12:00:00.5+00,,""\n'
        '2026-03-03 08:00:00+00,"a\t""b"",\n\\c",""\n'
    )
    header, *rows = csv.reader(io.StringIO(copied("COPY events TO STDOUT WITH CSV HEADER")))
    assert (header, len(rows)) == (list(COLUMNS), 10)


def test_psycopg_cancels_a_query_and_goes_on(connection):
    endless = (
        "SELECT count(*) FROM generate_series(1, 1000000) AS a, generate_series(1, 1000000) AS b"
        " WHERE (a + b) % 7 = 3"
    )
    with ThreadPoolExecutor() as pool:
        running = pool.submit(connection.execute, endless)
        # A request that overtakes the query cancels nothing.
        for _ in range(DEADLINE_SECONDS * 2):
            if wait([running], timeout=0.5).done:
                break
            connection.cancel_safe()
        # A timeout has the same code.
        with pytest.raises(psycopg.errors.QueryCanceled, match="user request"):
            running.result()
    with pytest.raises(psycopg.errors.InFailedSqlTransaction):
        connection.execute("SELECT 1")
    connection.rollback()
    assert connection.execute(FILTERED).fetchall() == IN_RANGE


@pytest.mark.parametrize("way", ["SET", "options", "PGTZ"])
def test_psycopg_counts_days_in_the_zone_of_the_session(warehouse, way, monkeypatch):
    if way == "PGTZ":
        monkeypatch.setenv("PGTZ", "Europe/Berlin")
    options = "-c TimeZone=Europe/Berlin" if way == "options" else None
    with psycopg.connect(warehouse.url(), options=options, autocommit=True) as connection:
        if way == "SET":
            connection.execute("SET TIME ZONE 'Europe/Berlin'")
        assert connection.info.parameter_status("TimeZone") == "Europe/Berlin"
        assert connection.execute("SHOW TIME ZONE").fetchall() == [("Europe/Berlin",)]
        days = (
            "SELECT timestamp::date, count(*), min(timestamp)::text FROM events"
            " WHERE timestamp >= '2026-03-02' AND timestamp < '2026-03-04' GROUP BY 1 ORDER BY 1"
        )
        assert connection.execute(days).fetchall() == [
            (date(2026, 3, 2), 3, "2026-03-02 00:59:59.999999+01"),
            (date(2026, 3, 3), 2, "2026-03-03 00:30:00+01"),
        ]
        [first] = connection.execute("SELECT min(timestamp) FROM events").fetchone()
        assert (first, first.utcoffset()) == (march(1, 10), timedelta(hours=1))
        connection.execute("RESET TIME ZONE")
        initial = "UTC" if way == "SET" else "Europe/Berlin"
        assert connection.info.parameter_status("TimeZone") == initial


def test_sqlalchemy_reflects_and_streams(warehouse):
    engine = sqlalchemy.create_engine(warehouse.url("postgresql+psycopg"))
    assert sorted(sqlalchemy.inspect(engine).get_table_names()) == TABLES
    events = sqlalchemy.Table("events", sqlalchemy.MetaData(), autoload_with=engine)
    assert [(column.name, column.type.compile(engine.dialect)) for column in events.c] == (
        columns_as("TEXT", "TIMESTAMP WITH TIME ZONE", "JSONB", "TEXT[]", "BIGINT")
    )
    with engine.connect().execution_options(stream_results=True) as connection:
        query = (
            sqlalchemy.select(events.c.distinct_id, events.c.timestamp, events.c.properties)
            .where(events.c.timestamp >= START, events.c.timestamp < END)
            .order_by(events.c.timestamp)
        )
        assert connection.execute(query).all() == IN_RANGE
        pro = query.where(events.c.properties["plan"].astext == "pro")
        assert connection.scalars(pro).all() == ["dee", "eve", "fay"]
        result = connection.execute(sqlalchemy.text(LARGE))
        assert isinstance(result.cursor, psycopg.ServerCursor)
        assert_large(result)
    engine.dispose()


def test_adbc_lists_objects_and_streams_batches(warehouse):
    with adbc.connect(warehouse.url()) as connection, connection.cursor() as cursor:
        objects = connection.adbc_get_objects(catalog_filter=warehouse.database)
        [catalog] = objects.read_all().to_pylist()
        [schema] = catalog["catalog_db_schemas"]
        tables = {table["table_name"]: table for table in schema["db_schema_tables"]}
        assert (schema["db_schema_name"], sorted(tables)) == ("public", TABLES)
        listed = tables["events"]["table_columns"]
        assert {column["column_name"]: column["xdbc_type_name"] for column in listed} == COLUMNS
        fields = connection.adbc_get_table_schema("events")
        assert [(field.name, str(field.type)) for field in fields] == columns_as(
            "string",
            "timestamp[us, tz=UTC]",
            "extension<arrow.json>",
            "list<item: string>",
            "int64",
        )

        cursor.execute(FILTERED)
        assert parsed(cursor.fetchall()) == IN_RANGE
        cursor.execute(
            "SELECT distinct_id, timestamp, properties FROM events"
            " WHERE timestamp >= $1 AND timestamp < $2 ORDER BY timestamp",
            [START, END],
        )
        assert parsed(cursor.fetchall()) == IN_RANGE

        cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": "65536"})
        cursor.execute(LARGE)
        batches = list(cursor.fetch_record_batch())
        assert len(batches) > 1
        assert_large(
            row for it in batches for row in zip(it[0].tolist(), it[1].tolist(), strict=True)
        )


@pytest.mark.parametrize("engine", ["connectorx", "adbc"])
def test_polars_reads_frames(warehouse, engine):
    def read(query):
        return polars.read_database_uri(query, warehouse.url(), engine=engine)

    tables = read("SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'")
    assert sorted(tables["table_name"]) == TABLES
    columns = read(
        "SELECT column_name, udt_name FROM information_schema.columns"
        " WHERE table_name = 'events' ORDER BY ordinal_position"
    )
    assert columns.rows() == list(COLUMNS.items())
    frame = read(FILTERED.replace("distinct_id, timestamp, properties", "*"))
    assert frame.columns == list(COLUMNS)
    assert frame.schema["warnings"] == polars.List(polars.String)
    assert frame.schema["reference_data_version"] == polars.Int64
    assert parsed(frame.select("distinct_id", "timestamp", "properties").rows()) == IN_RANGE
    assert_large(read(LARGE).select("n", "distinct_id").rows())


def test_duckdb_attaches(warehouse):
    wheel = files("duckdb_extension_postgres_scanner")
    extension = wheel / f"extensions/v{duckdb.__version__}/postgres_scanner.duckdb_extension"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as duck:

        def rows(query, *values):
            return duck.execute(query, values).fetchall()

        duck.execute(f"LOAD '{extension}'")
        duck.execute(f"ATTACH '{warehouse.url()}' AS weir (TYPE postgres, READ_ONLY)")
        duck.execute("USE weir.public")
        assert [name for (name,) in rows("SHOW TABLES")] == TABLES
        assert [row[:2] for row in rows("DESCRIBE events")] == columns_as(
            "VARCHAR", "TIMESTAMP WITH TIME ZONE", "VARCHAR", "VARCHAR[]", "BIGINT"
        )
        # DuckDB needs pytz to give Python a time with a zone.
        found = rows(
            "SELECT distinct_id, make_timestamp(epoch_us(timestamp)), properties, warnings"
            " FROM events WHERE timestamp >= ? AND timestamp < ? ORDER BY timestamp",
            START,
            END,
        )
        assert [
            (user, at.replace(tzinfo=timezone.utc), json.loads(properties), warnings)
            for user, at, properties, warnings in found
        ] == [(*event, []) for event in IN_RANGE]
        assert rows("SELECT count(*) FROM events") == [(10,)]
        assert rows("SELECT count(*) FROM events WHERE distinct_id IN ('ann', 'zoë')") == [(2,)]
        assert_large(rows("SELECT n, distinct_id FROM postgres_query('weir', ?)", LARGE))
