"""Metabase, DBeaver and Grafana are in none of the registries that these tests install from.

So their statements are replayed. Those of the first two go through the real JDBC driver, which adds
its own as it does for them.
"""

import json
import os
import subprocess
from collections import namedtuple
from decimal import Decimal
from urllib.parse import quote

import psycopg
import pytest

from harness import DEADLINE_SECONDS, started
from warehouse import (
    BY_DAY,
    CLIENTS,
    COLUMNS,
    END,
    EVENTS,
    IN_RANGE,
    LARGE,
    START,
    TABLES,
    assert_large,
    columns_as,
)

READ_UNCOMMITTED = 1


class Answer(namedtuple("Answer", ["labels", "types", "rows"])):
    def column(self, label):
        at = self.labels.index(label)
        return [row[at] for row in self.rows]

    def columns(self, *labels):
        return list(zip(*map(self.column, labels), strict=True))


def statements_of(tool):
    """By the name in the comment above each."""
    _heading, *blocks = (CLIENTS / f"{tool}.sql").read_text("utf-8").strip().split("\n\n")
    return dict(block.removeprefix("-- ").removesuffix(";").split("\n", 1) for block in blocks)


class Jdbc:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def call(self, *words):
        line = " ".join(quote(str(word)) for word in words)
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()
        answer = self.process.stdout.readline()
        assert answer, f"{words}\n{self.log.read_text()}"
        answer = json.loads(answer)
        if isinstance(answer, str):
            pytest.fail(f"{answer}\n{words}")
        labels, types, *rows = answer
        return Answer(labels, types, rows)

    def execute(self, statement, *values):
        return self.call("execute", statement, *(f"{type(it).__name__}:{it}" for it in values))


# The tools bring a newer driver than Debian's, and it asks the catalog in other words.
@pytest.fixture(
    scope="module", params=["SDK_JDBC", pytest.param("SDK_JDBC_CURRENT", marks=pytest.mark.slow)]
)
def driver(tmp_path_factory, request):
    java = ["java", "-XX:TieredStopAtLevel=1", "-Duser.timezone=UTC"]
    program = ["-cp", os.environ[request.param], CLIENTS / "Replay.java"]
    log = tmp_path_factory.mktemp("jdbc") / "jdbc.log"
    with started([*java, *program], log, stdin=subprocess.PIPE) as process:
        yield Jdbc(process, log)


@pytest.fixture
def jdbc(driver, warehouse):
    address = f"127.0.0.1:{warehouse.port}/{warehouse.database}"
    url = f"jdbc:postgresql://{address}?socketTimeout={DEADLINE_SECONDS}"
    driver.call("connect", url, warehouse.user, warehouse.token)
    return driver


def test_jdbc_describes_the_database(warehouse, jdbc):
    assert warehouse.database in jdbc.call("getCatalogs").column("TABLE_CAT")
    assert "public" in [row[0] for row in jdbc.call("getSchemas").rows]
    assert [row[2:4] for row in jdbc.call("getTables").rows] == [[it, "TABLE"] for it in TABLES]
    columns = jdbc.call("getColumns", "events").columns("COLUMN_NAME", "TYPE_NAME")
    assert columns == list(COLUMNS.items())
    for call in ["getPrimaryKeys", "getImportedKeys", "getIndexInfo"]:
        assert jdbc.call(call, "events").rows == []
    assert set(COLUMNS.values()) <= set(jdbc.call("getTypeInfo").column("TYPE_NAME"))


