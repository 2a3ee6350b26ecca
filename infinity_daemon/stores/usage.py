"""`UsageStore`: what a whole system has spent, by day. It outlives the sessions that it names."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from infinity_daemon.core.values import Frozen, Usage


class Charge(Frozen):
    """What one request to a model has used."""

    session: str
    model: str
    usage: Usage


class UsageStore(Protocol):
    """Days are UTC dates, such as 2030-01-07."""

    @property
    def sharing_seconds(self) -> float | None:
        """How often it is written and read, if other nodes write to it too. None if this system is the only one."""

    async def add(self, charges: Sequence[tuple[str, Charge]]) -> None:
        """Add all of these charges, each to its day, or none of them. Raises Unavailable."""

    async def read(self, day: str, *, in_detail: bool) -> Iterable[Charge]:
        """Return a day's charges. Going through them may block. Unless `in_detail`, they need not name anything."""
