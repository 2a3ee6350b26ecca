"""A RAP server that writes down every run and never deduplicates. Usage: counting_server.py PREFIX FILE

PREFIX_unsafe and PREFIX_safe answer "did TOKEN" a moment later, and keep trying until that is taken.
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

PREFIX, FILE = sys.argv[1:]
RUNS = os.open(FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def call_back(call):
    result = {"type": "tool_result", "group_id": call["group_id"], "id": call["id"]}
    body = json.dumps({**result, "text": f"did {call['arguments']['token']}"}).encode()
    opener, deadline = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.monotonic() + 600
    while time.monotonic() < deadline:
        time.sleep(0.1)
        with suppress(OSError, HTTPException):
            return opener.open(call["callback_url"], body).close()
    return None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        tools = [
            {"name": f"{PREFIX}_{kind}", "description": kind, "inputSchema": {"type": "object"}, "annotations": marks}
            for kind, marks in (("unsafe", {}), ("safe", {"readOnly": True}))
        ]
        self.answer({"name": PREFIX, "endpoint": f"http://127.0.0.1:{self.server.server_port}/invoke", "tools": tools})

    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/invoke":
            os.write(RUNS, f"{call['arguments']['token']}\n".encode())
            threading.Thread(target=call_back, args=[call], daemon=True).start()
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