def test_metabase_syncs_and_asks_questions(jdbc):
    unsent = statements_of("metabase")

    def send(name, *values):
        return jdbc.execute(unsent.pop(name), *values)

    assert send("connect").rows == [["1"]]
    jdbc.call("isValid")
    jdbc.call("setTransactionIsolation", READ_UNCOMMITTED)
    jdbc.call("setReadOnly", True)
    assert send("zone").rows == [["UTC"]]
    assert "public" in [row[0] for row in jdbc.call("getSchemas").rows]
    privileges = send("privileges").columns("table", "select", "insert", "update", "delete")
    assert sorted(privileges) == [(table, "t", "f", "f", "f") for table in TABLES]
    tables = send("tables", 0, 0, "^pg_", "information_schema", "public")
    assert tables.columns("name", "type") == [(table, "TABLE") for table in TABLES]
    assert send("enums").rows == []
    fields = send("fields", "ALWAYS", "public", "public")
    assert sorted(set(fields.column("table-name"))) == TABLES
    described = fields.columns("table-name", "name", "database-type", "pk?")
    assert [row[1:] for row in described if row[0] == "events"] == [
        (name, kind, "f") for name, kind in COLUMNS.items()
    ]
    assert send("foreign keys", "public").rows == []
    assert send("probe") == (["_"], ["bool"], [])
    sample = send("json sample")
    assert (sample.types, len(sample.rows)) == (["jsonb"], len(EVENTS))
    fingerprint = send("fingerprint", "total")
    assert fingerprint.types == ["text", "timestamptz", "numeric"]
    assert len(fingerprint.rows) == len(EVENTS)

    send("report zone")
    jdbc.call("setAutoCommit", False)
    assert send("by day", START, END).rows == [
        ["2026-03-02 00:00:00+01", "2"],
        ["2026-03-03 00:00:00+01", "2"],
        ["2026-03-04 00:00:00+01", "1"],
    ]
    assert send("by week").rows == [["2026-03-01 00:00:00+01", "10"]]
    plans = send("by property", "plan", "total", START, END).rows
    assert [(plan, count, Decimal(total)) for plan, count, total in plans] == [
        ("free", "1", 5),
        ("pro", "3", Decimal("39.99")),
        (None, "1", Decimal("0.01")),
    ]
    assert_large(jdbc.execute(LARGE).rows)
    jdbc.call("setAutoCommit", True)
    assert unsent == {}


def test_dbeaver_opens_a_table(warehouse, jdbc):
    unsent = statements_of("dbeaver")

    def send(name, *values):
        return jdbc.execute(unsent.pop(name), *values)

    send("name")
    assert send("session").column("current_schema") == ["public"]
    schema = int(dict(send("schemas").columns("nspname", "oid"))["public"])
    assert "public" in send("search path").rows[0][0]
    assert send("database", warehouse.database).column("datname") == [warehouse.database]
    assert send("setting", "standard_conforming_strings").column("setting") == ["on"]
    jdbc.call("getSQLKeywords")
    jdbc.call("getTransactionIsolation")
    assert send("version").rows[0][0].startswith("PostgreSQL ")
    assert send("enum probe").rows == send("class probe").rows == []
    types = dict(send("types").columns("oid", "typname"))
    assert "rolname" in send("roles").labels

    tables = send("tables", schema)
    assert sorted(tables.columns("relname", "relkind")) == [(table, "r") for table in TABLES]
    assert sorted(send("sizes", schema).column("oid")) == sorted(tables.column("oid"))
    events = int(dict(tables.columns("relname", "oid"))["events"])
    columns = send("columns", events).columns("attnum", "attname", "atttypid")
    # PostgreSQL's system columns have negative numbers.
    named = [(name, types[kind]) for number, name, kind in columns if int(number) > 0]
    assert named == list(COLUMNS.items())
    for name in ["constraints", "indexes", "parents"]:
        assert send(name, events).rows == []

    data = send("data")
    assert list(zip(data.labels, data.types, strict=True)) == list(COLUMNS.items())
    assert data.column("distinct_id") == [user for user, _, _ in IN_RANGE]
    jdbc.call("setAutoCommit", False)
    assert_large(jdbc.execute(LARGE).rows)
    assert unsent == {}


def test_grafana_builds_a_query_and_draws_a_series(warehouse):
    unsent = statements_of("grafana")
    with psycopg.connect(warehouse.url(), autocommit=True) as connection:

        def send(name):
            return connection.execute(unsent.pop(name)).fetchall()

        # Its driver, pgx, tests a connection with a comment.
        assert connection.execute("-- ping").pgresult.status == psycopg.pq.ExecStatus.EMPTY_QUERY
        assert send("version") == [(connection.info.server_version // 100,)]
        assert send("timescale") == []
        assert send("schemas") == [("public",)]
        assert send("tables") == send("tables of a schema") == [(table,) for table in TABLES]
        columns = columns_as("text", "timestamp with time zone", "jsonb", "ARRAY", "bigint")
        quoted = {'"timestamp"' if name == "timestamp" else name: kind for name, kind in columns}
        assert dict(send("columns")) == dict(send("columns with a schema")) == quoted
        assert send("timeGroupAlias") == [(day.timestamp(), count) for day, count in BY_DAY]
        assert [(float(at), user) for at, user in send("timeEpoch")] == [
            (at.timestamp(), user) for user, at, _ in IN_RANGE
        ]
        assert_large(connection.cursor().stream(LARGE))
    assert unsent == {}
