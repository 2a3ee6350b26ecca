"""The runtime's side of RAP: discover a server's tools, hand calls over, and tell it of endings."""

import asyncio
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Self

import aiohttp
from yarl import URL

from infinity_daemon.core.values import explain, parse_json
from infinity_daemon.errors import BadInput
from infinity_daemon.net.addresses import is_loopback
from infinity_daemon.net.serving import MAX_BODY_BYTES
from infinity_daemon.processes.supervisor import BootFailed
from infinity_daemon.rap.protocol import DISCOVERY_PATH, Invocation, ToolDefinition, Toolset
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.toolbox import prepare
from infinity_daemon.tools.base import Approval, Arguments, OutcomeUnknown, Tool, ToolContext, ToolError
from infinity_daemon.tools.changed import check_call_still_holds
from infinity_daemon.tools.host import ToolHost

BACKOFF_SECONDS = (0.1, 0.4, 1, 2, 4, 8)
DISCOVERY_SECONDS = 15
TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=30)
SERVER_RESTARTED = (
    "This subscription's server was restarted, and may have lost it. Events from while it was down may be missing. "
    "Unless you know that the server stores its subscriptions, cancel this one and subscribe again."
)


@dataclass(slots=True, eq=False)
class Address:
    """Where a server is. A booted server has a new one each time."""

    base: str
    endpoint: str = ""
    """The URL that takes invocations."""
    headers: dict[str, str] = field(default_factory=dict)
    """The server's credentials, which are sent only to the origin of `base`."""


class ToolsetLoader:
    """Loads RAP servers' tools, and holds the connections that they use: keep it open with `async with`."""

    def __init__(self, clock: Clock | None = None, *, middlewares: Sequence[aiohttp.ClientMiddlewareType] = ()) -> None:
        """`middlewares` are aiohttp's, such as one that signs each request."""
        self._middlewares = middlewares
        self.clock = clock or Clock()
        self.servers: list[RapServer] = []
        self._http: aiohttp.ClientSession | None = None

    async def load(self, url: str, *, headers: dict[str, str] | None = None) -> list[Tool]:
        """Return a server's tools. Raises an InfinityError if it cannot be reached, or if any tool is invalid."""
        server = RapServer(self, url, headers=headers)
        tools = await server.load()
        self.servers.append(server)
        return tools

    @property
    def notifier(self) -> "RapNotifier":
        """A notifier for the builder's `rap_notifier`, which tells all servers that this has loaded."""
        return RapNotifier(self.servers)

    @property
    def http(self) -> aiohttp.ClientSession:
        if self._http is None:
            # A server that closes an idle connection just as we use it would leave a call's outcome unknown.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
            self._http = aiohttp.ClientSession(
                connector=connector, timeout=TIMEOUT, cookie_jar=aiohttp.DummyCookieJar(), middlewares=self._middlewares
            )
        return self._http

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        http = self._http
        self._http = None
        if http:
            await http.close()


class RapNotifier:
    """Tells servers of cancelled calls and closed threads."""

    def __init__(self, servers: Iterable[ToolHost]) -> None:
        self.servers = servers

    async def call_cancelled(self, thread_id: str, call_id: str) -> None:
        await asyncio.gather(*(server.call_cancelled(thread_id, call_id) for server in self.servers))

    async def thread_closed(self, thread_id: str) -> None:
        await asyncio.gather(*(server.thread_closed(thread_id) for server in self.servers))


