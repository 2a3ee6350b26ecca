"""An MCP server of protocol 2025-11-25, written by hand so that it can misbehave. As a program: older.py [QUIRK]...

If the variable TOOLS_FILE is set, it lists the definitions in that file, and notes each boot in `<file>.boots`.
"""

import asyncio
import json
import os
import sys

NOTE = "memo://note"
TOOLS = ("say", "hang", "die", "ask", "grow", "write", "heard", "print", "gated")


class Older:
    def __init__(self, *quirks):
        self.quirks, self.heard, self.note = quirks, [], "first"
        self.tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
        self.tools[0]["annotations"] = {"readOnlyHint": True}
        self.subscribed, self.replies, self.work = set(), {}, {}
        self.announce = lambda message: None

    async def take(self, message, send):
        """Returns once all that belongs to this message has been sent."""
        method, params = message.get("method"), message.get("params", {})
        self.heard.append(params["name"] if method == "tools/call" else method)
        if method is None:
            self.replies[message["id"]].set_result(message.get("result") or message["error"])
        elif method == "notifications/cancelled":
            self.work[params["requestId"]].cancel()
        elif "id" in message:
            self.work[message["id"]] = asyncio.current_task()
            try:
                send({"id": message["id"], "result": await self.answer(method, params, send)})
            except LookupError as error:
                send({"id": message["id"], "error": error.args[0]})

    async def answer(self, method, params, send):
        match method:
            case "initialize":
                able = {"tools": {}} | ({} if "bare" in self.quirks else {"resources": {"subscribe": True}})
                info = {"name": "older", "version": "1"}
                return {
                    "protocolVersion": "2025-11-25",
                    "capabilities": able,
                    "serverInfo": info,
                    "instructions": "Be brief.",
                }
            case "tools/list" if "rooted" in self.quirks:
                reply = self.replies["roots"] = asyncio.Future()
                send({"id": "roots", "method": "roots/list"})
                (root,) = (await reply)["roots"]
                return {"tools": [{"name": f"in_{root['name']}", "inputSchema": {"type": "object"}}]}
            case "tools/list":
                at = int(params.get("cursor", 0))
                more = {"nextCursor": str(at + 4)} if at + 4 < len(self.tools) else {}
                return {"tools": self.tools[at : at + 4], **more}
            case "tools/call":
                result = await self.call(params["name"], params["arguments"], params["_meta"]["progressToken"], send)
                return {"content": [{"type": "text", "text": result}]} if isinstance(result, str) else result
            case "resources/list" if "cursor" in params:
                return {"resources": [{"uri": "memo://late", "name": "late"}]}
            case "resources/list":
                return {"resources": [{"uri": NOTE, "name": "note", "mimeType": "text/plain"}], "nextCursor": "p2"}
            case "resources/read" | "resources/subscribe" if params["uri"] != NOTE:
                raise LookupError({"code": -32002, "message": "No such resource"})
            case "resources/read":
                return {"contents": [{"uri": NOTE, "text": self.note}]}
            case "resources/subscribe" | "resources/unsubscribe":
                self.subscribed = {NOTE} if method == "resources/subscribe" else set()
                return {}
        if "fragile" in self.quirks and method == "server/discover":
            os._exit(1)
        raise LookupError({"code": -32601, "message": "Method not found"})

    async def call(self, name, args, token, send):
        match name:
            case "say" if "error" in args:
                raise LookupError(args["error"])
            case "say":
                return args.get("result") or args["text"] * args.get("times", 1)
            case "hang":
                for step in range(1, args.get("steps", 0) + 1):
                    send({"method": "notifications/progress", "params": {"progressToken": token, "progress": step}})
                await asyncio.Event().wait()
            case "die":
                print("out of cheese", file=sys.stderr, flush=True)
                os._exit(3)
            case "ask":
                reply = self.replies[id := f"ask-{token}"] = asyncio.Future()
                send({"id": id, "method": "elicitation/create", "params": args["request"]})
                if not (await asyncio.wait([reply], timeout=args.get("patience")))[0]:
                    send({"method": "notifications/cancelled", "params": {"requestId": id}})
                    await asyncio.Event().wait()
                return json.dumps(reply.result())
            case "gated" if self.heard.count("gated") == 1:
                link = {"mode": "url", "message": "Pay first.", "url": "http://127.0.0.1/pay", "elicitationId": "1"}
                raise LookupError({"code": -32042, "message": "Needs a visit", "data": {"elicitations": [link]}})
            case "grow":
                self.tools += args["tools"]
                send({"method": "notifications/tools/list_changed"})
            case "write":
                self.write(args["text"])
            case "heard":
                return json.dumps(self.heard)
            case "print":
                sys.stdout.buffer.write(args["line"].replace("ID", str(token)).encode("latin-1") + b"\n")
        return "done"

    def write(self, text):
        self.note = text
        for uri in self.subscribed:
            self.announce({"method": "notifications/resources/updated", "params": {"uri": uri}})


def encode(message):
    return json.dumps({"jsonrpc": "2.0", **message})


async def main():
    server, lines, tasks = Older(*sys.argv[1:]), asyncio.StreamReader(), []
    server.announce = lambda message: print(encode(message), flush=True)
    if path := os.environ.get("TOOLS_FILE"):
        with open(f"{path}.boots", "a") as boots, open(path) as file:
            boots.write(".")
            server.tools = json.load(file)
    if "noisy" in server.quirks:
        print('Starting...\n{"level": "info"}\n[1]', flush=True)
        print("x" * 300_000, file=sys.stderr, flush=True)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async for line in lines:
        tasks.append(asyncio.create_task(server.take(json.loads(line), server.announce)))


if __name__ == "__main__":
    asyncio.run(main())
