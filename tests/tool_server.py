"""A RAP server for the daemon to boot, written with nothing of ours. Usage: tool_server.py [TOOL...]

`echo` and `about` answer at once. `feed` subscribes. Any other tool appends its invocation to `calls.jsonl` in the
working folder and leaves the answer to the test. With `remember`, the server says that it keeps state.
With `durable`, it says that it stores its subscriptions.
If the variable TOOLS_FILE is set, it lists the definitions in that file, and notes each boot in `<file>.boots`.
"""

import json
import os
import sys
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAMES = sys.argv[1:] or ["echo", "about", "hang", "peek", "feed"]
LISTED = None
if path := os.environ.get("TOOLS_FILE"):
    with open(f"{path}.boots", "a") as boots, open(path) as file:
        boots.write(".")
        LISTED = json.load(file)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        tools = [
            {"name": n, "description": n, "inputSchema": {"type": "object"}, "annotations": {"readOnly": n == "peek"}}
            for n in NAMES
        ]
        for tool in tools:
            tool["annotations"]["durable"] = "durable" in NAMES
        endpoint = f"http://127.0.0.1:{self.server.server_port}/invoke"
        self.answer(
            {"name": "test", "endpoint": endpoint, "tools": LISTED or tools, "needsMigration": "remember" in NAMES}
        )

    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with open("calls.jsonl", "a") as file:
            print(json.dumps({"path": self.path, **call}), file=file)
        answers = {
            "echo": {"text": f"echoed {call.get('arguments')}"},
            "about": {"text": json.dumps({"cwd": os.getcwd(), "env": dict(os.environ)})},
            "feed": {"text": "subscribed", "subscription": True},
        }
        if answer := answers.get(call.get("operation")):  # The callback comes before the acknowledgement.
            body = json.dumps({"type": "tool_result", "group_id": call["group_id"], "id": call["id"], **answer})
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(call["callback_url"], body.encode())
        self.answer("OK")

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print("A banner\n" + "x" * 200_000, flush=True)
    print("y" * 200_000, file=sys.stderr, flush=True)
    print(json.dumps({"port": server.server_port}), flush=True)
    server.serve_forever()
