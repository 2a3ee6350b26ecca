"""`Decision`: one commit in the making, and the moves that all decisions are built from."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Literal, TypedDict, Unpack

from infinity_daemon.core import records as r
from infinity_daemon.core.holds import HOLDS, Cause
from infinity_daemon.core.inputs import Ended, Input, InputMessage, Question, ThreadMessage, ToolResult
from infinity_daemon.core.job_values import Schedule
from infinity_daemon.core.messages import Event, Result, User
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.stages import STAGES, Stage, can_move
from infinity_daemon.core.thread import OpenCall, Thread


class CallChanges(TypedDict, total=False):
    """The fields of a `CallState` that can change after the call has been opened."""

    passive: bool
    durable: bool
    host: str | None
    repeats: int
    due: float | None
    schedule: Schedule | None
    question: Question | None
    prompt: str | None
    grant: str | None
    offer: r.Offer | None
    keeps_rules: bool
    arguments: dict[str, Any] | None
    overdue: bool


class Decision:
    """Each record is applied to the thread as it is made, so whoever fails to store them must drop that thread."""

    def __init__(
        self,
        thread: Thread,
        now: float,
        limits: Limits,
        *,
        boot_id: str | None = None,
        timezone: Callable[[], str] = lambda: "UTC",
    ) -> None:
        self.thread = thread
        self.now = now
        self.limits = limits
        self.boot_id = boot_id
        """The name of this start of the system. None in step mode, where nothing outlives a step."""
        self.timezone = timezone
        """Returns the IANA name of the user's time zone, which few decisions need."""
        self.in_round = thread.needs_model
        """True while the model is being asked. Other input waits for its reply."""
        self.arrivals: list[r.Queued] = []
        """The inputs that came in this commit. Only those that cannot be taken at once are stored as queued."""
        self.arrived_characters = 0
        self.is_interrupt = False
        self.draft: Callable[[], tuple[str, str]] | None = None
        """Returns the model and the text of the reply that is being written, if one is."""
        self.records: list[r.Record] = []
        self._input_ids: list[str] = []

    # The commit

    def record(self, record: r.Record) -> None:
        self.records.append(record)
        self.thread.apply(record, self.now)

    def remember(self, input_id: str) -> None:
        self._input_ids.append(input_id)
        self.thread.remember([input_id])

    @property
    def size(self) -> int:
        """A number that grows whenever an input has any effect."""
        return len(self.records) + len(self.arrivals)

    def numbered_records(self) -> Iterator[tuple[int, r.Record]]:
        return enumerate(self.records, self.thread.seq - len(self.records) + 1)

    def commit(self) -> r.Commit | None:
        if self._input_ids and not self.records:
            self.record(self.thread.alarm)  # A line needs a record, and this one changes nothing.
        if not self.records:
            return None
        seq = self.thread.seq - len(self.records) + 1
        return r.Commit(seq=seq, at=self.now, inputs=tuple(self._input_ids), records=tuple(self.records))

    # Queues

    def arrive(self, lane: r.Lane, message: User | Event, *, associative: bool = False, final: bool = False) -> None:
        self.arrived_characters += len(message.text)
        self.arrivals.append(r.Queued(lane=lane, message=message, associative=associative, final=final))

    def store_arrivals(self) -> None:
        """Store, as queued, the arrivals that nothing has taken."""
        for queued in self.arrivals:
            self.record(queued)
        self.arrivals = []

    def has(self, queue: str) -> bool:
        if queue in self.thread.queues:
            return True
        return any(queued.queue == queue for queued in self.arrivals)

    def subscriptions_in(self, lane: r.Lane) -> list[str]:
        """Return the ids of the subscriptions that have events waiting in a lane, oldest first."""
        heads = [next(iter(queue.values())) for queue in self.thread.queues.values()]
        messages = [queued.message for queued in [*heads, *self.arrivals] if queued.lane == lane]
        return list(dict.fromkeys(message.call for message in messages if isinstance(message, Event)))

    def take(
        self, queue: str, limit: int | None = None, where: Callable[[r.Queued], bool] = lambda _: True
    ) -> list[r.Queued]:
        """Remove the oldest inputs from a queue, and return them."""
        taken: list[r.Queued] = []
        if queue in self.thread.queues:
            matching = ((seq, queued) for seq, queued in self.thread.queues[queue].items() if where(queued))
            stored = dict(islice(matching, limit))
            if stored:
                self.record(r.Dequeued(seqs=tuple(stored)))
            taken += stored.values()
        left = []
        for queued in self.arrivals:
            if queued.queue == queue and len(taken) != limit and where(queued):
                taken.append(queued)
            else:
                left.append(queued)
        self.arrivals = left
        return taken

    def take_events(self, lane: r.Lane, call_id: str, limit: int | None = None) -> list[Event]:
        """Remove the oldest events of one subscription from a lane, and return them."""
        taken = self.take(r.queue_name(lane, call_id), limit)
        return [queued.message for queued in taken if isinstance(queued.message, Event)]

    # Calls

    def move(self, call: OpenCall, stage: Stage, **changes: Unpack[CallChanges]) -> None:
        """Put a call at a stage, which may be the one that it is at."""
        assert can_move(call.stage, stage), f"a call cannot go from {call.stage} to {stage}"
        self.record(call.state.model_copy(update={"stage": stage, **changes}))

    def event(
        self,
        call: OpenCall,
        source: Literal["subscription", "result"],
        result: ToolResult,
        *,
        cause: str | None = None,
        mark: str | None = None,
    ) -> Event:
        """Return a tool's output as an event that comes from this call."""
        output = _as_output(call, result)
        output.update(cause=cause, mark=mark)
        return Event(source=source, at=self.now, tool=call.name, arguments=call.given_arguments, **output)

    def answer(self, call: OpenCall, result: ToolResult | str, *, goes_on: bool = False) -> None:
        """Give a call its result, which becomes an event if a placeholder has taken its place."""
        if isinstance(result, str):
            result = ToolResult(text=result)
        if call.by_program:
            self.record(r.ProgramResult(call=call.id, result=result))
        elif call.answered:
            self.arrive("event", self.event(call, "result", result))
        else:
            self.record(Result(goes_on=goes_on, **_as_output(call, result)))
        if not goes_on:
            self.forget(call)

    def forget(self, call: OpenCall) -> None:
        """Close a call, with the early events, views and timers that belong to it."""
        thread = self.thread
        if call.id in thread.calls:
            self.record(r.CallState(call=call.id, stage="closed"))
        if thread.queues or self.arrivals:
            self.take_events("early", call.id)
        for view_type, content in list(thread.views.items()):
            if _is_progress_of(call, view_type, content):
                self.record(r.ViewChanged(view_type=view_type, content=None))
        if timers := self.timers_of(call):
            self.record(r.Dequeued(seqs=timers))

    def timers_of(self, call: OpenCall) -> tuple[int, ...]:
        """Return the record numbers of the timers that hold a result or an event of this call."""
        timers = self.thread.timers.items()
        return tuple(seq for seq, timer in timers if getattr(timer.message.content, "call", None) == call.id)

    def cancel(self, call: OpenCall, text: str | None, *, error: bool = True) -> None:
        """End a call or subscription, tell its tool, and give the model `text` as the reason."""
        if STAGES[call.stage].tool_knows and call.state.schedule is None:
            self.record(r.CancelCall(call=call.id, tool=call.name))
        if call.stage == "subscribed":
            self.take("event", where=lambda queued: is_event_of(call.id, queued))
            self.take_events("thread", call.id)
        if text is None:
            self.forget(call)
        else:
            self.answer(call, ToolResult(text=text, error=error))

    # The thread as a whole

    def send(self, thread_id: str, content: Input) -> None:
        """Owe another thread an input. Its id comes from its record's number, so a repeat is harmless."""
        if self.thread.follows_event and isinstance(content, ThreadMessage | Ended):
            content = content.model_copy(update={"follows_event": True})
        message_id = f"{self.thread.id}#{self.thread.seq + 1}"
        self.record(r.Deliver(message=InputMessage(thread_id=thread_id, content=content, id=message_id)))

    def lift_hold(self, by: Cause) -> None:
        """Lift the thread's hold, if this cause lifts it."""
        hold = self.thread.hold
        if hold and by in HOLDS[hold.why].lifted_by:
            self.record(r.Released())


def is_event_of(call_id: str, queued: r.Queued) -> bool:
    message = queued.message
    return isinstance(message, Event) and message.source == "subscription" and message.call == call_id


def _is_progress_of(call: OpenCall, view_type: str, content: object) -> bool:
    """Return whether a view shows how far this call has got. Such a view ends with its call."""
    return view_type.startswith("progress:") and isinstance(content, dict) and content.get("call") == call.id


def _as_output(call: OpenCall, result: ToolResult) -> dict[str, Any]:
    output = vars(result) | {"call": call.id}
    del output["subscription"]
    del output["job"]
    return output
