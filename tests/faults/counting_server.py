"""A RAP server that writes down every run and never deduplicates. Usage: counting_server.py PREFIX FILE SECONDS

PREFIX_unsafe and PREFIX_safe answer "did TOKEN" a moment later, and keep trying until that is taken.
The other two are unsafe. PREFIX_events follows its answer with three events. PREFIX_slow takes a second to acknowledge
a call, and SECONDS to answer.
"""

import json
import os
import sys
import threading
import time
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX, FILE, SECONDS = sys.argv[1:]
RUNS = os.open(FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def deliver(call, key, **fields):
    """A node that is paused keeps what it was sent, and takes it long after another has."""
    body = json.dumps({"group_id": call["group_id"], **fields}).encode()
    request = urllib.request.Request(call["callback_url"], body, {"Idempotency-Key": key} if key else {})
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        time.sleep(0.1)
        with suppress(OSError, HTTPException):
            return OPENER.open(request, timeout=1).close()
    return None


def call_back(call):
    goes_on, text = call["operation"].endswith("_events"), f"did {call['arguments']['token']}"
    time.sleep(float(SECONDS) * call["operation"].endswith("_slow"))
    deliver(call, None, type="tool_result", id=call["id"], text=text, subscription=goes_on)
    for n in "123" if goes_on else "":
        event = {"tool_call_id": call["id"], "text": f"event {n}", "associative": True, "final": n == "3"}
        deliver(call, n, type="subscription_event", **event)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        tools = [
            {"name": f"{PREFIX}_{kind}", "description": kind, "inputSchema": {"type": "object"}, "annotations": marks}
            for kind, marks in (("unsafe", {}), ("events", {}), ("slow", {}), ("safe", {"readOnly": True}))
        ]
        self.answer({"name": PREFIX, "endpoint": f"http://127.0.0.1:{self.server.server_port}/invoke", "tools": tools})

    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/invoke":
            os.write(RUNS, f"{call['arguments']['token']}\n".encode())
            threading.Thread(target=call_back, args=[call], daemon=True).start()
            time.sleep(call["operation"].endswith("_slow"))
        self.answer("OK")

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(json.dumps({"port": server.server_port}), flush=True)
    server.serve_forever()
