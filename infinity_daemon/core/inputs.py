"""Everything that can be sent to a thread. An `InputMessage` is what travels, and it is plain JSON."""

from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from infinity_daemon.core.ids import THREAD_ID
from infinity_daemon.core.messages import Event, Result
from infinity_daemon.core.spend import Spend
from infinity_daemon.core.values import Image, Json, Text, Value

# From people and programs


class Start(Value):
    """Makes a session."""

    kind: Literal["start"] = "start"
    metadata: dict[Text, Json] = {}


class UserMessage(Value):
    kind: Literal["user_message"] = "user_message"
    text: Text
    images: tuple[Image, ...] = ()
    interrupt: bool = False
    output_schema: Json = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.text.strip() and not self.images:
            raise ValueError("the message is empty")
        return self


class Answer(Value):
    """To a prompt: the index of a choice, or the text that an "input" asks for. None takes the default."""

    kind: Literal["answer"] = "answer"
    prompt: Text
    selected: int | Text | None


class Interrupt(Value):
    """Cancels the round and the calls. Subscriptions and children go on."""

    kind: Literal["interrupt"] = "interrupt"


class Stop(Value):
    kind: Literal["stop"] = "stop"


class Cancel(Value):
    """Ends one call, sleep, subscription or timer, by the id that its wait has."""

    kind: Literal["cancel"] = "cancel"
    call: Text


class Compact(Value):
    kind: Literal["compact"] = "compact"


class SetMetadata(Value):
    """A value of None removes its key."""

    kind: Literal["set_metadata"] = "set_metadata"
    values: dict[Text, Json]


# From tools


class ToolResult(Value):
    """What a call gives back. `display` is for people only, in the form of RAP's `display_as`."""

    text: Text = ""
    error: bool = False
    images: tuple[Image, ...] = ()
    display: tuple[Json, ...] = ()
    subscription: bool = False
    """Events will follow."""
    file: str | None = None
    """Set by the system when `text` was too long to keep whole."""

    @classmethod
    def failure(cls, reason: object) -> Self:
        return cls(text=f"Error: {reason}", error=True)


class CallResult(Value):
    kind: Literal["call_result"] = "call_result"
    call: Text
    result: ToolResult


class CallEvent(Value):
    """An associative event goes into the subscribing thread; any other gets a child thread."""

    kind: Literal["call_event"] = "call_event"
    call: Text
    result: ToolResult
    associative: bool = False
    final: bool = False


class CallLost(Value):
    """Whatever was running this call or subscription is gone."""

    kind: Literal["call_lost"] = "call_lost"
    call: Text
    reason: Text


class Question(Value):
    """What a prompt asks. The answer to a choice goes to the tool that asked."""

    kind: Literal["choice", "approval", "oauth", "input"]
    text: Text
    choices: tuple[Text, ...] = ()
    default: int = 0
    url: Text | None = None
    """Where to sign in."""
    reply_to: Text | None = None
    """Handed back to the tool with the answer."""


class CallQuestion(Value):
    """Opens a prompt for a call, in place of any that it has. None withdraws it."""

    kind: Literal["call_question"] = "call_question"
    call: Text
    question: Question | None


class ViewUpdate(Value):
    kind: Literal["view_update"] = "view_update"
    view_type: Annotated[Text, Field(max_length=128)]
    content: Json


# From other threads


class Spawn(Value):
    """Makes a child whose history is its parent's from record `keep_from` to record `base`, and then `opening`."""

    kind: Literal["spawn"] = "spawn"
    base: int
    keep_from: int
    opening: Result | Event = Field(discriminator="kind")
    call: str
    turn: float


class Note(Value):
    """Words between a parent and its child."""

    kind: Literal["note"] = "note"
    sender: str
    text: str


class Ended(Value):
    kind: Literal["ended"] = "ended"
    child: str
    report: str | None
    spend: Spend
    descendants: tuple[str, ...] = ()


class Resume(Value):
    """Lifts a pause, here and below."""

    kind: Literal["resume"] = "resume"


class Grant(Value):
    """Tells a root that the user allowed this for the whole session."""

    kind: Literal["grant"] = "grant"
    grant: str


# From the clock


class Wake(Value):
    """Has the thread look at the time. One that is stale or repeated does nothing."""

    kind: Literal["wake"] = "wake"
    after_restart: bool = False
    at: float | None = None
    """When it was to be delivered. A transport that is early is asked again."""


class Later(Value):
    """Has the thread keep a message until its time."""

    kind: Literal["later"] = "later"
    at: FiniteFloat
    message: "InputMessage"


Input = (
    (Start | UserMessage | Answer | Interrupt | Stop | Cancel | Compact | SetMetadata)
    | (CallResult | CallEvent | CallLost | CallQuestion | ViewUpdate)
    | (Spawn | Note | Ended | Resume | Grant | Wake | Later)
)


class InputMessage(Value):
    """An input with its address. A thread ignores an `id` that it has seen before."""

    thread_id: Annotated[str, Field(pattern=f"^{THREAD_ID}$")]
    content: Annotated[Input, Field(discriminator="kind")]
    id: Annotated[Text, Field(min_length=1, max_length=200)] | None


def wake_up(thread_id: str, *, after_restart: bool = False) -> InputMessage:
    """For a thread's own step. A repeat does no harm, so it needs no id."""
    return InputMessage(thread_id=thread_id, content=Wake(after_restart=after_restart), id=None)
