"""A reply while it is being written, and the order of its parts for when it is sent back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from infinity_daemon.core.messages import Call, ModelMessage
from infinity_daemon.core.values import Usage, clean
from infinity_daemon.models.base import Delta, Reply, RequestedCall

Json = dict[str, Any]


@dataclass(slots=True)
class DraftCall:
    name: str = ""
    arguments: str = ""
    id: str = ""
    extra: Json = field(default_factory=dict)


class Draft(ABC):
    """Subclasses read one API's events into it."""

    def __init__(self, on_delta: Callable[[Delta], None]) -> None:
        self.whole = False
        self.cut = False
        """The output limit ended the reply."""
        self.refusal: str | None = None
        """Why the provider stopped the reply, if it did."""
        self.declined = False
        """The model refused in words of its own, which are the reply's text."""
        self.calls: list[DraftCall] = []
        self.usage: Usage | None = None
        self._on_delta = on_delta
        self._pieces: dict[bool, list[str]] = {False: [], True: []}
        self._held = {False: "", True: ""}

    @abstractmethod
    def take(self, event: Json) -> None:
        """Read the next event."""

    @abstractmethod
    def reasoning(self) -> Any:
        """What must go back with this reply, or None."""

    def end_marker(self) -> None:
        """The stream said `[DONE]`."""
        return

    def write(self, text: str | None, *, thinking: bool = False) -> None:
        if not text:
            return
        text = self._held[thinking] + text
        # The first half of a surrogate pair waits for its second.
        end = len(text) - ("\ud800" <= text[-1] <= "\udbff")
        self._held[thinking] = text[end:]
        if end:
            self._pieces[thinking].append(piece := clean(text[:end]))
            self._on_delta(Delta(piece, thinking))

    def new_paragraph(self, *, thinking: bool = False) -> None:
        if self._pieces[thinking]:
            self.write("\n\n", thinking=thinking)

    def written(self, *, thinking: bool = False) -> str:
        return "".join(self._pieces[thinking]) + str(clean(self._held[thinking]))

    def reply(self) -> Reply:
        refused = self.refusal is not None
        if refused or (self.cut and not self.calls):
            self.new_paragraph()
            self.write(f"[The provider stopped this reply: {self.refusal or 'it reached the output limit'}]")
        # Blank arguments would run as none, so those that the limit left blank are made not to parse.
        calls = [RequestedCall(call.name, call.arguments.strip() or ("{" if self.cut else "")) for call in self.calls]
        return Reply(
            text=self.written(),
            calls=() if refused else calls,
            thinking=self.written(thinking=True),
            reasoning=None if refused else self.reasoning(),
            usage=self.usage,
            is_whole=not (refused or self.cut or self.declined),
            was_filtered=refused or self.declined,
        )


def count(counts: Mapping[str, Any] | None, name: str) -> int:
    """A token count from a provider's usage, where any may be missing or null."""
    value = (counts or {}).get(name)
    return max(value, 0) if isinstance(value, int) else 0


def layout(parts: list[Json]) -> list[Json] | None:
    """A reply's order, to be stored: `{"keep": data}`, `{"text": words}` and `{"call": True}`, with any other keys.

    The message itself has the calls, and the text too unless that came in several parts.
    """
    parts = [part for part in parts if "text" not in part or part["text"].strip()]
    while parts and "keep" in parts[-1]:  # Providers refuse reasoning that led to nothing.
        parts.pop()
    if not any("keep" in part or "phase" in part for part in parts):
        return None
    several = sum("text" in part for part in parts) > 1
    return [clean(part if several or "text" not in part else {**part, "text": ""}) for part in parts]


def in_order(message: ModelMessage, parts: list[Json] | None) -> Iterator[tuple[str | Call | Json, Json]]:
    """Each text, call and piece of reasoning of an assistant message, with its part of the `layout`."""
    parts = parts if isinstance(parts, list) else []  # The same name may once have stood for another API.
    calls = iter(message.calls)
    unplaced = "" if any("text" in part for part in parts) else message.text
    for part in parts:
        if "keep" in part:
            yield part["keep"], part
        elif "text" in part and (text := part["text"] or message.text).strip():
            yield text, part
        elif "call" in part and (call := next(calls, None)):
            yield call, part
    if unplaced.strip():
        yield unplaced, {}
    yield from ((call, {}) for call in calls)
