"""posthog-js in Chromium, with Weir between it and a stand-in for PostHog."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import KEY, wait_for

CONFIG = {"hasFeatureFlags": True, "supportedCompression": ["gzip-js"]}
FLAG = {"key": "new-checkout", "enabled": True, "metadata": {"id": 1, "version": 1}}
PROMPT = {"request_queue_config": {"flush_interval_ms": 250}}


class PostHog(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200 if self.path.startswith(f"/array/{KEY}/config") else 404, CONFIG)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path.startswith("/flags/"):
            self.answer(200, {"flags": {"new-checkout": FLAG}, "errorsWhileComputingFlags": False})
        elif self.server.takes_events:
            self.server.events += json.loads(body)["batch"]
            self.answer(200, {"status": "Ok"})
        else:
            self.server.refusals += 1
            self.answer(503, {})

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def upstream(weir):
    with ThreadingHTTPServer(("127.0.0.1", 0), PostHog) as server:
        server.events, server.refusals, server.takes_events = [], 0, False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        weir.run("upstream", "set", "posthog", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("sdk", "options", "events"),
    [("posthog-js", PROMPT, 2), ("posthog-python-8", {}, 1), ("posthog-node-6", {}, 1)],
)
def test_flags_stay_on_and_the_upstream_gets_every_event_after_its_outage(
    weir, upstream, sdk, options, events
):
    rows = weir.send(sdk, "flag", options, events=events)
    assert weir.report is True
    assert weir.status()["warnings"] == []

    wait_for(lambda: upstream.refusals >= 2, weir.status)
    upstream.takes_events = True
    wait_for(lambda: len(upstream.events) >= events, weir.status)
    fields = ["uuid", "event", "distinct_id", "properties"]
    assert [[copy[it] for it in fields] for copy in upstream.events] == [
        [row[it] for it in fields] for row in rows
    ]
