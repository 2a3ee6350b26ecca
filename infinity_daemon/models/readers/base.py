"""What the readers of all APIs share: `ReplyReader` collects a stream's events into a `Reply`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from infinity_daemon.core.values import Usage, clean
from infinity_daemon.models.base import Delta, Reply, RequestedCall
from infinity_daemon.models.json_text import JsonObject

UNFINISHED_ARGUMENTS = "{"
"""Stands for arguments that never came. It does not parse, so the call is not run, as one with blank arguments is."""


@dataclass(slots=True)
class StreamedCall:
    """A call, as much of it as has come."""

    name: str = ""
    arguments: str = ""
    provider_id: str = ""
    """The provider's id for the call. It serves only to tell whose pieces are whose."""
    extra_fields: JsonObject = field(default_factory=dict)
    """What the provider wants back with the call."""


class StreamedText:
    """A reply's text, or its thinking. Each piece is passed on as a `Delta` when it comes."""

    def __init__(self, on_delta: Callable[[Delta], None], *, is_thinking: bool) -> None:
        self._on_delta = on_delta
        self._is_thinking = is_thinking
        self._pieces: list[str] = []
        self._half_pair = ""

    def append(self, piece: str | None) -> None:
        if not piece:
            return
        piece = self._half_pair + piece
        self._half_pair = ""
        if "\ud800" <= piece[-1] <= "\udbff":  # The first half of a surrogate pair waits for its second.
            self._half_pair = piece[-1]
            piece = piece[:-1]
        if piece:
            cleaned = clean(piece)
            self._pieces.append(cleaned)
            self._on_delta(Delta(cleaned, self._is_thinking))

    def start_paragraph(self) -> None:
        if self._pieces:
            self.append("\n\n")

    def joined(self) -> str:
        return "".join([*self._pieces, clean(self._half_pair)])


class ReplyReader(ABC):
    """Reads one streamed reply. A subclass knows the events of one API."""

    def __init__(self, on_delta: Callable[[Delta], None]) -> None:
        self.text = StreamedText(on_delta, is_thinking=False)
        self.thinking = StreamedText(on_delta, is_thinking=True)
        self.calls: list[StreamedCall] = []
        self.usage: Usage | None = None
        self.hour_cache_tokens: int | None = None
        self.has_ended = False
        """True once the provider has said that the reply is over. A stream that stops before that is broken."""
        self.hit_output_limit = False
        self.filter_reason: str | None = None
        """Why the provider stopped the reply for its content, if it did."""
        self.model_declined = False
        """True if the model refused in words of its own, which are the reply's text."""

    @abstractmethod
    def read_event(self, event: JsonObject) -> None:
        """Read the next event. Raises Failure if it says that the reply failed."""

    @abstractmethod
    def reasoning(self) -> Any:
        """Return the data that must go back with this reply, or None."""

    def read_end_marker(self) -> None:
        """Read the `[DONE]` with which Chat Completions ends a stream. The other APIs end with an event."""
        return

    def to_reply(self) -> Reply:
        """Return the reply, once it has ended. If it was stopped short, its text says why."""
        if self.filter_reason is not None:
            self._append_stop_note(self.filter_reason)
            calls = []
            reasoning = None
        else:
            if self.hit_output_limit and not self.calls:
                self._append_stop_note("it reached the output limit")
            calls = [self._requested_call(call) for call in self.calls]
            reasoning = self.reasoning()

        was_filtered = self.filter_reason is not None or self.model_declined
        return Reply(
            text=self.text.joined(),
            calls=calls,
            thinking=self.thinking.joined(),
            reasoning=reasoning,
            usage=self.usage,
            is_whole=not (was_filtered or self.hit_output_limit),
            was_filtered=was_filtered,
            hour_cache_tokens=self.hour_cache_tokens,
        )

    def _append_stop_note(self, reason: str) -> None:
        self.text.start_paragraph()
        self.text.append(f"[The provider stopped this reply: {reason}]")

    def _requested_call(self, call: StreamedCall) -> RequestedCall:
        arguments = call.arguments.strip()
        if self.hit_output_limit and not arguments:
            arguments = UNFINISHED_ARGUMENTS
        return RequestedCall(call.name, arguments)


def token_count(usage: JsonObject | None, name: str) -> int:
    """Return one count from a provider's usage, in which any may be missing or null."""
    count = (usage or {}).get(name)
    if not isinstance(count, int):
        return 0
    return max(count, 0)
