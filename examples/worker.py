"""A worker for Weir, with nothing but the standard library. Put your own logic in `judge`.

Usage: WEIR_WORKER_SECRET=$(weir transform secret) python3 worker.py PORT
"""

import base64
import hmac
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

KEY = base64.b64decode(os.environ["WEIR_WORKER_SECRET"].removeprefix("whsec_"))
MAX_BODY = 20_000_000


def judge(event: dict[str, Any]) -> dict[str, Any]:
    properties = event["properties"]
    if str(properties.get("email")).endswith("@example.com"):
        return {"action": "filter", "reason": "staff"}
    if event["event"] != "order placed":
        return {"action": "keep"}
    if not isinstance(total := properties.get("total"), int | float):
        return {"action": "reject", "reason": "an order needs a total"}
    return {"action": "keep", "properties": properties | {"is_large": total >= 100}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        length = int(self.headers["content-length"])
        if not 0 <= length <= MAX_BODY:
            return self.send_error(413)
        body = self.rfile.read(length)
        if not self.is_signed(body):
            return self.send_error(401)
        results = [{"id": event["id"]} | judge(event) for event in json.loads(body)["events"]]
        answer = json.dumps({"results": results}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def is_signed(self, body: bytes) -> bool:
        call, seconds = self.headers["webhook-id"], self.headers["webhook-timestamp"]
        digest = hmac.digest(KEY, f"{call}.{seconds}.".encode() + body, "sha256")
        sent = self.headers.get("webhook-signature", "").encode()
        is_right = hmac.compare_digest(sent, b"v1," + base64.b64encode(digest))
        return is_right and abs(time.time() - int(seconds)) <= 300


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1])), Handler)
    print(f"http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
