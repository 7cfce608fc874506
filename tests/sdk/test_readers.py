"""psql, pandas and JDBC, each with a read token."""

import os
import subprocess
from datetime import datetime, timezone
from pathlib import Path

import pandas
import psycopg
import pytest
import sqlalchemy

from harness import DEADLINE_SECONDS, ENVIRONMENT
from warehouse import TABLES

GROUP_COLUMNS = ["project", "group_type", "group_key", "properties", "created_at"]
AT = datetime(2026, 3, 1, 10, tzinfo=timezone.utc)


@pytest.fixture
def token(weir):
    rows = weir.directory / "rows.csv"
    weir.run("project", "create", "blog")
    for project, users in [("default", ["ann", "zoë"]), ("blog", ["stranger"])]:
        rows.write_text(
            "event,distinct_id,timestamp,total\n"
            + "".join(f"paid,{user},{AT},2.5\n" for user in users)
        )
        weir.run("import", rows, "--project", project)
    return weir.run("token", "create", "bi", "--project", "default")[0]


def output_of(command, **variables):
    done = subprocess.run(
        command,
        env=ENVIRONMENT | variables,
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
    )
    return done.stdout.splitlines() + done.stderr.splitlines()


def test_psql_lists_the_tables_and_runs_queries(weir, token):
    def psql(line):
        return output_of(
            ["psql", "-XAt", "-h", "127.0.0.1", "-p", str(weir.postgres_port), "-c", line],
            PGPASSWORD=token,
        )

    assert [line.split("|")[1] for line in psql(r"\dt")] == TABLES
    assert [line.split("|")[0] for line in psql(r"\d groups")] == GROUP_COLUMNS
    query = "SELECT distinct_id, timestamp, properties->'total', warnings FROM events ORDER BY 1"
    assert psql(query) == [f"{user}|2026-03-01 10:00:00+00|2.5|{{}}" for user in ["ann", "zoë"]]
    assert psql(r"\d groups")[3].split("|")[:2] == ["properties", "jsonb"]
    assert psql("SELECT properties FROM events LIMIT 1") == ['{"total":2.5}']
    assert "read-only" in psql("DELETE FROM events")[0]


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_reads_through_psycopg_with_and_without_sqlalchemy(weir, token):
    address = f"reader:{token}@127.0.0.1:{weir.postgres_port}/weir"
    engine = sqlalchemy.create_engine(f"postgresql+psycopg://{address}")
    assert sorted(sqlalchemy.inspect(engine).get_table_names()) == TABLES
    assert list(pandas.read_sql_table("groups", engine)) == GROUP_COLUMNS
    query = (
        "SELECT distinct_id, min(timestamp) AS at, sum((properties->>'total')::float8) AS total"
        " FROM events WHERE event = %(event)s AND timestamp >= %(at)s"
        " AND distinct_id = ANY(%(users)s) GROUP BY 1 ORDER BY 1 LIMIT %(limit)s"
    )
    values = {"event": "paid", "at": AT, "users": ["ann", "zoë", "stranger"], "limit": 9}
    with psycopg.connect(f"postgresql://{address}") as connection:
        for source in [connection, engine]:
            frame = pandas.read_sql(query, source, params=values)
            assert frame.values.tolist() == [["ann", AT, 2.5], ["zoë", AT, 2.5]]
        [person] = connection.execute("SELECT min(person_id) FROM events").fetchone()
        typed = (
            "SELECT properties->>%s, row_number() OVER (), properties FROM events"
            " WHERE person_id = %s AND timestamp::date = ANY(%s)"
        )
        row = connection.execute(typed, ["total", person, [AT.date()]]).fetchone()
        assert repr(row) == repr(("2.5", 1, {"total": 2.5}))
        listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'"
        assert sorted(pandas.read_sql(listed, connection)["table_name"]) == TABLES
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            connection.execute("DROP TABLE events")


def test_jdbc_lists_tables_and_columns_and_runs_a_prepared_query(weir, token):
    url = f"jdbc:postgresql://127.0.0.1:{weir.postgres_port}/weir"
    program = Path(__file__).with_name("Reader.java")
    lines = output_of(
        [
            "java",
            "-Dfile.encoding=UTF-8",
            "-Dstdout.encoding=UTF-8",
            "-cp",
            os.environ["SDK_JDBC"],
            program,
            url,
            token,
        ]
    )
    rows = "ann 2026-03-01T10:00:00Z 2.5;zoë 2026-03-01T10:00:00Z 2.5;"
    assert [line.strip() for line in lines] == [
        " ".join(TABLES),
        " ".join(GROUP_COLUMNS),
        *[rows] * 7,
        "25006",
    ]
