"""One commit in the making, and the moves that all decisions are built from."""

from collections.abc import Callable
from itertools import islice
from typing import Any, Literal

from infinity_daemon.core import records as r
from infinity_daemon.core.inputs import Input, InputMessage, Resume, Spawn, Stop, ToolResult
from infinity_daemon.core.messages import Event, Result, User
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.thread import OpenCall, Thread

LIFTS = {
    "message": ("retry", "parked", "paused", "failed", "stopped"),
    "queued message": ("paused", "failed"),  # It came during the round that ended so, and gets a try of its own.
    "resume": ("parked", "paused", "failed"),
    "interrupt": ("retry", "parked"),
    "event": ("failed",),  # One failure must not end a schedule for good.
}
"""The holds that each cause lifts. One with an `until` also lifts by itself."""


class Decision:
    """Each record is applied to the thread as it is made, so whoever fails to store them must drop that thread."""

    def __init__(self, thread: Thread, now: float, limits: Limits, host: str | None, *, admitted: bool = False) -> None:
        self.thread, self.now, self.limits, self.host = thread, now, limits, host
        self.admitted = admitted
        """Its inputs were acknowledged when they passed their checks, so a full queue or a close may not lose them."""
        self.in_round = thread.needs_model
        """The model is being asked, and other input waits for its reply."""
        self.arrivals: list[r.Queued] = []
        """Taken in this commit. Only those that cannot go straight into the history are stored as queued."""
        self.arrived_text = 0
        self.records: list[r.Record] = []
        self._inputs: list[str] = []

    def record(self, record: r.Record) -> None:
        self.records.append(record)
        self.thread.apply(record, self.now)

    def remember(self, input_id: str) -> None:
        self._inputs.append(input_id)
        self.thread.remember([input_id])

    @property
    def size(self) -> int:
        """Grows whenever an input has any effect."""
        return len(self.records) + len(self.arrivals)

    def commit(self) -> r.Commit | None:
        if self._inputs and not self.records:
            self.record(self.thread.alarm)  # A line needs a record, and this one changes nothing.
        if not self.records:
            return None
        seq = self.thread.seq - len(self.records) + 1
        return r.Commit(seq=seq, at=self.now, inputs=tuple(self._inputs), records=tuple(self.records))

    # Queues

    def arrive(self, lane: r.Lane, message: User | Event, *, associative: bool = False, final: bool = False) -> None:
        self.arrived_text += len(message.text)
        self.arrivals.append(r.Queued(lane=lane, message=message, associative=associative, final=final))

    def has(self, lane: r.Lane) -> bool:
        return lane in self.thread.queues or lane in [queued.lane for queued in self.arrivals]

    @property
    def has_word_from_parent(self) -> bool:
        events = [*self.thread.queues.get("event", {}).values(), *self.arrivals]
        return any(isinstance(queued.message, Event) and queued.message.source == "parent" for queued in events)

    def take(
        self, lane: r.Lane, limit: int | None = None, where: Callable[[r.Queued], bool] = lambda _: True
    ) -> list[r.Queued]:
        """Remove the oldest from a lane, and return them."""
        if not self.has(lane):
            return []
        stored = dict(islice((item for item in self.thread.queues.get(lane, {}).items() if where(item[1])), limit))
        if stored:
            self.record(r.Dequeued(seqs=tuple(stored)))
        taken, left = list(stored.values()), list[r.Queued]()
        for queued in self.arrivals:
            (taken if queued.lane == lane and len(taken) != limit and where(queued) else left).append(queued)
        self.arrivals = left
        return taken

    def drop_events(self, call_id: str, *lanes: r.Lane) -> list[r.Queued]:
        return [queued for lane in lanes for queued in self.take(lane, where=lambda q: is_from(q, call_id))]

    # Calls

    def move(self, call: OpenCall, **changes: Any) -> None:
        self.record(call.state.model_copy(update=changes))

    def event(self, call: OpenCall, source: Literal["subscription", "result"], result: ToolResult) -> Event:
        return Event(source=source, at=self.now, tool=call.name, arguments=call.arguments, **_output(call, result))

    def answer(self, call: OpenCall, result: ToolResult | str, *, goes_on: bool = False) -> None:
        """Give a call its result, which becomes an event if a placeholder has taken its place."""
        result = ToolResult(text=result) if isinstance(result, str) else result
        if not call.answered:
            self.record(Result(goes_on=goes_on, **_output(call, result)))
        else:
            self.arrive("event", self.event(call, "result", result))
        if not goes_on:
            self.forget(call)

    def forget(self, call: OpenCall) -> None:
        if call.id in self.thread.calls:
            self.record(r.CallState(call=call.id, stage="closed"))
        if self.has("early"):
            self.drop_events(call.id, "early")
        for view_type, content in list(self.thread.views.items()):
            if view_type.startswith("progress:") and isinstance(content, dict) and content.get("call") == call.id:
                self.record(r.Viewed(view_type=view_type, content=None))
        if timers := self.timers_of(call):
            self.record(r.Dequeued(seqs=timers))

    def timers_of(self, call: OpenCall) -> tuple[int, ...]:
        timers = self.thread.timers.items()
        return tuple(seq for seq, timer in timers if getattr(timer.message.content, "call", None) == call.id)

    def cancel(self, call: OpenCall, text: str | None, *, error: bool = True) -> None:
        """End a call or subscription, tell its tool, and give the model `text` as the reason."""
        if call.state.stage not in ("approval", "asleep") and call.state.schedule is None:
            self.record(r.CancelCall(call=call.id, tool=call.name))
        if call.state.stage == "subscribed":
            self.drop_events(call.id, "event", "thread")
        if text is None:
            self.forget(call)
        else:
            self.answer(call, ToolResult(text=text, error=error))

    # Other threads

    def send(self, thread_id: str, content: Input) -> None:
        id = f"{self.thread.id}#{self.thread.seq + 1}"
        self.record(r.Deliver(message=InputMessage(thread_id=thread_id, content=content, id=id)))

    @property
    def next_child(self) -> str:
        return f"{self.thread.id}.{self.thread.spawned + 1}"

    @property
    def may_spawn(self) -> bool:
        return self.thread.id.count(".") < self.limits.thread_depth

    def spawn(self, opening: Result | Event, base: int) -> None:
        child, thread = self.next_child, self.thread
        self.record(r.Child(id=child, call=opening.call, for_event=isinstance(opening, Event)))
        turn = max(thread.turn, thread.spend.turn)
        self.send(child, Spawn(base=base, keep_from=thread.keep_from, opening=opening, call=opening.call, turn=turn))

    def report(self, child: str, call: str, text: str) -> None:
        self.arrive(
            "event", Event(source="child", thread=child, call=call, tool="spawn_thread", text=text, at=self.now)
        )

    # The whole thread

    def hold(self, hold: r.Held) -> None:
        if hold.why == "failed" and self.thread.is_child:
            self.close(f"The thread failed: {hold.reason}")
        else:
            self.record(hold)

    def lift(self, by: str) -> None:
        if self.thread.hold and self.thread.hold.why in LIFTS[by]:
            self.record(r.Released())

    def resume_children(self) -> None:
        for child in self.thread.children.values():
            if not child.cancelled:
                self.send(child.id, Resume())

    def halt(self, text: str) -> None:
        """Cancel all work here and below. What people and threads have sent still enters the history."""
        thread = self.thread
        self.in_round = False
        for call in thread.calls_at("unknown"):
            self.forget(call)
        for call in list(thread.calls.values()):
            self.cancel(call, text)
        for child in list(thread.children.values()):
            if not child.cancelled:
                self.record(child.model_copy(update={"cancelled": True}))
                self.send(child.id, Stop())
                if not child.for_event:
                    self.report(child.id, child.call, text)
        if thread.timers:
            self.record(r.Dequeued(seqs=tuple(thread.timers)))
        self.take("thread")
        for queued in self.take("event") + self.take("user"):
            self.record(queued.message)
        self.record(r.Rested())

    def close(self, report: str | None) -> None:
        if self.has_word_from_parent:
            report = f"{report or ''}\n\n{UNREAD}".strip()
        self.halt("Cancelled: the thread closed.")
        self.record(r.Held(why="closing", reason=report))


UNREAD = "The thread closed before it could read your last message."


def is_from(queued: r.Queued, call_id: str) -> bool:
    message = queued.message
    return isinstance(message, Event) and message.source == "subscription" and message.call == call_id


def _output(call: OpenCall, result: ToolResult) -> dict[str, Any]:
    output = vars(result) | {"call": call.id}
    del output["subscription"]
    return output
