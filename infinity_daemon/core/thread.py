"""A thread's state, as a fold over its records. It holds no history, so it stays small however long the log grows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, assert_never

from infinity_daemon.core import records as r
from infinity_daemon.core.inputs import Later, Note
from infinity_daemon.core.messages import Assistant, Event, Result, Summary, User
from infinity_daemon.core.spend import Spend
from infinity_daemon.core.values import clip

REMEMBERED_IDS = 2_000
REMEMBERED_CHILDREN = 50
REAL_SLEEP_SECONDS = 60


@dataclass(slots=True)
class OpenCall:
    name: str
    arguments: dict[str, Any]
    opened_at: float
    state: r.CallState
    answered: bool = False
    """The history has a result for it, which may be a placeholder."""

    @property
    def id(self) -> str:
        return self.state.call

    @property
    def is_running(self) -> bool:
        return self.state.stage in ("started", "accepted")

    @property
    def needs_host(self) -> bool:
        """It would end if this process did."""
        stage = self.state.stage
        return stage == "started" or (stage in ("accepted", "subscribed") and not self.state.durable)


@dataclass(slots=True)
class Thread:
    id: str
    seq: int = 0
    """The number of the latest record."""
    base: int = 0
    """Records up to this number are in the parent's log."""
    created: float = 0
    updated: float = 0
    metadata: dict[str, Any] = field(default_factory=dict)
    views: dict[str, Any] = field(default_factory=dict)
    grants: list[str] = field(default_factory=list)
    seen: dict[str, None] = field(default_factory=dict)

    opening: str | None = None
    """The start of the first message: what the thread is for."""
    origin: str | None = None
    handles_event: bool = False
    has_written: bool = False
    """To its parent or a child, who may write back."""
    last_words: str = ""
    will_close: r.WillClose | None = None

    keep_from: int = 0
    needs_reply: bool = False
    wants_summary: bool = False
    cue: int = 0
    """The latest record that bears on what the model is asked. A reply to an older cue is out of date."""
    hold: r.Held | None = None
    alarm: r.Alarm = field(default_factory=lambda: r.Alarm(at=None))

    calls: dict[str, OpenCall] = field(default_factory=dict)
    queues: dict[r.Lane, dict[int, r.Queued]] = field(default_factory=dict)
    queued_text: int = 0
    timers: dict[int, Later] = field(default_factory=dict)
    outbox: dict[int, r.Owed] = field(default_factory=dict)
    children: dict[str, r.Child] = field(default_factory=dict)
    spawned: int = 0
    ended: list[str] = field(default_factory=list)

    turn: float = 0
    spend: Spend = field(default_factory=Spend)
    """Its own, and that of its descendants that have ended."""
    failures: int = 0
    broken_replies: int = 0
    restarts: int = 0

    @property
    def is_child(self) -> bool:
        return self.origin is not None

    @property
    def is_closed(self) -> bool:
        return self.hold is not None and self.hold.why in ("closing", "closed")

    @property
    def unanswered(self) -> list[OpenCall]:
        return [call for call in self.calls.values() if not call.answered]

    @property
    def owes_reply(self) -> bool:
        return self.needs_reply and self.hold is None and not (self.calls and self.unanswered)

    @property
    def needs_model(self) -> bool:
        if self.wants_summary:
            return self.hold is None or self.hold.why in ("failed", "stopped")
        return self.owes_reply

    @property
    def is_busy(self) -> bool:
        """A restart has to look at it."""
        return self.needs_model or bool(self.outbox) or any(call.needs_host for call in self.calls.values())

    def calls_at(self, stage: r.Stage) -> list[OpenCall]:
        return [call for call in self.calls.values() if call.state.stage == stage]

    def replay(self, commit: r.Commit) -> None:
        self.seq = commit.seq - 1
        self.remember(commit.inputs)
        for record in commit.records:
            self.apply(record, commit.at)

    def remember(self, ids: Iterable[str]) -> None:
        for id in ids:
            self.seen[id] = None
        if len(self.seen) > REMEMBERED_IDS * 1.25:
            self.seen = dict.fromkeys(list(self.seen)[-REMEMBERED_IDS:])

    def apply(self, record: r.Record, at: float) -> None:
        self.seq += 1
        self.updated = at
        match record:
            case User() | Result() | Event():
                self._hear(record, at)
            case Assistant():
                self._progress()
                self.needs_reply = False
                self.last_words = record.text if self.is_child else ""
                self.spend += Spend.of(record.usage, at, record.turn, rounds=1)
                for made in record.calls:
                    state = r.CallState(call=made.id, stage="approval")
                    self.calls[made.id] = OpenCall(made.name, made.arguments, at, state)
            case Summary():
                self._progress()
                self.keep_from, self.wants_summary = record.keep_from, False
                self.spend += Spend.of(record.usage, at)
            case r.CallState():
                if record.stage == "closed":
                    self.calls.pop(record.call, None)
                elif call := self.calls.get(record.call):
                    call.state = record
            case r.Created():
                self.base, self.created, self.origin = self.seq - 1, at, record.call
                self.keep_from, self.turn = record.keep_from, record.turn
            case r.Noted():
                self.metadata = {k: v for k, v in (self.metadata | record.values).items() if v is not None}
            case r.Viewed():
                self.views[record.view_type] = record.content
                if record.content in (None, "", [], {}):
                    del self.views[record.view_type]
            case r.Granted():
                self.grants.append(record.grant)
            case r.Queued():
                self.queues.setdefault(record.lane, {})[self.seq] = record
                self.queued_text += len(record.message.text)
            case Later():
                self.timers[self.seq] = record
            case r.Dequeued():
                for seq in record.seqs:
                    self.timers.pop(seq, None)
                    for queue in self.queues.values():
                        if taken := queue.pop(seq, None):
                            self.queued_text -= len(taken.message.text)
                self.queues = {lane: queue for lane, queue in self.queues.items() if queue}
            case r.Child():
                self.spawned = max(self.spawned, int(record.id.rpartition(".")[2]))
                self.children[record.id] = record
            case r.ChildEnded():
                self.children.pop(record.id, None)
                self.spend += record.spend
                self.ended = [*self.ended, *record.descendants, record.id][-REMEMBERED_CHILDREN:]
            case r.Deliver() | r.CancelCall() | r.SendAnswer() | r.AnnounceClose() | r.Notice():
                self.outbox[self.seq] = record
                self.has_written |= isinstance(record, r.Deliver) and isinstance(record.message.content, Note)
            case r.Sent():
                for seq in record.seqs:
                    self.outbox.pop(seq, None)
            case r.Held():
                self.hold, self.cue = record, self.seq
                self.failures += record.why in ("retry", "parked")
                self.broken_replies += record.broken_reply
                self.wants_summary &= record.until is not None
            case r.Released():
                self.hold, self.cue, self.restarts = None, self.seq, 0
            case r.Rested():
                self.needs_reply = self.wants_summary = False
                self.last_words = "The user interrupted the thread before it finished." if self.is_child else ""
            case r.WillClose():
                self.will_close = record
            case r.SummaryWanted():
                self.wants_summary = record.wanted
            case r.Alarm():
                self.alarm = record
            case r.Restarted():
                self.restarts += 1
            case r.Gap():
                pass
            case _:
                assert_never(record)

    def _progress(self) -> None:
        self.cue = self.seq
        self.failures = self.broken_replies = self.restarts = 0

    def _hear(self, message: User | Result | Event, at: float) -> None:
        self._progress()
        self.needs_reply = True
        if self.opening is None:
            self.opening, self.handles_event = clip(message.text, 4_000), isinstance(message, Event)
        new_turn = isinstance(message, User) or (isinstance(message, Event) and message.source == "subscription")
        if isinstance(message, Result) and (call := self.calls.get(message.call)):
            new_turn = call.state.passive and at - call.opened_at >= REAL_SLEEP_SECONDS
            call.answered = True
            if not message.goes_on:
                del self.calls[message.call]
        if new_turn:
            self.turn = max(at, self.turn + 0.001, self.spend.turn + 0.001)
