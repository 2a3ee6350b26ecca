"""`CallbackServer`: turns each POST of a tool server into an input, and says 200 only once that is stored."""

import asyncio
import json
import logging
import random
import socket
from collections import deque
from contextlib import suppress
from functools import cache
from typing import NamedTuple, Self, assert_never

from aiohttp import web
from pydantic import TypeAdapter

from infinity_daemon.core.inputs import (
    CallEvent,
    CallQuestion,
    CallResult,
    Input,
    InputMessage,
    Question,
    ToolResult,
    ViewUpdate,
)
from infinity_daemon.core.values import explain, parse_json
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.net.serving import Forbidden, TooLarge, add_routes, json_app, read_body, same_secret
from infinity_daemon.rap import protocol
from infinity_daemon.system.base import System
from infinity_daemon.system.callback_address import CallbackAddress
from infinity_daemon.system.step_mode import AgentSystem
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import addressed, delivery_id

logger = logging.getLogger(__name__)
PORTS = range(20_000, 32_768)  # Below the ephemeral range, so that no outgoing connection takes ours.
MAX_CONNECTIONS = 1_024
MAX_VIEW_OR_PROMPT_BYTES = 2**20
"""The limit for views and prompts, which stay in a thread's state."""
MAX_DISPLAY_BYTES = 8 * 2**20
# aiohttp would log a malformed request with its path, and so with its token.
_SILENT_LOGGER = logging.Logger("silent", logging.CRITICAL + 1)


class CallbackServer:
    """The HTTP server that RAP servers post their callbacks to.

    Enter it before a local system, so that calls which are resumed have an address. Its port is chosen once and kept
    in the store, because calls hold their URLs across restarts. If the builder was given no `callback_url`, this
    server's own address is used.
    """

    def __init__(self, system: System | AgentSystem, *, host: str = "127.0.0.1", port: int | None = None) -> None:
        self.host = host
        self.port = port
        self.error: str | None = None
        """Why it is not listening yet."""
        self.app = json_app()
        self.app.router.add_post("/{thread}/{call}/{token}", self._receive)
        self._system = system
        self._address = system.callbacks
        self._sender = system.sender
        # Any node of a cluster takes any callback, so those on one machine all listen on one port.
        self._shares_its_port = isinstance(system, System) and system.node is not None
        self._tasks = Tasks()
        self._listener: asyncio.Server | None = None
        self._connections: deque[web.RequestHandler] = deque()

    async def __aenter__(self) -> Self:
        if self.port is None:
            self.port = await self._address.lasting_port(_free_port())
        for feature in self._system.features:
            add_routes(self.app, [route for route in feature.routes() if route.server == "callbacks"])
        self._runner = web.AppRunner(
            self.app, access_log=None, logger=_SILENT_LOGGER, keepalive_timeout=75, shutdown_timeout=1
        )
        await self._runner.setup()
        self._address.set_listening(None)
        if not await self._try_to_listen():
            logger.warning("%s", self.error)
            self._tasks.start(self._keep_trying_to_listen())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tasks.cancel()
        if self._listener:
            self._listener.close()
        await self._runner.cleanup()

    def _accept(self) -> web.RequestHandler:
        """Make the handler of a new connection."""
        assert self._runner.server
        # Anyone can connect, so the oldest connections make way before we run out of descriptors.
        if len(self._connections) >= MAX_CONNECTIONS:
            self._connections = deque(older for older in self._connections if older.transport is not None)
            while len(self._connections) > MAX_CONNECTIONS * 3 // 4:
                self._connections.popleft().force_close()
        connection = self._runner.server()
        self._connections.append(connection)
        return connection

    async def _try_to_listen(self) -> bool:
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                self._accept, self.host, self.port or 0, backlog=1024, reuse_port=self._shares_its_port
            )
        except OSError as error:
            self.error = (
                f"The callback port {self.port} cannot be used ({error.strerror}), so RAP tools cannot answer. "
                "It is tried again every second. Stop whatever holds it, or set callbacks.port."
            )
            return False
        self.error = None
        self.port = self._listener.sockets[0].getsockname()[1]
        loopback = "[::1]" if ":" in self.host else "127.0.0.1"
        self._address.set_listening(f"http://{loopback}:{self.port}")
        return True

    async def _keep_trying_to_listen(self) -> None:
        while not await self._try_to_listen():
            await asyncio.sleep(1)

    async def _receive(self, request: web.Request) -> web.Response:
        path = CallbackPath(**request.match_info)
        await path.check(self._address)
        message = path.message_of(await read_body(request), request.headers.get("Idempotency-Key"))
        with suppress(NotFound):  # Its session has been deleted, so it is merely too late.
            await self._sender.send(message)
        return web.json_response({})


class CallbackPath(NamedTuple):
    """The three parts of a callback URL's path."""

    thread: str
    call: str
    token: str

    async def check(self, address: CallbackAddress) -> None:
        """Raise Forbidden unless the token is this call's."""
        if not same_secret(self.token, await address.token(self.thread, self.call)):
            raise Forbidden("This URL's token is wrong.")

    def message_of(self, body: bytes, idempotency_key: str | None) -> InputMessage:
        """Return the input that a post to this path stands for. Raises BadInput, TooLarge or Forbidden."""
        try:
            callback = _callback_adapter().validate_python(parse_json(body))
            content = _as_input(callback, self.token)
        except ValueError as error:
            raise BadInput(f"That is not a RAP callback: {explain(error)}") from None
        if len(body) > MAX_VIEW_OR_PROMPT_BYTES and isinstance(content, CallQuestion | ViewUpdate):
            raise TooLarge("A view or a prompt has at most 1 MB.")
        if callback.group_id != self.thread or getattr(callback, "id", self.call) != self.call:
            raise Forbidden("This URL belongs to another call.")
        return addressed(self.thread, content, delivery_id(self.call, callback.type, idempotency_key))


@cache
def _callback_adapter() -> TypeAdapter[protocol.Callback]:
    return TypeAdapter(protocol.Callback)


def _as_input(callback: protocol.Callback, token: str) -> Input:
    """Turn a callback into an input for its thread."""
    match callback:
        case protocol.ResultCallback():
            return CallResult(call=callback.id, result=_without_token(callback.result(), token))
        case protocol.EventCallback():
            result = _without_token(ToolResult(text=callback.text), token)
            return CallEvent(call=callback.id, result=result, associative=callback.associative, final=callback.final)
        case protocol.OAuthCallback():
            question = Question(kind="oauth", text="A tool needs you to sign in.", url=callback.auth_url)
            return CallQuestion(call=callback.id, question=question)
        case protocol.ChoiceCallback(prompt=text, choices=choices, default=default, response_url=url):
            question = Question(kind="choice", text=text, choices=choices, default=default, reply_to=url)
            return CallQuestion(call=callback.id, question=question)
        case protocol.ViewCallback():
            return ViewUpdate(view_type=callback.view_type, content=callback.content)
        case _:
            assert_never(callback)


def _without_token(result: ToolResult, token: str) -> ToolResult:
    """Return a result that is fit to store: without the callback's token, and without a display that is too large."""
    # A server may quote its callback URL, and the token in that must not reach the log or the model.
    text = result.text.replace(token, "[token]")
    display_json = json.dumps(result.display).replace(token, "[token]")
    if len(display_json) > MAX_DISPLAY_BYTES:
        display_json = "[]"
    return result.model_copy(update={"text": text, "display": tuple(json.loads(display_json))})


def _free_port() -> int:
    """Return a port that is free just now, or else the last one that was tried."""
    for port in random.SystemRandom().sample(PORTS, 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            break
    return port
