"""`SessionServers`: one session's tool servers, and the tools that they offer together."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.sessions.clashes import ServedTool, choose_tools
from infinity_daemon.daemon.sessions.known_servers import KnownServer
from infinity_daemon.daemon.sessions.session_server import SessionServer
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.groups import ToolGroup
from infinity_daemon.tools.host import ToolHost
from infinity_daemon.tools.schema import alias


class SessionServers:
    """The servers of one session. Iterating gives their hosts. `kept` is the value that `kept_files` last had."""

    def __init__(
        self,
        root: ThreadHandle,
        make_host: Callable[[ServerEntry], ToolHost],
        find_known: Callable[[ServerEntry], KnownServer | None],
        kept: Mapping[str, str | None],
    ) -> None:
        self._root = root
        self._make_host = make_host
        self._find_known = find_known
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
        """Make these the session's servers, without booting any."""
        list_has_changed = {entry.launch_key() for entry in entries} != self.kept_files.keys()
        previous = self._current
        self._current = {}
        for entry in entries:
            key = entry.launch_key()
            server = previous.pop(key, None) or self._current.get(key) or self._new_server(entry)
            server.entry = entry  # Its lists of tools can change while its key stays the same.
            if list_has_changed:
                server.note_edited_list()
            self._current[key] = server
        self._retired += previous.values()
        self._update_kept_files()

    def _new_server(self, entry: ServerEntry) -> SessionServer:
        file = self.kept_files.get(entry.launch_key()) or None
        return SessionServer(self._root, entry, self._make_host(entry), self._find_known(entry), file)

    def _update_kept_files(self) -> None:
        self.kept_files = {key: server.definitions_file or "" for key, server in self._current.items()}

    # Definitions

    async def load(self) -> None:
        """Get the definitions that are missing or out of date, side by side."""
        servers = [server for server in self._current.values() if server.needs_load]
        if servers:
            await asyncio.gather(*(server.load() for server in servers))
            self._update_kept_files()

    async def hear_out(self) -> None:
        """Share what the servers have said since the last round. This boots none."""
        for server in self._current.values():
            await server.hear_out()
        self._update_kept_files()

    def copy_keys(self, *, only_up: bool = False) -> list[str]:
        servers = [server for server in self._current.values() if server.host.is_up or not only_up]
        return [server.known.copy_key for server in servers if server.known]

    def claim_checks(self) -> list[KnownServer]:
        """Return the servers whose shared listings should be checked now."""
        return list(filter(None, (server.claim_check() for server in self._current.values())))

    # Tools

    def offer_sources(self) -> list[object]:
        """Return a value that stays equal for as long as `offer` would give the same, and the same files are kept."""
        return [(server.tools, server.warnings, server.definitions_file) for server in self._current.values()]

    def offer(self, own_names: Collection[str]) -> tuple[list[Tool], list[str]]:
        """Return the tools for the model, and warnings about what is left out."""
        candidates = []
        warnings = []
        for server in self._current.values():
            candidates += [ServedTool(tool, server.host.name) for tool in server.offered_tools()]
            warnings += server.warnings
        tools, clashes = choose_tools(candidates, own_names)
        return tools, warnings + clashes

    def groups(self, offered: Collection[Tool]) -> tuple[ToolGroup, ...]:
        """Return the offered tools by server."""
        groups = []
        for server in self._current.values():
            tools = [tool for tool in server.tools or () if tool in offered]
            groups.append(ToolGroup(server.host.name, tools, server.host.instructions))
        return tuple(groups)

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


async def _stop_unless_busy(host: ToolHost) -> None:
    if not host.calls:
        await host.stop()
