"""Everything that can be sent to a thread. An `InputMessage` is what travels, and it is plain JSON.

Inputs are stored in logs and queues, so a `kind`, a field's name and its default are all part of the stored format.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from infinity_daemon.core.ids import THREAD_ID
from infinity_daemon.core.job_values import LONGEST_NOTES, JobSettings, JobSpec, Trigger, TroubleSource
from infinity_daemon.core.messages import Briefing, Event, Result
from infinity_daemon.core.spend import Spend
from infinity_daemon.core.values import Image, Json, Text, Value

CallId = Annotated[str, Field(pattern="^call_[0-9a-f]{16}$")]
LONGEST_REASON = 4_000
Scope = Literal["session", "job", "always"]
"""How far a grant reaches."""

# From people and programs


class Start(Value):
    """The first input of a session, which makes it."""

    kind: Literal["start"] = "start"
    metadata: dict[Text, Json] = {}


class UserMessage(Value):
    """A message from the user."""

    kind: Literal["user_message"] = "user_message"
    text: Text
    images: tuple[Image, ...] = ()
    interrupt: bool = False
    output_schema: Json = None
    """A JSON Schema that the final answer is to fit."""
    files: tuple[Text, ...] = ()
    """The session's files that have all of its long attachments. The system sets it."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.text.strip() and not self.images:
            raise ValueError("the message is empty")
        return self


class Answer(Value):
    """The user's answer to a prompt."""

    kind: Literal["answer"] = "answer"
    prompt: Text
    selected: int | Text | None
    """The index of a choice, or the text that an "input" asks for. None takes the default."""
    reason: Annotated[Text, Field(max_length=LONGEST_REASON)] | None = None
    """What the model is told if the answer denies a call."""


class Interrupt(Value):
    """A request to cancel the round and the calls. Subscriptions and children go on."""

    kind: Literal["interrupt"] = "interrupt"


class Stop(Value):
    """A request to cancel all work in this thread and below it."""

    kind: Literal["stop"] = "stop"


class Resume(Value):
    """A request to lift a pause or a failure, in this thread and below it."""

    kind: Literal["resume"] = "resume"


class SettleFailedEvents(Value):
    """A request to run again, or to discard, the events whose threads have failed, in this thread and below it."""

    kind: Literal["settle_failed_events"] = "settle_failed_events"
    action: Literal["retry", "discard"]
    call: Text | None = None
    """The one subscription whose events are meant. None means all."""


class Cancel(Value):
    """A request to end one call, sleep, subscription or timer."""

    kind: Literal["cancel"] = "cancel"
    call: Text
    """The id that its wait has in the thread's status."""


class Compact(Value):
    """A request to summarise the older history, whatever its length."""

    kind: Literal["compact"] = "compact"


class SetMetadata(Value):
    """A change to the thread's metadata. A value of None removes its key."""

    kind: Literal["set_metadata"] = "set_metadata"
    values: dict[Text, Json]


class Subscribe(Value):
    """A program's call of a tool that makes a subscription. No model is asked, or told of the result."""

    kind: Literal["subscribe"] = "subscribe"
    call: CallId
    """The call's id. One that is open stays as it is, or begins anew if its tool or its arguments differ."""
    tool: Text
    arguments: dict[Text, Json] = {}
    repeatable: bool = False
    durable: bool = False
    node: Text | None = None
    """The one node that may run it."""


class Forward(Value):
    """A request that each later message of the thread be owed to a feature, or that this stop."""

    kind: Literal["forward"] = "forward"
    feature: Annotated[str, Field(pattern="^[a-z][a-z0-9-]{0,39}$")]
    stop: bool = False


class ConfigureJob(Value):
    """A job's settings. A named job is made if it is not there, and any other needs its subscription."""

    kind: Literal["configure_job"] = "configure_job"
    call: CallId
    settings: JobSettings
    trigger: Trigger | None = None
    """None leaves the trigger as it is. One with a schedule needs no tool, and any other comes with `Subscribe`."""
    notes: Annotated[Text, Field(max_length=LONGEST_NOTES)] | None = None


class ControlJob(Value):
    """A request to run a job now, or to pause, resume or remove it, or to revoke its grants."""

    kind: Literal["control_job"] = "control_job"
    call: Text
    action: Literal["run", "pause", "resume", "remove", "revoke"]
    text: Text = ""
    """The event of a run. `mark` goes with it."""
    mark: Text | None = None


# From tools


class ToolResult(Value):
    """What a call gives back."""

    text: Text = ""
    error: bool = False
    images: tuple[Image, ...] = ()
    display: tuple[Json, ...] = ()
    """What people are shown in place of the text, in the form of RAP's `display_as`."""
    subscription: bool = False
    """True if events will follow."""
    file: str | None = None
    """The session's file that has all of a text which was too long to keep whole. The system sets it."""
    job: JobSpec | None = None
    """What makes a job of the subscription."""

    @classmethod
    def failure(cls, reason: object) -> Self:
        return cls(text=f"Error: {reason}", error=True)


class CallResult(Value):
    """The result of a call."""

    kind: Literal["call_result"] = "call_result"
    call: Text
    result: ToolResult


