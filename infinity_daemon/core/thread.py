"""A thread's state, as a fold over its records. It holds no history, so it stays small however long the log grows.

A checkpoint is a copy of this state, so any change to a field or to the fold needs a new `CHECKPOINT_VERSION`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, assert_never

from infinity_daemon.core import records as r
from infinity_daemon.core.holds import HOLDS
from infinity_daemon.core.ids import child_number
from infinity_daemon.core.inputs import Later, Spawn, ThreadMessage, ToolResult
from infinity_daemon.core.job_state import Job
from infinity_daemon.core.locator import RecordLocator
from infinity_daemon.core.messages import (
    Assistant,
    Briefing,
    Bulletin,
    Event,
    Result,
    Summary,
    User,
    opens_event_thread,
)
from infinity_daemon.core.spend import Tally
from infinity_daemon.core.stages import STAGES, Stage
from infinity_daemon.core.values import clip

CHECKPOINT_VERSION = 2
REMEMBERED_IDS = 2_000
REMEMBERED_CHILDREN = 50
REMEMBERED_PROGRAM_RESULTS = 20
REMEMBERED_NOTICES = 20
LONGEST_OPENING = 4_000
COPY_CALL = "copy_folder"
"""The id of the call with which an isolated child begins, and the name of its tool."""
REAL_SLEEP_SECONDS = 60
"""A sleep of at least this long begins a new turn. Shorter ones in a loop count as one turn, and so meet its limit."""
CLOCK_SLACK_SECONDS = 3_600
"""A clock that goes back by less than this is waited for. Otherwise a schedule could run twice for one time."""


@dataclass(slots=True)
class OpenCall:
    """A call, sleep or subscription that has not ended."""

    name: str
    given_arguments: dict[str, Any]
    """The arguments as the model gave them."""
    state: r.CallState
    opened_at: float
    changed_at: float
    """The time of its latest `CallState`."""
    answered: bool = False
    """True once the history has a result for it, which may be a placeholder."""
    by_program: bool = False
    """True if a program has made it, so that the history has neither the call nor its result."""

    @property
    def id(self) -> str:
        return self.state.call

    @property
    def stage(self) -> Stage:
        return self.state.stage

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that it runs with."""
        return self.given_arguments if self.state.arguments is None else self.state.arguments

    @property
    def is_running(self) -> bool:
        return STAGES[self.state.stage].is_running

    @property
    def is_under_way(self) -> bool:
        """True if a tool is at work on the call, or will be once its node has taken it up."""
        return self.is_running or self.state.stage == "deferred"

    def may_run_on(self, node: str | None) -> bool:
        """Return whether that node may run the call. A system that is no node has the stores to itself, and may."""
        return node is None or self.state.node in (None, node)

    @property
    def needs_process(self) -> bool:
        """True if the call would end with the process that has it."""
        stage = self.state.stage
        return stage == "started" or (stage in ("accepted", "subscribed") and not self.state.durable)


