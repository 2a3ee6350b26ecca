"""`CallbackServer`: turns each POST of a tool server into an input, and says 200 only once that is stored."""

import asyncio
import hashlib
import hmac
import logging
import random
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Self, assert_never

from aiohttp import web
from pydantic import TypeAdapter

from infinity_daemon.core.inputs import CallEvent, CallQuestion, CallResult, Input, Question, ToolResult, ViewUpdate
from infinity_daemon.core.values import explain, parse_json
from infinity_daemon.errors import BadInput, InfinityError, NotFound
from infinity_daemon.rap import protocol
from infinity_daemon.system.local import LocalAgentSystem
from infinity_daemon.system.step_mode import AgentSystem
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import addressed

log = logging.getLogger(__name__)
PORTS = range(20_000, 32_768)  # Below the ephemeral range, so that no outgoing connection takes ours.
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Forbidden(InfinityError):
    code = "forbidden"
    status = 403


@web.middleware
async def json_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every error is `{"error": {"code", "message"}}`."""
    try:
        if (request.content_length or 0) > protocol.MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(protocol.MAX_BODY_BYTES, request.content_length or 0)
        return await handler(request)
    except InfinityError as error:
        status, code, message = error.status, error.code, str(error)
    except web.HTTPRequestEntityTooLarge:
        status, code, message = 413, "too_large", "A request's body has at most 32 MB."
    except web.HTTPClientError as error:
        status, code = error.status, error.reason.lower().replace(" ", "_")
        message = f"{error.reason}: {request.method} {request.path[:40]}"
    except ConnectionError:
        status, code, message = 400, "bad_input", "The request was cut off."
    except Exception:
        log.exception("A request to %s failed", request.match_info.route.resource)
        status, code, message = 500, "error", "That is a bug in infinity. The daemon's log has the details."
    return web.json_response({"error": {"code": code, "message": message}}, status=status)


class CallbackServer:
    """Enter it before a local system, so that calls which are resumed have an address.

    Its port is chosen once and kept in the store, because calls hold their URLs across restarts. If the builder was
    given no `callback_url`, this server's own address is used.
    """

    def __init__(
        self, system: LocalAgentSystem | AgentSystem, *, host: str = "127.0.0.1", port: int | None = None
    ) -> None:
        self._parts, self._sender, self.host, self.port = system.parts, system.sender, host, port
        self.app = web.Application(client_max_size=protocol.MAX_BODY_BYTES, middlewares=[json_errors])
        self.app.router.add_post("/{thread}/{call}/{token}", self._take)
        self.trouble: str | None = None
        """Why it is not listening yet."""
        self._tasks = Tasks()

    async def __aenter__(self) -> Self:
        if self.port is None:
            self.port = int(await self._parts.conversations.keep("callback-port", str(_free_port())))
        self._runner = web.AppRunner(self.app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        # Until the port is ours, no call is made: its result, and its token, would go to a stranger.
        public, self._parts.callback_url = self._parts.callback_url, None
        if not await self._listen(public):
            log.warning("%s", self.trouble)
            self._tasks.start(self._keep_trying(public))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._tasks.cancel()
        await self._runner.cleanup()

    async def _listen(self, public: str | None) -> bool:
        site = web.TCPSite(self._runner, self.host, self.port, backlog=1024)
        try:
            await site.start()
        except OSError as error:
            await site.stop()
            self.trouble = (
                f"The callback port {self.port} cannot be used ({error.strerror}), so RAP tools cannot answer. "
                "It is tried again every second. Stop whatever holds it, or set callbacks.port."
            )
            return False
        self.trouble, self.port = None, self._runner.addresses[0][1]
        self._parts.callback_url = public or f"http://{'[::1]' if ':' in self.host else '127.0.0.1'}:{self.port}"
        return True

    async def _keep_trying(self, public: str | None) -> None:
        while not await self._listen(public):
            await asyncio.sleep(1)

    async def _take(self, request: web.Request) -> web.Response:
        thread_id, call_id = request.match_info["thread"], request.match_info["call"]
        if not same_secret(request.match_info["token"], await self._parts.token(thread_id, call_id)):
            raise Forbidden("This URL's token is wrong.")
        try:
            callback = _callbacks().validate_python(parse_json(await request.read()))
            content = _as_input(callback)
        except ValueError as error:
            raise BadInput(f"That is not a RAP callback: {explain(error)}") from None
        if callback.group_id != thread_id or getattr(callback, "id", call_id) != call_id:
            raise Forbidden("This URL belongs to another call.")
        message = addressed(
            thread_id, content, delivery_id(call_id, callback.type, request.headers.get("Idempotency-Key"))
        )
        with suppress(NotFound):  # Its session has been deleted, so it is merely too late.
            await self._sender.send(message)
        return web.json_response({})


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def delivery_id(call_id: str, kind: str, key: str | None) -> str | None:
    """Two real events can be identical, so only a key that the sender gives marks a repeat."""
    return hashlib.sha256(f"{call_id}/{kind}/{key}".encode(errors="replace")).hexdigest()[:20] if key else None


@cache
def _callbacks() -> TypeAdapter[protocol.Callback]:
    return TypeAdapter(protocol.Callback)


def _as_input(callback: protocol.Callback) -> Input:
    match callback:
        case protocol.ResultCallback():
            return CallResult(call=callback.id, result=callback.result())
        case protocol.EventCallback():
            result = ToolResult(text=callback.text)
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
