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
from infinity_daemon.hosts.base import ToolHost
from infinity_daemon.hosts.on_demand import OnDemand
from infinity_daemon.hosts.supervisor import BootFailed, Supervisor
from infinity_daemon.mcp.call import Call
from infinity_daemon.mcp.failures import NotDelivered, NotUnderstood, SignInNeeded
from infinity_daemon.mcp.tools import ListResources, McpTool, ReadResource, SignIn, SubscribeResource
from infinity_daemon.system.toolbox import prepare
from infinity_daemon.tools.base import Tool

if TYPE_CHECKING:
    from infinity_daemon.mcp.connection import Connection
    from infinity_daemon.mcp.oauth import Account

T = TypeVar("T")
Greeting = Literal["probe", "initialize", "sse"]
"""A probe finds the newest protocol that both sides know, but some old servers do not survive it."""
MAX_SIGN_INS = 2
MAX_PROBLEMS = 20
_importing = threading.Lock()  # Threads that import the same circular packages can meet them half made.


class _Reach(NamedTuple):
    make: Callable[[Greeting], "Connection"]
    greetings: tuple[Greeting, ...]
    """In the order in which they are tried."""


class McpServer(ToolHost):
    """Make one with `command` or `url`. `root` is the folder that the server is told it may work in."""

    def __init__(self, name: str, reach: _Reach, root: str | os.PathLike[str] | None) -> None:
        super().__init__(name)
        self.is_remote = "sse" in reach.greetings
        self.running: dict[str, Call] = {}
        self._reach, self._greeting = reach, reach.greetings[0]
        # Some servers take a root in place of the folders that they were limited to.
        self._root = os.fspath(root) if root and os.path.abspath(root) != "/" else None
        self._connection = OnDemand(self._open)
        self._fetching = self._fetched = False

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
        """A program that speaks MCP on its standard input and output. `root` defaults to `cwd`."""
        if isinstance(command, str) or not command:
            raise BadInput(f'The command of {name} must be a list of words, such as ["uvx", "mcp-server-time"].')

        def make(greeting: Greeting) -> "Connection":
            from infinity_daemon.mcp.stdio import StdioConnection

            return StdioConnection(name, supervisor or Supervisor(), command, cwd, env, probe=greeting == "probe")

        return cls(name, _Reach(make, ("probe", "initialize")), root or cwd)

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
        """A server on HTTP. `tokens` is a folder for its OAuth tokens, which otherwise last as long as this object."""
        given = dict(headers or {})

        @cache
        def account() -> "Account | None":
            from infinity_daemon.mcp.oauth import Account

            has_credentials = "authorization" in map(str.lower, given) or urlsplit(url).username
            return None if has_credentials else Account(name, url, tokens)

        def make(greeting: Greeting) -> "Connection":
            from infinity_daemon.mcp.http import HttpConnection

            try:
                if urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname:
                    return HttpConnection(name, url, given, account(), sse=greeting == "sse", probe=greeting == "probe")
            except Exception as error:  # Its message may quote either.
                raise BootFailed(f"The URL or a header of {name} cannot be used: {type(error).__name__}.") from None
            raise BootFailed(f"The URL of {name} must start with https:// or http:// and a host.")

        return cls(name, _Reach(make, ("sse", "probe", "initialize") if sse else ("probe", "initialize", "sse")), root)

    @property
    def is_up(self) -> bool:
        return self._connection.is_up

    async def fetch(self) -> Any:
        self._fetching = self._fetched = True
        try:
            definitions = await self.use(lambda connection: connection.definitions())
        except SignInNeeded:
            return {"sign_in": True}
        finally:
            self._fetching = False
        return definitions | {"greeting": self._greeting}

    def tools(self, definitions: Any) -> list[Tool]:
        if definitions.get("sign_in"):
            self.tools_changed |= not self._fetched  # The user may have signed in since these were kept.
            self.problems = [f"{self.name} needs you to sign in. Ask the agent to call {self.name}__sign_in."]
            return [SignIn(self)]
        if definitions["greeting"] in self._reach.greetings:
            self._greeting = definitions["greeting"]
        tools, problems = dict[str, Tool](), []
        for definition in definitions["tools"]:
            try:
                prepare(tool := McpTool(self, definition))
                tools.setdefault(tool.name, tool)
            except (ValueError, BadInput) as error:
                problems.append(f"A tool of {self.name} is left out. {clip(str(error), 500)}.")
        self.problems = problems[:MAX_PROBLEMS]
        ours: list[Tool] = [ListResources(self), ReadResource(self)] if definitions["resources"] else []
        for added in [*ours, SubscribeResource(self)] if definitions["subscribe"] else ours:
            tools.setdefault(added.name, added)
        return list(tools.values())

    async def stop(self) -> None:
        await self._connection.close()

    @asynccontextmanager
    async def taking(self, call: Call) -> AsyncIterator[Call]:
        """For as long as a call or subscription lasts: it keeps the server up, and can be sent answers."""
        self.calls.add(call.id)
        self.running[call.id] = call
        try:
            yield call
        finally:
            self.calls.discard(call.id)
            self.running.pop(call.id, None)
            await call.close()

    async def use(self, work: Callable[["Connection"], Awaitable[T]], call: Call | None = None) -> T:
        """Do it on a live connection, and again only after a failure that certainly left it undone."""
        reconnected, sign_ins = False, 0
        while True:
            try:
                connection = await self._connection.get()
                return await connection.run(work, call)
            except NotDelivered as error:
                await connection.retire(str(error))
                if self._connection.current is connection:
                    await self._connection.close()
                if reconnected:
                    raise
                reconnected = True
            except SignInNeeded as need:
                if call is None or sign_ins == MAX_SIGN_INS:
                    raise
                sign_ins += 1
                await need.sign_in(call)

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[tuple["Connection", Callable[[], Awaitable[str]]]]:
        failures: list[InfinityError] = []
        async with AsyncExitStack() as stack:
            for greeting in dict.fromkeys((self._greeting, *self._reach.greetings)):
                connection = await asyncio.to_thread(self._make, greeting)
                try:
                    await stack.enter_async_context(connection.open())
                except NotUnderstood as failure:
                    failures.append(failure)
                    continue
                self._greeting = "initialize" if greeting == "probe" and not connection.is_modern else greeting
                self.tools_changed |= not self._fetching  # It may be a newer version than the one that listed them.
                yield connection, connection.ending
                return
        raise failures[0]

    def _make(self, greeting: Greeting) -> "Connection":
        with _importing:
            connection = self._reach.make(greeting)
        connection.root, connection.tools_changed = self._root, lambda: setattr(self, "tools_changed", True)
        return connection