@dataclass(slots=True)
class Thread:
    id: str
    seq: int = 0
    """The number of the latest record."""
    base: int = 0
    """The number of the last record that is in the parent's log, and not in this thread's own."""
    created: float = 0
    updated: float = 0
    metadata: dict[str, Any] = field(default_factory=dict)
    views: dict[str, Any] = field(default_factory=dict)
    grants: list[str] = field(default_factory=list)
    granted_rules: list[str] = field(default_factory=list)
    seen: dict[str, None] = field(default_factory=dict)
    """The ids of the latest inputs, oldest first."""
    messages: RecordLocator = field(default_factory=RecordLocator)
    """Where the messages are that people are shown."""
    context_records: RecordLocator = field(default_factory=RecordLocator)
    """Where the records are that the model's view is folded from."""

    # What the thread is for

    opening: str | None = None
    """The start of the first message."""
    opening_seq: int = 0
    origin: str | None = None
    """The parent's call that led to this thread."""
    handles_event: bool = False
    is_run: bool = False
    """True if that event is a job's."""
    expects_reply: bool = False
    """True if this thread has written to its parent or a child, who may write back, and has not slept on it since."""
    last_words: str = ""
    """A child's latest reply, which is its report if it closes now."""
    will_close: r.WillClose | None = None

    # What the model is owed

    keep_from: int = 0
    """The number of the first record that no summary has replaced."""
    needs_reply: bool = False
    wants_summary: bool = False
    is_crowded: bool = False
    """True if the history should be compacted before event threads inherit it."""
    request_seq: int = 0
    """The number of the latest record that bears on what the model is asked. A reply to an older one is stale."""
    hold: r.Held | None = None
    unheard: list[Event] = field(default_factory=list)
    """The latest notices since the model was last briefed on them."""

    # What it waits for

    alarm: r.Alarm = field(default_factory=lambda: r.Alarm(at=None))
    calls: dict[str, OpenCall] = field(default_factory=dict)
    queues: dict[str, dict[int, r.Queued]] = field(default_factory=dict)
    """The inputs that wait, by `Queued.queue` and then by record number. No queue is empty."""
    queued_characters: int = 0
    timers: dict[int, Later] = field(default_factory=dict)
    program_results: dict[str, ToolResult] = field(default_factory=dict)
    """The latest result of each call that a program has made: the open ones, and the last few that have ended."""
    jobs: dict[str, Job] = field(default_factory=dict)
    """Its jobs, by the id of their subscriptions."""

    # What it owes

    outbox: dict[int, r.OutboxItem] = field(default_factory=dict)
    forwarded: dict[str, int] = field(default_factory=dict)
    """For each feature that the messages are forwarded to, the number of the last record that it has."""
    postponed: r.Postponed | None = None

    # Its children

    children: dict[str, r.Child] = field(default_factory=dict)
    child_events: dict[str, Event] = field(default_factory=dict)
    """The event that each open event thread handles, so that it can be kept if that thread fails."""
    spawned: int = 0
    ended: dict[str, str | None] = field(default_factory=dict)
    """The latest descendants to end, each with its error if it failed."""

    # What it has used

    turn: float = 0
    is_unattended: bool = False
    """True if no person began the current turn, and so none is there to see it fail."""
    follows_event: bool = False
    """True if an event, or a report that one may be behind, has come since the user's last message."""
    spend: Tally = field(default_factory=Tally)
    failures: int = 0
    """The tries in a row that the provider has failed."""
    broken_replies: int = 0
    restarts: int = 0
    """The restarts in a row that have cut its round off."""

    @property
    def is_child(self) -> bool:
        return self.origin is not None

    @property
    def is_closed(self) -> bool:
        return self.hold is not None and HOLDS[self.hold.why].is_final

    @property
    def unanswered(self) -> list[OpenCall]:
        return [call for call in self.calls.values() if not call.answered]

    @property
    def needs_model(self) -> bool:
        """True if a round is owed, for a summary or for a reply."""
        if self.wants_summary:
            return self.hold is None or HOLDS[self.hold.why].allows_summary
        if not self.needs_reply or self.hold is not None:
            return False
        return not self.calls or not (self.unanswered or COPY_CALL in self.calls)

    @property
    def is_working_on_reply(self) -> bool:
        """True while the model or a call is at work, so that a reply may yet come with no prompt answered."""
        return self.needs_model or any(call.is_under_way and not call.state.prompt for call in self.unanswered)

    @property
    def is_busy(self) -> bool:
        """True if a restart has to look at the thread."""
        if self.needs_model or (self.outbox and self.sendable) or (self.forwarded and self.features_owed_messages):
            return True
        return bool(self.calls) and any(call.needs_process or call.stage == "deferred" for call in self.calls.values())

    @property
    def postponed_until(self) -> float | None:
        return self.postponed.until if self.postponed else None

    @property
    def sendable(self) -> dict[int, r.OutboxItem]:
        """The outbox, less the notices while those are postponed."""
        if self.postponed_until is None:
            return self.outbox
        return {seq: item for seq, item in self.outbox.items() if not isinstance(item, r.Notice)}

    @property
    def features_owed_messages(self) -> list[str]:
        if self.postponed_until is not None:
            return []
        return [feature for feature, seq in self.forwarded.items() if seq < self.messages.last]

    def is_from_future(self, now: float) -> bool:
        """Return whether the clock has been set back since the latest commit."""
        return self.updated > now + CLOCK_SLACK_SECONDS

    def calls_at(self, stage: Stage) -> list[OpenCall]:
        return [call for call in self.calls.values() if call.state.stage == stage]

    def event_threads_of(self, call_id: str) -> int:
        """Return how many of a subscription's events are being handled."""
        return sum(child.for_event and child.call == call_id for child in self.children.values())

    # The fold

    def replay(self, commit: r.Commit) -> None:
        self.seq = commit.seq - 1
        self.remember(commit.inputs)
        for record in commit.records:
            self.apply(record, commit.at)

    def remember(self, input_ids: Iterable[str]) -> None:
        for input_id in input_ids:
            self.seen[input_id] = None
        # Trimming copies all ids, so it waits until a quarter more have come.
        if len(self.seen) > REMEMBERED_IDS * 1.25:
            self.seen = dict.fromkeys(list(self.seen)[-REMEMBERED_IDS:])

    def apply(self, record: r.Record, at: float) -> None:
        self.seq += 1
        self.updated = at
        match record:
            case Assistant():
                self._apply_reply(record, at)
            case User() | Result():
                self._apply_message(record, at)
            case r.CallState():
                self._apply_call_state(record, at)
            case Event(source="notice"):
                self.messages.note(self.seq)
                self.unheard = [*self.unheard, record][-REMEMBERED_NOTICES:]
            case Event():
                self._apply_message(record, at)
            case Summary():
                self._count_progress()
                self.messages.note(self.seq)
                self.keep_from = record.keep_from
                self.wants_summary = False
                self.is_crowded = False
                self.spend.add_usage(record.usage, at)
            case r.Wasted():
                self.spend.add_usage(record.usage, at)
            case Briefing():
                self.context_records.note(self.seq)
                self.unheard = []
            case r.JobChanged():
                self.jobs.setdefault(record.call, Job(record.call, since=at)).apply_change(record, at)
            case r.RunEnded():
                if job := self.jobs.get(record.call):
                    job.apply_ending(self.seq, record)
            case r.JobEnded():
                self.jobs.pop(record.call, None)
            case r.SetAside():
                self._count_progress()
                self.spend.add_usage(record.usage, at)
            case r.Created():
                self.base = self.seq - 1
                self.created = at
                self.origin = record.call
                self.keep_from = record.keep_from
                self.turn = record.turn
                self.is_unattended = record.unattended
            case r.MetadataChanged():
                merged = self.metadata | record.values
                self.metadata = {key: value for key, value in merged.items() if value is not None}
            case r.ViewChanged():
                if record.content in (None, "", [], {}):
                    self.views.pop(record.view_type, None)
                else:
                    self.views[record.view_type] = record.content
            case r.Granted():
                if record.grant:
                    self.grants.append(record.grant)
                self.granted_rules += record.rules
            case r.ProgramCall():
                state = r.CallState(call=record.call, stage="approval")
                call = OpenCall(record.tool, record.arguments, state, at, at, answered=True, by_program=True)
                self.calls[record.call] = call
                self.program_results.pop(record.call, None)
            case r.ProgramResult():
                self._apply_program_result(record)
            case r.Forwarded():
                if record.seq is None:
                    self.forwarded.pop(record.feature, None)
                else:
                    self.forwarded[record.feature] = record.seq
            case r.Postponed():
                self.postponed = record if record.tries else None
            case r.Queued():
                self.queues.setdefault(record.queue, {})[self.seq] = record
                self.queued_characters += len(record.message.text)
            case Later():
                self.timers[self.seq] = record
            case r.Dequeued():
                self._apply_dequeued(record)
            case r.Child():
                self.spawned = max(self.spawned, child_number(record.id))
                self.children[record.id] = record
            case r.ChildEnded():
                self._apply_child_ended(record)
            case r.Deliver():
                self._apply_deliver(record)
            case r.CancelCall() | r.SendAnswer() | r.AnnounceClose() | r.Notice():
                self.outbox[self.seq] = record
            case r.Sent():
                for seq in record.seqs:
                    self.outbox.pop(seq, None)
            case r.Held():
                self._apply_hold(record)
            case r.Released():
                self.hold = None
                self.request_seq = self.seq
                self.restarts = 0
            case r.ReplyWaived():
                self.needs_reply = False
                self.wants_summary = False
                if self.is_child and not self.is_run:
                    self.last_words = "The user interrupted the thread before it finished."
            case r.WillClose():
                self.will_close = record
            case r.SummaryWanted():
                self.wants_summary = record.wanted
                self.is_crowded = False  # One try is enough: a summary that fails must not hold events up again.
            case r.Alarm():
                self.alarm = record
            case r.Restarted():
                self.restarts += 1
            case r.ClockSetBack():
                for call in self.calls.values():
                    call.opened_at = min(call.opened_at, at)
                    call.changed_at = min(call.changed_at, at)
            case r.Gap() | Bulletin():
                self.context_records.note(self.seq)
            case _:
                assert_never(record)

    def _count_progress(self) -> None:
        """Note that the latest record changes what the model is asked."""
        self.context_records.note(self.seq)
        self.request_seq = self.seq
        self.failures = 0
        self.broken_replies = 0
        self.restarts = 0

    def _apply_message(self, message: User | Result | Event, at: float) -> None:
        self._count_progress()
        self.messages.note(self.seq)
        self.needs_reply = True
        if self.opening is None:
            self.opening = clip(message.text, LONGEST_OPENING)
            self.opening_seq = self.seq
            self.handles_event = opens_event_thread(message)
            self.is_run = isinstance(message, Event) and message.job is not None
        if isinstance(message, User):
            self._begin_turn(at, is_unattended=False)
            self.follows_event = False
        elif isinstance(message, Event):
            self.follows_event |= message.source == "subscription" or message.follows_event
            if message.source == "subscription":
                self._begin_turn(at, is_unattended=True)
        elif call := self.calls.get(message.call):
            call.answered = True
            if not message.goes_on:
                del self.calls[message.call]
            if call.state.passive and at - call.opened_at >= REAL_SLEEP_SECONDS:
                self._begin_turn(at, is_unattended=True)
                self.expects_reply = False

    def _begin_turn(self, at: float, *, is_unattended: bool) -> None:
        # A turn is named by its time, and must come after all earlier ones even if the clock stands still or goes back.
        self.turn = max(at, self.turn + 0.001, self.spend.turn + 0.001)
        self.is_unattended = is_unattended

    def _apply_reply(self, reply: Assistant, at: float) -> None:
        self._count_progress()
        self.messages.note(self.seq)
        self.needs_reply = False
        self.is_crowded = reply.crowded
        if self.is_child and (reply.text or not self.is_run) and not reply.interrupted:
            self.last_words = reply.text
        self.spend.add_usage(reply.usage, at)
        self.spend.add_rounds(reply.turn, 1)
        for call in reply.calls:
            state = r.CallState(call=call.id, stage="approval")
            self.calls[call.id] = OpenCall(call.name, call.arguments, state, opened_at=at, changed_at=at)

    def _apply_call_state(self, state: r.CallState, at: float) -> None:
        if state.stage == "closed":
            self.calls.pop(state.call, None)
        elif call := self.calls.get(state.call):
            call.state = state
            call.changed_at = at

    def _apply_program_result(self, record: r.ProgramResult) -> None:
        self.program_results[record.call] = record.result
        ended = [call_id for call_id in self.program_results if call_id not in self.calls]
        for call_id in ended[:-REMEMBERED_PROGRAM_RESULTS]:
            del self.program_results[call_id]

    def _apply_dequeued(self, record: r.Dequeued) -> None:
        for seq in record.seqs:
            self.timers.pop(seq, None)
            for queue in self.queues.values():
                if taken := queue.pop(seq, None):
                    self.queued_characters -= len(taken.message.text)
        self.queues = {name: queue for name, queue in self.queues.items() if queue}

    def _apply_child_ended(self, record: r.ChildEnded) -> None:
        self.children.pop(record.id, None)
        self.child_events.pop(record.id, None)
        self.spend.add_spend(record.spend)
        ended = self.ended | dict.fromkeys(record.descendants) | {record.id: record.error}
        self.ended = dict(list(ended.items())[-REMEMBERED_CHILDREN:])

    def _apply_deliver(self, record: r.Deliver) -> None:
        self.outbox[self.seq] = record
        match record.message.content:
            case ThreadMessage():
                self.expects_reply = True
            case Spawn(opening=Event() as event) if opens_event_thread(event):
                self.child_events[record.message.thread_id] = event

    def _apply_hold(self, hold: r.Held) -> None:
        self.hold = hold
        self.request_seq = self.seq
        if hold.why in ("retry", "parked"):
            self.failures += 1
        if hold.broken_reply:
            self.broken_replies += 1
        if hold.until is None:  # Otherwise the summary is tried again when the hold lifts.
            self.wants_summary = False
