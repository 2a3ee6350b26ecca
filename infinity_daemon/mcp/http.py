"""`HttpConnection`: a connection over streamable HTTP, or over the older transport of server-sent events."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import LAST_EVENT_ID, MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from infinity_daemon.errors import InfinityError
from infinity_daemon.mcp.connection import Connection
from infinity_daemon.mcp.failures import NotDelivered, NotUnderstood, SignInNeeded
from infinity_daemon.mcp.oauth import Account, sign_in_failure
from infinity_daemon.mcp.transport import ProxyingTransport
from infinity_daemon.net.addresses import is_loopback
from infinity_daemon.processes.output import LONGEST_LINE_BYTES
from infinity_daemon.processes.supervisor import BootFailed
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import OutcomeUnknown, ToolError

Send = Callable[[], Awaitable[httpx2.Response]]
UNREACHABLE = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
SHORTEST_SECRET = 8


class _BadStatus(httpx2.RequestError):
    """A status that the SDK would hide, or would report along with the URL."""

    def __init__(self, status: int) -> None:
        super().__init__(f"status {status}")
        self.status = status


class _InterceptedClient(httpx2.AsyncClient):
    """An HTTP client whose every request goes through `intercept`, which is given a function that sends it."""

    intercept: Callable[[httpx2.Request, Send], Awaitable[httpx2.Response]]

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        return await self.intercept(request, partial(super().send, request, **options))


class HttpConnection(Connection):
    """A connection to a server that runs on its own. It watches the SDK's requests for failures that the SDK hides."""

    def __init__(
        self, name: str, url: str, headers: Mapping[str, str], account: Account | None, *, sse: bool, probe: bool
    ) -> None:
        super().__init__(name, probe=probe)
        self._url = url
        self._account = account
        self._uses_sse = sse
        given_values = [*headers.values(), *httpx2.URL(url).params.values()]
        self._secrets = " ".join(given_values).split()
        self._last_status = 0
        self._last_bearer_token = ""
        self._has_session = False
        self._server_stream_task: asyncio.Task[Any] | None = None
        """The SDK's task that reads the server's own stream, once that has been open."""
        # A server that closes an idle connection just as we use it would leave a call's outcome unknown.
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=1)
        self._http = _InterceptedClient(
            headers={key: value.strip() for key, value in headers.items()},
            auth=account.auth if account else None,
            timeout=httpx2.Timeout(15, read=None),  # A call may take days.
            transport=ProxyingTransport(limits=limits, trust_env=not is_loopback(url)),
        )
        self._http.intercept = self._send

    @property
    def holds_state(self) -> bool:
        return self._uses_sse or self._has_session

    def _transport(self) -> AbstractAsyncContextManager[Any]:
        if self._uses_sse:
            return self._sse_transport()
        return self._streamable_transport()

    @asynccontextmanager
    async def _streamable_transport(self) -> AsyncIterator[Any]:
        transport = streamable_http_client(
            self._url, http_client=self._http, max_sse_event_size=LONGEST_LINE_BYTES, keep_open_on_network_error=True
        )
        try:
            async with self._http, transport as streams:
                yield streams
        except* anyio.BrokenResourceError:
            pass  # An answer came while it closed.

    @asynccontextmanager
    async def _sse_transport(self) -> AsyncIterator[Any]:
        def give_client(*_: Any, **__: Any) -> httpx2.AsyncClient:
            return self._http

        async def forward_until_closed(messages: Any) -> None:
            with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                async for message in messages:
                    self._to_read_stream.send_nowait(message)
            self.end(f"{self.name} closed the connection.")

        tasks = Tasks()
        transport = sse_client(self._url, httpx_client_factory=give_client, max_sse_event_size=LONGEST_LINE_BYTES)
        async with transport as (messages, write_stream):
            tasks.start(forward_until_closed(messages))
            try:
                yield self._read_stream, write_stream
            finally:
                await tasks.cancel()

    async def _send(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        """Send a request, and notice the failures after which the SDK would leave a call or a subscription waiting."""
        if request.method == "DELETE":  # Ending the session is a courtesy, which must not hold up a stop.
            request.extensions["timeout"] = httpx2.Timeout(1).as_dict()
        if MCP_SESSION_ID in request.headers:
            self._has_session = True
        try:
            response = await send()
            await self._check_status(request, response)
        except OAuthError:
            if asyncio.current_task() is self._server_stream_task:
                self._on_server_stream_lost()
            raise
        except httpx2.RequestError as error:
            if self._uses_sse:
                self.end(str(self.translate_error(error)))
            raise
        if response.is_success and response.headers.get("content-type", "").startswith("text/event-stream"):
            _enable_tcp_keepalive(response)
            # A GET with the id of a last event only resumes the stream of one call.
            if request.method == "GET" and not self._uses_sse and LAST_EVENT_ID not in request.headers:
                self._watch_server_stream()
        return response

    def _watch_server_stream(self) -> None:
        """Notice when the current task, which reads the server's own stream, gives up. The SDK does not say."""
        task = asyncio.current_task()
        if task and self._server_stream_task is None:
            self._server_stream_task = task
            task.add_done_callback(lambda _: self._on_server_stream_lost())

    def _on_server_stream_lost(self) -> None:
        if not self.end_reason:
            # Calls have streams of their own, and may finish first.
            self._tasks.start(self.end_after_requests(f"{self.name} can no longer be heard.", timeout_seconds=None))

    async def _check_status(self, request: httpx2.Request, response: httpx2.Response) -> None:
        """Raise _BadStatus for an error, unless the SDK makes good sense of it."""
        status = response.status_code
        self._last_status = status
        self._last_bearer_token = response.request.headers.get("authorization", "").rpartition(" ")[2]
        if status < 400:
            return
        body = await response.aread()
        if status == 400 and MCP_SESSION_ID in request.headers and b"session" in body.lower():
            response.status_code = 404  # How servers that follow the TypeScript SDK's examples say that it expired.
        is_explained = b'"jsonrpc"' in body and status not in (401, 403)
        sdk_handles_it = response.status_code == 404 or is_explained
        if self._uses_sse or request.method == "GET" or not sdk_handles_it:
            raise _BadStatus(status)

    def translate_error(self, error: BaseException) -> InfinityError:
        # Only this message means that the request's own POST failed, and not a later attempt to hear its result.
        if isinstance(error, ConnectionClosedError) and error.message.startswith("HTTP request failed"):
            error = error.__cause__ or error
        match error:
            case AuthorizationRequiredError() if self._account:
                return SignInNeeded(self.name, self._account.sign_in_for(error))
            case OAuthError():
                return sign_in_failure(self.name, error)
            case httpx2.LocalProtocolError():
                return ToolError(f"A header of {self.name} has a line break, or another character that is not allowed.")
            case SessionNotFoundError():
                return NotDelivered(f"{self.name} has ended our session.")
            case _BadStatus(status=status):
                return self._translate_status(status)
            case _ if isinstance(error, UNREACHABLE):
                cause = self._redact(str(error) or "it took too long")
                return NotDelivered(f"{self.name} cannot be reached: {cause}.")
        translated = super().translate_error(error)
        if translated is error:
            return translated
        return type(translated)(self._redact(str(translated)))

    def _translate_status(self, status: int) -> InfinityError:
        text = f"{self.name} answered with status {status}."
        if status in (401, 403):
            return ToolError(f"{text} Check its headers.")
        if status in (500, 502, 504) or status > 511:  # The request may have got as far as the tool.
            return OutcomeUnknown(text)
        return ToolError(text)

    def _translate_boot_error(self, error: BaseException) -> InfinityError:
        translated = self.translate_error(error)
        if isinstance(translated, SignInNeeded):
            return translated
        # No other greeting helps if the server never answered, or turned us away.
        if isinstance(error, OAuthError | TimeoutError) or self._last_status in (0, 401, 403, 429):
            return BootFailed(str(translated))
        if self._last_status in (404, 405):
            return NotUnderstood(f"{self.name} answered with status {self._last_status}. Is that its MCP address?")
        return NotUnderstood(str(translated))

    def _redact(self, text: str) -> str:
        """Remove our credentials from a server's error, which may quote what it was sent."""
        for secret in (*self._secrets, self._last_bearer_token):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, "[secret]")
        return text


def _enable_tcp_keepalive(response: httpx2.Response) -> None:
    """Make a stream fail within minutes if its other end has vanished. It may rightly be silent for days."""
    idle_option = getattr(socket, "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE")
    with suppress(OSError, KeyError, AttributeError):
        connection = response.extensions["network_stream"].get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, idle_option, 60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15)
