"""A thread's history: the five kinds of message that are stored, and the three that a model is sent."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

from infinity_daemon.core.values import Image, Usage, Value

EVENT_TOOL = "receive_event__injected"


class Call(Value):
    """A call that a reply makes. `id` is ours, and `name` is one that every provider accepts."""

    id: str
    name: str
    arguments: dict[str, Any]
    via: str | None = None
    """The tool through which the model has made it, if it was not shown this one."""

    @property
    def as_made(self) -> "Call":
        """The call as the model wrote it."""
        if self.via is None:
            return self
        return Call(id=self.id, name=self.via, arguments={"name": self.name, "arguments": self.arguments})


class Reasoning(Value):
    """What a provider wants back untouched, with the model that made it and the prefix that it was made under."""

    model: str
    prefix: str
    data: Any


class User(Value):
    kind: Literal["user"] = "user"
    text: str
    at: float
    id: str | None = None
    images: tuple[Image, ...] = ()
    output_schema: dict[str, Any] | None = None
    files: tuple[str, ...] = ()
    """The session's files that have all of its long attachments."""


class Assistant(Value):
    kind: Literal["assistant"] = "assistant"
    text: str = ""
    calls: tuple[Call, ...] = ()
    thinking: str = ""
    reasoning: Reasoning | None = None
    model: str
    usage: Usage
    turn: float
    """The session's turn that this round counts toward."""
    crowded: bool = False
    """True if the history now fills so much of the window that an event's thread would have to compact it."""
    interrupted: bool = False
    """True if this is only as far as the reply had got when the user interrupted it."""


class Output(Value):
    """What a tool sent. If `file` is set, `text` is the start and the end, and that file has all of it."""

    call: str
    text: str
    error: bool = False
    images: tuple[Image, ...] = ()
    display: tuple[Any, ...] = ()
    file: str | None = None


class Result(Output):
    """A call's one result."""

    kind: Literal["tool"] = "tool"
    goes_on: bool = False
    """True if the call stays open, and more may follow as events."""


class Event(Output):
    """Anything else that reaches a thread, as coming from the call that led to it."""

    kind: Literal["event"] = "event"
    source: Literal["subscription", "result", "child", "parent", "notice"]
    """A "notice" is what the user has been told meanwhile. It gets no reply, and the model hears of it later."""
    at: float
    tool: str
    arguments: dict[str, Any] = {}
    thread: str | None = None
    """The child that sent it, or that was opened to handle it."""
    job: str | None = None
    """The job whose run it has opened."""
    cause: str | None = None
    """A few words for it in the list of a job's runs."""
    mark: str | None = None
    """Its sender's name for the state that it tells of. A job remembers the last that a run has dealt with."""
    follows_event: bool = False
    """True for a child's report that an event may be behind."""


def opens_event_thread(opening: object) -> bool:
    """Return whether a thread's first message is an event to handle, and not a task from its parent or its user."""
    return isinstance(opening, Event) and opening.source != "parent"


class Summary(Value):
    """A summary, which the model sees in place of all messages before the record numbered `keep_from`."""

    kind: Literal["summary"] = "summary"
    text: str
    keep_from: int
    quotes: tuple[str, ...] = ()
    """Messages of the user that are kept word for word."""
    open_work: tuple[str, ...] = ()
    """A line for each call, subscription and child that was open."""
    model: str
    usage: Usage


Message = User | Assistant | Result | Event | Summary


class Briefing(Value):
    """What the model is told, and people are not shown: a run's task and notes, or the notices that it has missed."""

    kind: Literal["briefing"] = "briefing"
    text: str
    at: float
    from_user: bool = False
    """True if it has the user's authority. Any other is data, like an event."""


class Bulletin(Value):
    """The whole text of a topic, such as the memory, as the model was told it for the reply that follows."""

    kind: Literal["bulletin"] = "bulletin"
    topic: str
    text: str
    into: int
    """The number of the message that it went in front of."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A message with its number and time in a thread's log."""

    seq: int
    at: float
    message: Message

    @property
    def role(self) -> str:
        return self.message.kind

    @property
    def text(self) -> str:
        return self.message.text


@dataclass(slots=True, eq=False)
class ModelMessage:
    """One message of a request. In a request's list of them:

    - the first is the user's and the last is not the assistant's; any role but the assistant's may repeat;
    - an assistant message has text that is not blank, or calls, and each call's result follows it directly;
    - user and tool messages have text that is not blank, and images have their `data`.
    """

    role: Literal["user", "assistant", "tool"]
    text: str
    images: tuple[Image, ...] = ()
    calls: tuple[Call, ...] = ()
    reasoning: Reasoning | None = None
    call: str = ""
    """The call that a tool message answers."""
    error: bool = False
    encoded: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    """A cache for providers. The same object comes back in later requests, so it need be encoded only once."""
