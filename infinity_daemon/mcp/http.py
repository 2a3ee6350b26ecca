"""A connection over streamable HTTP, or over the older transport of server-sent events."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import LAST_EVENT_ID, MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from infinity_daemon.errors import InfinityError
from infinity_daemon.hosts.output import LONGEST_LINE_BYTES
from infinity_daemon.hosts.supervisor import BootFailed
from infinity_daemon.mcp.connection import Connection
from infinity_daemon.mcp.failures import NotDelivered, NotUnderstood, SignInNeeded
from infinity_daemon.mcp.oauth import Account, sign_in_failure
from infinity_daemon.rap.client import is_loopback
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import OutcomeUnknown, ToolError

Send = Callable[[], Awaitable[httpx2.Response]]
_UNREACHABLE = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


class _Status(httpx2.RequestError):
    """A status that the SDK would hide, or would report along with the URL."""

    def __init__(self, status: int) -> None:
        super().__init__(f"status {status}")
        self.status = status


class _Http(httpx2.AsyncClient):
    around: Callable[[httpx2.Request, Send], Awaitable[httpx2.Response]]

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        return await self.around(request, partial(super().send, request, **options))


class HttpConnection(Connection):
    def __init__(
        self, name: str, url: str, headers: Mapping[str, str], account: Account | None, *, sse: bool, probe: bool
    ) -> None:
        super().__init__(name, probe=probe)
        self._url, self._account, self._sse = url, account, sse
        values = [*headers.values(), *httpx2.URL(url).params.values()]
        self._secrets = " ".join(values).split()
        self._status, self._token = 0, ""
        self._listener: asyncio.Task[Any] | None = None
        """The SDK's task that reads the server's own stream, once that has been open."""
        self._http = _Http(
            headers={key: value.strip() for key, value in headers.items()},
            auth=account.auth if account else None,
            timeout=httpx2.Timeout(15, read=None),  # A call may take days.
            # A server that closes an idle connection just as we use it would leave a call's outcome unknown.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1),
            trust_env=not is_loopback(url),  # A proxy cannot reach this machine's own servers.
        )
        self._http.around = self._send

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        limit = LONGEST_LINE_BYTES
        if not self._sse:
            transport = streamable_http_client(
                self._url, http_client=self._http, max_sse_event_size=limit, keep_open_on_network_error=True
            )
            try:
                async with self._http, transport as streams:
                    yield streams
            except* anyio.BrokenResourceError:
                pass  # An answer came while it closed.
            return

        async def hand_on(read: Any) -> None:
            with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                async for item in read:
                    self._received.send_nowait(item)
            self.end(f"{self.name} closed the connection.")

        make_client: Any = lambda **_: self._http  # noqa: E731
        async with sse_client(self._url, httpx_client_factory=make_client, max_sse_event_size=limit) as (read, write):
            (reader := Tasks()).start(hand_on(read))
            try:
                yield self._inbox, write
            finally:
                await reader.cancel()

    async def _send(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        """Notices the failures after which the SDK would leave a call or a subscription waiting for ever."""
        if request.method == "DELETE":
            request.extensions["timeout"] = httpx2.Timeout(1).as_dict()
        try:
            response = await send()
            await self._check(request, response)
        except (httpx2.RequestError, OAuthError) as error:
            if self._sse and not isinstance(error, OAuthError):
                self.end(str(self.failure(error)))
            elif isinstance(error, OAuthError) and asyncio.current_task() is self._listener:
                self._go_deaf()
            raise
        if response.is_success and response.headers.get("content-type", "").startswith("text/event-stream"):
            _keep_alive(response)
            is_own_stream = request.method == "GET" and not self._sse and LAST_EVENT_ID not in request.headers
            if is_own_stream and self._listener is None and (task := asyncio.current_task()):
                self._listener = task
                task.add_done_callback(lambda _: self._go_deaf())
        return response

    def _go_deaf(self) -> None:
        """The SDK gives that stream up without a word. Calls have streams of their own, and may finish first."""
        if not self.cause:
            self._tasks.start(self.retire(f"{self.name} can no longer be heard.", patience_seconds=None))

    async def _check(self, request: httpx2.Request, response: httpx2.Response) -> None:
        status = self._status = response.status_code
        self._token = response.request.headers.get("authorization", "").rpartition(" ")[2]
        if status < 400:
            return
        body = await response.aread()
        if status == 400 and MCP_SESSION_ID in request.headers and b"session" in body.lower():
            response.status_code = 404  # How servers that follow the TypeScript SDK's examples say that it expired.
        explained = b'"jsonrpc"' in body and status not in (401, 403)
        if self._sse or request.method == "GET" or (response.status_code != 404 and not explained):
            raise _Status(status)

    def failure(self, error: BaseException) -> InfinityError:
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
            case _Status(status=status):
                cure = " Check its headers." if status in (401, 403) else ""
                kind = OutcomeUnknown if status in (500, 502, 504) or status > 511 else ToolError
                return kind(f"{self.name} answered with status {status}.{cure}")
            case _ if isinstance(error, _UNREACHABLE):
                return NotDelivered(f"{self.name} cannot be reached: {self._hide(str(error) or 'it took too long')}.")
        failure = super().failure(error)
        return failure if failure is error else type(failure)(self._hide(str(failure)))

    def _boot_failure(self, error: BaseException) -> InfinityError:
        failure = self.failure(error)
        if isinstance(failure, SignInNeeded):
            return failure
        if isinstance(error, OAuthError | TimeoutError) or not self._status or self._status in (401, 403, 429):
            return BootFailed(str(failure))
        if self._status in (404, 405):
            return NotUnderstood(f"{self.name} answered with status {self._status}. Is that its MCP address?")
        return NotUnderstood(str(failure))

    def _hide(self, text: str) -> str:
        """A server's error may quote what it was sent."""
        for secret in (*self._secrets, self._token):
            text = text.replace(secret, "[secret]") if len(secret) >= 8 else text
        return text


def _keep_alive(response: httpx2.Response) -> None:
    """A stream may be silent for days. This way, one whose other end has vanished fails within minutes."""
    idle = getattr(socket, "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE")
    with suppress(OSError, KeyError, AttributeError):
        connection = response.extensions["network_stream"].get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, idle, 60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15)
