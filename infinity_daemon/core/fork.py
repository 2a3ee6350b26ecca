"""What a session's records become in a fork."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

from infinity_daemon.core import children
from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.messages import Assistant, Briefing, Bulletin, Event, Message, Output, Summary, User
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage

LEFT_BEHIND = "This call belongs to the session that this one was forked from. Nothing more will come of it."
FIRST_COPY_SEQ = 3
"""The number of a fork's first message, which follows its `Created` and its metadata."""
Copied = Message | Briefing | Bulletin | r.SetAside


class Fork:
    """A new thread with another's messages up to the record `end`. It has no calls, children, timers or spend."""

    def __init__(self, thread_id: str, end: int, now: float) -> None:
        self.thread = Thread(thread_id)
        self.files: set[str] = set()
        """The names of the files that its messages refer to."""
        self._end = end
        self._now = now
        self._source_seqs: list[int] = []
        """The number that each copied record has in the source."""
        self._ended_calls: set[str] = set()
        self._has_event = False

    def start(self, metadata: dict[str, Any]) -> r.Commit:
        return self._commit(self._now, r.Created(format=r.FORMAT), r.MetadataChanged(values=metadata))

    def copy(self, commits: Iterable[r.Commit]) -> Iterator[r.Commit]:
        for commit in commits:
            for seq, record in commit.numbered():
                if seq > self._end:
                    return
                if isinstance(record, r.CallState) and record.stage == "closed":
                    self._ended_calls.add(record.call)
                elif isinstance(record, Copied):
                    copied = self._adapt(record)
                    self._source_seqs.append(seq)
                    yield self._commit(commit.at, copied)

    def finish(self) -> r.Commit | None:
        """Return the commit that ends all calls, and tells the model of those that go on in the source."""
        d = Decision(self.thread, self._now, Limits())
        for call in list(self.thread.calls.values()):
            if call.answered and call.id in self._ended_calls:
                d.forget(call)
            else:
                d.answer(call, LEFT_BEHIND)
        children.halt(d, "")
        return d.commit()

    def _adapt(self, record: Copied) -> Copied:
        changes: dict[str, object] = {"usage": Usage()}
        match record:
            case Summary():
                changes |= {"keep_from": self._new_seq(record.keep_from), "open_work": ()}
            case r.SetAside():
                changes["messages"] = tuple(map(self._new_seq, record.messages))
                changes["images"] = tuple(map(self._new_seq, record.images))
            case Assistant():
                if record.reasoning and self._has_event:
                    # An event's made-up call is named by its record's number, so the history before this has changed.
                    changes["reasoning"] = record.reasoning.model_copy(update={"prefix": "forked"})
            case Bulletin():
                return record.model_copy(update={"into": record.into and self._new_seq(record.into)})
            case Briefing():
                self._has_event = True
                return record
            case _:
                self._has_event |= isinstance(record, Event)
                self.files.update(image.file for image in record.images)
                if isinstance(record, Output) and record.file:
                    self.files.add(record.file)
                if isinstance(record, User):
                    self.files.update(record.files)
                return record
        return record.model_copy(update=changes)

    def _new_seq(self, source_seq: int) -> int:
        return FIRST_COPY_SEQ + bisect_left(self._source_seqs, source_seq)

    def _commit(self, at: float, *records: r.Record) -> r.Commit:
        commit = r.Commit(seq=self.thread.seq + 1, at=at, records=records)
        self.thread.replay(commit)
        return commit
