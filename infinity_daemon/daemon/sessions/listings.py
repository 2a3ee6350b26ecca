"""`Listings`: what each tool server last listed, kept for all sessions and across restarts."""

import asyncio
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from infinity_daemon.errors import InfinityError
from infinity_daemon.stores.values import Values
from infinity_daemon.system.clock import Clock

VALUES_NAME = "tool-lists"
UNUSED_SECONDS = 90 * 86_400
"""How long a listing is kept after its server was last booted."""
PAGE_SIZE = 20


@dataclass(frozen=True, slots=True)
class Listing:
    """The definitions that a server gave before it had taken any call."""

    definitions: dict[str, Any]
    digest: str
    """The digest of the definitions."""
    installation: str
    """The `installation_digest` of the server that gave them."""
    checked_at: float
    """When the server was last booted, whether or not that worked."""
    problem: str | None = None
    """Why that boot failed, if it did."""


@dataclass(eq=False)
class Slot:
    """The place of one listing, which all open sessions with that server share."""

    key: str
    listing: Listing | None = None
    fetching: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held by a session whose round waits for the server to list its tools."""


class Listings:
    """The stored listings. They only save time, so one that cannot be read or written is done without."""

    def __init__(self, values: Values, clock: Clock) -> None:
        self._values = values
        self._clock = clock
        self._slots: WeakValueDictionary[str, Slot] = WeakValueDictionary()

    def slot(self, key: str) -> Slot:
        """Return the slot with that key, which may not have been read yet."""
        return self._slots.setdefault(key, Slot(key))

    async def read(self, slot: Slot) -> None:
        """Fill a slot from the store, which another node may have written to."""
        before = slot.listing
        with suppress(InfinityError):
            stored = _decode(await self._values.get(slot.key))
            if stored and stored != before and slot.listing is before:
                slot.listing = stored

    async def write(self, slot: Slot, listing: Listing) -> None:
        slot.listing = listing
        with suppress(InfinityError):
            await self._values.set(slot.key, json.dumps(asdict(listing)).encode())

    async def prune(self) -> None:
        """Delete the listings that no session has used for long, such as those of edited entries."""
        now = self._clock.now()
        last_key = ""
        with suppress(InfinityError):
            while page := await self._values.items(after=last_key, limit=PAGE_SIZE):
                for key, value in page.items():
                    listing = _decode(value)
                    is_old = listing is None or listing.checked_at < now - UNUSED_SECONDS
                    if is_old and key not in self._slots:
                        await self._values.delete(key)
                last_key = max(page)


def _decode(stored: bytes | None) -> Listing | None:
    if stored is None:
        return None
    try:
        listing = Listing(**json.loads(stored))
    except (ValueError, TypeError):
        return None
    if not isinstance(listing.definitions, dict) or not isinstance(listing.checked_at, int | float):
        return None
    return listing
