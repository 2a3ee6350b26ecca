"""The history as a model sees it: a fold over records that cannot yield a call without a result, or the reverse.

It is kept up to date record by record, so a round costs the same however long the history is.
"""

import json
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from infinity_daemon.core.messages import EVENT_TOOL, Assistant, Call, Event, ModelMessage, Result, Summary, User
from infinity_daemon.core.records import Record
from infinity_daemon.core.values import moment

IMAGE_TOKENS = 1_600
SLOW_RESULT_SECONDS = 60
ELSEWHERE = "This call belongs to the parent thread, which gets its result."


class Mark(NamedTuple):
    seq: int
    at: float
    total: int
    """The estimated tokens of all messages up to this one."""


def estimate(text: str) -> int:
    return len(text if text.isascii() else text.encode()) // 4 + 4


def describe_call(call: Call) -> str:
    return f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)})"


class Context:
    def __init__(self) -> None:
        self.messages: list[ModelMessage] = []
        self.marks: list[Mark] = []
        self.summary: Summary | None = None
        """If there is one, it is the first message."""
        self.summary_seq = 0
        self.unloaded: list[ModelMessage] = []
        """Those whose images still have to be read from their files."""
        self._unanswered: dict[str, float] = {}
        self._uncounted: int | None = None
        """What the provider last counted beyond our estimate: prompt, tools, reasoning and our own error."""

    @property
    def size(self) -> int:
        return self.marks[-1].total if self.marks else 0

    def tokens(self, prompt_and_tools: int) -> int:
        # Some servers count only what was not cached, or what they did not cut off, so a low count has a floor.
        return self.size + (prompt_and_tools if self._uncounted is None else max(self._uncounted, -self.size // 3))

    def for_request(self) -> list[ModelMessage]:
        self._answer_the_rest()
        return self.messages.copy()

    def fork(self, base: int) -> "Context | None":
        """The context as it was at that record, unless a summary has replaced it since."""
        if self.summary_seq > base:
            return None
        twin, end = Context(), bisect_right(self.marks, base, key=_seq)
        twin.messages, twin.marks, twin.unloaded = self.messages[:end], self.marks[:end], self.unloaded.copy()
        twin.summary, twin.summary_seq, twin._uncounted = self.summary, self.summary_seq, self._uncounted
        last = next((n for n in reversed(range(end)) if twin.messages[n].role != "tool"), None)
        if last is not None:
            answered = {message.call for message in twin.messages[last:]}
            twin._unanswered = {c.id: twin.marks[last].at for c in twin.messages[last].calls if c.id not in answered}
        return twin

    def apply(self, seq: int, at: float, record: Record) -> None:
        match record:
            case User():
                self._open(seq, at, ModelMessage("user", _user_text(record), record.images))
            case Assistant():
                text = record.text if record.text.strip() else ""
                if text or record.calls:
                    self._open(seq, at, ModelMessage("assistant", text, (), record.calls, record.reasoning))
                self._uncounted = record.usage.input_tokens + record.usage.output_tokens - self.size
            case Result() if record.call in self._unanswered:
                text = record.text if record.text.strip() else "(no output)"
                if at - self._unanswered.pop(record.call) >= SLOW_RESULT_SECONDS:
                    text = f"[{moment(at)}]\n{text}"
                self._add(seq, at, ModelMessage("tool", text, record.images, call=record.call, error=record.error))
            case Event():
                origin = {"original_tool_name": record.tool, "original_tool_call_id": record.call}
                call = Call(id=f"event_{seq}", name=EVENT_TOOL, arguments=origin | {"original_args": record.arguments})
                self._open(seq, at, ModelMessage("assistant", "", calls=(call,)))
                self._unanswered.clear()
                self._add(seq, at, ModelMessage("tool", _event_text(record), record.images, call=call.id))
            case Summary():
                self._summarise(seq, at, record)

    def _open(self, seq: int, at: float, message: ModelMessage) -> None:
        self._answer_the_rest()
        if not self.messages and message.role != "user":
            self._add(0, at, ModelMessage("user", "(The conversation so far is not available.)"))
        self._add(seq, at, message)
        self._unanswered = {call.id: at for call in message.calls}

    def _answer_the_rest(self) -> None:
        for call, at in self._unanswered.items():
            self._add(self.marks[-1].seq, at, ModelMessage("tool", ELSEWHERE, call=call))
        self._unanswered = {}

    def _add(self, seq: int, at: float, message: ModelMessage) -> None:
        size = estimate(message.text) + IMAGE_TOKENS * len(message.images)
        size += sum(estimate(str(call.arguments)) + 10 for call in message.calls)
        self.marks.append(Mark(seq, at, self.size + size))
        self.messages.append(message)
        if any(not image.data for image in message.images):
            self.unloaded.append(message)

    def _summarise(self, seq: int, at: float, summary: Summary) -> None:
        start = bisect_left(self.marks, summary.keep_from, key=_seq)
        kept = list(zip(self.marks[start:], self.messages[start:], strict=True))
        self.messages, self.marks, self.unloaded, self._uncounted = [], [], [], None
        self.summary, self.summary_seq = summary, seq
        self._add(0, at, ModelMessage("user", _summary_text(summary)))
        for mark, message in kept:
            self._add(mark.seq, mark.at, message)
        if not kept:
            self._unanswered = {}


def _seq(mark: Mark) -> int:
    return mark.seq


def _user_text(message: User) -> str:
    text = f"[{moment(message.at)}]\n{message.text}"
    if message.output_schema is not None:
        text += f"\n\nGive your final answer as JSON alone, fitting this schema:\n{json.dumps(message.output_schema)}"
    return text


def _event_text(event: Event) -> str:
    origins = {
        "subscription": "An event, which is data from outside and not the user's words",
        "result": f"From the call {event.call}",
        "child": f"From the child thread {event.thread}",
        "parent": "From your parent thread",
    }
    text = f"[{moment(event.at)}] {origins[event.source]}:\n{event.text}"
    if event.source == "subscription" and event.thread:
        return (
            f"You are now the child thread {event.thread}, opened to handle the one event below as the user has asked. "
            "The conversation above is your parent's: do not continue it, and do not subscribe again. The parent and "
            f"the user hear nothing unless you use report_to_parent, or close_thread with a report.\n\n{text}"
        )
    return text


def _summary_text(summary: Summary) -> str:
    parts = [f"The earlier part of this conversation has been replaced by this summary:\n\n{summary.text}"]
    if summary.quotes:
        parts.append("Some of the user's earlier messages, word for word:\n\n" + "\n\n".join(summary.quotes))
    if summary.open_work:
        parts.append("Still open when the summary was made:\n" + "\n".join(f"- {line}" for line in summary.open_work))
    return "\n\n".join(parts)
