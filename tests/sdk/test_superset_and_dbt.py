"""The real Superset and dbt, which take minutes to install."""

import json
import os
import subprocess
import urllib.error
import urllib.request

import pytest

from harness import ENVIRONMENT, started
from warehouse import (
    BY_DAY,
    BY_PLAN,
    CLIENTS,
    COLUMNS,
    END,
    IN_RANGE,
    LARGE,
    LARGE_ROWS,
    START,
    TABLES,
    assert_large,
    columns_as,
    fill,
)

pytestmark = pytest.mark.slow

PATIENCE_SECONDS = 300


@pytest.fixture
def superset(tmp_path):
    """Calls Superset's API as its admin."""
    config, log = tmp_path / "superset_config.py", tmp_path / "superset.log"
    config.write_text(
        f"SECRET_KEY = {os.urandom(32).hex()!r}\n"
        f"DISPLAY_MAX_ROW = {LARGE_ROWS}\n"
        "WTF_CSRF_ENABLED = False\n"
    )
    settings = {"SUPERSET_HOME": str(tmp_path), "SUPERSET_CONFIG_PATH": str(config)}
    command = [os.environ["SDK_SUPERSET"], CLIENTS / "superset_server.py"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    headers = {"Content-Type": "application/json"}
    with started(command, log, settings=settings) as server:
        ports = (int(line.split()[1]) for line in server.stdout if line.startswith(b"port "))
        port = next(ports, None)
        assert port, log.read_text()

        def call(path, **body):
            data = json.dumps(body).encode() if body else None
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/api/v1/{path}", data, headers
            )
            try:
                with opener.open(request, timeout=PATIENCE_SECONDS) as response:
                    return json.load(response)
            except urllib.error.HTTPError as error:
                pytest.fail(f"{path}: {error.read().decode()}\n{log.read_text()[-5000:]}")

        login = call("security/login", username="admin", password="admin", provider="db")
        headers["Authorization"] = f"Bearer {login['access_token']}"
        yield call


def test_superset_draws_events_by_day_and_by_a_property(warehouse, superset):
    connection = {"database_name": "Weir", "sqlalchemy_uri": warehouse.url()}
    assert superset("database/test_connection/", **connection) == {"message": "OK"}
    database = superset("database/", **connection)["id"]
    assert "public" in superset(f"database/{database}/schemas/")["result"]
    tables = superset(f"database/{database}/tables/?q=(schema_name:public)")["result"]
    assert [(it["value"], it["type"]) for it in tables] == [(table, "table") for table in TABLES]
    table = superset(f"database/{database}/table_metadata/?name=events&schema=public")
    assert [column["name"] for column in table["columns"]] == list(COLUMNS)
    assert table["indexes"] == table["foreignKeys"] == []

    dataset = superset("dataset/", database=database, schema="public", table_name="events")["id"]
    columns = superset(f"dataset/{dataset}")["result"]["columns"]
    assert {column["column_name"]: column["type"] for column in columns} == dict(
        columns_as("TEXT", "TIMESTAMP WITH TIME ZONE", "JSONB", "TEXT[]", "BIGINT")
    )

    def chart(column, *metrics):
        period = f"{START:%Y-%m-%dT%H:%M:%S} : {END:%Y-%m-%dT%H:%M:%S}"
        query = {
            "columns": [{"expressionType": "SQL", **column}],
            "metrics": metrics,
            "filters": [{"col": "timestamp", "op": "TEMPORAL_RANGE", "val": period}],
        }
        source = {"id": dataset, "type": "table"}
        [result] = superset("chart/data", datasource=source, queries=[query])["result"]
        return [tuple(row.values()) for row in result["data"]]

    day = {"sqlExpression": "timestamp", "label": "timestamp", "timeGrain": "P1D"}
    assert sorted(chart(day | {"columnType": "BASE_AXIS"}, "count")) == [
        (start.timestamp() * 1000, count) for start, count in BY_DAY
    ]
    plan = {"sqlExpression": "properties->>'plan'", "label": "plan"}
    assert dict(chart(plan, "count")) == BY_PLAN
    total = "sum((properties->>'total')::numeric)"
    revenue = {"expressionType": "SQL", "sqlExpression": total, "label": "revenue"}
    assert dict(chart(plan, revenue)) == {"free": 5, "pro": 39.99, None: 0.01}

    large = superset(
        "sqllab/execute/", database_id=database, schema="public", sql=LARGE, queryLimit=LARGE_ROWS
    )
    assert_large((row["n"], row["distinct_id"]) for row in large["data"])


