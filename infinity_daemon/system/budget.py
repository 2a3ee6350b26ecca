"""Budgets. Each is checked before a round, so the rounds that are under way can pass it."""

from dataclasses import dataclass

from infinity_daemon.core.spend import DayTotal, Limits, Tally, next_midnight
from infinity_daemon.core.thread import Thread
from infinity_daemon.models.base import BudgetSpent
from infinity_daemon.system.threads import Threads


@dataclass(frozen=True, slots=True)
class SessionSpend:
    """What a session's whole tree has used. It is read from the open threads, so there is no total to fall behind."""

    now: float
    today: DayTotal
    turn: float
    """The latest turn of any thread, which the next round counts toward."""
    rounds: int
    """The rounds that this turn has taken."""

    @classmethod
    async def read(cls, threads: Threads, session_id: str, now: float) -> "SessionSpend":
        today = DayTotal()
        latest = Tally()
        async for thread in threads.tree(session_id):
            if isinstance(thread, Thread):
                today = today.plus(thread.spend.today(now))
                latest.add_rounds(thread.turn, 0)
                latest.add_rounds(thread.spend.turn, thread.spend.rounds)
        return cls(now, today, latest.turn, latest.rounds)

    def check(self, limits: Limits) -> None:
        """Raise BudgetSpent if the session may take no further round."""
        budget = DayTotal(limits.session_cost_per_day, limits.session_tokens_per_day)
        if reason := self.today.why_over(budget, "session"):
            raise BudgetSpent(reason, next_midnight(self.now))
        if self.rounds >= limits.rounds_per_turn:
            raise BudgetSpent(
                f"This turn has taken {self.rounds} rounds, which reaches limits.rounds_per_turn. "
                "Send a message to go on."
            )
