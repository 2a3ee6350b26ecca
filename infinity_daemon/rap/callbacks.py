"""`CallbackServer`: turns each POST of a tool server into an input, and says 200 only once that is stored."""

import asyncio
import json
import logging
import random
import socket
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Self, assert_never

from aiohttp import web
from pydantic import TypeAdapter

from infinity_daemon.core.inputs import CallEvent, CallQuestion, CallResult, Input, Question, ToolResult, ViewUpdate
from infinity_daemon.core.values import explain, parse_json
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.rap import protocol
from infinity_daemon.rap.http import Forbidden, TooLarge, json_app, read_body, same_secret
from infinity_daemon.system.base import System
from infinity_daemon.system.step_mode import AgentSystem
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import addressed, delivery_id

log = logging.getLogger(__name__)
PORTS = range(20_000, 32_768)  # Below the ephemeral range, so that no outgoing connection takes ours.
MAX_CONNECTIONS = 1_024
MAX_KEPT_BYTES = 2**20
"""For views and prompts, which stay in a thread's state."""
MAX_DISPLAY_BYTES = 8 * 2**20
# aiohttp would log a malformed request with its path, and so with its token.
_silent = logging.Logger("silent", logging.CRITICAL + 1)


class CallbackServer:
    """Enter it before a local system, so that calls which are resumed have an address.

    Its port is chosen once and kept in the store, because calls hold their URLs across restarts. If the builder was
    given no `callback_url`, this server's own address is used.
    """

    def __init__(self, system: System | AgentSystem, *, host: str = "127.0.0.1", port: int | None = None) -> None:
        self._parts, self._sender, self.host, self.port = system.parts, system.sender, host, port
        self._is_shared = getattr(system, "node", None) is not None
        """Any node takes any callback, so those on one machine all listen on one port."""
        self.app = json_app()
        self.app.router.add_post("/{thread}/{call}/{token}", self._take)
        self.trouble: str | None = None
        """Why it is not listening yet."""
        self._tasks = Tasks()
        self._listener: asyncio.Server | None = None
        self._connections: deque[web.RequestHandler] = deque()

    async def __aenter__(self) -> Self:
        if self.port is None:
            self.port = int(await self._parts.conversations.keep("callback-port", str(_free_port())))
        self._runner = web.AppRunner(
            self.app, access_log=None, logger=_silent, keepalive_timeout=75, shutdown_timeout=1
        )
        await self._runner.setup()
        # Until the port is ours, no call is made: its result, and its token, would go to a stranger.
        public, self._parts.callback_url = self._parts.callback_url, None
        if not await self._listen(public):
            log.warning("%s", self.trouble)
            self._tasks.start(self._keep_trying(public))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tasks.cancel()
        if self._listener:
            self._listener.close()
        await self._runner.cleanup()

    def _accept(self) -> web.RequestHandler:
        """Anyone can connect, so the oldest connection makes way before we run out of descriptors."""
        assert self._runner.server
        if len(self._connections) >= MAX_CONNECTIONS:
            self._connections = deque(c for c in self._connections if c.transport is not None)
            while len(self._connections) > MAX_CONNECTIONS * 3 // 4:
                self._connections.popleft().force_close()
        self._connections.append(connection := self._runner.server())
        return connection

    async def _listen(self, public: str | None) -> bool:
        try:
            loop = asyncio.get_running_loop()
            self._listener = await loop.create_server(
                self._accept, self.host, self.port or 0, backlog=1024, reuse_port=self._is_shared
            )
        except OSError as error:
            self.trouble = (
                f"The callback port {self.port} cannot be used ({error.strerror}), so RAP tools cannot answer. "
                "It is tried again every second. Stop whatever holds it, or set callbacks.port."
            )
            return False
        self.trouble, self.port = None, self._listener.sockets[0].getsockname()[1]
        self._parts.callback_url = public or f"http://{'[::1]' if ':' in self.host else '127.0.0.1'}:{self.port}"
        return True

    async def _keep_trying(self, public: str | None) -> None:
        while not await self._listen(public):
            await asyncio.sleep(1)

    async def _take(self, request: web.Request) -> web.Response:
        thread_id, call_id = request.match_info["thread"], request.match_info["call"]
        if not same_secret(request.match_info["token"], await self._parts.token(thread_id, call_id)):
            raise Forbidden("This URL's token is wrong.")
        body = await read_body(request)
        try:
            callback = _callbacks().validate_python(parse_json(body))
            content = _as_input(callback, request.match_info["token"])
        except ValueError as error:
            raise BadInput(f"That is not a RAP callback: {explain(error)}") from None
        if len(body) > MAX_KEPT_BYTES and isinstance(content, CallQuestion | ViewUpdate):
            raise TooLarge("A view or a prompt has at most 1 MB.")
        if callback.group_id != thread_id or getattr(callback, "id", call_id) != call_id:
            raise Forbidden("This URL belongs to another call.")
        message = addressed(
            thread_id, content, delivery_id(call_id, callback.type, request.headers.get("Idempotency-Key"))
        )
        with suppress(NotFound):  # Its session has been deleted, so it is merely too late.
            await self._sender.send(message)
        return web.json_response({})


@cache
def _callbacks() -> TypeAdapter[protocol.Callback]:
    return TypeAdapter(protocol.Callback)


def _as_input(callback: protocol.Callback, token: str) -> Input:
    """A server may quote its callback URL, and the token in that must not reach the log or the model."""
    match callback:
        case protocol.ResultCallback():
            result = callback.result()
            shown = json.dumps(result.display).replace(token, "[token]") if result.display else "[]"
            display = tuple(json.loads(shown)) if len(shown) <= MAX_DISPLAY_BYTES else ()
            changes = {"text": result.text.replace(token, "[token]"), "display": display}
            return CallResult(call=callback.id, result=result.model_copy(update=changes))
        case protocol.EventCallback():
            result = ToolResult(text=callback.text.replace(token, "[token]"))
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


def _free_port() -> int:
    for port in random.SystemRandom().sample(PORTS, 100):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            break
    return port
