"""`SessionServer`: one server of one session, and where the definitions of its tools come from.

While the server runs, they are its own. Otherwise they are the listing that all sessions share, unless the session has
had others from the server since that listing last changed. Only with none of these does a round wait for a boot.
"""

import json
import time
from contextlib import suppress
from typing import Any

from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.sessions.definitions import build_tools, describe_fetch_failure
from infinity_daemon.daemon.sessions.known_servers import RETRY_SECONDS, KnownServer
from infinity_daemon.daemon.sessions.listings import Listing
from infinity_daemon.errors import InfinityError, NotFound, Unavailable
from infinity_daemon.models.shortage import is_shortage, shortage_error
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.host import ToolHost

MIN_RETRY_SECONDS = 5
SEEN_LISTING = "seen_listing"
"""The field of a session's file of definitions that has the digest of the shared listing when the file was written."""
_DAMAGE = (InfinityError, ValueError, LookupError, TypeError, AttributeError)
"""What stored definitions that are not whole may raise."""


class SessionServer:
    """One server of a session. `known` is None for a server whose definitions sessions do not share."""

    def __init__(
        self,
        root: ThreadHandle,
        entry: ServerEntry,
        host: ToolHost,
        known: KnownServer | None,
        definitions_file: str | None,
    ) -> None:
        self.entry = entry
        self.host = host
        self.known = known
        self.tools: list[Tool] | None = None
        self.definitions_file = definitions_file
        """The session's file that holds the definitions which it last had from the server itself."""
        self._root = root
        self._definitions: dict[str, Any] | None = None
        self._has_read_stored = False
        self._seen_digest: str | None = None
        """The digest of the shared listing that its definitions are, or are newer than."""
        self._must_fetch = False
        self._fetch_problem: str | None = None
        self._retry_at = 0.0
        """The monotonic time before which a fetch that failed is not tried again."""
        self._next_check_at = 0.0
        """The monotonic time before which it does not ask again for a first shared listing."""

    def offered_tools(self) -> list[Tool]:
        """Return the tools that its entry lets through."""
        return [tool for tool in self.tools or () if self.entry.offers(tool.name)]

    @property
    def warnings(self) -> list[str]:
        problem = self._fetch_problem
        if problem is None and self._listing and not self.host.is_up:
            problem = self._listing.problem
        return [*filter(None, [problem]), *self.host.problems]

    def note_edited_list(self) -> None:
        """Hear that the session's list of servers has changed, which is when users expect another try."""
        self._retry_at = 0
        if self.known is None:
            self._must_fetch = True

    def claim_check(self) -> KnownServer | None:
        """Return the shared knowledge of the server if that should be checked now. One that runs speaks for itself."""
        if self.known is None or self.host.is_up or self._must_fetch or not self.known.is_due:
            return None
        # With no listing, there is no place where a check that fails could leave its time.
        if self._listing is None:
            if time.monotonic() < self._next_check_at:
                return None
            self._next_check_at = time.monotonic() + RETRY_SECONDS
        return self.known

    # Definitions

    @property
    def needs_load(self) -> bool:
        has_news = self.host.boot_outcome is not None and self.known is not None
        return not self._has_read_stored or has_news or self._has_new_listing or self._needs_fetch

    async def load(self) -> None:
        """Bring its tools up to date. If that fails, those that it had stay, with a warning."""
        if not self._has_read_stored:
            await self._read_stored()
        await self._share_news()
        await self._take_new_listing()
        if not self._needs_fetch:
            return
        if self.known is None or self.host.is_up:
            await self._fetch()
        elif not self.known.fetching.locked():
            async with self.known.fetching:
                await self._fetch()
        else:
            await self._wait_for_other_session(self.known)

    async def hear_out(self) -> None:
        """Share what the server has said since the last round, which would be lost when it is stopped."""
        if self._has_announced_change and self._needs_fetch:
            await self._fetch()
        await self._share_news()

    @property
    def _listing(self) -> Listing | None:
        return self.known.listing if self.known else None

    @property
    def _has_new_listing(self) -> bool:
        listing = self._listing
        return listing is not None and listing.digest != self._seen_digest and not self.host.is_up

    @property
    def _has_announced_change(self) -> bool:
        return self.host.tools_changed and self.host.is_up

    @property
    def _needs_fetch(self) -> bool:
        return (self._must_fetch or self._has_announced_change) and time.monotonic() >= self._retry_at

    async def _read_stored(self) -> None:
        await self._read_own_file()
        is_unchanged = self.known is None or await self.known.read()
        if not is_unchanged or (self.tools is None and self._listing is None):
            self._must_fetch = True
        self._has_read_stored = True

    async def _read_own_file(self) -> None:
        if self.definitions_file is None:
            return
        try:
            data = await self._root.file(self.definitions_file)
        except (NotFound, ValueError):
            self.definitions_file = None
            return
        try:
            definitions = json.loads(data)
            seen_digest = definitions.pop(SEEN_LISTING, None)
            await self._use(definitions)
        except _DAMAGE:
            self.definitions_file = None
        else:
            self._seen_digest = seen_digest

    async def _take_new_listing(self) -> None:
        listing = self._listing
        if listing is None or not self._has_new_listing:
            return
        try:
            await self._use(listing.definitions)
        except _DAMAGE:
            self._must_fetch = True  # The server may have been mended, and will otherwise show what is wrong.
        self._seen_digest = listing.digest

    async def _wait_for_other_session(self, known: KnownServer) -> None:
        """Take the listing that another session is fetching. If that fails, all who waited try side by side."""
        async with known.fetching:
            pass
        if await known.read() and known.listing:
            self._must_fetch = False
            self._fetch_problem = None
            await self._take_new_listing()
        if self._must_fetch or self.tools is None:
            await self._fetch()

    async def _fetch(self) -> None:
        started_at = time.monotonic()
        self.host.tools_changed = False
        try:
            definitions = await self.host.fetch()
            await self._use(definitions)
        except Exception as error:
            self._must_fetch = True
            self.host.boot_outcome = None  # What this session cannot use is of no use to others.
            if is_shortage(error):  # The round waits. It would otherwise go on without the server's tools.
                raise shortage_error(f"Starting {self.host.name}") from error
            self._fetch_problem = describe_fetch_failure(self.host, error)
            # A server that is slow to fail must not hold up every round.
            seconds_lost = time.monotonic() - started_at
            self._retry_at = time.monotonic() + max(MIN_RETRY_SECONDS, 10 * seconds_lost)
            return
        self._must_fetch = False
        self._fetch_problem = None
        await self._share_news()
        if self._listing:
            self._seen_digest = self._listing.digest
        with suppress(Unavailable):  # They are then fetched again next time.
            data = json.dumps(definitions | {SEEN_LISTING: self._seen_digest}).encode()
            self.definitions_file = await self._root.add_file(data)

    async def _share_news(self) -> None:
        if self.known:
            await self.known.learn_from(self.host)

    async def _use(self, definitions: dict[str, Any]) -> None:
        if definitions != self._definitions:
            self.tools = await build_tools(self.host, definitions)
            self._definitions = definitions