def dbt_project(warehouse, tmp_path):
    """Makes a project without models, and returns the function that runs dbt in it."""
    output = {
        "type": "postgres",
        "host": "127.0.0.1",
        "port": warehouse.port,
        "user": warehouse.user,
        "password": warehouse.token,
        "dbname": warehouse.database,
        "schema": "public",
        "threads": 4,
    }
    source = {"name": "weir", "schema": "public", "tables": [{"name": it} for it in TABLES]}
    (tmp_path / "models").mkdir()
    # JSON is YAML.
    for name, content in {
        "profiles.yml": {"weir": {"target": "weir", "outputs": {"weir": output}}},
        "dbt_project.yml": {"name": "reports", "profile": "weir"},
        "models/sources.yml": {"version": 2, "sources": [source]},
    }.items():
        (tmp_path / name).write_text(json.dumps(content))

    def dbt(*arguments):
        done = subprocess.run(
            [os.environ["SDK_DBT"], *arguments],
            cwd=tmp_path,
            env=ENVIRONMENT | {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return dbt


def test_dbt_reads_a_source(warehouse, tmp_path):
    dbt = dbt_project(warehouse, tmp_path)
    # With a model in the schema, dbt also lists its relations and their dependencies.
    (tmp_path / "models/filtered.sql").write_text(
        "SELECT distinct_id FROM {{ source('weir', 'events') }}"
        f" WHERE timestamp >= '{START}' AND timestamp < '{END}' ORDER BY timestamp"
    )

    def show(*arguments):
        shown = dbt("show", "--quiet", "--output", "json", *arguments)
        return [tuple(row.values()) for row in json.loads(shown)["show"]]

    assert "All checks passed" in dbt("debug", "--connection")
    assert show("--select", "filtered", "--limit", "9") == [(user,) for user, _, _ in IN_RANGE]
    described = """
        {% for column in adapter.get_columns_in_relation(source('weir', 'events')) %}
        SELECT {{ loop.index }} AS n, '{{ column.name }}' AS name, '{{ column.dtype }}' AS type
        {{ 'ORDER BY 1' if loop.last else 'UNION ALL' }}
        {% endfor %}
    """
    assert [row[1:] for row in show("--inline", described, "--limit", "99")] == columns_as(
        "text", "timestamp with time zone", "jsonb", "ARRAY", "bigint"
    )
    assert_large(show("--inline", LARGE, "--limit", "-1"))

    dbt("docs", "generate")
    catalog = json.loads((tmp_path / "target/catalog.json").read_bytes())
    assert sorted(catalog["sources"]) == [f"source.reports.weir.{table}" for table in TABLES]
    columns = catalog["sources"]["source.reports.weir.events"]["columns"]
    assert [(name, column["type"]) for name, column in columns.items()] == columns_as(
        "text", "timestamp with time zone", "jsonb", "text[]", "bigint"
    )


def test_dbt_builds_views_and_builds_them_again_with_other_columns(weir_in_each_mode, tmp_path):
    weir = weir_in_each_mode
    warehouse = fill(weir)
    warehouse.token = weir.run("token", "create", "dbt", "--role", "analyst")[0]
    dbt = dbt_project(warehouse, tmp_path)
    for column in ["plan", "tier"]:
        for name, query in {
            "orders": f"-- Paid; of all time\nSELECT properties->>'plan' AS {column}"
            " FROM {{ source('weir', 'events') }} -- the end",
            "by_plan": f"SELECT {column}, count(*) AS n FROM {{{{ ref('orders') }}}} GROUP BY 1",
            "users": "SELECT DISTINCT person_id FROM {{ source('weir', 'events') }}",
        }.items():
            (tmp_path / f"models/{name}.sql").write_text(query)
        assert "PASS=3" in dbt("run")
        pro = f"SELECT n FROM by_plan WHERE {column} = 'pro'"
        assert weir.run("sql", "--format", "csv", pro) == ["n", "4"]
    views = weir.run("sql", "--format", "csv", "SELECT viewname FROM pg_views ORDER BY 1")
    assert views == ["viewname", "by_plan", "orders", "users"]
