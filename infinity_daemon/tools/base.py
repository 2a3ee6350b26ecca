"""What a tool is, and what it is given when it runs."""

import hashlib
import logging
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from infinity_daemon.core.inputs import CallEvent, CallResult, Input, InputMessage, ToolResult
from infinity_daemon.core.values import as_bad_input
from infinity_daemon.errors import InfinityError

Arguments = dict[str, Any]


class InputSender(Protocol):
    """The way into a system, for inputs to any of its threads."""

    async def send(self, message: InputMessage, at: float | None = None) -> None:
        """Return once the message is stored, to be delivered at least once: now, or at that Unix time."""


def new_id() -> str:
    return os.urandom(8).hex()


def delivery_id(call_id: str, kind: str, key: str | None) -> str | None:
    """Return the input id for a sender's key. Two real events can be identical, so without a key none is a repeat."""
    if not key:
        return None
    return hashlib.sha256(f"{call_id}/{kind}/{key}".encode(errors="replace")).hexdigest()[:20]


def addressed(thread_id: str, content: Input, id: str | None = None) -> InputMessage:
    """Return a message for that thread, with an id that makes a second delivery harmless."""
    with as_bad_input("That input cannot be addressed"):
        return InputMessage(thread_id=thread_id, content=content, id=new_id() if id is None else id)


class ToolError(InfinityError):
    """The call failed. The model gets this message as its result."""


class OutcomeUnknown(InfinityError):
    """The call may or may not have started. It is run again only if its tool is repeatable."""


def describe_failure(tool: str, error: BaseException) -> str:
    """Return what the model is told of an exception in a tool."""
    if isinstance(error, InfinityError):
        return str(error)
    logging.getLogger(__name__).warning("The tool %s raised an exception", tool, exc_info=error)
    return f"{type(error).__name__}: {error}"


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Where a call comes from, and how to answer it."""

    callback_url: str | None
    """Where a server may POST about this one call."""
    thread_stack: tuple[str, ...]
    """The ids from the root down to the calling thread."""
    sender: InputSender

    @property
    def thread_id(self) -> str:
        return self.thread_stack[-1]

    async def send(self, content: Input, *, id: str | None = None, at: float | None = None) -> None:
        """Send any input to the calling thread."""
        await self.sender.send(addressed(self.thread_id, content, id), at)

    async def send_result(self, call: str, result: ToolResult | str, *, at: float | None = None) -> None:
        await self.send(CallResult(call=call, result=as_result(result)), at=at)

    async def send_event(
        self, call: str, event: ToolResult | str, *, associative: bool = False, final: bool = False
    ) -> None:
        await self.send(CallEvent(call=call, result=as_result(event), associative=associative, final=final))


def as_result(result: ToolResult | str) -> ToolResult:
    return ToolResult(text=result) if isinstance(result, str) else result


class Span(NamedTuple):
    """A stretch of a text, as the indexes of a slice."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Approval:
    """A call's need of the user's consent."""

    subject: str | None = None
    """What `name(pattern)` rules match and a grant for the session covers, such as a path. None: the whole tool."""
    is_command: bool = False
    """The subject is a shell command, so a rule's `*` must not match another command chained into it."""
    reason: str = ""
    """Shown with the question."""
    arguments: Arguments | None = None
    """What the call runs with once it is allowed, if not the arguments that the model gave."""
    accepts_stars: Callable[[list[Span]], bool] | None = field(default=None, compare=False)
    """The tool's veto of a rule that matches. It gets the stretches of the subject that the rule's stars stand for."""
    scope: str | None = None
    """What a grant for the session covers, if that is more than the subject, such as the site of an address."""
    folder: str | None = field(default=None, compare=False)
    """The folder in which a command starts. A `cd` to it needs no rule."""


class Tool:
    """Something that a model can call.

    Subclass it, set the first three attributes, and write `execute_synchronous` or `execute`.
    Each call is stored before any of the two runs, and its arguments have been checked against `parameters`.
    An exception becomes an error result.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    is_passive = False
    """True if a call only waits, so that any message or event ends it."""
    repeatable = False
    """True if it is read-only or idempotent, so that a call which a crash has cut off may run again."""
    durable = False
    """True if, once `execute` has returned, the work goes on even if this process dies."""
    destructive = False
    """True if each call needs approval."""
    is_local = False
    """True if it uses the session's folder or machine. Only the node that has those judges and runs its calls."""
    denied_with: tuple[str, ...] = ()
    """The tools whose `deny` rules also hold for this one, since it could do the same."""
    needs_conversation = False
    """True if it serves a conversation, as by making jobs. A fresh run gets it only if its job names it."""

    async def approval(self, args: Arguments) -> Approval | None:
        """Return what to ask the user before this call, or None if it needs no consent. This must have no effects."""
        return Approval() if self.destructive else None

    async def approval_in(self, thread_id: str, args: Arguments) -> Approval | None:
        """Override this in place of `approval` if the answer depends on which thread makes the call."""
        return await self.approval(args)

    async def subjects(self, args: Arguments) -> list[str]:
        """Return every spelling of what a call acts on. A `deny` rule that matches any of them forbids the call."""
        return [value for value in args.values() if isinstance(value, str)]

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult | str | None:
        """Return the result, or None to go on to `execute`. `call_id` is RAP's second id, and is None here."""
        return None

    async def execute(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> None:
        """Hand the call over and return. Its result comes later, through the context's sender or callback URL."""
        raise ToolError(f"{self.name} gave no result.")

    async def cancel(self, id: str, context: ToolContext) -> None:
        """Hear that a call or subscription is no longer wanted."""

    async def answer(self, id: str, selected: int | str, reply_to: str | None, context: ToolContext) -> None:
        """Take the user's answer to this call's question. After a crash, the same answer may come again."""

    async def resume(self, args: Arguments, id: str, context: ToolContext) -> bool:
        """After a restart, take up a subscription that is not durable. False ends it, with an event that says so."""
        return False


@dataclass(frozen=True, slots=True)
class StreamEvent:
    """An event with an id of its own, so that a stream which starts anew can repeat it without harm."""

    result: ToolResult | str
    id: str | None = None

    @classmethod
    def of(cls, value: "StreamEvent | ToolResult | str") -> "StreamEvent":
        return value if isinstance(value, StreamEvent) else cls(value)


class StreamTool(Tool):
    """A subscription that runs in this process. After a restart its stream starts anew if it is repeatable."""

    associative = True
    """True if events go into the subscribing thread. Otherwise each gets a child thread."""

    def stream(self, args: Arguments, id: str, context: ToolContext) -> AsyncIterator[StreamEvent | ToolResult | str]:
        """Yield events. Each is stored by the time that the generator is resumed."""
        raise NotImplementedError

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult | str | None:
        return ToolResult(text="Subscribed. Events will follow.", subscription=True)

    async def resume(self, args: Arguments, id: str, context: ToolContext) -> bool:
        return self.repeatable
