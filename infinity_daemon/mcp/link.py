"""`ServerLink`: connects to an MCP server when a call needs it. The SDK is loaded with the first connection."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from infinity_daemon.errors import InfinityError
from infinity_daemon.mcp.call import RunningCall
from infinity_daemon.mcp.failures import NotDelivered, NotUnderstood, SignInNeeded
from infinity_daemon.mcp.restarts import LastConnections, LastConnectionsInMemory
from infinity_daemon.processes.on_demand import OnDemand, WaitForDeath
from infinity_daemon.processes.supervisor import BootFailed
from infinity_daemon.tools.base import OutcomeUnknown
from infinity_daemon.tools.host import FreshDefinitions, ToolHost

if TYPE_CHECKING:  # This is no cycle. The module imports the SDK, which is slow.
    from infinity_daemon.mcp.connection import Connection

T = TypeVar("T")
Greeting = Literal["probe", "initialize", "sse"]
"""A way to open a connection. A probe finds the newest protocol, but some old servers do not survive it."""
MAX_SIGN_INS = 2
_import_lock = threading.Lock()  # Threads that import the same circular packages can meet them half made.


class Connector(NamedTuple):
    """How one server is reached."""

    make_connection: Callable[[Greeting], "Connection"]
    greetings: tuple[Greeting, ...]
    """The greetings to try, in order."""


class ServerLink(ToolHost):
    """The connection to one server, and the calls that use it. `McpServer` adds the tools."""

    def __init__(
        self,
        name: str,
        connector: Connector,
        root: str | os.PathLike[str] | None,
        last_connections: LastConnections | None,
    ) -> None:
        super().__init__(name)
        self.is_remote = "sse" in connector.greetings
        self.running_calls: dict[str, RunningCall] = {}
        self.last_connections = last_connections or LastConnectionsInMemory()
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
        self._listing_lock = asyncio.Lock()
        self._definitions: dict[str, Any] = {}
        self._listed_connection_id: str | None = None
        """The connection for which `_definitions` hold, until it announces a change."""
        self._announced_changes = 0

    @property
    def is_up(self) -> bool:
        return self._connection.is_up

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
                connection = await self._connect()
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

    async def list_definitions(self, connection: "Connection") -> dict[str, Any]:
        """Ask the server for its definitions. Call this from the work that is given to `use`."""
        changes_before = self._announced_changes
        definitions = await connection.definitions() | {"greeting": self._greeting}
        self._definitions = definitions
        if self._announced_changes == changes_before:
            self._listed_connection_id = connection.id
        if not connection.has_taken_call:
            self.boot_outcome = FreshDefinitions(definitions, depend_on_folder=connection.has_asked_for_root)
        return definitions

    async def current_definitions(self, connection: "Connection") -> dict[str, Any]:
        """Return the definitions that hold on this connection, and ask for them only if they are not known."""
        async with self._listing_lock:
            if self._listed_connection_id == connection.id:
                return self._definitions
            try:
                return await connection.run(self.list_definitions, None)
            except OutcomeUnknown as error:  # Only that of the listing is. The call that waits for it was never sent.
                raise NotDelivered(str(error)) from None

    async def _connect(self) -> "Connection":
        try:
            return await self._connection.get()
        except BootFailed as error:
            self.boot_outcome = error
            raise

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
        self._announced_changes += 1
        self._listed_connection_id = None
        self.tools_changed = True
