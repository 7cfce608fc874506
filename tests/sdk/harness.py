"""Starts Weir, runs a sender against it, and reads back what was stored.

A sender is a script in senders/ that takes SCENARIO KEY HOST OPTIONS_JSON and writes every
complaint of its SDK to stderr, so an empty stderr means that the SDK reported no error.
"""

import gzip
import http.client
import io
import json
import os
import select
import socket
import socketserver
import subprocess
import threading
import time
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

KEY = "phc_sdk_tests"
DEADLINE_SECONDS = 60
BINARY = os.environ["SDK_BINARY"]
SENDERS = Path(__file__).parent / "senders"
ORDER = json.loads((SENDERS / "order.json").read_bytes())

# Settings and proxies of the caller's must reach neither the server nor an SDK.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.upper().startswith(("WEIR_", "POSTHOG_")) and not name.upper().endswith("_PROXY")
}
# No test needs the system's authorities, and loading them is most of the cost of a server's start.
ENVIRONMENT["SSL_CERT_FILE"] = os.devnull

PYTHON, PREVIOUS_PYTHON = os.environ["SDK_PYTHON_CURRENT"], os.environ["SDK_PYTHON_PREVIOUS"]
BROWSER = SENDERS / "browser.cjs"


# `run` builds and fetches what these two need only with --all.
def go(program):
    return [Path(os.environ.get("SDK_GO", "")) / program, SENDERS / "order.json"]


def java(program, class_path):
    # No other name resolves, so an SDK that falls back to its default host fails the test.
    hosts = f"-Djdk.net.hosts.file={SENDERS / 'jvm/hosts'}"
    path = os.environ.get(class_path, "")
    return ["java", "-XX:TieredStopAtLevel=1", hosts, "-cp", path, program, SENDERS / "order.json"]


COMMANDS = {
    "posthog-python-8": [PYTHON, SENDERS / "posthog_python.py"],
    "posthog-python-7": [PREVIOUS_PYTHON, SENDERS / "posthog_python.py"],
    "posthog-node-6": ["node", SENDERS / "posthog_node.cjs", "posthog-node"],
    "posthog-node-5": ["node", SENDERS / "posthog_node.cjs", "posthog-node-5"],
    "posthog-js": ["node", BROWSER, "posthog_page.mjs"],
    "segment-python": [PYTHON, SENDERS / "segment_python.py"],
    "segment-node": ["node", SENDERS / "segment_node.cjs"],
    "segment-browser": ["node", BROWSER, "segment_page.mjs"],
    "rudder-node": ["node", SENDERS / "rudder_node.cjs"],
    "rudder-browser": ["node", BROWSER, "rudder_page.mjs"],
    "posthog-go": go("posthog"),
    "segment-go": go("segment"),
    "posthog-server": java("PostHogServer", "SDK_POSTHOG_SERVER"),
    "posthog-android": java("PostHogAndroid", "SDK_POSTHOG_ANDROID"),
    "segment-java": java("SegmentJava", "SDK_SEGMENT_JVM"),
    "segment-kotlin": java("SegmentKotlin", "SDK_SEGMENT_JVM"),
}


def needed(name):
    hint = 'Run scripts/test, or eval "$(scripts/services start)"'
    assert os.environ.get(name), f"{name} is not set. {hint}"
    return os.environ[name]


def cluster_settings():
    """For a server on Kafka, ClickHouse and PostgreSQL, with names of its own."""
    name, postgres = f"test_{uuid.uuid4().hex}", needed("WEIR_POSTGRES_URL")
    subprocess.run(["psql", "-Xq", postgres, "-c", f"CREATE SCHEMA {name}"], check=True)
    separator = "&" if "?" in postgres else "?"
    return {it: needed(it) for it in ["WEIR_KAFKA_BROKERS", "WEIR_CLICKHOUSE_URL"]} | {
        "WEIR_POSTGRES_URL": f"{postgres}{separator}options=-csearch_path%3D{name}",
        "WEIR_KAFKA_PREFIX": name,
        "WEIR_KAFKA_PARTITIONS": "2",
        "WEIR_IDENTITY_PARTITIONS": "2",
        "WEIR_CLICKHOUSE_DATABASE": name,
    }


def post(url, body, headers=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, body.encode(), headers or {})) as answer:
        return answer.read().decode()


def wait_for(condition, describe):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {DEADLINE_SECONDS} s for {describe()}"
        time.sleep(0.1)
    return value


@dataclass
class Request:
    method: str
    path: str
    query: str
    headers: http.client.HTTPMessage
    body: bytes

    def is_gzip(self):
        return self.body.startswith(b"\x1f\x8b")

    def inflated(self):
        return gzip.decompress(self.body) if self.is_gzip() else self.body


