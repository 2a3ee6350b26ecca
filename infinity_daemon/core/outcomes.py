"""How effects turn out. An outcome goes back to its own thread within a step, and never travels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from infinity_daemon.core.inputs import Question
from infinity_daemon.core.messages import Assistant, Bulletin, Summary
from infinity_daemon.core.records import Held, Offer, SetAside, Wasted


class Plan(NamedTuple):
    """What is to become of one call: an error, a built-in decision, or a tool's work, perhaps after a question."""

    error: str | None = None
    builtin: bool = False
    passive: bool = False
    repeatable: bool = False
    durable: bool = False
    question: Question | None = None
    grant: str | None = None
    offer: Offer | None = None
    arguments: dict[str, object] | None = None
    """The arguments to run with, if those differ from what the model gave."""
    node: str | None = None
    """The one node that may run the call."""
    is_deferred: bool = False
    """True if that is another node, which is to make the real plan."""


# The outcomes of a round. Each has the `request_seq` that the thread had when the round began.


class Replied(NamedTuple):
    request_seq: int
    message: Assistant
    plans: Sequence[Plan]
    """One for each of the message's calls."""
    open_threads: int
    """The number of open threads in the whole session."""
    bulletins: Sequence[Bulletin] = ()
    """What the request has told the model beside the history."""


@dataclass(frozen=True, slots=True)
class Rewritten:
    """A round that has changed the history that the model sees, and has not replied."""

    request_seq: int
    record: Summary | SetAside | None
    """None if a summary was wanted and there was nothing to summarise."""


@dataclass(frozen=True, slots=True)
class ModelUnavailable:
    """A round that may succeed if it is tried again later."""

    request_seq: int
    reason: str
    retry_after_seconds: float | None = None
    broken_reply: bool = False


@dataclass(frozen=True, slots=True)
class ModelRefused:
    """A round that failed for its key, its model or its settings, and not for anything in the history."""

    request_seq: int
    reason: str


@dataclass(frozen=True, slots=True)
class Halted:
    """A round that ends in a pause or a failure."""

    request_seq: int
    hold: Held


RoundOutcome = Replied | Rewritten | ModelUnavailable | ModelRefused | Halted


@dataclass(frozen=True, slots=True)
class Fruitless:
    """A round that has been paid for, in part at least, and has left no message to carry that cost."""

    outcome: RoundOutcome
    wasted: Wasted


# The outcomes of other effects


@dataclass(frozen=True, slots=True)
class TakenUp:
    """A deferred call has reached its node."""

    call: str
    plan: Plan | None
    """None if the call had been planned before, and only has to start."""


@dataclass(frozen=True, slots=True)
class Accepted:
    """A tool has taken this call, or has taken up this subscription again."""

    call: str


@dataclass(frozen=True, slots=True)
class Unconfirmed:
    """The hand-over of this call broke off."""

    call: str
    reason: str


@dataclass(frozen=True, slots=True)
class Delivered:
    """The outbox items with these record numbers have been sent."""

    seqs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class MessagesTaken:
    """A feature has the thread's messages up to this record."""

    feature: str
    seq: int


@dataclass(frozen=True, slots=True)
class FeatureFailed:
    """A feature would not take a notice or some messages, which stay owed."""

    reason: str


@dataclass(frozen=True, slots=True)
class Armed:
    """The transport holds a timer for this time."""

    at: float


Outcome = (
    RoundOutcome | Fruitless | TakenUp | Accepted | Unconfirmed | Delivered | MessagesTaken | FeatureFailed | Armed
)
