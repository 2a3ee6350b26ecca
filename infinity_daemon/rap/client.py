"""The runtime's side of RAP: discover a server's tools, hand calls over, and tell it of endings."""

import asyncio
import ipaddress
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import aiohttp
from yarl import URL

from infinity_daemon.core.values import explain, parse_json
from infinity_daemon.errors import BadInput
from infinity_daemon.hosts.base import ToolHost
from infinity_daemon.hosts.supervisor import BootFailed
from infinity_daemon.rap.protocol import DISCOVERY_PATH, MAX_BODY_BYTES, Invocation, ToolDefinition, Toolset
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.toolbox import prepare
from infinity_daemon.tools.base import Approval, Arguments, OutcomeUnknown, Tool, ToolContext, ToolError

BACKOFF_SECONDS = (0.1, 0.4, 1, 2, 4, 8)
TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=30)


def is_loopback(url: str) -> bool:
    host = URL(url).host or ""
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return host == "localhost"


@dataclass(slots=True, eq=False)
class Address:
    base: str
    endpoint: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    """Sent only to the origin of `base`."""


class ToolsetLoader:
    """Loads RAP servers' tools, and holds the connections that they use: keep it open with `async with`."""

    def __init__(self, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()
        self.servers: list[RapServer] = []
        self._http: aiohttp.ClientSession | None = None

    async def load(self, url: str, *, headers: dict[str, str] | None = None) -> list[Tool]:
        """Raises an InfinityError if the server cannot be reached, or if any of its tools is invalid."""
        server = RapServer(self, url, headers=headers)
        tools = await server.load()
        self.servers.append(server)
        return tools

    @property
    def notifier(self) -> "RapNotifier":
        """For the builder's `rap_notifier`. It tells all servers that this has loaded."""
        return RapNotifier(self.servers)

    @property
    def http(self) -> aiohttp.ClientSession:
        if self._http is None:
            # A server that closes an idle connection just as we use it would leave a call's outcome unknown.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
            self._http = aiohttp.ClientSession(
                connector=connector, timeout=TIMEOUT, cookie_jar=aiohttp.DummyCookieJar()
            )
        return self._http

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if http := self._http:
            self._http = None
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
    """One that runs on its own, and so outlives us."""

    durable = True

    def __init__(
        self, loader: ToolsetLoader, url: str, *, headers: dict[str, str] | None = None, name: str | None = None
    ) -> None:
        super().__init__(name or str(URL(url).origin()))
        self.loader, self._address = loader, Address(url.rstrip("/"), headers=headers or {})

    @property
    def address(self) -> Address | None:
        """None while it is not running."""
        return self._address

    async def connect(self) -> Address:
        return self._address

    async def invoke(self, invocation: Invocation, context: ToolContext) -> None:
        self.accepted(await self.hand_over(invocation.model_dump_json().encode()), invocation.id, context)

    def accepted(self, address: Address, call_id: str, context: ToolContext) -> None:
        """The server at that address has taken this call."""

    async def approval(self, tool: "RapTool", args: Arguments) -> Approval | None:
        return Approval() if tool.destructive else None

    async def resume(self, call_id: str, context: ToolContext) -> bool:
        return True

    async def fetch(self) -> Any:
        return (await self.discover(await self.connect())).model_dump(mode="json")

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
        try:
            request = self.loader.http.get(
                address.base + DISCOVERY_PATH, headers=address.headers, allow_redirects=False
            )
            async with asyncio.timeout(15), request as response:
                if response.status != 200:
                    raise BootFailed(f"{self.name} answered {response.status} at {DISCOVERY_PATH}. Is it a RAP server?")
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_BODY_BYTES:
                        raise ValueError("it is over 32 MB")
            toolset = Toolset.model_validate(parse_json(bytes(body)))
            if is_loopback(toolset.endpoint) and not is_loopback(address.base):
                raise ValueError("it is on another host, and its endpoint is on this one")
            return toolset
        except (aiohttp.ClientError, TimeoutError) as error:
            raise BootFailed(f"{self.name} cannot be reached: {_cause(error)}. Is it running?") from None
        except ValueError as error:
            raise BootFailed(f"The toolset of {self.name} is invalid: {explain(error)}") from None

    async def post(self, address: Address, url: str, body: bytes) -> int:
        own = address.headers if address.headers and URL(url).origin() == URL(address.base).origin() else {}
        headers = {"Content-Type": "application/json", **own}
        async with self.loader.http.post(url, data=body, headers=headers, allow_redirects=False) as response:
            return response.status

    async def hand_over(self, body: bytes, url: str | None = None) -> Address:
        """POST to that URL or to the endpoint, again for as long as it certainly did not arrive."""
        for seconds in (0, *BACKOFF_SECONDS):
            if seconds:
                await self.loader.clock.sleep(seconds)
            address = await self.connect()
            try:
                status = await self.post(address, url or address.endpoint, body)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
                trouble = f"cannot be reached: {_cause(error)}"
                continue
            except (aiohttp.ClientError, TimeoutError) as error:
                raise OutcomeUnknown(f"{self.name} did not confirm the call: {_cause(error)}.") from None
            if status < 300:
                return address
            trouble = f"answered with status {status}"
            if status < 500:
                break
        raise ToolError(f"{self.name} {trouble}.")

    async def call_cancelled(self, thread_id: str, call_id: str) -> None:
        await self._notify("cancel_tool_call", thread_id=thread_id, tool_call_id=call_id)

    async def thread_closed(self, thread_id: str) -> None:
        await self._notify("close_thread", thread_id=thread_id)

    async def _notify(self, path: str, **body: str) -> None:
        if address := self.address:
            with suppress(aiohttp.ClientError, TimeoutError):
                await self.post(address, f"{address.base}/{path}", json.dumps(body).encode())


class RapTool(Tool):
    def __init__(self, definition: ToolDefinition, server: RapServer) -> None:
        self.server, marks = server, definition.annotations
        self.name, self.description, self.parameters = definition.name, definition.description, definition.input_schema
        self.repeatable, self.destructive = marks.read_only or marks.idempotent, marks.destructive
        self.durable = server.durable

    async def approval(self, args: Arguments) -> Approval | None:
        return await self.server.approval(self, args)

    async def execute(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> None:
        if context.callback_url is None:
            raise ToolError("The call was not made: no callback server is listening for its result.")
        if not self.durable:
            self.server.calls.add(id)
        if not is_loopback((await self.server.connect()).endpoint) and is_loopback(context.callback_url):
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
        if reply_to and is_loopback(reply_to) and not is_loopback((await self.server.connect()).base):
            raise ToolError(f"{self.server.name} is on another host, and asked for the answer to go to this one.")
        await self.server.hand_over(json.dumps({"id": id, "selected": selected}).encode(), reply_to)

    async def resume(self, args: Arguments, id: str, context: ToolContext) -> bool:
        return await self.server.resume(id, context)


def _cause(error: Exception) -> str:
    """Without the URL, which may hold a secret."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error.strerror or type(error).__name__)
    return "it took too long" if isinstance(error, TimeoutError) else type(error).__name__
