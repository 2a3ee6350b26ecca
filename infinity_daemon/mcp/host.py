"""`McpServer`: one MCP server, connected when a call needs it. The SDK is loaded with the first connection."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeVar
from urllib.parse import urlsplit

from infinity_daemon.core.values import clip
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.mcp.call import RunningCall
from infinity_daemon.mcp.failures import NotDelivered, NotUnderstood, SignInNeeded
from infinity_daemon.mcp.restarts import LastConnections, LastConnectionsInMemory
from infinity_daemon.mcp.tools import ListResources, McpTool, ReadResource, SignIn, SubscribeResource
from infinity_daemon.processes.on_demand import OnDemand, WaitForDeath
from infinity_daemon.processes.supervisor import BootFailed, Supervisor
from infinity_daemon.system.toolbox import prepare
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.host import ToolHost

if TYPE_CHECKING:
    from infinity_daemon.mcp.connection import Connection
    from infinity_daemon.mcp.oauth import Account

T = TypeVar("T")
Greeting = Literal["probe", "initialize", "sse"]
"""A way to open a connection. A probe finds the newest protocol, but some old servers do not survive it."""
MAX_SIGN_INS = 2
MAX_PROBLEMS = 20
_import_lock = threading.Lock()  # Threads that import the same circular packages can meet them half made.


class _Connector(NamedTuple):
    """How one server is reached."""

    make_connection: Callable[[Greeting], "Connection"]
    greetings: tuple[Greeting, ...]
    """The greetings to try, in order."""


class McpServer(ToolHost):
    """An MCP server. Make one with `command` or `url`. `root` is the folder that it is told it may work in."""

    def __init__(self, name: str, connector: _Connector, root: str | os.PathLike[str] | None) -> None:
        super().__init__(name)
        self.is_remote = "sse" in connector.greetings
        self.running_calls: dict[str, RunningCall] = {}
        self.last_connections: LastConnections = LastConnectionsInMemory()
        """Where threads remember which connection last answered them, so that they can be told of a restart."""
        self._connector = connector
        self._greeting = connector.greetings[0]
        """The greeting that last worked, which is tried first."""
        self._root: str | None = None
        # Some servers take a root in place of the folders that they were limited to, so "/" would lift all limits.
        if root and os.path.abspath(root) != "/":
            self._root = os.fspath(root)
        self._connection = OnDemand(self._open)
        self._is_fetching = False
        self._has_fetched = False

    @classmethod
    def command(
        cls,
        name: str,
        command: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        supervisor: Supervisor | None = None,
        root: str | None = None,
    ) -> Self:
        """Make a server of a program that speaks MCP on its standard input and output. `root` defaults to `cwd`."""
        if isinstance(command, str) or not command:
            raise BadInput(f'The command of {name} must be a list of words, such as ["uvx", "mcp-server-time"].')

        def make_connection(greeting: Greeting) -> "Connection":
            from infinity_daemon.mcp.stdio import StdioConnection

            return StdioConnection(name, supervisor or Supervisor(), command, cwd, env, probe=greeting == "probe")

        return cls(name, _Connector(make_connection, ("probe", "initialize")), root or cwd)

    @classmethod
    def url(
        cls,
        name: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        sse: bool = False,
        tokens: str | None = None,
        root: str | None = None,
    ) -> Self:
        """Make a server on HTTP. `tokens` is a folder for its OAuth tokens, which otherwise stay in memory."""
        own_headers = dict(headers or {})

        @cache
        def account() -> "Account | None":
            from infinity_daemon.mcp.oauth import Account

            has_credentials = "authorization" in map(str.lower, own_headers) or urlsplit(url).username
            if has_credentials:
                return None
            return Account(name, url, tokens)

        def make_connection(greeting: Greeting) -> "Connection":
            from infinity_daemon.mcp.http import HttpConnection

            try:
                parts = urlsplit(url)
                if parts.scheme in ("http", "https") and parts.hostname:
                    return HttpConnection(
                        name, url, own_headers, account(), sse=greeting == "sse", probe=greeting == "probe"
                    )
            except Exception as error:  # Its message may quote the URL or a header, and so a secret.
                raise BootFailed(f"The URL or a header of {name} cannot be used: {type(error).__name__}.") from None
            raise BootFailed(f"The URL of {name} must start with https:// or http:// and a host.")

        greetings: tuple[Greeting, ...] = ("probe", "initialize", "sse")
        if sse:
            greetings = ("sse", "probe", "initialize")
        return cls(name, _Connector(make_connection, greetings), root)

    @property
    def is_up(self) -> bool:
        return self._connection.is_up

    async def fetch(self) -> Any:
        self._is_fetching = True
        self._has_fetched = True
        try:
            definitions = await self.use(lambda connection: connection.definitions())
        except SignInNeeded:
            return {"sign_in": True}
        finally:
            self._is_fetching = False
        return definitions | {"greeting": self._greeting}

    def tools(self, definitions: Any) -> list[Tool]:
        if definitions.get("sign_in"):
            if not self._has_fetched:  # The user may have signed in since these definitions were stored.
                self.tools_changed = True
            self.problems = [f"{self.name} needs you to sign in. Ask the agent to call {self.name}__sign_in."]
            return [SignIn(self)]
        if definitions["greeting"] in self._connector.greetings:
            self._greeting = definitions["greeting"]

        tools: list[Tool] = []
        problems = []
        for definition in definitions["tools"]:
            try:
                own_tool = McpTool(self, definition)
                prepare(own_tool)
            except (ValueError, BadInput) as error:
                problems.append(f"A tool of {self.name} is left out. {clip(str(error), 500)}.")
            else:
                tools.append(own_tool)
        self.problems = problems[:MAX_PROBLEMS]
        if definitions["resources"]:
            tools += [ListResources(self), ReadResource(self)]
        if definitions["subscribe"]:
            tools.append(SubscribeResource(self))

        first_by_name: dict[str, Tool] = {}
        for tool in tools:
            first_by_name.setdefault(tool.name, tool)
        return list(first_by_name.values())

    async def stop(self) -> None:
        await self._connection.close()

    @asynccontextmanager
    async def track_call(self, call: RunningCall) -> AsyncIterator[RunningCall]:
        """Hold a call or subscription for as long as it lasts, so that it keeps the server up and gets its answers."""
        self.calls.add(call.id)
        self.running_calls[call.id] = call
        try:
            yield call
        finally:
            self.calls.discard(call.id)
            self.running_calls.pop(call.id, None)
            await call.close()

    async def use(self, work: Callable[["Connection"], Awaitable[T]], call: RunningCall | None = None) -> T:
        """Do work on a live connection, and again only after a failure that certainly left it undone."""
        has_reconnected = False
        sign_ins = 0
        while True:
            try:
                connection = await self._connection.get()
                return await connection.run(work, call)
            except NotDelivered as error:
                await connection.end_after_requests(str(error))
                if self._connection.current is connection:
                    await self._connection.close()
                if has_reconnected:
                    raise
                has_reconnected = True
            except SignInNeeded as refusal:
                if call is None or sign_ins == MAX_SIGN_INS:
                    raise
                sign_ins += 1
                await refusal.sign_in(call)

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[tuple["Connection", WaitForDeath]]:
        """Open a connection with the first greeting that the server understands."""
        failures: list[InfinityError] = []
        async with AsyncExitStack() as stack:
            for greeting in dict.fromkeys((self._greeting, *self._connector.greetings)):
                # In a thread, since the first connection imports the SDK.
                connection = await asyncio.to_thread(self._make_connection, greeting)
                try:
                    await stack.enter_async_context(connection.open())
                except NotUnderstood as failure:
                    failures.append(failure)
                    continue
                self._greeting = greeting
                if greeting == "probe" and not connection.is_modern:
                    self._greeting = "initialize"
                if not self._is_fetching:  # It may be a newer version than the one that listed the tools.
                    self.tools_changed = True
                yield connection, connection.ending
                return
        raise failures[0]

    def _make_connection(self, greeting: Greeting) -> "Connection":
        with _import_lock:
            connection = self._connector.make_connection(greeting)
        connection.root = self._root
        connection.on_tools_changed = self._note_tools_changed
        return connection

    def _note_tools_changed(self) -> None:
        self.tools_changed = True
