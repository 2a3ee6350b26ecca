"""`KnownServers`: lets a session offer a server's tools without booting it, and keeps what it offers fresh."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol
from weakref import WeakSet

from infinity_daemon.daemon.config.project import Project
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.services import Services
from infinity_daemon.daemon.sessions.definitions import check_size, describe_fetch_failure, digest_of
from infinity_daemon.daemon.sessions.hosts import HostFactory
from infinity_daemon.daemon.sessions.installation import installation_digest
from infinity_daemon.daemon.sessions.listings import VALUES_NAME, Listing, Listings
from infinity_daemon.errors import LimitExceeded
from infinity_daemon.models.shortage import is_shortage
from infinity_daemon.net.addresses import is_loopback
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.tools.host import FreshDefinitions, ToolHost

FRESH_SECONDS = 6 * 3_600
"""How long a listing is used before a round has it checked."""
RETRY_SECONDS = 300
"""The same, after a boot that failed."""
REWRITE_SECONDS = 600
"""How long a boot that finds all as it was leaves the stored listing alone."""
PRUNE_SECONDS = 86_400
SETTLE_SECONDS = 2
"""How long a check waits for a server that adds tools just after its start."""


class KnownServer:
    """What all sessions know of one server, as a session in one folder sees it."""

    def __init__(
        self,
        key: str,
        folder: str,
        listings: Listings,
        clock: Clock,
        installation: Callable[[], str],
        make_host: Callable[[], ToolHost],
    ) -> None:
        self._for_any_folder = listings.slot(key)
        self._for_this_folder = listings.slot(digest_of([key, folder]))
        """The slot for a server that has asked which folder it is to work in."""
        self._listings = listings
        self._clock = clock
        self._installation = installation
        self._make_host = make_host
        self.key = self._for_this_folder.key
        self.copy_key = key
        """What all copies of the server have in common, in whichever folder they work."""
        self.fetching = self._for_any_folder.fetching

    @property
    def listing(self) -> Listing | None:
        """The latest listing that this process has seen."""
        found = [slot.listing for slot in (self._for_this_folder, self._for_any_folder) if slot.listing]
        return max(found, key=lambda listing: listing.checked_at, default=None)

    @property
    def is_due(self) -> bool:
        """Whether the listing is missing, or is too old to go unchecked."""
        listing = self.listing
        if listing is None:
            return True
        age = abs(self._clock.now() - listing.checked_at)  # The clock may have been set back.
        if listing.problem:
            return age >= RETRY_SECONDS
        return age >= FRESH_SECONDS

    async def read(self) -> bool:
        """Read the stored listing. Return False if there is one, and the server has been changed since it gave it."""
        await self._listings.read(self._for_any_folder)
        await self._listings.read(self._for_this_folder)
        listing = self.listing
        if listing is None:
            return True
        installation: str = await call_without_blocking(self._installation)
        return listing.installation == installation

    async def learn_from(self, host: ToolHost) -> None:
        """Take what a host has found out as it booted, if anything, and tell all sessions."""
        outcome = host.boot_outcome
        host.boot_outcome = None
        if isinstance(outcome, FreshDefinitions):
            try:
                check_size(host, outcome.definitions)
            except LimitExceeded as error:
                await self._note_problem(str(error))
            else:
                await self._note_definitions(outcome.definitions, outcome.depend_on_folder)
        elif outcome is not None:
            await self._note_problem(str(outcome))

    async def check(self) -> None:
        """Boot a copy of the server, take its list and stop it, unless another session or node has just done so."""
        is_unchanged = await self.read()
        if is_unchanged and not self.is_due:
            return
        async with self._make_host() as host:
            try:
                await host.fetch()
                await self._clock.sleep(SETTLE_SECONDS)
                if host.tools_changed:
                    await host.fetch()
            except Exception as error:
                if not is_shortage(error):
                    await self._note_problem(describe_fetch_failure(host, error))
            else:
                await self.learn_from(host)

    async def _note_definitions(self, definitions: dict[str, Any], depend_on_folder: bool) -> None:
        installation = await call_without_blocking(self._installation)
        listing = Listing(definitions, digest_of(definitions), installation, self._clock.now())
        slot = self._for_this_folder if depend_on_folder else self._for_any_folder
        previous = self.listing
        if previous and previous is slot.listing:
            is_recent = abs(listing.checked_at - previous.checked_at) < REWRITE_SECONDS
            if is_recent and replace(previous, checked_at=listing.checked_at) == listing:
                return
        await self._listings.write(slot, listing)

    async def _note_problem(self, problem: str) -> None:
        """Keep the definitions, since the trouble may pass, and a model that calls a tool is then told its cause."""
        listing = self.listing
        if listing is None:
            return
        slot = self._for_this_folder if listing is self._for_this_folder.listing else self._for_any_folder
        await self._listings.write(slot, replace(listing, problem=problem, checked_at=self._clock.now()))


class ServerUser(Protocol):
    @property
    def servers_in_use(self) -> list[str]:
        """The `copy_key` of each server that it has up, or may call at any moment."""


class KnownServers:
    """Gives out a `KnownServer` for each entry, and runs their checks, one at a time. No round waits for one."""

    def __init__(self, services: Services, hosts: HostFactory) -> None:
        self._system = services.system
        self._supervisor = services.supervisor
        self._hosts = hosts
        self._listings = Listings(self._system.values(VALUES_NAME), self._system.clock)
        self._tasks = Tasks()
        self._one_check = asyncio.Lock()
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._users: WeakSet[ServerUser] = WeakSet()
        self._prune_at = 0.0

    def of(self, project: Project, entry: ServerEntry) -> KnownServer | None:
        """Return what is known of an entry's server, or None for a RAP server by URL, which costs nothing to ask.

        Only a trusted entry gets here, with its variables filled in. The key is a hash, and so shows none of them.
        """
        if entry.kind == "rap_url":
            return None
        working_folder = entry.working_folder(project.folder) if entry.command else ""
        # The same command or loopback address may be another server on another node.
        is_local = bool(entry.command) or is_loopback(entry.url)
        node = self._system.node if is_local else None

        def installation() -> str:
            return installation_digest(entry, working_folder, self._supervisor.child_environment())

        return KnownServer(
            key=digest_of([entry.launch_key(), working_folder, node]),
            folder=project.folder,
            listings=self._listings,
            clock=self._system.clock,
            installation=installation,
            make_host=partial(self._hosts.make, project, entry),
        )

    def note_user(self, user: ServerUser) -> None:
        self._users.add(user)

    async def make_way(self, keys: Iterable[str]) -> None:
        """End the checks of servers that a round may call. Many a server cannot run twice, as it locks a file."""
        checks = [self._checks[key] for key in keys if key in self._checks]
        for check in checks:
            if not check.cancelling():
                check.cancel()
        if checks:
            await asyncio.wait(checks)

    def look_after(self, due: Iterable[KnownServer]) -> None:
        """Start the checks of these servers, and now and then the deletion of listings that nobody uses."""
        for server in due:
            if server.copy_key not in self._checks:
                check = self._checks[server.copy_key] = self._tasks.start(self._check(server))
                check.add_done_callback(partial(self._forget_check, server.copy_key))
        now = self._system.clock.now()
        if now >= self._prune_at:
            self._prune_at = now + PRUNE_SECONDS
            self._tasks.start(self._listings.prune())

    async def _check(self, server: KnownServer) -> None:
        async with self._one_check:
            if not any(server.copy_key in user.servers_in_use for user in self._users):
                await server.check()

    def _forget_check(self, key: str, check: asyncio.Task[None]) -> None:
        del self._checks[key]

    async def aclose(self) -> None:
        await self._tasks.cancel()
