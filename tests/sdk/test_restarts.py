"""The server's SDKs, at their default retries, while Weir restarts."""

import itertools
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

from harness import (
    COMMANDS,
    DEADLINE_SECONDS,
    KEY,
    Weir,
    announcement,
    serve_command,
    started,
    wait_for,
)

SDKS = ["posthog-python-8", "posthog-node-6"]
# As systemd does it: the socket is descriptor 3, and the variables name the process.
ACTIVATE = ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh"]
# Twice what the SDKs' retries would carry them over on a closed port.
GAP_SECONDS = 1.5


@contextmanager
def serving(directory, listener):
    log = directory / "weir.log"
    with started(ACTIVATE + serve_command(directory), log, stdin=listener) as server:
        announcement(server, log)
        yield


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def test_five_restarts_under_load_lose_no_event(tmp_path, listener):
    weir, url = Weir(tmp_path, None, None), f"http://127.0.0.1:{listener.getsockname()[1]}"

    def wait_for_traffic():
        query = "SELECT properties->>'$lib', count(*) FROM events GROUP BY 1 ORDER BY 1"
        before = weir.run("sql", "--format", "csv", query)[1:]

        def has_more():
            now = weir.run("sql", "--format", "csv", query)[1:]
            return len(now) == len(SDKS) and all(
                old != new for old, new in itertools.zip_longest(before, now)
            )

        wait_for(has_more, weir.status)

    with ExitStack() as stack:
        commands = {sdk: [*COMMANDS[sdk], "steady", KEY, url, "{}"] for sdk in SDKS}
        senders = {
            sdk: stack.enter_context(started(command, tmp_path / sdk, stdin=subprocess.PIPE))
            for sdk, command in commands.items()
        }
        for _ in range(5):
            with serving(tmp_path, listener):
                wait_for_traffic()
            time.sleep(GAP_SECONDS)
        stack.enter_context(serving(tmp_path, listener))
        sent = [int(it.communicate(timeout=DEADLINE_SECONDS)[0]) for it in senders.values()]
        wait_for(lambda: weir.count("pending") == 0, weir.status)
        assert (weir.count("stored"), weir.count("unexplained")) == (sum(sent), 0), sent
        assert weir.status()["refused"] == {}
        assert min(sent) > 1_000
