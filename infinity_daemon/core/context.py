"""The history as a model sees it: a fold over records that cannot yield a call without a result, or the reverse.

It is kept up to date record by record, so a round costs the same however long the history is. A parent and its
children share `ModelMessage` objects, so one is replaced and never changed.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

from infinity_daemon.core import wording
from infinity_daemon.core.bulletins import BulletinBoard, as_plain_output
from infinity_daemon.core.messages import (
    EVENT_TOOL,
    Assistant,
    Briefing,
    Bulletin,
    Call,
    Event,
    ModelMessage,
    Result,
    Summary,
    User,
)
from infinity_daemon.core.records import CallState, Gap, Record, SetAside
from infinity_daemon.core.values import Image, moment

IMAGE_TOKENS = 1_600
SLOW_RESULT_SECONDS = 60
_BY_SEQ = attrgetter("seq")


class Mark(NamedTuple):
    """Where one message of the context comes from."""

    seq: int
    at: float
    total: int
    """The estimated tokens of all messages up to this one."""
    is_input: bool
    """True for what a user, a tool or an event has said, as against a reply or a note of ours."""


def estimate(text: str) -> int:
    """Return roughly how many tokens a text has."""
    size = len(text) if text.isascii() else len(text.encode())
    return size // 4 + 4


def describe_call(call: Call) -> str:
    return f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})"


class Context:
    def __init__(self) -> None:
        self.messages: list[ModelMessage] = []
        self.marks: list[Mark] = []
        """One for each message."""
        self.summary: Summary | None = None
        """The latest summary. If there is one, it is the first message."""
        self.rewritten_at = 0
        """The number of the latest record that changed earlier messages. Since then, messages have only been added."""
        self.size = 0
        """The estimated tokens of all messages."""
        self.unloaded: list[ModelMessage] = []
        """The messages whose images still have to be read from their files."""
        self._board = BulletinBoard()
        self._replied_seq = 0
        """The number of the latest reply. No request that was answered has held a message after it."""
        self._unanswered: dict[str, float] = {}
        """The calls of the last reply that have no result yet, each with the time of that reply."""
        self._open_at_gaps: frozenset[str] | None = None
        """The calls whose results may have been lost in a gap of the log. None until there is a gap."""
        self._uncounted: int | None = None
        """What the provider last counted beyond our estimate: prompt, tools, reasoning and our own error."""

    def tokens(self, prompt_and_tools: int) -> int:
        """Return the size of the next request, by the provider's own count as far as there is one."""
        if self._uncounted is None:
            return self.size + prompt_and_tools + sum(map(estimate, self._board.prefaces.values()))
        # Some servers count only what was not cached, or what they did not cut off, so a low count has a floor.
        return self.size + max(self._uncounted, -self.size // 3)

    def news(self, topics: Mapping[str, str]) -> list[Bulletin]:
        """Return the bulletins that would bring the model up to date on these topics."""
        if not topics or not self.marks:  # An empty thread can be asked to compact.
            return []
        first_unseen = min(bisect_right(self.marks, self._replied_seq, key=_BY_SEQ), len(self.marks) - 1)
        return self._board.news(topics, into=self.marks[first_unseen].seq)

    def for_request(self, news: Sequence[Bulletin] = ()) -> list[ModelMessage]:
        self._answer_the_rest()
        messages = self.messages.copy()
        board = self._board.only() if news else self._board
        for bulletin in news:
            board.add(0, bulletin)
        for into in board.prefaces:
            index = self._index_of(into)
            if index is not None:
                messages[index] = board.with_preface(into, messages[index])
        return messages

    def _index_of(self, seq: int) -> int | None:
        """Return the place of the last message that comes from this record, unless that is gone or is a reply."""
        index = bisect_right(self.marks, seq, key=_BY_SEQ) - 1
        if index < 0 or self.marks[index].seq != seq or self.messages[index].role == "assistant":
            return None
        return index

    def fork(self, base: int) -> "Context | None":
        """Return the context as it was at the record `base`, unless it has been rewritten since."""
        if self.rewritten_at > base:
            return None
        twin = self._first(bisect_right(self.marks, base, key=_BY_SEQ))
        twin._board = self._board.only(lambda seq, _: seq <= base)
        twin._replied_seq = min(self._replied_seq, base)
        twin._drop_later_event()
        twin._find_unanswered()
        return twin

    def without(self, record: SetAside) -> "Context":
        """Return a copy with that content set aside."""
        twin = self._first(len(self.messages))
        twin._unanswered = self._unanswered.copy()
        twin._board = self._board.only()
        twin._replied_seq = self._replied_seq
        twin._set_aside(self.rewritten_at, record)
        return twin

    def apply(self, seq: int, at: float, record: Record) -> None:
        """Take a record. Each kind that does anything here must be among `Thread.context_records`."""
        match record:
            case Assistant():
                self._add_reply(seq, at, record)
            case User():
                self._open(seq, at, ModelMessage("user", wording.user_text(record), record.images))
            case Result():
                self._add_result(seq, at, record)
            case CallState():
                pass  # Every call has some, so they are ruled out early.
            case Event() if record.source != "notice":
                self._add_event(seq, at, record)
            case Briefing(from_user=True):
                self._open(seq, at, ModelMessage("user", record.text))
            case Briefing():
                self._add_data(seq, at, record.text, {})
            case Bulletin():
                if self._index_of(record.into) is not None:
                    self._board.add(seq, record)
            case Summary():
                self._summarise(seq, at, record)
            case SetAside():
                self._set_aside(seq, record)
            case Gap():
                self._open_at_gaps = frozenset(self._unanswered).union(self._open_at_gaps or ())

    # Adding messages

    def _add_reply(self, seq: int, at: float, reply: Assistant) -> None:
        text = reply.text if reply.text.strip() else ""
        if reply.interrupted:
            self._open(seq, at, ModelMessage("assistant", f"{text}\n{wording.INTERRUPTED}"))
            return  # No provider has counted it.
        if text or reply.calls:
            calls = tuple([call.as_made for call in reply.calls]) if reply.calls else ()
            self._open(seq, at, ModelMessage("assistant", text, calls=calls, reasoning=reply.reasoning))
        self._replied_seq = seq
        self._uncounted = reply.usage.input_tokens + reply.usage.output_tokens - self.size

    def _add_result(self, seq: int, at: float, result: Result) -> None:
        called_at = self._unanswered.pop(result.call, None)
        if called_at is None:
            # Its call has been summarised away, or was lost to damage. In that case it may be a child's whole task.
            if self._open_at_gaps is not None:
                event = Event(source="result", call=result.call, tool="unknown", text=result.text, at=at)
                self._add_event(seq, at, event)
            return
        text = as_plain_output(result.text) if result.text.strip() else "(no output)"
        if at - called_at >= SLOW_RESULT_SECONDS:
            text = f"[{moment(at)}]\n{text}"
        self._add(seq, at, ModelMessage("tool", text, result.images, call=result.call, error=result.error))

    def _add_event(self, seq: int, at: float, event: Event) -> None:
        origin = {
            "original_tool_name": event.tool,
            "original_tool_call_id": event.call,
            "original_args": event.arguments,
        }
        self._add_data(seq, at, wording.event_text(event), origin, event.images)

    def _add_data(self, seq: int, at: float, text: str, origin: dict[str, Any], images: tuple[Image, ...] = ()) -> None:
        """Add a text as the result of a made-up call, so that the model does not take it for the user's words."""
        call = Call(id=f"event_{seq}", name=EVENT_TOOL, arguments=origin)
        self._answer_the_rest()
        if self.messages and self.messages[-1].role == "assistant":
            # Some providers refuse two assistant messages in a row. No request has held that reply yet.
            self._replace_last(calls=(call,))
        else:
            self._open(seq, at, ModelMessage("assistant", "", calls=(call,)))
        self._unanswered = {}
        self._add(seq, at, ModelMessage("tool", text, images, call=call.id))

    def _open(self, seq: int, at: float, message: ModelMessage) -> None:
        """Add a message that is not a result."""
        self._answer_the_rest()
        if not self.messages and message.role != "user":
            self._add(0, at, ModelMessage("user", wording.NO_HISTORY), is_ours=True)
        elif self.messages and self.messages[-1].role == message.role == "assistant":
            self._add(seq, at, ModelMessage("user", wording.LOST_MESSAGE), is_ours=True)  # Only damage leads here.
        self._add(seq, at, message)
        for call in message.calls:
            self._unanswered[call.id] = at

    def _answer_the_rest(self) -> None:
        """Give a result to each call that has none here, as a child's view of its parent's calls has not."""
        if not self._unanswered:
            return
        for call_id, at in self._unanswered.items():
            is_lost = call_id in (self._open_at_gaps or ())
            text = f"Outcome unknown. {wording.LOST_TO_DAMAGE}" if is_lost else wording.PARENTS_CALL
            self._add(self.marks[-1].seq, at, ModelMessage("tool", text, call=call_id), is_ours=True)
        self._unanswered = {}

    def _add(self, seq: int, at: float, message: ModelMessage, *, is_ours: bool = False) -> None:
        size = estimate(message.text) + IMAGE_TOKENS * len(message.images)
        for call in message.calls:
            size += estimate(str(call.arguments)) + 10
        is_input = not is_ours and message.role != "assistant"
        self.size += size
        self.marks.append(Mark(seq, at, self.size, is_input))
        self.messages.append(message)
        if message.images and not all(image.data for image in message.images):
            self.unloaded.append(message)

    def _replace_last(self, *, calls: tuple[Call, ...]) -> None:
        mark = self.marks.pop()
        reply = self.messages.pop()
        self.size = self.marks[-1].total if self.marks else 0
        self._add(mark.seq, mark.at, replace(reply, calls=calls, encoded={}))

    # Rewriting messages

    def _summarise(self, seq: int, at: float, summary: Summary) -> None:
        start = bisect_left(self.marks, summary.keep_from, key=_BY_SEQ)
        kept = self._clear(seq)[start:]
        self.summary = summary
        self._board = self._board.only(lambda _, bulletin: bulletin.into >= summary.keep_from)
        self._uncounted = None
        self._add(0, at, ModelMessage("user", wording.summary_text(summary)), is_ours=True)
        for mark, message in kept:
            self._add(mark.seq, mark.at, message, is_ours=not mark.is_input)
        if not kept:
            self._unanswered = {}

    def _set_aside(self, seq: int, record: SetAside) -> None:
        for mark, message in self._clear(seq):
            is_ours = not mark.is_input
            if mark.is_input and mark.seq in record.messages:
                message = replace(message, text=wording.CONTENT_SET_ASIDE, images=(), encoded={})
                is_ours = True
            elif mark.is_input and mark.seq in record.images:
                message = replace(message, text=f"{message.text}\n{wording.IMAGES_SET_ASIDE}", images=(), encoded={})
            self._add(mark.seq, mark.at, message, is_ours=is_ours)

    def _clear(self, seq: int) -> list[tuple[Mark, ModelMessage]]:
        """Remove all messages, for the record `seq` to rewrite, and return them."""
        removed = list(zip(self.marks, self.messages, strict=True))
        self.messages = []
        self.marks = []
        self.size = 0
        self.unloaded = []
        self.rewritten_at = seq
        return removed

    # Copies

    def _first(self, count: int) -> "Context":
        twin = Context()
        twin.messages = self.messages[:count]
        twin.marks = self.marks[:count]
        twin.size = twin.marks[-1].total if twin.marks else 0
        twin.unloaded = self.unloaded.copy()
        twin.summary = self.summary
        twin.rewritten_at = self.rewritten_at
        twin._open_at_gaps = self._open_at_gaps
        twin._uncounted = self._uncounted
        return twin

    def _drop_later_event(self) -> None:
        """Take back the made-up call that an event after this copy's end has added to the last reply."""
        if self.messages and any(call.id.startswith("event_") for call in self.messages[-1].calls):
            self._replace_last(calls=())

    def _find_unanswered(self) -> None:
        answered = set()
        for mark, message in zip(reversed(self.marks), reversed(self.messages), strict=True):
            if message.role != "tool":
                self._unanswered = {call.id: mark.at for call in message.calls if call.id not in answered}
                return
            answered.add(message.call)
