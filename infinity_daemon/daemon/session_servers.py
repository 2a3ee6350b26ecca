"""One session's tool servers, and the definitions that it keeps of them."""

import asyncio
import hashlib
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from infinity_daemon.daemon.bundled import Workspace
from infinity_daemon.daemon.rap_json import Entry
from infinity_daemon.errors import InfinityError, LimitExceeded, NotFound, Unavailable
from infinity_daemon.hosts.base import ToolHost
from infinity_daemon.stores.base import ConversationStore
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.schema import alias

log = logging.getLogger(__name__)
MAX_TOOLS = 1_000
MAX_DEFINITIONS_BYTES = 2**20
Wish = Entry | Workspace


def key_of(*wishes: Wish) -> str:
    return hashlib.sha256(repr(wishes).encode(errors="replace")).hexdigest()[:16]


async def _tools_of(host: ToolHost, definitions: object) -> list[Tool]:
    """Off the event loop, as it compiles every schema."""
    return await asyncio.to_thread(host.tools, definitions)


@dataclass(slots=True, eq=False)
class Server:
    wish: Wish
    host: ToolHost
    tools: list[Tool] | None = None
    file: str | None = None
    """The session's file that holds its definitions."""
    stale: bool = True
    problem: str | None = None
    retry_at: float = 0

    @property
    def is_due(self) -> bool:
        return (self.stale or self.host.tools_changed) and time.monotonic() >= self.retry_at


@dataclass(slots=True)
class SessionServers:
    session_id: str
    store: ConversationStore
    make_host: Callable[[Wish], ToolHost]
    kept: dict[str, str]
    """Files of definitions by their servers' keys, and under "all" the key of the list that they were kept for."""
    current: dict[str, Server] = field(default_factory=dict)
    retired: list[Server] = field(default_factory=list)
    """No longer wished for, and stopped once their calls have ended."""

    def __iter__(self) -> Iterator[ToolHost]:
        return (server.host for server in [*self.current.values(), *self.retired])

    def want(self, wishes: Sequence[Wish]) -> None:
        """Boots nothing. Definitions are fetched afresh if the list differs from the one that they were kept for."""
        before, changed = self.current, self.kept.get("all") != key_of(*wishes)
        self.current = {}
        for wish in wishes:
            key = key_of(wish)
            server = before.pop(key, None) or self.current.get(key)
            server = server or Server(wish, self.make_host(wish), file=self.kept.get(key), stale=key not in self.kept)
            if changed or isinstance(wish, Workspace):
                server.stale, server.retry_at = True, 0
            self.current[key] = server
        self.retired += before.values()
        self.kept = {"all": key_of(*wishes)} | {key: s.file for key, s in self.current.items() if s.file}

    async def load(self) -> bool:
        """Get the definitions that are missing or out of date, side by side. Returns whether there were any."""
        due = {key: s for key, s in self.current.items() if s.is_due or (s.tools is None and s.file)}
        if due:
            await asyncio.gather(*map(self._load, due.values()))
            self.kept |= {key: server.file for key, server in due.items() if server.file}
        return bool(due)

    async def _load(self, server: Server) -> None:
        host, started = server.host, time.monotonic()
        if server.tools is None and server.file:
            try:
                kept = await self.store.get_file(self.session_id, server.file)
                server.tools = await _tools_of(host, json.loads(kept))
            except (NotFound, ValueError):
                server.file, server.stale = None, True
        if not server.is_due:
            return
        try:
            host.tools_changed = False
            definitions = await host.fetch()
            data = json.dumps(definitions).encode()
            if len(data) > MAX_DEFINITIONS_BYTES or len(tools := await _tools_of(host, definitions)) > MAX_TOOLS:
                raise LimitExceeded(f"{host.name} is left out: it has over {MAX_TOOLS:,} tools, or over 1 MB of them.")
            server.tools, server.stale, server.problem = tools, False, None
            if isinstance(server.wish, Entry):
                with suppress(Unavailable):  # They are then fetched again next time.
                    server.file = await self.store.put_file(self.session_id, data)
        except Exception as error:
            log.warning("%s", error, exc_info=not isinstance(error, InfinityError))
            server.problem = str(error) if isinstance(error, InfinityError) else f"{host.name} failed: {error!r}"
            # A server that is slow to fail must not hold up every round.
            server.stale, server.retry_at = True, time.monotonic() + max(5, 10 * (time.monotonic() - started))

    def holder(self, call_id: str, name: str) -> Tool | None:
        tools = (tool for server in self.retired if call_id in server.host.calls for tool in server.tools or ())
        return next((tool for tool in tools if alias(tool.name) == name), None)

    def offer(self, reserved: set[str]) -> tuple[list[Tool], list[str]]:
        """The tools, and warnings for what is left out."""
        owned = [(tool, server) for server in self.current.values() for tool in server.tools or ()]
        counts = Counter(alias(tool.name) for tool, _ in owned)
        clashes: dict[str, list[str]] = {}
        for tool, server in owned:
            if counts[alias(tool.name)] > 1 or tool.name in reserved:
                clashes.setdefault(tool.name, []).append(server.host.name)
        warnings = [server.problem for server in self.current.values() if server.problem]
        warnings += [problem for server in self.current.values() for problem in server.host.problems]
        for name, hosts in clashes.items():
            if name in reserved:
                warnings.append(f"The tool {name} of {hosts[0]} is left out: a built-in tool has that name.")
            else:
                cure = "Remove one" + (", or set tools.bundled = false" if Workspace.name in hosts else "")
                warnings.append(f"The tool {name} is left out: {' and '.join(hosts)} each define it. {cure}.")
        return [tool for tool, _ in owned if tool.name not in clashes], warnings

    async def stop_unneeded(self, *, idle: bool) -> None:
        async def stop(server: Server) -> None:
            if not server.host.calls:
                await server.host.stop()

        resting = [server for server in self.current.values() if idle and not server.wish.keep_alive]
        await asyncio.gather(*map(stop, self.retired + resting))
        # A round that began before an edit may still call a retired server, so it is watched until the session rests.
        self.retired = [server for server in self.retired if not idle or server.host.is_up]