class CallEvent(Value):
    """One event of a subscription."""

    kind: Literal["call_event"] = "call_event"
    call: Text
    result: ToolResult
    associative: bool = False
    """True if the event goes into the subscribing thread. Any other gets a child thread."""
    final: bool = False
    """True if the subscription ends with this event."""
    cause: Text | None = None
    mark: Text | None = None
    """This and `cause` are as in an `Event`."""


class JobTrouble(Value):
    """Word of why a part of a job does not work, or with no `reason` that it does. A repeat changes nothing."""

    kind: Literal["job_trouble"] = "job_trouble"
    call: Text
    source: TroubleSource
    reason: Text | None


class CallLost(Value):
    """Word that whatever was running a call or subscription is gone."""

    kind: Literal["call_lost"] = "call_lost"
    call: Text
    reason: Text


class Question(Value):
    """What a prompt asks."""

    kind: Literal["choice", "approval", "oauth", "input"]
    text: Text
    choices: tuple[Text, ...] = ()
    default: int = 0
    url: Text | None = None
    """The address at which to sign in."""
    reply_to: Text | None = None
    """A value that is handed back to the tool with the answer."""


class CallQuestion(Value):
    """A tool's question about a call, in place of any that the call has. None withdraws it."""

    kind: Literal["call_question"] = "call_question"
    call: Text
    question: Question | None


class ViewUpdate(Value):
    """New content for one of the thread's views, which people see and the model does not."""

    kind: Literal["view_update"] = "view_update"
    view_type: Annotated[Text, Field(max_length=128)]
    content: Json


# From other threads


class Spawn(Value):
    """The first input of a child. Its history is its parent's records `keep_from` to `base`, and then `opening`."""

    kind: Literal["spawn"] = "spawn"
    base: int
    keep_from: int
    opening: Result | Event = Field(discriminator="kind")
    call: str
    turn: float
    unattended: bool = False
    """True if the parent's turn was not begun by a person."""
    briefings: tuple[Briefing, ...] = ()
    """What the model is told ahead of `opening`."""
    metadata: dict[Text, Json] = {}
    isolated: bool = False
    """True if it works in a private copy of its parent's folder."""


class ThreadMessage(Value):
    """Words between a parent and its child."""

    kind: Literal["note"] = "note"
    sender: str
    text: str
    follows_event: bool = False
    """True if an event may be behind the sender's words."""


class UpdateNotes(Value):
    """New notes, on their way up from a run to the thread that has its job. That answers the call."""

    kind: Literal["update_notes"] = "update_notes"
    sender: str
    call: str
    text: str


class Notified(Value):
    """What a child has told the user, on its way up to the root."""

    kind: Literal["notified"] = "notified"
    sender: str
    text: Text


class Ended(Value):
    """A child's last input to its parent."""

    kind: Literal["ended"] = "ended"
    child: str
    report: str | None
    spend: Spend
    descendants: tuple[str, ...] = ()
    error: str | None = None
    """Why the child failed, if it did."""
    stopped: bool = False
    last_words: str = ""
    """The start of a run's last reply."""
    follows_event: bool = False

    @classmethod
    def failure(cls, child: str, error: str) -> Self:
        """Return the ending of a child that cannot tell of it itself."""
        return cls(child=child, report=failure_report(error), spend=Spend(), error=error)


def failure_report(error: str) -> str:
    return f"The thread failed: {error}"


class Grant(Value):
    """Word that the user has allowed more than one call. `grants.py` says how it travels."""

    kind: Literal["grant"] = "grant"
    grant: str | None = None
    """A tool's name, with the exact subject in brackets if it has one."""
    rules: tuple[str, ...] = ()
    scope: Scope = "session"
    job: str | None = None
    """The call of the receiver's job that is to keep it."""


# From the clock


class Wake(Value):
    """A request to look at the time. One that is stale or repeated does nothing."""

    kind: Literal["wake"] = "wake"
    after_restart: bool = False
    at: float | None = None
    """The time at which it was to be delivered. A transport that is early is asked again."""


class Later(Value):
    """An input that the thread keeps until its time."""

    kind: Literal["later"] = "later"
    at: FiniteFloat
    message: "InputMessage"


Input = (
    (Start | UserMessage | Answer | Interrupt | Stop | Resume | SettleFailedEvents | Cancel | Compact | SetMetadata)
    | (Subscribe | Forward | ConfigureJob | ControlJob | JobTrouble)
    | (CallResult | CallEvent | CallLost | CallQuestion | ViewUpdate)
    | (Spawn | ThreadMessage | UpdateNotes | Notified | Ended | Grant | Wake | Later)
)


class InputMessage(Value):
    """An input with its address. A thread ignores an `id` that it has seen before."""

    thread_id: Annotated[str, Field(pattern=f"^{THREAD_ID}$")]
    content: Annotated[Input, Field(discriminator="kind")]
    id: Annotated[Text, Field(min_length=1, max_length=200)] | None


def wake_up(thread_id: str, *, after_restart: bool = False) -> InputMessage:
    """Return an input that only starts a thread's step. A repeat does no harm, so it needs no id."""
    return InputMessage(thread_id=thread_id, content=Wake(after_restart=after_restart), id=None)
