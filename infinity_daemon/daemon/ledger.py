"""What the whole daemon has spent, by day. It outlives the sessions that it names."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce
from itertools import islice
from typing import Protocol

from pydantic import ValidationError

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.spend import DAY_SECONDS, DayTotal, next_midnight
from infinity_daemon.core.values import Frozen, Usage
from infinity_daemon.daemon.settings import DaemonLimits
from infinity_daemon.errors import Unavailable
from infinity_daemon.models.base import BudgetSpent
from infinity_daemon.system.clock import Clock, Timer
from infinity_daemon.system.observers import ThreadObserver
from infinity_daemon.system.tasks import Tasks

log = logging.getLogger(__name__)
MAX_UNWRITTEN = 100_000


class Charge(Frozen):
    session: str
    model: str
    usage: Usage


class Report(Frozen):
    """Days are UTC dates, newest first. Models and sessions come dearest first."""

    total: Usage
    days: dict[str, Usage]
    models: dict[str, Usage]
    sessions: dict[str, Usage]


def _date(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).date().isoformat()


class Book(Protocol):
    shared_seconds: float = 0
    """If other nodes write to it too, how often it is written and read."""

    async def write(self, charges: Sequence[tuple[str, Charge]]) -> None:
        """Each with its date. Raises OSError or Unavailable."""

    async def read(self, date: str, *, in_detail: bool) -> Iterable[Charge]:
        """Going through them may block. Without `in_detail`, they need not name their sessions and models."""


class FileBook(Book):
    """One JSON Lines file a day."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    async def write(self, charges: Sequence[tuple[str, Charge]]) -> None:
        if not os.path.isdir(self._folder):
            os.mkdir(self._folder, 0o700)
        for date, charge in charges:
            with open(f"{self._folder}/{date}.jsonl", "ab") as file:
                # The newline comes first, so that a torn line spoils no other.
                file.write(b"\n" + charge.model_dump_json().encode())

    async def read(self, date: str, *, in_detail: bool) -> Iterable[Charge]:
        def charges() -> Iterator[Charge]:
            with suppress(OSError), open(f"{self._folder}/{date}.jsonl", "rb") as file:
                for line in file:
                    with suppress(ValidationError):
                        yield Charge.model_validate_json(line)

        return charges()


class Ledger(ThreadObserver):
    def __init__(self, book: Book, clock: Clock) -> None:
        self._book, self._clock = book, clock
        self._date = ""
        """The day that `_total` is of."""
        self._total = DayTotal()
        self._unwritten: deque[tuple[str, Charge]] = deque(maxlen=MAX_UNWRITTEN)
        self._lock, self._tasks, self._read_at = asyncio.Lock(), Tasks(), 0.0
        self._timer = Timer(clock, lambda: self._tasks.start(self._write()))

    async def on_usage(self, thread_id: str, model: str, usage: Usage) -> None:
        now = self._clock.now()
        if self._date == _date(now):  # Otherwise the next check reads the day, with what is unwritten.
            self._total = self._total.plus(DayTotal.of(usage))
        self._unwritten.append((_date(now), Charge(session=session_of(thread_id), model=model, usage=usage)))
        if self._book.shared_seconds:
            self._timer.no_later_than(now + self._book.shared_seconds)
        else:
            await self._write()

    async def aclose(self) -> None:
        await asyncio.wait([self._tasks.start(self._write())], timeout=2)
        await self._tasks.cancel()
        self._timer.cancel()

    async def _write(self) -> None:
        async with self._lock:
            try:
                while charges := list(islice(self._unwritten, None if self._book.shared_seconds else 1)):
                    await self._book.write(charges)
                    for _ in charges:
                        self._unwritten.popleft()
            except (OSError, Unavailable) as error:
                log.warning("Usage could not be written down, and is kept for the next try: %s", error)
                if self._book.shared_seconds:
                    self._timer.no_later_than(self._clock.now() + self._book.shared_seconds)

    async def check(self, limits: DaemonLimits) -> None:
        """Raises BudgetSpent if today's budget is used up."""
        now = self._clock.now()
        if self._is_stale(now):
            await self._read(now)
        budget = DayTotal(limits.daemon_cost_per_day, limits.daemon_tokens_per_day)
        if reason := self._total.why_over(budget, "daemon"):
            raise BudgetSpent(reason, next_midnight(now))

    def _is_stale(self, now: float) -> bool:
        seconds = self._book.shared_seconds
        return self._date != _date(now) or (seconds > 0 and now >= self._read_at + seconds)

    async def _read(self, now: float) -> None:
        def total(charges: Iterable[Charge]) -> DayTotal:
            return reduce(DayTotal.plus, (DayTotal.of(charge.usage) for charge in charges), DayTotal())

        async with self._lock:
            if self._is_stale(now):
                today = _date(now)
                written = await asyncio.to_thread(total, await self._book.read(today, in_detail=False))
                self._total = written.plus(total(charge for date, charge in self._unwritten if date == today))
                self._date = today
                self._read_at = now

    async def report(self, days: int) -> Report:
        await self._write()
        dates = [_date(self._clock.now() - n * DAY_SECONDS) for n in range(days)]
        return await asyncio.to_thread(_report, {date: await self._book.read(date, in_detail=True) for date in dates})


def _report(charges: dict[str, Iterable[Charge]]) -> Report:
    by_day, by_model, by_session = dict[str, Usage](), dict[str, Usage](), dict[str, Usage]()
    for date, of_that_day in charges.items():
        for charge in of_that_day:
            for totals, key in ((by_day, date), (by_model, charge.model), (by_session, charge.session)):
                totals[key] = totals[key] + charge.usage if key in totals else charge.usage
    total = sum(by_day.values(), Usage())
    return Report(total=total, days=by_day, models=_dearest_first(by_model), sessions=_dearest_first(by_session))


def _dearest_first(totals: dict[str, Usage]) -> dict[str, Usage]:
    return dict(sorted(totals.items(), key=lambda item: (-(item[1].cost or 0), -item[1].input_tokens)))