class RapServer(ToolHost):
    """A RAP server that runs on its own. `CommandServer` is the kind that we boot."""

    durable = True
    """It outlives us, and so do the calls that it has taken."""

    def __init__(
        self, loader: ToolsetLoader, url: str, *, headers: dict[str, str] | None = None, name: str | None = None
    ) -> None:
        super().__init__(name or str(URL(url).origin()))
        self.loader = loader
        self._address = Address(url.rstrip("/"), headers=headers or {})

    @property
    def address(self) -> Address | None:
        """Its address, or None while it is not running."""
        return self._address

    async def connect(self) -> Address:
        """Return its address, once it is running."""
        return self._address

    async def invoke(self, invocation: Invocation, context: ToolContext) -> None:
        """Hand a call over. Raises as `hand_over` does."""
        address = await self.hand_over(invocation.model_dump_json().encode())
        self.accepted(address, invocation.id, context)

    def current_version(self, tool: "RapTool") -> Tool | None:
        """Return one of its tools as the running server defines it, or None if that no longer has it."""
        return tool

    def accepted(self, address: Address, call_id: str, context: ToolContext) -> None:
        """Note that the server at that address has taken this call."""

    async def approval(self, tool: "RapTool", args: Arguments) -> Approval | None:
        return Approval() if tool.destructive else None

    async def resume(self, call_id: str, context: ToolContext) -> bool:
        """Take up a subscription after a restart. Returns False if it is known to have ended."""
        return True

    async def fetch(self) -> Any:
        toolset = await self.discover(await self.connect())
        return toolset.model_dump(mode="json")

    def tools(self, definitions: Any) -> list[Tool]:
        toolset = Toolset.model_validate(definitions)
        self._address.endpoint = toolset.endpoint
        tools: list[Tool] = [RapTool(definition, self) for definition in toolset.tools]
        try:
            for tool in tools:
                prepare(tool)
        except BadInput as error:
            raise BootFailed(f"The toolset of {self.name} is invalid. {error}") from None
        return tools

    async def discover(self, address: Address) -> Toolset:
        """Ask the server for its toolset. Raises BootFailed if it gives no valid one."""
        try:
            async with asyncio.timeout(DISCOVERY_SECONDS):
                body = await self._download_toolset(address)
            toolset = Toolset.model_validate(parse_json(body))
            if is_loopback(toolset.endpoint) and not is_loopback(address.base):
                raise ValueError("it is on another host, and its endpoint is on this one")
            return toolset
        except (aiohttp.ClientError, TimeoutError) as error:
            raise BootFailed(f"{self.name} cannot be reached: {_cause_of(error)}. Is it running?") from None
        except ValueError as error:
            raise BootFailed(f"The toolset of {self.name} is invalid: {explain(error)}") from None

    async def _download_toolset(self, address: Address) -> bytes:
        url = address.base + DISCOVERY_PATH
        async with self.loader.http.get(url, headers=address.headers, allow_redirects=False) as response:
            if response.status != 200:
                raise BootFailed(f"{self.name} answered {response.status} at {DISCOVERY_PATH}. Is it a RAP server?")
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise ValueError("it is over 32 MB")
        return bytes(body)

    async def post(self, address: Address, url: str, body: bytes) -> int:
        """Post JSON once, and return the answer's status."""
        headers = {"Content-Type": "application/json"}
        if address.headers and URL(url).origin() == URL(address.base).origin():
            headers |= address.headers
        async with self.loader.http.post(url, data=body, headers=headers, allow_redirects=False) as response:
            return response.status

    async def hand_over(self, body: bytes, url: str | None = None) -> Address:
        """Post to that URL or to the endpoint, again for as long as it certainly did not arrive.

        Returns the address that took it. Raises OutcomeUnknown if it may have arrived, and ToolError if it did not.
        """
        for seconds in (0, *BACKOFF_SECONDS):
            if seconds:
                await self.loader.clock.sleep(seconds)
            address = await self.connect()
            try:
                status = await self.post(address, url or address.endpoint, body)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
                failure = f"cannot be reached: {_cause_of(error)}"
                continue
            except (aiohttp.ClientError, TimeoutError) as error:
                raise OutcomeUnknown(f"{self.name} did not confirm the call: {_cause_of(error)}.") from None
            if status < 300:
                return address
            failure = f"answered with status {status}"
            if status < 500 and status != HTTPStatus.TOO_MANY_REQUESTS:
                break
        raise ToolError(f"{self.name} {failure}.")

    async def migrate(self, session_id: str, twin_url: str) -> None:
        """Have it move a session's state to its twin, if it keeps any. Raises an InfinityError unless that is done."""
        address = await self.connect()
        if not (await self.discover(address)).needs_migration:
            return
        body = json.dumps({"session_id": session_id, "destination_url": twin_url}).encode()
        try:
            status = await self.post(address, f"{address.base}/migrate", body)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise OutcomeUnknown(f"{self.name} did not confirm the move of its state: {_cause_of(error)}.") from None
        if status != 200:
            raise ToolError(f"{self.name} did not move its state: it answered with status {status}.")

    async def call_cancelled(self, thread_id: str, call_id: str) -> None:
        await self._notify("cancel_tool_call", thread_id=thread_id, tool_call_id=call_id)

    async def thread_closed(self, thread_id: str) -> None:
        await self._notify("close_thread", thread_id=thread_id)

    async def _notify(self, path: str, **body: str) -> None:
        """Post one of RAP's notifications: once, only to a server that is running, and whatever comes of it."""
        address = self.address
        if address is None:
            return
        with suppress(aiohttp.ClientError, TimeoutError):
            await self.post(address, f"{address.base}/{path}", json.dumps(body).encode())


class RapTool(Tool):
    """One tool of a RAP server."""

    def __init__(self, definition: ToolDefinition, server: RapServer) -> None:
        annotations = definition.annotations
        self.server = server
        self.name = definition.name
        self.description = definition.description
        self.parameters = definition.input_schema
        self.repeatable = annotations.read_only or annotations.idempotent
        self.destructive = annotations.destructive
        self.durable = server.durable
        self._stores_subscriptions = annotations.durable

    async def approval(self, args: Arguments) -> Approval | None:
        return await self.server.approval(self, args)

    async def execute(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> None:
        if context.callback_url is None:
            raise ToolError("The call was not made: no callback server is listening for its result.")
        if not self.durable:
            self.server.calls.add(id)  # Before it boots, so that it is not stopped as idle meanwhile.
        address = await self.server.connect()
        check_call_still_holds(self, self.server.current_version(self), args)
        if not is_loopback(address.endpoint) and is_loopback(context.callback_url):
            raise ToolError(f"{self.server.name} is on another host, and there is no public callback address.")
        invocation = Invocation(
            operation=self.name,
            arguments=args,
            id=id,
            call_id=call_id,
            callback_url=context.callback_url,
            group_id=context.thread_id,
            thread_ancestors=context.thread_stack[:-1],
        )
        await self.server.invoke(invocation, context)

    async def answer(self, id: str, selected: int | str, reply_to: str | None, context: ToolContext) -> None:
        if reply_to and is_loopback(reply_to):
            address = await self.server.connect()
            if not is_loopback(address.base):
                raise ToolError(f"{self.server.name} is on another host, and asked for the answer to go to this one.")
        await self.server.hand_over(json.dumps({"id": id, "selected": selected}).encode(), reply_to)

    async def resume(self, args: Arguments, id: str, context: ToolContext) -> bool:
        if not await self.server.resume(id, context):
            return False
        # RAP has no way to ask a server whether it still has a subscription. So that stays open, in case events do
        # come, and the model decides what to do.
        if not self.server.durable and not self._stores_subscriptions:
            await context.send_event(id, SERVER_RESTARTED, associative=True)
        return True


def _cause_of(error: Exception) -> str:
    """Describe a failed request without its URL, which may hold a secret."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error.strerror or type(error).__name__)
    if isinstance(error, TimeoutError):
        return "it took too long"
    return type(error).__name__
