"""`Budget`: the one owner of all limits on spending. They are checked before a round, so one under way may pass."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from infinity_daemon.core.ids import lineage, parent_of, session_of
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.spend import DayTotal, Limits, next_midnight
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, LimitExceeded, Locked, NotFound
from infinity_daemon.models.base import BudgetSpent
from infinity_daemon.system.dependencies import Dependencies
from infinity_daemon.system.ledger import Ledger
from infinity_daemon.system.threads import Threads

DOLLARS_PER_UNPRICED_TOKEN = 2 / 1_000_000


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
        root = await self._threads.state(session_of(thread_id))
        # All is read from the open threads, so there is no total that could fall behind.
        tree = [_Spent.of(root, now)]
        for child_id in list(root.children):
            with suppress(NotFound, Damaged, Locked):  # It has yet to begin, or its own status says what is wrong.
                tree += [
                    _Spent.of(found, now) async for found in self._threads.tree(child_id) if isinstance(found, Thread)
                ]
        _check_day(_total(tree), limits.session_cost_per_day, limits.session_tokens_per_day, "session", now)
        turn = _check_rounds(thread_id, tree, limits)
        if thread_id != root.id:
            for owner_id, job in await self._threads.jobs_above(thread_id):
                runs = [spent for spent in tree if spent.parent == owner_id and spent.origin == job.call]
                _check_job(job, runs, tree, now)
        if self.ledger:
            today = await self.ledger.today()
            _check_day(today, limits.daemon_cost_per_day, limits.daemon_tokens_per_day, "daemon", now)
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
    cost = 0.0
    tokens = 0.0
    for spent in tree:
        cost += spent.today.cost
        tokens += spent.today.tokens
    return DayTotal(cost, tokens)


def _check_job(job: Job, runs: list[_Spent], tree: list[_Spent], now: float) -> None:
    if job.settings.cost_per_day is None:
        return
    run_ids = {run.id for run in runs}
    today = job.spend.today(now).plus(_total(spent for spent in tree if run_ids.intersection(lineage(spent.id))))
    cost = today.cost + today.tokens * DOLLARS_PER_UNPRICED_TOKEN
    if cost >= job.settings.cost_per_day:
        reason = f"The job has used ${cost:.{2 if cost >= 0.1 else 4}f} today, which reaches its cost_per_day."
        if today.tokens:
            reason += " A model with no known price counts as $2 for a million tokens."
        raise BudgetSpent(f"{reason} It goes on at midnight UTC, or once you raise that.", next_midnight(now))


def _check_rounds(thread_id: str, tree: list[_Spent], limits: Limits) -> float:
    """Return the thread's turn. An event's thread and those below it count their rounds apart from all others."""
    own_event = None
    if event_threads := {spent.id for spent in tree if spent.handles_event}:
        own_event = _nearest_of(event_threads, thread_id)
        tree = [spent for spent in tree if _nearest_of(event_threads, spent.id) == own_event]
    turn = 0.0
    for spent in tree:
        turn = max(turn, spent.turn, spent.counted_turn)
    rounds = sum(spent.rounds for spent in tree if spent.counted_turn == turn)
    if rounds < limits.rounds_per_turn:
        return turn
    reached = f"has taken {rounds} rounds, which reaches limits.rounds_per_turn."
    if own_event:  # Nobody is there to lift a pause, and the thread would keep a place that other events wait for.
        raise LimitExceeded(f"This event {reached}")
    raise BudgetSpent(f"This turn {reached} Send a message to go on.")


def _nearest_of(thread_ids: set[str], thread_id: str) -> str | None:
    """Return the one of those threads that is this thread, or is nearest above it."""
    for above in reversed(lineage(thread_id)):
        if above in thread_ids:
            return above
    return None


def _check_day(spent: DayTotal, most_cost: float | None, most_tokens: int | None, scope: str, now: float) -> None:
    """Raise BudgetSpent if no more may be spent today. `scope` is "session" or "daemon", as in the settings."""
    if most_cost and spent.cost >= most_cost:
        used = f"${spent.cost:.2f}"
        setting = f"limits.{scope}_cost_per_day"
    elif most_tokens and spent.tokens >= most_tokens:
        used = f"{spent.tokens:,.0f} tokens"
        setting = f"limits.{scope}_tokens_per_day"
    else:
        return
    cure = "Work goes on at midnight UTC, or once you raise the limit and send a message."
    raise BudgetSpent(f"This {scope} has used {used} today, which reaches {setting}. {cure}", next_midnight(now))
