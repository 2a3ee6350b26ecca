"""`Ledger`: counts what every commit of a system has paid a model, and writes that to a usage store."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import reduce

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.records import Charged, Commit
from infinity_daemon.core.spend import DAY_SECONDS, DayTotal
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Frozen, Usage
from infinity_daemon.errors import Unavailable
from infinity_daemon.stores.usage import Charge, UsageStore
from infinity_daemon.system.clock import Clock, Timer
from infinity_daemon.system.events.bus import Listener
from infinity_daemon.system.tasks import Tasks

logger = logging.getLogger(__name__)
MAX_UNWRITTEN = 100_000
RETRY_SECONDS = 1
CLOSING_SECONDS = 2


class UsageReport(Frozen):
    """What has been spent. Days are UTC dates, newest first. Models and sessions come dearest first."""

    total: Usage
    days: dict[str, Usage]
    models: dict[str, Usage]
    sessions: dict[str, Usage]


class Ledger(Listener):
    def __init__(self, store: UsageStore, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._unwritten: deque[tuple[str, Charge]] = deque(maxlen=MAX_UNWRITTEN)
        self._day = ""
        """The day that `_total` is of."""
        self._total = DayTotal()
        self._read_at = 0.0
        self._using_store = asyncio.Lock()
        self._tasks = Tasks()
        self._timer = Timer(clock, lambda: self._tasks.start(self._write()))

    def committed(self, thread: Thread, commit: Commit) -> None:
        for record in commit.records:
            if isinstance(record, Charged):
                day = _day_of(commit.at)
                if day == self._day:  # Any other day is read when it is asked for, with what is unwritten.
                    self._total = self._total.plus(DayTotal.of(record.usage))
                charge = Charge(session=session_of(thread.id), model=record.model, usage=record.usage)
                self._unwritten.append((day, charge))
                self._timer.no_later_than(commit.at + (self._store.sharing_seconds or 0))

    async def today(self) -> DayTotal:
        now = self._clock.now()
        if self._is_stale(now):
            async with self._using_store:
                if self._is_stale(now):
                    await self._read(now)
        return self._total

    async def report(self, days: int) -> UsageReport:
        await self._write()
        now = self._clock.now()
        newest_first = [_day_of(now - days_ago * DAY_SECONDS) for days_ago in range(days)]
        charges = {day: await self._store.read(day, in_detail=True) for day in newest_first}
        return await asyncio.to_thread(_report, charges)

    async def aclose(self) -> None:
        await asyncio.wait([self._tasks.start(self._write())], timeout=CLOSING_SECONDS)
        await self._tasks.cancel()
        self._timer.cancel()

    def _is_stale(self, now: float) -> bool:
        seconds = self._store.sharing_seconds
        return self._day != _day_of(now) or (seconds is not None and now >= self._read_at + seconds)

    async def _read(self, now: float) -> None:
        today = _day_of(now)
        written = await asyncio.to_thread(_total_of, await self._store.read(today, in_detail=False))
        self._total = written.plus(_total_of(charge for day, charge in self._unwritten if day == today))
        self._day = today
        self._read_at = now

    async def _write(self) -> None:
        async with self._using_store:
            charges = list(self._unwritten)
            if not charges:
                return
            try:
                await self._store.add(charges)
            except Unavailable as error:
                logger.warning("Usage could not be written down, and is kept for the next try: %s", error)
                self._timer.no_later_than(self._clock.now() + RETRY_SECONDS)
                return
            for _ in charges:
                self._unwritten.popleft()


def _day_of(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()


def _total_of(charges: Iterable[Charge]) -> DayTotal:
    return reduce(DayTotal.plus, (DayTotal.of(charge.usage) for charge in charges), DayTotal())


def _report(charges_by_day: dict[str, Iterable[Charge]]) -> UsageReport:
    days: dict[str, Usage] = {}
    models: dict[str, Usage] = {}
    sessions: dict[str, Usage] = {}
    for day, charges in charges_by_day.items():
        for charge in charges:
            _add(days, day, charge.usage)
            _add(models, charge.model, charge.usage)
            _add(sessions, charge.session, charge.usage)
    total = sum(days.values(), Usage())
    return UsageReport(total=total, days=days, models=_dearest_first(models), sessions=_dearest_first(sessions))


def _add(totals: dict[str, Usage], key: str, usage: Usage) -> None:
    totals[key] = totals[key] + usage if key in totals else usage


def _dearest_first(totals: dict[str, Usage]) -> dict[str, Usage]:
    names = sorted(totals, key=lambda name: (totals[name].cost or 0, totals[name].input_tokens), reverse=True)
    return {name: totals[name] for name in names}
