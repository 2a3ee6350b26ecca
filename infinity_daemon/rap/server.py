"""Serve tools as a RAP toolset: `serve_tools` as a program of its own, `ToolServer` inside another."""

import asyncio
import hmac
import json
import os
import signal
import socket
from collections.abc import Iterable, Mapping
from typing import Self, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from infinity_daemon.core.ids import is_thread_id
from infinity_daemon.core.values import clip, explain, parse_json
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.net.serving import MAX_BODY_BYTES
from infinity_daemon.rap.protocol import (
    DISCOVERY_PATH,
    SECRET_VARIABLE,
    Annotations,
    Invocation,
    ToolDefinition,
    Toolset,
    Wire,
)
from infinity_daemon.rap.server_calls import OpenCalls
from infinity_daemon.tools.base import Tool

HOST = "127.0.0.1"
MAX_OPEN_CALLS = 10_000

Body = TypeVar("Body", bound=Wire)


class _ThreadClosed(Wire):
    thread_id: str


class _Cancellation(Wire):
    thread_id: str
    tool_call_id: str


class _Selection(Wire):
    id: str
    selected: int


class ToolServer:
    """A RAP server on loopback, for the length of an `async with`. With a `secret`, callers must bear that token."""

    port: int
    url: str
    """The base URL. Like `port`, it is known once the server is entered."""

    def __init__(
        self, name: str, tools: Iterable[Tool], *, description: str = "", port: int = 0, secret: str | None = None
    ) -> None:
        tools = list(tools)
        self._toolset = toolset_of(name, tools, description)
        self._tools = {tool.name: tool for tool in tools}
        self._secret = secret
        self.port = port

    async def __aenter__(self) -> Self:
        try:
            listener = socket.create_server((HOST, self.port))
        except (OSError, OverflowError) as error:
            raise InfinityError(f"Cannot listen on port {self.port}: {error}. Choose another, or 0 for any.") from None
        self.port = listener.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}"
        self._calls = OpenCalls(answer_url=f"{self.url}/answer")
        app = web.Application(middlewares=[self._check_caller], client_max_size=MAX_BODY_BYTES)
        app.router.add_get(DISCOVERY_PATH, self._describe)
        app.router.add_post("/invoke", self._invoke)
        app.router.add_post("/answer", self._answer)
        app.router.add_post("/cancel_tool_call", self._cancel)
        app.router.add_post("/close_thread", self._close_thread)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._runner.cleanup()
        await self._calls.close()

    @web.middleware
    async def _check_caller(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if "Origin" in request.headers:  # Any page that the user opens can post to loopback.
            raise web.HTTPForbidden(text="This server does not serve web pages.")
        given = os.fsencode(request.headers.get("Authorization", ""))
        if self._secret and not hmac.compare_digest(given, os.fsencode(f"Bearer {self._secret}")):
            raise web.HTTPUnauthorized(text="Send this server's secret as a bearer token.")
        return await handler(request)

    async def _describe(self, request: web.Request) -> web.Response:
        toolset = self._toolset.model_copy(update={"endpoint": f"{self.url}/invoke"})
        return web.json_response(text=toolset.model_dump_json())

    async def _invoke(self, request: web.Request) -> web.Response:
        invocation = await _parse_body(request, Invocation)
        try:
            tool = invoked_tool(self._tools, invocation)
        except BadInput as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        if len(self._calls.by_key) >= MAX_OPEN_CALLS:
            raise web.HTTPServiceUnavailable(text=f"{MAX_OPEN_CALLS} calls are open already.")
        self._calls.start(tool, invocation)
        return web.Response()

    async def _answer(self, request: web.Request) -> web.Response:
        selection = await _parse_body(request, _Selection)
        call = self._calls.by_key.get((request.query.get("thread", ""), selection.id))
        if call is None or call.question is None:  # It is a repeat, or too late.
            return web.Response()
        question = call.question
        if not 0 <= selection.selected < len(question.choices):
            raise web.HTTPBadRequest(text="selected is not the index of a choice.")
        call.question = None
        call.spawn(call.tool.answer(selection.id, selection.selected, question.reply_to, call.context))
        return web.Response()

    async def _cancel(self, request: web.Request) -> web.Response:
        cancellation = await _parse_body(request, _Cancellation)
        self._calls.cancel((cancellation.thread_id, cancellation.tool_call_id))
        return web.Response()

    async def _close_thread(self, request: web.Request) -> web.Response:
        closed = await _parse_body(request, _ThreadClosed)
        for thread_id, call_id in list(self._calls.by_key):
            if thread_id == closed.thread_id:
                self._calls.cancel((thread_id, call_id))
        return web.Response()


def toolset_of(name: str, tools: list[Tool], description: str) -> Toolset:
    """Return the definitions of these tools, with an endpoint that is yet to be filled in. Raises BadInput."""
    for tool in tools:
        if not isinstance(tool, Tool):
            raise BadInput(f"{tool!r} is not a tool. Put @tool above a function, or pass an instance of Tool.")
    try:
        return Toolset(name=name, description=description, endpoint="http://", tools=tuple(map(_definition_of, tools)))
    except ValueError as error:
        raise BadInput(f"The toolset {name} is not valid: {explain(error)}") from None


def invoked_tool(tools: Mapping[str, Tool], invocation: Invocation) -> Tool:
    """Return the tool that is to serve an invocation. Raises BadInput."""
    if invocation.operation not in tools:
        raise BadInput(f"There is no tool named {clip(invocation.operation, 128)}.")
    if not is_thread_id(invocation.group_id):
        raise BadInput("group_id is not a thread id: use lower-case letters, digits, - and _.")
    return tools[invocation.operation]


def _definition_of(tool: Tool) -> ToolDefinition:
    # RAP cannot ask for some calls only, so a tool that decides call by call has all of them approved.
    needs_approval = tool.destructive or type(tool).approval is not Tool.approval
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        input_schema=tool.parameters,
        annotations=Annotations(idempotent=tool.repeatable, destructive=needs_approval, durable=tool.durable),
    )


async def _parse_body(request: web.Request, shape: type[Body]) -> Body:
    try:
        return shape.model_validate(parse_json(await request.read()))
    except ValueError as error:
        raise web.HTTPBadRequest(text=explain(error)) from None


def serve_tools(name: str, tools: Iterable[Tool], *, description: str = "", port: int = 0) -> None:
    """Print `{"port": N}` and serve until SIGINT or SIGTERM. RAP_SECRET is required of callers, and kept from tools."""

    async def serve() -> None:
        stopped = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        secret = os.environ.pop(SECRET_VARIABLE, None)
        async with ToolServer(name, tools, description=description, port=port, secret=secret) as server:
            print(json.dumps({"port": server.port}), flush=True)
            await stopped.wait()

    try:
        asyncio.run(serve())
    except InfinityError as error:
        raise SystemExit(str(error)) from None
