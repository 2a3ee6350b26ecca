"""How effects turn out. These go back to their own thread within a step, and never travel."""

from collections.abc import Sequence
from dataclasses import dataclass

from infinity_daemon.core.inputs import Question
from infinity_daemon.core.messages import Assistant, Summary
from infinity_daemon.core.records import Held


@dataclass(frozen=True, slots=True)
class Plan:
    """What is to become of one call: an error, a built-in decision, or a tool's work, perhaps after a question."""

    error: str | None = None
    builtin: bool = False
    passive: bool = False
    repeatable: bool = False
    durable: bool = False
    question: Question | None = None
    grant: str | None = None
    arguments: dict[str, object] | None = None


@dataclass(frozen=True, slots=True)
class Replied:
    cue: int
    message: Assistant
    plans: Sequence[Plan]
    open_threads: int
    """In the whole session."""


@dataclass(frozen=True, slots=True)
class Summarised:
    cue: int
    summary: Summary | None


@dataclass(frozen=True, slots=True)
class ModelUnavailable:
    cue: int
    reason: str
    retry_after_seconds: float | None
    broken_reply: bool


@dataclass(frozen=True, slots=True)
class Halted:
    cue: int
    hold: Held
    whatever_is_asked: bool = False
    """The failure has nothing to do with this thread's history."""


@dataclass(frozen=True, slots=True)
class Accepted:
    """A tool has taken this call, or taken up this subscription again."""

    call: str


@dataclass(frozen=True, slots=True)
class Unconfirmed:
    """The hand-over of this call broke off."""

    call: str
    reason: str


@dataclass(frozen=True, slots=True)
class Delivered:
    seqs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Armed:
    at: float


RoundOutcome = Replied | Summarised | ModelUnavailable | Halted
Outcome = RoundOutcome | Accepted | Unconfirmed | Delivered | Armed
