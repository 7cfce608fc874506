"""Serves ClickHouse from the chDB library, on the data in the working directory.

Usage: clickhouse.py LIBRARY HTTP_PORT HTTPS_PORT CERTIFICATE_AND_KEY
"""

import asyncio
import contextlib
import ctypes
import os
import ssl
import sys
import threading

# The engine serves only while a query runs, so the second one never ends.
QUERIES = """
SYSTEM START LISTEN HTTP;
SELECT sleepEachRow(1) FROM system.numbers SETTINGS max_block_size = 1 FORMAT Null
"""


def run_engine(library: str, http_port: int) -> str:
    """Returns only if the engine stops, with the reason."""
    chdb = ctypes.CDLL(library)
    chdb.chdb_query_cmdline.restype = ctypes.c_void_p
    chdb.chdb_result_error.restype = ctypes.c_char_p
    arguments = [
        "clickhouse",
        "--config-file=config.xml",
        # With a relative path, it cannot find the directories that it is to sync.
        f"--path={os.path.abspath('data')}",
        "--log-level=warning",
        "--listen_host=127.0.0.1",
        f"--http_port={http_port}",
        f"--query={QUERIES}",
    ]
    argv = (ctypes.c_char_p * len(arguments))(*(each.encode() for each in arguments))
    result = chdb.chdb_query_cmdline(len(argv), argv)
    error: bytes | None = chdb.chdb_result_error(ctypes.c_void_p(result))
    return f"ClickHouse stopped: {error.decode() if error else 'no reason given'}"


async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while chunk := await source.read(1 << 16):
            sink.write(chunk)
            await sink.drain()


def relay_https(https_port: int, http_port: int, certificate: str) -> None:
    """The library has no HTTPS listener, so TLS ends here, as at a load balancer."""

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            answers, requests = await asyncio.open_connection("127.0.0.1", http_port)
            await asyncio.gather(copy(reader, requests), copy(answers, writer))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    loop = asyncio.new_event_loop()
    server = asyncio.start_server(relay, "127.0.0.1", https_port, ssl=context)
    loop.run_until_complete(server)
    threading.Thread(target=loop.run_forever, daemon=True).start()


if __name__ == "__main__":
    library, http_port, https_port, certificate = sys.argv[1:]
    relay_https(int(https_port), int(http_port), certificate)
    sys.exit(run_engine(library, int(http_port)))
