"""What a thread's log holds. One `Commit` is one line, and is stored whole or not at all.

Every later version must read these, so a `kind`, a field's name and its default never change. A new kind or field needs
a new `FORMAT` once the current one has been released.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from infinity_daemon.core.holds import Why
from infinity_daemon.core.inputs import InputMessage, Later, Question, Scope, ToolResult
from infinity_daemon.core.job_values import JobSettings, OpenRun, RunOutcome, Schedule, Trigger, TroubleSource
from infinity_daemon.core.messages import Assistant, Briefing, Bulletin, Event, Message, Summary, User
from infinity_daemon.core.spend import Spend
from infinity_daemon.core.stages import Stage
from infinity_daemon.core.values import Usage, Value

FORMAT = 2


class Created(Value):
    """A thread's first record. A child's are numbered on from its parent's, at the point where their histories part."""

    kind: Literal["created"] = "created"
    format: int
    keep_from: int = 0
    call: str | None = None
    """The parent's call that led to this thread."""
    turn: float = 0
    unattended: bool = False


class MetadataChanged(Value):
    kind: Literal["noted"] = "noted"
    values: dict[str, Any]


class ViewChanged(Value):
    kind: Literal["viewed"] = "viewed"
    view_type: str
    content: Any


class Granted(Value):
    """Something that the user has allowed for the whole session."""

    kind: Literal["granted"] = "granted"
    grant: str | None = None
    rules: tuple[str, ...] = ()


class SetAside(Value):
    """Content that a provider always rejects. The log keeps it, and the model gets a note in its place."""

    kind: Literal["set_aside"] = "set_aside"
    messages: tuple[int, ...] = ()
    """The numbers of the messages that are left out whole."""
    images: tuple[int, ...] = ()
    """The numbers of the messages that lose only their images."""
    model: str
    usage: Usage
    """What it took to find them."""


class Wasted(Value):
    """What a round has paid for before it failed, as for summaries that were cut off."""

    kind: Literal["wasted"] = "wasted"
    model: str
    usage: Usage


Charged = Assistant | Summary | SetAside | Wasted
"""The records that say what a model was paid."""


# Calls


class Offer(Value):
    """What the choices of an approval would grant, between "Allow once" and "Deny"."""

    rules: tuple[str, ...] = ()
    """The rules that would allow the call and its like. With none, its exact `grant` is offered."""
    scopes: tuple[Scope, ...] = ("session",)
    """One for each choice."""
    job_thread: str | None = None
    job: str | None = None
    """The call of the job that is meant, in `job_thread`."""


class CallState(Value):
    """Where a call stands, in place of its last such record."""

    kind: Literal["call"] = "call"
    call: str
    stage: Stage
    passive: bool = False
    repeatable: bool = False
    durable: bool = False
    host: str | None = None
    """The boot id of the system that took the call on. Unless it is durable, the call dies with that system."""
    node: str | None = None
    """The one node that may run it, where several share the stores."""
    unplanned: bool = False
    """True until that node has judged whether it may run, or needs consent."""
    repeats: int = 0
    due: float | None = None
    schedule: Schedule | None = None
    question: Question | None = None
    prompt: str | None = None
    """The id of the prompt that shows `question`."""
    grant: str | None = None
    """The tool's name, with the exact subject that it asks for."""
    offer: Offer | None = None
    """None in format 1, where every approval offers its `grant` for the session."""
    keeps_rules: bool = False
    """True from the answer "always" until the offer's rules are stored. The call is deferred meanwhile."""
    arguments: dict[str, Any] | None = None
    """The arguments that the call runs with, if those differ from what the model gave."""
    overdue: bool = False
    """True once the model has been told that the tool is silent."""


class ProgramCall(Value):
    """A call that a program has made, and not a reply."""

    kind: Literal["program_call"] = "program_call"
    call: str
    tool: str
    arguments: dict[str, Any]


class ProgramResult(Value):
    """The result of such a call, or why its subscription has ended. It is for the program, and no model sees it."""

    kind: Literal["program_result"] = "program_result"
    call: str
    result: ToolResult


# Inputs that have to wait

Lane = Literal["user", "event", "thread", "early", "failed"]
"""What a queued input is:

- "user": a message from the user;
- "event": an event for this thread itself;
- "thread": an event that is to get a child thread;
- "early": an event that has come ahead of its subscription's result;
- "failed": an event whose thread has failed, and that is kept until the user retries or discards it.
"""


def queue_name(lane: Lane, call_id: str) -> str:
    """Return the name of a subscription's own queue in a lane. With one each, no backlog holds up another's events."""
    return f"{lane} {call_id}"


class Queued(Value):
    """An input that waits."""

    kind: Literal["queued"] = "queued"
    lane: Lane
    message: User | Event = Field(discriminator="kind")
    associative: bool = False
    final: bool = False

    @property
    def queue(self) -> str:
        """The name of the queue that it waits in."""
        if self.lane == "event" or isinstance(self.message, User):
            return self.lane
        return queue_name(self.lane, self.message.call)


class Dequeued(Value):
    """The end of the queued inputs and timers with these record numbers: they have been taken or dropped."""

    kind: Literal["dequeued"] = "dequeued"
    seqs: tuple[int, ...]


# Children


class Child(Value):
    """An open child, in place of its last such record."""

    kind: Literal["child"] = "child"
    id: str
    call: str
    for_event: bool = False
    cancelled: bool = False
    run: OpenRun | None = None
    """Set if the child is a run of the job that `call` has."""


