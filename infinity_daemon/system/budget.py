"""`Budget`: the one owner of all limits on spending. They are checked before a round, so one under way may pass."""

import math

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.spend import DayTotal, Limits, Tally, next_midnight
from infinity_daemon.core.thread import Thread
from infinity_daemon.models.base import BudgetSpent
from infinity_daemon.system.dependencies import Dependencies
from infinity_daemon.system.ledger import Ledger
from infinity_daemon.system.threads import Threads


class Budget:
    def __init__(self, dependencies: Dependencies, threads: Threads) -> None:
        self._dependencies = dependencies
        self._threads = threads
        self.ledger = None if dependencies.usage is None else Ledger(dependencies.usage, dependencies.clock)
        """What the whole system has spent, if it has a usage store."""

    async def admit_round(self, thread_id: str) -> float:
        """Return the turn that the thread's next round counts toward. Raises BudgetSpent if it may take none."""
        limits = self._dependencies.limits
        now = self._dependencies.clock.now()
        today, latest = await self._session_spend(session_of(thread_id), now)
        _check_day(today, DayTotal(limits.session_cost_per_day, limits.session_tokens_per_day), "session", now)
        _check_turn(latest, limits)
        if self.ledger:
            budget = DayTotal(limits.daemon_cost_per_day or math.inf, limits.daemon_tokens_per_day or math.inf)
            _check_day(await self.ledger.today(), budget, "daemon", now)
        return latest.turn

    async def _session_spend(self, session_id: str, now: float) -> tuple[DayTotal, Tally]:
        """Return what a session has spent today, and its latest turn with that turn's rounds.

        Both are read from its open threads, so there is no total that could fall behind.
        """
        today = DayTotal()
        latest = Tally()
        async for thread in self._threads.tree(session_id):
            if isinstance(thread, Thread):
                today = today.plus(thread.spend.today(now))
                latest.add_rounds(thread.turn, 0)
                latest.add_rounds(thread.spend.turn, thread.spend.rounds)
        return today, latest


def _check_day(spent: DayTotal, budget: DayTotal, scope: str, now: float) -> None:
    if reason := spent.why_over(budget, scope):
        raise BudgetSpent(reason, next_midnight(now))


def _check_turn(latest: Tally, limits: Limits) -> None:
    if latest.rounds >= limits.rounds_per_turn:
        raise BudgetSpent(
            f"This turn has taken {latest.rounds} rounds, which reaches limits.rounds_per_turn. "
            "Send a message to go on."
        )
