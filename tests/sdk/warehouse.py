"""The events that every SQL client is asked about, and the answers that each must get."""

import json
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

CLIENTS = Path(__file__).parent / "clients"
TABLES = [
    "event_counts",
    "event_definitions",
    "events",
    "groups",
    "late_events",
    "persons",
    "property_definitions",
    "quarantine",
    "sessions",
    "violations",
]
# The columns of `events`, with their types as `pg_type` names them.
COLUMNS = {
    "project": "text",
    "uuid": "text",
    "event": "text",
    "distinct_id": "text",
    "person_id": "text",
    "timestamp": "timestamptz",
    "client_timestamp": "timestamptz",
    "received_at": "timestamptz",
    "properties": "jsonb",
    "warnings": "_text",
    "key_name": "text",
    "reference_data_version": "int8",
}


def columns_as(text, timestamptz, jsonb, texts, int8):
    """Names and types, as a client with its own words for the types lists them."""
    words = {"text": text, "timestamptz": timestamptz, "jsonb": jsonb, "_text": texts, "int8": int8}
    return [(name, words[kind]) for name, kind in COLUMNS.items()]


def march(day, *time):
    return datetime(2026, 3, day, *time, tzinfo=timezone.utc)


# Some lie a microsecond from a bound of the filter, and some on another day in Berlin.
EVENTS = [
    ("ann", march(1, 10), {"plan": "free", "total": 1}),
    ("bob", march(1, 23, 59, 59, 999999), {"plan": "pro", "total": 2}),
    ("cy", march(2), {"plan": "free", "total": 5}),
    ("dee", march(2, 12, 0, 0, 500000), {"plan": "pro", "total": 19.99}),
    ("eve", march(2, 23, 30), {"plan": "pro", "total": 20}),
    ("fay", march(3, 8), {"plan": "pro", "note": 'a\t"b",\n\\c'}),
    ("zoë", march(3, 23, 59, 59, 999999), {"total": 0.01}),
    ("gus", march(4), {"plan": "free", "total": 3}),
    ("hal", march(4, 6), {"plan": "team", "total": 4}),
    ("ivy", march(5, 6), {"plan": "team", "total": 6}),
]
START, END = march(2), march(4)
IN_RANGE = [event for event in EVENTS if START <= event[1] < END]
BY_DAY = [(march(2), 3), (march(3), 2)]
BY_PLAN = {"free": 1, "pro": 3, None: 1}
FILTERED = (
    "SELECT distinct_id, timestamp, properties FROM events"
    f" WHERE timestamp >= '{START}' AND timestamp < '{END}' ORDER BY timestamp"
)

LARGE = "SELECT n, distinct_id, timestamp FROM events CROSS JOIN generate_series(1, 10000) AS n"
LARGE_ROWS = 100_000


def assert_large(numbers_and_ids):
    """Each row of LARGE came, and came once."""
    rows = [(int(row[0]), row[1]) for row in numbers_and_ids]
    assert len(rows) == LARGE_ROWS
    # A count, since pytest would take minutes to show how two such sets differ.
    missing = len({(n, user) for n in range(1, 10001) for user, _, _ in EVENTS} - set(rows))
    assert missing == 0


def parsed(rows):
    """Rows of FILTERED from a client that gives JSON as text."""
    return [(user, at, json.loads(properties)) for user, at, properties in rows]


@dataclass
class Warehouse:
    port: int
    token: str
    user: str = "reader"
    database: str = "weir"

    def url(self, scheme="postgresql"):
        return f"{scheme}://{self.user}:{self.token}@127.0.0.1:{self.port}/{self.database}"


def fill(weir):
    path = weir.directory / "events.json"
    rows = [
        {"event": "paid", "distinct_id": user, "timestamp": at.isoformat(), **properties}
        for user, at, properties in EVENTS
    ]
    path.write_text(json.dumps(rows))
    weir.run("import", path)
    token = weir.run("token", "create", "bi", "--project", "default")[0]
    return Warehouse(weir.postgres_port, token)