class ChildEnded(Value):
    kind: Literal["child_ended"] = "child_ended"
    id: str
    spend: Spend
    descendants: tuple[str, ...] = ()
    error: str | None = None
    """Why it failed, if it did."""


# Jobs


class JobChanged(Value):
    """A job's beginning, or a change to it. What is None stays as it was."""

    kind: Literal["job"] = "job"
    call: str
    settings: JobSettings | None = None
    trigger: Trigger | None = None
    paused: bool | None = None
    removed: bool | None = None
    notes: str | None = None
    troubles: dict[TroubleSource, str] | None = None
    grants: tuple[str, ...] | None = None
    granted_rules: tuple[str, ...] | None = None
    is_news: bool = False
    """True if an incident begins or ends with this."""


class RunEnded(Value):
    """The summary of a run, which outlasts the run's own log."""

    kind: Literal["run_ended"] = "run_ended"
    call: str
    thread: str
    started: float
    ended: float
    cause: str
    mark: str | None = None
    outcome: RunOutcome
    summary: str = ""
    told: str = ""
    spend: Spend
    previous: int | None = None
    """The number of the record of the job's run before."""


class JobEnded(Value):
    kind: Literal["job_ended"] = "job_ended"
    call: str


# The outbox: each of these is owed from its commit until a `Sent` names it.


class Deliver(Value):
    """An input for another thread."""

    kind: Literal["deliver"] = "deliver"
    message: InputMessage


class CancelCall(Value):
    """Word to a tool that a call is no longer wanted."""

    kind: Literal["cancel_call"] = "cancel_call"
    call: str
    tool: str


class SendAnswer(Value):
    """The user's answer, for the tool that asked."""

    kind: Literal["send_answer"] = "send_answer"
    call: str
    tool: str
    selected: int | str
    reply_to: str | None


class AnnounceClose(Value):
    """Word to the tool servers that this thread has closed."""

    kind: Literal["announce_close"] = "announce_close"


About = Literal["finished", "failed", "paused", "needs_input", "message"]


class Notice(Value):
    """A notification for the user. Two with one `id` say the same."""

    kind: Literal["notice"] = "notice"
    about: About
    text: str
    id: str


OutboxItem = Deliver | CancelCall | SendAnswer | AnnounceClose | Notice


class Sent(Value):
    """The end of the outbox items with these record numbers."""

    kind: Literal["sent"] = "sent"
    seqs: tuple[int, ...]


class Forwarded(Value):
    """How far a feature has taken the thread's messages. The later ones are owed to it."""

    kind: Literal["forwarded"] = "forwarded"
    feature: str
    seq: int | None
    """The number of the last record that it has. None ends the forwarding."""


class Postponed(Value):
    """A pause in handing notices and messages to features, one of which keeps failing. With no `until`, its end."""

    kind: Literal["postponed"] = "postponed"
    until: float | None
    tries: int
    """How many pauses there have been in a row."""
    reason: str = ""


# The thread as a whole


class Held(Value):
    """A hold on the thread's rounds. `holds.py` has the table of them."""

    kind: Literal["held"] = "held"
    why: Why
    reason: str | None = None
    """The cause, or the report of a child that is closing."""
    until: float | None = None
    broken_reply: bool = False
    error: str | None = None
    """Why a child that is closing or closed has failed, if it has."""
    stopped: bool = False
    """True if a child is closing because it was stopped."""


class Released(Value):
    """The end of a hold."""

    kind: Literal["released"] = "released"


class ReplyWaived(Value):
    """A mark that the messages so far get no reply."""

    kind: Literal["rested"] = "rested"


class WillClose(Value):
    """A child's wish to close, once the other calls of its last reply have results."""

    kind: Literal["will_close"] = "will_close"
    report: str | None


class SummaryWanted(Value):
    kind: Literal["summary_wanted"] = "summary_wanted"
    wanted: bool


class Alarm(Value):
    """The thread's nearest deadline."""

    kind: Literal["alarm"] = "alarm"
    at: float | None
    armed: bool = False
    """True once a transport holds a timer for it."""


class Restarted(Value):
    """A mark that a restart has cut a round off."""

    kind: Literal["restarted"] = "restarted"


class ClockSetBack(Value):
    """A mark that the times before this record came from a clock which was ahead."""

    kind: Literal["clock_set_back"] = "clock_set_back"


class Gap(Value):
    """A stand-in that holds the number of a record which was lost to damage."""

    kind: Literal["gap"] = "gap"


Record = (
    Message
    | (Created | MetadataChanged | ViewChanged | Granted | SetAside | CallState | Queued | Later | Dequeued)
    | (ProgramCall | ProgramResult | Child | ChildEnded | OutboxItem | Sent | Forwarded)
    | (Postponed | Wasted | Briefing | Bulletin | JobChanged | RunEnded | JobEnded)
    | (Held | Released | ReplyWaived | WillClose | SummaryWanted | Alarm | Restarted | ClockSetBack | Gap)
)


class Commit(Value):
    """The records of one decision."""

    seq: int
    """The number of the first record. The others follow on."""
    at: float
    inputs: tuple[str, ...] = ()
    """The ids of the inputs that it took."""
    records: Annotated[tuple[Annotated[Record, Field(discriminator="kind")], ...], Field(min_length=1)]

    @property
    def last(self) -> int:
        """The number of the last record."""
        return self.seq + len(self.records) - 1

    @property
    def is_first(self) -> bool:
        """True if the thread begins with this commit."""
        return self.records[0].kind == "created"

    def numbered(self) -> Iterator[tuple[int, Record]]:
        return enumerate(self.records, self.seq)
