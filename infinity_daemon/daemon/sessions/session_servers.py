"""`SessionServers`: one session's tool servers, and the definitions that it keeps of their tools."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.sessions.clashes import ServedTool, choose_tools
from infinity_daemon.errors import InfinityError, LimitExceeded, NotFound, Unavailable
from infinity_daemon.models.shortage import is_shortage, shortage_error
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.host import ToolHost
from infinity_daemon.tools.schema import alias

MAX_TOOLS = 1_000
MAX_DEFINITIONS_BYTES = 2**20
MIN_RETRY_SECONDS = 5

logger = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class SessionServer:
    """One server of a session, and what is known of its tools."""

    entry: ServerEntry
    host: ToolHost
    tools: list[Tool] | None = None
    definitions_file: str | None = None
    """The session's file that holds the definitions of its tools."""
    is_stale: bool = True
    """True if the definitions must be fetched from the server itself."""
    problem: str | None = None
    retry_at: float = 0
    """The monotonic time before which a fetch that failed is not tried again."""

    @property
    def needs_fetch(self) -> bool:
        return (self.is_stale or self.host.tools_changed) and time.monotonic() >= self.retry_at

    @property
    def has_unread_file(self) -> bool:
        return self.tools is None and self.definitions_file is not None

    def offered_tools(self) -> list[Tool]:
        """Return the tools that its entry lets through."""
        return [tool for tool in self.tools or () if self.entry.offers(tool.name)]


class SessionServers:
    """The servers of one session. Iterating gives their hosts. `kept` is the value that `kept_files` last had."""

    def __init__(
        self,
        root: ThreadHandle,
        make_host: Callable[[ServerEntry], ToolHost],
        kept: Mapping[str, str | None],
    ) -> None:
        self._root = root
        self._make_host = make_host
        self.kept_files = dict(kept)
        """The file of definitions of each listed entry, by launch key. It is empty for an entry that has none yet."""
        self.kept_files.pop("all", None)  # Version 0.1.0 stored a key of the whole list here.
        self._current: dict[str, SessionServer] = {}
        """The listed servers, by launch key."""
        self._retired: list[SessionServer] = []
        """The servers that are no longer listed. Each is stopped once its calls have ended."""

    def __iter__(self) -> Iterator[ToolHost]:
        return (server.host for server in [*self._current.values(), *self._retired])

    def set_entries(self, entries: Sequence[ServerEntry]) -> None:
        """Make these the session's servers, without booting any. If the list has changed, all are fetched afresh."""
        list_has_changed = {entry.launch_key() for entry in entries} != self.kept_files.keys()
        previous = self._current
        self._current = {}
        for entry in entries:
            key = entry.launch_key()
            server = previous.pop(key, None) or self._current.get(key) or self._new_server(entry)
            server.entry = entry  # Its lists of tools can change while its key stays the same.
            if list_has_changed:
                server.is_stale = True
                server.retry_at = 0
            self._current[key] = server
        self._retired += previous.values()
        self._update_kept_files()

    def _new_server(self, entry: ServerEntry) -> SessionServer:
        file = self.kept_files.get(entry.launch_key()) or None
        return SessionServer(entry, self._make_host(entry), definitions_file=file, is_stale=file is None)

    def _update_kept_files(self) -> None:
        self.kept_files = {key: server.definitions_file or "" for key, server in self._current.items()}

    # Definitions

    async def load(self) -> bool:
        """Get the definitions that are missing or out of date, side by side. Return whether there were any."""
        servers = [server for server in self._current.values() if server.needs_fetch or server.has_unread_file]
        if not servers:
            return False
        await asyncio.gather(*map(self._load_server, servers))
        self._update_kept_files()
        return True

    async def _load_server(self, server: SessionServer) -> None:
        started_at = time.monotonic()
        # The kept definitions come first, so that they stay in use if the fetch fails.
        await self._read_kept_definitions(server)
        if not server.needs_fetch:
            return
        try:
            await self._fetch_definitions(server)
        except Exception as error:
            if is_shortage(error):  # The round waits. It would otherwise go on without the server's tools.
                raise shortage_error(f"Starting {server.host.name}") from error
            is_expected = isinstance(error, InfinityError)
            logger.warning("%s", error, exc_info=not is_expected)
            server.problem = str(error) if is_expected else f"{server.host.name} failed: {error!r}"
            server.is_stale = True
            # A server that is slow to fail must not hold up every round.
            seconds_lost = time.monotonic() - started_at
            server.retry_at = time.monotonic() + max(MIN_RETRY_SECONDS, 10 * seconds_lost)

    async def _read_kept_definitions(self, server: SessionServer) -> None:
        if server.tools is not None or server.definitions_file is None:
            return
        try:
            data = await self._root.file(server.definitions_file)
            server.tools = await _build_tools(server.host, json.loads(data))
        except (NotFound, ValueError):
            server.definitions_file = None
            server.is_stale = True

    async def _fetch_definitions(self, server: SessionServer) -> None:
        host = server.host
        too_many = LimitExceeded(f"{host.name} is left out: it has over {MAX_TOOLS:,} tools, or over 1 MB of them.")
        host.tools_changed = False
        definitions = await host.fetch()
        data = json.dumps(definitions).encode()
        if len(data) > MAX_DEFINITIONS_BYTES:
            raise too_many
        tools = await _build_tools(host, definitions)
        if len(tools) > MAX_TOOLS:
            raise too_many
        server.tools = tools
        server.is_stale = False
        server.problem = None
        with suppress(Unavailable):  # They are then fetched again next time.
            server.definitions_file = await self._root.add_file(data)

    # Tools

    def offer(self, own_names: Collection[str]) -> tuple[list[Tool], list[str]]:
        """Return the tools for the model, and warnings about what is left out."""
        candidates = []
        warnings = []
        for server in self._current.values():
            candidates += [ServedTool(tool, server.host.name) for tool in server.offered_tools()]
            if server.problem:
                warnings.append(server.problem)
            warnings += server.host.problems
        tools, clashes = choose_tools(candidates, own_names)
        return tools, warnings + clashes

    def holder(self, call_id: str, name: str) -> Tool | None:
        """Return the tool that has this open call, if the model is no longer offered it."""
        for server in [*self._retired, *self._current.values()]:
            if call_id not in server.host.calls:
                continue
            for tool in server.tools or ():
                is_withdrawn = server in self._retired or not server.entry.offers(tool.name)
                if is_withdrawn and alias(tool.name) == name:
                    return tool
        return None

    # Stopping

    async def stop_unneeded(self, *, idle: bool) -> None:
        """Stop the retired servers, and the others too if the session is idle. One that has a call stays up."""
        unneeded = list(self._retired)
        if idle:
            unneeded += [server for server in self._current.values() if not server.entry.keep_alive]
        await asyncio.gather(*(_stop_unless_busy(server.host) for server in unneeded))
        # A round that began before an edit may still call a retired server, so it is watched until the session is idle.
        if idle:
            self._retired = [server for server in self._retired if server.host.is_up]


async def _build_tools(host: ToolHost, definitions: object) -> list[Tool]:
    # Off the event loop, as this compiles every schema.
    return await asyncio.to_thread(host.tools, definitions)


async def _stop_unless_busy(host: ToolHost) -> None:
    if not host.calls:
        await host.stop()
