"""What threads have used, and the limits on it."""

from typing import Annotated

from pydantic import Field

from infinity_daemon.core.values import Usage, Value

DAY_SECONDS = 86_400


class Limits(Value):
    """Each holds for one session, across its whole tree of threads."""

    rounds_per_turn: Annotated[int, Field(ge=1)] = 200
    """Model rounds since a user message, an outside event or a sleep of a minute."""
    session_cost_per_day: Annotated[float, Field(gt=0)] = 100
    """US dollars."""
    session_tokens_per_day: Annotated[int, Field(ge=1)] = 50_000_000
    """Of models with no known price."""
    thread_depth: Annotated[int, Field(ge=0, le=16)] = 5
    open_threads: Annotated[int, Field(ge=1)] = 64
    event_threads: Annotated[int, Field(ge=1)] = 8
    """How many of one thread's events are handled at once. The rest queue."""
    queued_inputs: Annotated[int, Field(ge=1)] = 10_000
    """For each thread."""
    subscriptions: Annotated[int, Field(ge=1)] = 100
    """For each thread."""


def day_of(at: float) -> int:
    return int(at // DAY_SECONDS)


class Spend(Value):
    """Usage in all, and the part of it that fell in the latest turn and on the latest day (UTC)."""

    usage: Usage = Usage()
    turn: float = 0
    """When the latest turn began."""
    rounds: int = 0
    day: int = 0
    cost: float = 0
    tokens: int = 0

    @classmethod
    def of(cls, usage: Usage, at: float, turn: float = 0, rounds: int = 0) -> "Spend":
        cost, tokens = usage.cost or 0, usage.unpriced_tokens
        return cls(usage=usage, turn=turn, rounds=rounds, day=day_of(at), cost=cost, tokens=tokens)

    def __add__(self, other: "Spend") -> "Spend":
        turn, day = max(self.turn, other.turn), max(self.day, other.day)
        return Spend(
            usage=self.usage + other.usage,
            turn=turn,
            rounds=self.rounds * (self.turn == turn) + other.rounds * (other.turn == turn),
            day=day,
            cost=self.cost * (self.day == day) + other.cost * (other.day == day),
            tokens=self.tokens * (self.day == day) + other.tokens * (other.day == day),
        )

    def over_today(self, now: float, scope: str, cost: float, tokens: int) -> str | None:
        """Why no more may be spent today, if so. `scope` is "session" or "daemon", as in the settings' names."""
        if self.day != day_of(now) or (self.cost < cost and self.tokens < tokens):
            return None
        used, unit = (f"${self.cost:.2f}", "cost") if self.cost >= cost else (f"{self.tokens:,} tokens", "tokens")
        return (
            f"This {scope} has used {used} today, which reaches limits.{scope}_{unit}_per_day. "
            "Work goes on at midnight UTC, or once you raise the limit and send a message."
        )


def next_day(now: float) -> float:
    return (day_of(now) + 1) * DAY_SECONDS
