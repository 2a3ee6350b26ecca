"""What a session's records become in a fork, and in an import."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from infinity_daemon.core import decide
from infinity_daemon.core import inputs as i
from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import session_of
from infinity_daemon.core.messages import Assistant, Message, Output, Summary
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage
from infinity_daemon.errors import InfinityError

IMPORTED = "It was imported, and nothing has run. `infinity resume` or a message lets it go on."
LEFT_BEHIND = "This call belongs to the session that this one was forked from. Nothing more will come of it."


class Fork:
    """The messages up to record `end` and nothing else: the fork has no calls, children, timers or spend."""

    def __init__(self, id: str, end: int, now: float) -> None:
        self.thread, self._end, self._now = Thread(id), end, now
        self.files: set[str] = set()
        """Those that its messages name."""
        self._old_seqs: list[int] = []

    def start(self, metadata: dict[str, Any]) -> r.Commit:
        return self._commit(self._now, r.Created(format=r.FORMAT), r.Noted(values=metadata))

    def copy(self, commits: Iterable[r.Commit]) -> Iterator[r.Commit]:
        for old in commits:
            for seq, record in old.numbered():
                if seq <= self._end and isinstance(record, Message):
                    yield self._commit(old.at, self._adopt(seq, record))

    def finish(self) -> r.Commit | None:
        d = Decision(self.thread, self._now, Limits(), None)
        for call in list(self.thread.calls.values()):
            d.answer(call, LEFT_BEHIND)
        d.halt("")
        return d.commit()

    def _adopt(self, seq: int, message: Message) -> Message:
        if isinstance(message, Summary):
            keep_from = 3 + bisect_left(self._old_seqs, message.keep_from)
            message = message.model_copy(update={"keep_from": keep_from, "open_work": ()})
        self._old_seqs.append(seq)
        if isinstance(message, Assistant | Summary):
            return message.model_copy(update={"usage": Usage()})
        self.files.update(image.file for image in message.images)
        if isinstance(message, Output) and message.file:
            self.files.add(message.file)
        return message

    def _commit(self, at: float, *records: r.Record) -> r.Commit:
        self.thread.replay(made := r.Commit(seq=self.thread.seq + 1, at=at, records=records))
        return made


def taking(thread: Thread, inputs: Iterable[i.InputMessage], now: float) -> r.Commit | None:
    """The commit that a step would make of inputs which have been acknowledged."""
    d = Decision(thread, now, Limits(), None, admitted=True)
    for message in inputs:
        with suppress(InfinityError):
            decide.take(d, message)
    return decide.finish(d)


def without_trust(commit: r.Commit, local_keys: Iterable[str]) -> r.Commit:
    """An imported commit, less the grants and the metadata that only this machine may write."""

    def stripped(record: r.Record) -> r.Record:
        if isinstance(record, r.Noted):
            return r.Noted(values={key: value for key, value in record.values.items() if key not in local_keys})
        return r.Gap() if isinstance(record, r.Granted) else record

    return commit.model_copy(update={"records": tuple(map(stripped, commit.records))})


def arrival(thread: Thread, metadata: dict[str, Any], now: float) -> r.Commit | None:
    """Pause an imported thread. Its sleeps, schedules and children are kept; no other call can reach it here."""
    d = Decision(thread, now, Limits(), None)
    if metadata:
        d.record(r.Noted(values=metadata))
    for call in list(thread.calls.values()):
        if call.state.stage == "unknown":
            d.forget(call)
        elif call.state.stage != "asleep" and not (call.state.stage == "subscribed" and call.state.schedule):
            did = "It was not run." if call.state.stage == "approval" else "Check what it did before you repeat it."
            d.answer(call, i.ToolResult.failure(f"This ended when the session was moved. {did}"))
    for queued in d.arrivals:
        d.record(queued)
    if foreign := tuple(seq for seq, owed in thread.outbox.items() if not _stays_within(thread, owed)):
        d.record(r.Sent(seqs=foreign))
    harmless = i.UserMessage | i.CallResult | i.CallEvent
    if odd := tuple(seq for seq, timer in thread.timers.items() if not isinstance(timer.message.content, harmless)):
        d.record(r.Dequeued(seqs=odd))
    has_work = thread.needs_reply or thread.wants_summary or thread.calls or thread.children or thread.timers
    if (has_work or thread.queues or thread.outbox) and not thread.is_closed:
        d.record(r.Held(why="paused", reason=IMPORTED))
    if thread.alarm.at is not None:
        d.record(r.Alarm(at=None))  # Its next step sets it again.
    return d.commit()


def _stays_within(thread: Thread, owed: r.Owed) -> bool:
    if not isinstance(owed, r.Deliver) or session_of(owed.message.thread_id) != session_of(thread.id):
        return False
    return isinstance(owed.message.content, i.Spawn | i.Note | i.Ended | i.Stop)
