"""What the whole daemon has spent: one JSON Lines file a day, which outlives the sessions that it names."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import ValidationError

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.spend import DAY_SECONDS, Spend, day_of, next_day
from infinity_daemon.core.values import Frozen, Usage
from infinity_daemon.daemon.settings import DaemonLimits
from infinity_daemon.models.base import BudgetSpent
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.observers import ThreadObserver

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


class Ledger(ThreadObserver):
    def __init__(self, folder: str, clock: Clock) -> None:
        self._folder, self._clock = folder, clock
        self._today: Spend | None = None
        self._unwritten: deque[tuple[str, str]] = deque(maxlen=MAX_UNWRITTEN)
        self._reading = asyncio.Lock()

    async def on_usage(self, thread_id: str, model: str, usage: Usage) -> None:
        self._today = await self._spent() + Spend.of(usage, now := self._clock.now())
        line = Charge(session=session_of(thread_id), model=model, usage=usage).model_dump_json()
        self._unwritten.append((_date(now), line))
        try:
            if not os.path.isdir(self._folder):
                os.mkdir(self._folder, 0o700)
            while self._unwritten:
                date, line = self._unwritten[0]
                with open(f"{self._folder}/{date}.jsonl", "ab") as file:
                    file.write(b"\n" + line.encode())  # The newline comes first, so that a torn line spoils no other.
                self._unwritten.popleft()
        except OSError as error:
            log.warning("Usage could not be written down, and is kept for the next try: %s", error)

    async def check(self, limits: DaemonLimits) -> None:
        """Raises BudgetSpent if today's budget is used up."""
        spent, now = await self._spent(), self._clock.now()
        if reason := spent.over_today(now, "daemon", limits.daemon_cost_per_day, limits.daemon_tokens_per_day):
            raise BudgetSpent(reason, next_day(now))

    async def _spent(self) -> Spend:
        def read(now: float) -> Spend:
            return sum((Spend.of(charge.usage, now) for charge in self._charges(_date(now))), Spend(day=day_of(now)))

        if self._today is None:
            async with self._reading:
                self._today = self._today or await asyncio.to_thread(read, self._clock.now())
        return self._today

    def _charges(self, date: str) -> Iterator[Charge]:
        with suppress(OSError), open(f"{self._folder}/{date}.jsonl", "rb") as file:
            for line in file:
                with suppress(ValidationError):
                    yield Charge.model_validate_json(line)

    def report(self, days: int) -> Report:
        """This blocks."""
        by_day, by_model, by_session = dict[str, Usage](), dict[str, Usage](), dict[str, Usage]()
        for date in (_date(self._clock.now() - n * DAY_SECONDS) for n in range(days)):
            for charge in self._charges(date):
                for totals, key in ((by_day, date), (by_model, charge.model), (by_session, charge.session)):
                    totals[key] = totals[key] + charge.usage if key in totals else charge.usage
        total = sum(by_day.values(), Usage())
        return Report(total=total, days=by_day, models=_dearest_first(by_model), sessions=_dearest_first(by_session))


def _dearest_first(totals: dict[str, Usage]) -> dict[str, Usage]:
    return dict(sorted(totals.items(), key=lambda item: (-(item[1].cost or 0), -item[1].input_tokens)))
