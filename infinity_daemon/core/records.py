"""What a thread's log holds. One `Commit` is one line, and is stored whole or not at all."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from infinity_daemon.core.inputs import InputMessage, Later, Question
from infinity_daemon.core.messages import Event, Message, User
from infinity_daemon.core.spend import Spend
from infinity_daemon.core.values import Value

FORMAT = 1


class Created(Value):
    """A child's records are numbered on from its parent's, at the point where their histories part."""

    kind: Literal["created"] = "created"
    format: int
    keep_from: int = 0
    call: str | None = None
    """The parent's call that led to this thread."""
    turn: float = 0


class Noted(Value):
    kind: Literal["noted"] = "noted"
    values: dict[str, Any]


class Viewed(Value):
    kind: Literal["viewed"] = "viewed"
    view_type: str
    content: Any


class Granted(Value):
    kind: Literal["granted"] = "granted"
    grant: str


# Calls

Stage = Literal["approval", "started", "accepted", "asleep", "subscribed", "unknown", "closed"]


class Schedule(Value):
    cron: str
    timezone: str


class CallState(Value):
    """Where a call stands, in place of its last such record. "started" is stored before any of a tool's code runs."""

    kind: Literal["call"] = "call"
    call: str
    stage: Stage
    passive: bool = False
    repeatable: bool = False
    durable: bool = False
    host: str | None = None
    """The run of the system that took it on. Unless it is durable, it dies with that run."""
    repeats: int = 0
    due: float | None = None
    schedule: Schedule | None = None
    question: Question | None = None
    prompt: str | None = None
    grant: str | None = None
    """What "allow for this session" allows."""
    arguments: dict[str, Any] | None = None
    """What was approved, if that differs from what the model gave."""


# Inputs that have to wait

Lane = Literal["user", "event", "thread", "early"]


class Queued(Value):
    """Lanes: a user's message; an event for this thread; one for a child of its own; one ahead of its confirmation."""

    kind: Literal["queued"] = "queued"
    lane: Lane
    message: User | Event = Field(discriminator="kind")
    associative: bool = False
    final: bool = False


class Dequeued(Value):
    """These queued inputs and timers, named by their records' numbers, have been taken or dropped."""

    kind: Literal["dequeued"] = "dequeued"
    seqs: tuple[int, ...]


# Children


class Child(Value):
    kind: Literal["child"] = "child"
    id: str
    call: str
    for_event: bool = False
    cancelled: bool = False


class ChildEnded(Value):
    kind: Literal["child_ended"] = "child_ended"
    id: str
    spend: Spend
    descendants: tuple[str, ...] = ()


# The outbox: each of these is owed from its commit until a `Sent` names it.


class Deliver(Value):
    kind: Literal["deliver"] = "deliver"
    message: InputMessage


class CancelCall(Value):
    kind: Literal["cancel_call"] = "cancel_call"
    call: str
    tool: str


class SendAnswer(Value):
    kind: Literal["send_answer"] = "send_answer"
    call: str
    tool: str
    selected: int | str
    reply_to: str | None


class AnnounceClose(Value):
    kind: Literal["announce_close"] = "announce_close"


About = Literal["finished", "failed", "paused", "needs_input", "message"]


class Notice(Value):
    """For a user who is not watching. Two with one `id` say the same."""

    kind: Literal["notice"] = "notice"
    about: About
    text: str
    id: str


Owed = Deliver | CancelCall | SendAnswer | AnnounceClose | Notice


class Sent(Value):
    kind: Literal["sent"] = "sent"
    seqs: tuple[int, ...]


# The thread as a whole


class Held(Value):
    """No rounds until a `Released`. A child is "closing" while its own children end, with its report as `reason`."""

    kind: Literal["held"] = "held"
    why: Literal["retry", "parked", "paused", "failed", "stopped", "closing", "closed"]
    reason: str | None = None
    until: float | None = None
    broken_reply: bool = False


class Released(Value):
    kind: Literal["released"] = "released"


class Rested(Value):
    """The messages so far get no reply."""

    kind: Literal["rested"] = "rested"


class WillClose(Value):
    """The child closes once the other calls of its last reply have results."""

    kind: Literal["will_close"] = "will_close"
    report: str | None


class SummaryWanted(Value):
    kind: Literal["summary_wanted"] = "summary_wanted"
    wanted: bool


class Alarm(Value):
    """The thread's nearest deadline. `armed` says that a transport holds a timer for it."""

    kind: Literal["alarm"] = "alarm"
    at: float | None
    armed: bool = False


class Restarted(Value):
    kind: Literal["restarted"] = "restarted"


class Gap(Value):
    """Holds the number of a record that was lost to damage."""

    kind: Literal["gap"] = "gap"


Record = (
    Message
    | (Created | Noted | Viewed | Granted | CallState | Queued | Later | Dequeued | Child | ChildEnded)
    | (Owed | Sent | Held | Released | Rested | WillClose | SummaryWanted | Alarm | Restarted | Gap)
)


class Commit(Value):
    """`seq` numbers the first record, and the others follow on. `inputs` has the ids of the inputs that it took."""

    seq: int
    at: float
    inputs: tuple[str, ...] = ()
    records: Annotated[tuple[Annotated[Record, Field(discriminator="kind")], ...], Field(min_length=1)]

    @property
    def last(self) -> int:
        return self.seq + len(self.records) - 1

    def numbered(self) -> Iterator[tuple[int, Record]]:
        return enumerate(self.records, self.seq)
