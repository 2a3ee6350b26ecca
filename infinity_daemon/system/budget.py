"""`Budget`: the one owner of all limits on spending. They are checked before a round, so one under way may pass."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from infinity_daemon.core.ids import lineage, parent_of, session_of
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.spend import DayTotal, Limits, Tally, next_midnight
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import LimitExceeded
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
        """Return the turn that the thread's next round counts toward.

        Raises BudgetSpent if it must wait, and LimitExceeded if it works on an event that has taken too many rounds.
        """
        limits = self._dependencies.limits
        now = self._dependencies.clock.now()
        # All is read from the open threads, so there is no total that could fall behind.
        tree = [
            _Spent.of(thread, now)
            async for thread in self._threads.tree(session_of(thread_id))
            if isinstance(thread, Thread)
        ]
        _check_day(_total(tree), DayTotal(limits.session_cost_per_day, limits.session_tokens_per_day), "session", now)
        turn = _check_rounds(thread_id, tree, limits)
        for owner_id, job in await self._threads.jobs_above(thread_id):
            _check_job(
                job, [spent for spent in tree if spent.parent == owner_id and spent.origin == job.call], tree, now
            )
        if self.ledger:
            budget = DayTotal(limits.daemon_cost_per_day or math.inf, limits.daemon_tokens_per_day or math.inf)
            _check_day(await self.ledger.today(), budget, "daemon", now)
        return turn


class _Spent(NamedTuple):
    """What one open thread has used, with those below it that have ended."""

    id: str
    origin: str | None
    handles_event: bool
    today: DayTotal
    turn: float
    """The turn that it is in."""
    counted_turn: float
    rounds: int
    """The rounds that it has taken in `counted_turn`."""

    @classmethod
    def of(cls, thread: Thread, now: float) -> "_Spent":
        spend = thread.spend
        return cls(
            thread.id, thread.origin, thread.handles_event, spend.today(now), thread.turn, spend.turn, spend.rounds
        )

    @property
    def parent(self) -> str | None:
        return parent_of(self.id)


def _total(tree: Iterable[_Spent]) -> DayTotal:
    return reduce(DayTotal.plus, (spent.today for spent in tree), DayTotal())


def _check_job(job: Job, runs: list[_Spent], tree: list[_Spent], now: float) -> None:
    if job.settings.cost_per_day is None:
        return
    run_ids = {run.id for run in runs}
    cost = job.spend.today(now).cost + _total(spent for spent in tree if run_ids.intersection(lineage(spent.id))).cost
    if cost >= job.settings.cost_per_day:
        reason = f"The job has used ${cost:.2f} today, which reaches its cost_per_day. It goes on at midnight UTC."
        raise BudgetSpent(reason, next_midnight(now))


def _check_rounds(thread_id: str, tree: list[_Spent], limits: Limits) -> float:
    """Return the thread's turn. An event's thread and those below it count their rounds apart from all others."""
    event_threads = {spent.id for spent in tree if spent.handles_event}

    def event_above(id: str) -> str | None:
        return (
            next((above for above in reversed(lineage(id)) if above in event_threads), None) if event_threads else None
        )

    own_event = event_above(thread_id)
    latest = Tally()
    for spent in tree:
        if event_above(spent.id) == own_event:
            latest.add_rounds(spent.turn, 0)
            latest.add_rounds(spent.counted_turn, spent.rounds)
    if latest.rounds < limits.rounds_per_turn:
        return latest.turn
    reached = f"has taken {latest.rounds} rounds, which reaches limits.rounds_per_turn."
    if own_event:  # Nobody is there to lift a pause, and the thread would keep a place that other events wait for.
        raise LimitExceeded(f"This event {reached}")
    raise BudgetSpent(f"This turn {reached} Send a message to go on.")


def _check_day(spent: DayTotal, budget: DayTotal, scope: str, now: float) -> None:
    if reason := spent.why_over(budget, scope):
        raise BudgetSpent(reason, next_midnight(now))
