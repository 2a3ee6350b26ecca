"""What threads have used, and the limits on it."""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import Field

from infinity_daemon.core.values import Usage, Value

DAY_SECONDS = 86_400
REMEMBERED_DAYS = 3


class Limits(Value):
    """The limits of one session, across its whole tree of threads, and two of the whole system."""

    rounds_per_turn: Annotated[int, Field(ge=1)] = 200
    """The most model rounds since a user message, an outside event or a sleep of a minute."""
    session_cost_per_day: Annotated[float, Field(gt=0)] = 100
    """The daily budget, in US dollars."""
    session_tokens_per_day: Annotated[int, Field(ge=1)] = 50_000_000
    """The daily budget for models with no known price."""
    daemon_cost_per_day: Annotated[float, Field(gt=0)] | None = None
    """The daily budget of all sessions together. This and the next need a usage store."""
    daemon_tokens_per_day: Annotated[int, Field(ge=1)] | None = None
    thread_depth: Annotated[int, Field(ge=0, le=16)] = 5
    open_threads: Annotated[int, Field(ge=1)] = 64
    event_threads: Annotated[int, Field(ge=1)] = 8
    """The most events of one subscription that are handled at once. The rest queue."""
    queued_inputs: Annotated[int, Field(ge=1)] = 10_000
    """The most inputs that wait in one thread."""
    subscriptions: Annotated[int, Field(ge=1)] = 100
    """The most subscriptions of one thread."""
    unanswered_call_hours: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 6
    """How long a tool may stay silent after it has taken a call, before the model and the user are told."""


def day_of(at: float) -> int:
    """Return the number of the UTC day that holds this time."""
    return int(at // DAY_SECONDS)


def next_midnight(now: float) -> float:
    return (day_of(now) + 1) * DAY_SECONDS


class DayTotal(NamedTuple):
    """What counts against a daily budget: dollars, and the tokens of models with no price."""

    cost: float = 0
    tokens: float = 0

    @classmethod
    def of(cls, usage: Usage) -> "DayTotal":
        return cls(usage.cost or 0, usage.unpriced_tokens)

    def plus(self, other: "DayTotal") -> "DayTotal":
        return DayTotal(self.cost + other.cost, self.tokens + other.tokens)


NOTHING_SPENT = DayTotal()


class Spend(Value):
    """The totals that a child hands to its parent when it ends."""

    usage: Usage = Usage()
    turn: float = 0
    """The latest turn in which it took a round."""
    rounds: int = 0
    """The rounds that it took in that turn."""
    day: int = 0
    """The day on which it ended. `cost` and `tokens` are that day's."""
    cost: float = 0
    tokens: int = 0


@dataclass(slots=True)
class Tally:
    """A thread's running totals, with those of its descendants that have ended."""

    usage: Usage = field(default_factory=Usage)
    turn: float = 0
    """The latest turn in which a round was taken. A turn is named by the time at which it began."""
    rounds: int = 0
    """The rounds that were taken in that turn."""
    days: dict[int, DayTotal] = field(default_factory=dict)
    """The totals of the days that were last added to. With several, today's survives a clock that jumps and returns."""

    def add_usage(self, usage: Usage, at: float) -> None:
        self.usage += usage
        self._add_to_day(day_of(at), usage.cost or 0, usage.unpriced_tokens)

    def add_rounds(self, turn: float, rounds: int) -> None:
        if turn > self.turn:
            self.turn = turn
            self.rounds = rounds
        elif turn == self.turn:
            self.rounds += rounds

    def add_spend(self, spend: Spend) -> None:
        self.usage += spend.usage
        self.add_rounds(spend.turn, spend.rounds)
        self._add_to_day(spend.day, spend.cost, spend.tokens)

    def today(self, now: float) -> DayTotal:
        return self.days.get(day_of(now), NOTHING_SPENT)

    def as_spend(self, now: float) -> Spend:
        today = self.today(now)
        return Spend(
            usage=self.usage,
            turn=self.turn,
            rounds=self.rounds,
            day=day_of(now),
            cost=today.cost,
            tokens=int(today.tokens),
        )

    def _add_to_day(self, day: int, cost: float, tokens: float) -> None:
        before = self.days.pop(day, NOTHING_SPENT)
        self.days[day] = DayTotal(before.cost + cost, before.tokens + tokens)
        if len(self.days) > REMEMBERED_DAYS:
            least_recent = next(iter(self.days))
            del self.days[least_recent]