class Tap(socketserver.ThreadingTCPServer):
    """Relays bytes unchanged and keeps the client's, because a stored row cannot show which
    route, encoding or transport an SDK really chose."""

    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.upstream = urlsplit(upstream)
        self.streams = []

    def finish_request(self, client, _address):
        self.streams.append(sent := bytearray())
        address = (self.upstream.hostname, self.upstream.port)
        with suppress(ConnectionError), socket.create_connection(address) as server:
            peers = {client: server, server: client}
            while peers:
                source = select.select(list(peers), [], [])[0][0]
                if chunk := source.recv(65536):
                    sent.extend(chunk if source is client else b"")
                    peers[source].sendall(chunk)
                else:
                    with suppress(OSError):
                        peers.pop(source).shutdown(socket.SHUT_WR)

    def requests(self):
        for stream in map(io.BytesIO, self.streams):
            while line := stream.readline():
                method, target, _ = line.decode().split()
                path, _, query = target.partition("?")
                headers = http.client.parse_headers(stream)
                body = stream.read(int(headers.get("content-length", 0)))
                yield Request(method, path, query, headers, body)


@dataclass
class Weir:
    directory: Path
    tap: Tap
    postgres_port: int | None
    # What the last sender printed.
    report: object = None

    def run_sender(self, sdk, scenario, options=None, *, events, path=""):
        """`path` is appended to the host that the SDK is given."""
        command = [*COMMANDS[sdk], scenario, KEY, self.tap.url + path, json.dumps(options or {})]
        errors = self.directory / "sender.log"
        with started(command, errors, stdin=subprocess.PIPE) as sender:
            # These SDKs send in the background, so their senders stay until stdin closes.
            if BROWSER in command or command[0] == "java":
                wait_for(
                    lambda: sender.poll() is not None or self.count("accepted") >= events,
                    lambda: f"{events} events: {self.status()} {errors.read_text()}",
                )
            output, _ = sender.communicate(timeout=DEADLINE_SECONDS)
        assert (sender.returncode, errors.read_text()) == (0, "")
        self.report = json.loads(output or "null")

    def send(self, sdk, scenario, options=None, *, events, path=""):
        """Returns the stored rows in order of time, once all that must hold of any run does."""
        self.run_sender(sdk, scenario, options, events=events, path=path)
        wait_for(lambda: self.count("pending") == 0, self.status)
        status = self.status()
        assert status["refused"] == {}
        counts = {name: count for name, count in status["accounting"].items() if count != 0}
        assert counts == {"accepted": events, "stored": events}
        assert status["accounting"]["unexplained"] == 0

        rows = self.select("SELECT * FROM events ORDER BY client_timestamp, uuid")
        assert [row["warnings"] for row in rows] == [[]] * events
        return rows

    def select(self, query):
        rows = map(json.loads, self.run("sql", "--format", "json", query))
        return [row | {"properties": json.loads(row["properties"])} for row in rows]

    def persons(self):
        """Properties by sorted ids."""
        rows = self.select("SELECT * FROM persons")
        return {tuple(row["distinct_ids"]): row["properties"] for row in rows}

    def groups(self):
        rows = self.select("SELECT * FROM groups")
        return {(row["group_type"], row["group_key"]): row["properties"] for row in rows}

    def requests(self, method, *paths):
        return [r for r in self.tap.requests() if r.method == method and r.path in paths]

    def count(self, name):
        return self.status()["accounting"][name]

    def status(self):
        return json.loads(self.run("status", "--json")[0])

    def run(self, command, *arguments, variables=None):
        done = subprocess.run(
            [BINARY, command, *arguments, "--data", self.directory / "data"],
            env=ENVIRONMENT | (variables or {}),
            capture_output=True,
            text=True,
            timeout=DEADLINE_SECONDS,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()


@contextmanager
def started(command, log, stdin=subprocess.DEVNULL, settings=None):
    environment = ENVIRONMENT | (settings or {})
    with log.open("w") as stderr:
        process = subprocess.Popen(
            command, env=environment, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr
        )
    with process:
        try:
            yield process
        finally:
            if process.stdin:
                process.stdin.close()
            process.terminate()
            try:
                process.wait(DEADLINE_SECONDS)
            finally:
                process.kill()


def announcement(server, log):
    """The line of the log that has a server's addresses, once it runs."""

    def find():
        assert server.poll() is None, log.read_text()
        lines = map(json.loads, log.read_text().split("\n")[:-1])
        return next((line for line in lines if line["message"] == "Weir is running"), None)

    return wait_for(find, log.read_text)


def serve_command(directory, listen="127.0.0.1:0"):
    addresses = ["--listen", listen, "--admin", "127.0.0.1:0"]
    return [BINARY, "serve", "--data", directory / "data", "--key", KEY, *addresses]


@contextmanager
def serve(directory, settings=None):
    log = directory / "weir.log"
    command = [*serve_command(directory), "--postgres-listen", "127.0.0.1:0"]
    with started(command, log, settings=settings) as server:
        addresses = announcement(server, log)
        with Tap(addresses["capture"]) as tap:
            threading.Thread(target=tap.serve_forever, args=[0.01], daemon=True).start()
            try:
                yield Weir(directory, tap, urlsplit(addresses["postgres"]).port)
            finally:
                tap.shutdown()


def assert_stored(rows, event, distinct_id, properties=None):
    """Exactly one row has this name and id, and it has at least these properties."""
    names = [(row["event"], row["distinct_id"]) for row in rows]
    assert names.count((event, distinct_id)) == 1, names
    row = rows[names.index((event, distinct_id))]
    expected = properties or {}
    assert {name: row["properties"].get(name) for name in expected} == expected
    return row
