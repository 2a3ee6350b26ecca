"""`OpenSession`: keeps one session's servers in line with its files, and stops them once it is idle."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from infinity_daemon.core.session_info import SessionInfo, session_metadata
from infinity_daemon.daemon.config.project import Project, ProjectConfig
from infinity_daemon.daemon.config.settings import Settings
from infinity_daemon.daemon.sessions.hosts import HostFactory, cannot_call_back
from infinity_daemon.daemon.sessions.known_servers import KnownServers
from infinity_daemon.daemon.sessions.session_servers import SessionServers
from infinity_daemon.errors import InfinityError
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.groups import ToolGroup

LOOK_AGAIN_SECONDS = 1


class Offer(NamedTuple):
    """What a session gets from its servers."""

    tools: list[Tool]
    groups: tuple[ToolGroup, ...]
    warnings: list[str]
    own_names: Collection[str]
    """The names of the daemon's own tools when this was worked out."""
    sources: list[object]
    """The servers' `offer_sources` at that time."""


class OpenSession:
    """A session whose servers, or the definitions of whose tools, are in memory."""

    def __init__(
        self,
        info: SessionInfo,
        root: ThreadHandle,
        project: Project,
        hosts: HostFactory,
        known: KnownServers,
        clock: Clock,
    ) -> None:
        self.project = project
        self.servers = SessionServers(root, partial(hosts.make, project), partial(known.of, project), info.toolsets)
        self._root = root
        self._known = known
        self._clock = clock
        self._lock = asyncio.Lock()
        self._followed: tuple[ProjectConfig, Settings] | None = None
        """What the files said when the list of servers was last made."""
        self._list_warnings: list[str] = []
        self._offer: Offer | None = None
        self._uses = 0
        self._used_at = 0.0
        self._uses_at_last_check = 0
        """Listings are checked only after a round, so that no server boots for a session that sleeps."""
        self._waiting_rounds = 0
        """How many rounds wait for an offer just now."""
        self._is_running = False
        known.note_user(self)

    @property
    def servers_in_use(self) -> list[str]:
        return self.servers.copy_keys(only_up=not self._is_running)

    @property
    def has_servers_up(self) -> bool:
        return any(host.is_up for host in self.servers)

    # A round

    async def offer(self, settings: Settings, own_names: Collection[str]) -> Offer:
        """Return its tools, booting the servers whose definitions are not known. It is the same until any change."""
        self._uses += 1
        self._used_at = self._clock.now()
        self._waiting_rounds += 1
        self._is_running = True
        try:
            async with self._lock:
                return await self._current_offer(settings, own_names)
        finally:
            self._waiting_rounds -= 1

    async def _current_offer(self, settings: Settings, own_names: Collection[str]) -> Offer:
        await self._follow_files(settings)
        await self._known.make_way(self.servers.copy_keys())
        await self.servers.load()
        sources = self.servers.offer_sources()
        if self._offer is None or self._offer.own_names != own_names or self._offer.sources != sources:
            await self._store_kept_files()
            tools, warnings = self.servers.offer(own_names)
            groups = self.servers.groups(set(tools))
            self._offer = Offer(tools, groups, [*self._list_warnings, *warnings], own_names, sources)
        return self._offer

    async def _follow_files(self, settings: Settings) -> None:
        config = await self.project.config()
        if self._followed == (config, settings):
            return
        entries = []
        warnings = list(config.warnings)
        for entry in config.servers:
            if cannot_call_back(entry, settings):
                warnings.append(f"{entry.name} is left out: it is on another host, so it needs callbacks.public_url.")
            else:
                entries.append(entry)
        self.servers.set_entries(entries)
        self._followed = (config, settings)
        self._list_warnings = warnings
        self._offer = None

    async def _store_kept_files(self) -> None:
        kept_files = self.servers.kept_files
        if not any(kept_files.values()):  # A session that has only shared listings is spared the commit.
            kept_files = {}
        stored = await self._root.session()
        if stored.toolsets != kept_files:
            await self._root.set_metadata(**session_metadata(toolsets=kept_files or None))

    # Between rounds

    async def stop_unneeded(self, settings: Settings) -> float | None:
        """Stop the servers that it no longer needs. Return when to look again, or None if only a round can matter."""
        if not any(self.servers) and not self._waiting_rounds:
            return None
        uses = self._uses
        had_servers_up = self.has_servers_up
        if not self._waiting_rounds:
            async with self._lock:
                await self._follow_files(settings)
                await self._keep_listings_fresh()
        idle_at = await self._last_active()
        now = self._clock.now()
        if idle_at is None:
            await self.servers.stop_unneeded(idle=False)
            return now + LOOK_AGAIN_SECONDS
        if self._uses == uses and not self._waiting_rounds:
            self._start_checks()
        if had_servers_up:
            idle_at += settings.tools.idle_seconds

        # A round may have begun, and a server may have booted, during any of the waits here.
        is_undisturbed = self._uses == uses and self.has_servers_up == had_servers_up and not self._waiting_rounds
        is_idle = now >= idle_at and is_undisturbed
        await self.servers.stop_unneeded(idle=is_idle)
        if not is_idle or self._uses != uses:
            return max(idle_at, now + LOOK_AGAIN_SECONDS)
        if any(host.calls for host in self.servers):
            return now + max(settings.tools.idle_seconds, LOOK_AGAIN_SECONDS)
        return None

    async def _keep_listings_fresh(self) -> None:
        kept_before = self.servers.kept_files
        with suppress(InfinityError):  # The next round tries again.
            await self.servers.hear_out()
            if self.servers.kept_files != kept_before:
                await self._store_kept_files()

    def _start_checks(self) -> None:
        self._is_running = False
        if self._uses != self._uses_at_last_check:
            self._uses_at_last_check = self._uses
            self._known.look_after(self.servers.claim_checks())

    async def _last_active(self) -> float | None:
        """Return when the session last did anything, or None if it is running. Its servers forget ended calls."""
        calls_before = {host: set(host.calls) for host in self.servers}
        try:
            status = await self._root.status()
        except InfinityError:
            return self._clock.now()
        open_calls = {wait.id for thread in status.threads for wait in thread.waits}
        for host, calls in calls_before.items():
            host.calls -= calls - open_calls
        if any(thread.status == "running" for thread in status.threads):
            return None
        return max(status.updated, self._used_at)

    async def stop(self) -> None:
        await asyncio.gather(*(host.stop() for host in self.servers))
