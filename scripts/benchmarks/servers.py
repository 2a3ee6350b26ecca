"""The servers that measurements boot. Each listens on loopback and prints its port.

model                 the instant model over Chat Completions, and the tool as a plain route. Asked for the model
                      `paced`, it writes 200 pieces a second
rap [NAME [SECONDS]]  the tool over RAP, under that name, after waiting that long
mcp                   the tool over MCP, on standard input and output instead
apis                  the tests' model, which speaks every provider's API
"""

import asyncio
import json
import socket
import sys
import time
from typing import Any

from aiohttp import web
from pydantic_core import from_json

from scripts.benchmarks.workload import chat_reply, look_up

CLOCK_QUESTION = "What is the time?"
USAGE = {"prompt_tokens": 100, "completion_tokens": 100, "total_tokens": 200}


class Model:
    def __init__(self) -> None:
        self.woken = 0

    async def complete(self, request: web.Request) -> web.StreamResponse:
        body = from_json(await request.read())
        message, last = chat_reply(body["messages"]), body["messages"][-1]["content"]
        self.woken += "The sleep is over" in last
        if last.endswith(CLOCK_QUESTION):
            message["content"] = str(time.time())
        head = {"id": "reply", "created": 0, "model": body["model"]}
        finish = {"index": 0, "finish_reason": "stop" if message["content"] else "tool_calls"}
        if not body.get("stream"):
            choices = [{**finish, "message": message}]
            return web.json_response({**head, "object": "chat.completion", "choices": choices, "usage": USAGE})

        async def send(choice: dict[str, Any], **more: Any) -> None:
            chunk = {**head, "object": "chat.completion.chunk", "choices": [choice], **more}
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        if body["model"] == "paced" and (text := message.pop("content")):
            for start in range(0, len(text), 8):
                await send({"index": 0, "delta": {"content": text[start : start + 8]}})
                await asyncio.sleep(0.005)
        await send({**finish, "delta": message}, usage=USAGE)
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    async def look_up(self, request: web.Request) -> web.Response:
        return web.Response(text=await look_up(**await request.json()))

    async def count_woken(self, request: web.Request) -> web.Response:
        return web.json_response(self.woken)


def model() -> None:
    app, served = web.Application(client_max_size=2**28), Model()
    app.router.add_post("/v1/chat/completions", served.complete)
    app.router.add_post("/look_up", served.look_up)
    app.router.add_get("/woken", served.count_woken)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(json.dumps({"port": listener.getsockname()[1]}), flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=0.1)


def rap(name: str = "look_up", seconds: str = "0") -> None:
    time.sleep(float(seconds))
    from infinity_daemon.rap.server import serve_tools
    from infinity_daemon.tools.function import tool

    serve_tools(name, [tool(name=name)(look_up)])


def mcp() -> None:
    from mcp.server import MCPServer
    from mcp.types import ToolAnnotations

    served = MCPServer("bench", log_level="ERROR")
    served.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)(look_up)
    served.run()


def apis() -> None:
    from tests.model_server import ModelServer

    async def serve() -> None:
        async with ModelServer() as served:
            print(json.dumps({"port": int(served.url.rpartition(":")[2])}), flush=True)
            await asyncio.Event().wait()

    asyncio.run(serve())


if __name__ == "__main__":
    {"model": model, "rap": rap, "mcp": mcp, "apis": apis}[sys.argv[1]](*sys.argv[2:])
