"""A thread's messages as lines. A `Transcript` is given them in order."""

import json
from collections.abc import Iterator

from infinity_daemon.client.types import Call, Message
from infinity_daemon.frontends.cli.terminal import Line, Span, Style, clip, columns, split_lines
from infinity_daemon.frontends.cli.words import count, moment

DIFF_LINES = 40
_DIFF_STYLES: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}
_SOURCES = {"child": "from a child", "parent": "from the parent"}
SPEAKERS: dict[str, Span] = {
    "user": ("You", "cyan"),
    "assistant": ("Agent", "green"),
    "event": ("Event", "yellow"),
    "summary": ("Summary of the messages so far", "yellow"),
}


class Transcript:
    """Calls and results take a line each, clipped to `width`. With no width, they are given in full.

    What a tool wrote for people to read, such as a URL or a secret, is always given in full.
    """

    def __init__(self, width: int | None) -> None:
        self.width = width
        self._tools: dict[str, str] = {}
        self._speaker: Span | None = None

    def entry(self, message: Message, now: float) -> Iterator[Line]:
        """The message as part of a history: who spoke and when, its number, their words, then the activity."""
        role = message["role"]
        words = _indented(message["text"], 2, "") if role not in ("tool", "event") and message["text"].strip() else []
        if self.width is None and (thinking := message.get("thinking")):
            words[:0] = _indented(thinking, 2, "dim")
        if (speaker := SPEAKERS.get(role)) and (words or speaker != self._speaker):
            self._speaker = speaker
            yield []
            yield [speaker, (f"  {moment(message['at'], now)}  #{message['seq']}", "dim")]
        yield from words
        if role == "user":
            yield from image_lines(message)
        elif role != "summary":
            yield from self.activity(message)

    def activity(self, message: Message) -> Iterator[Line]:
        """What the message says of tools: calls, results and events."""
        match message["role"]:
            case "assistant":
                for call in message.get("calls", ()):
                    self._tools[call["id"]] = call["name"]
                    yield self._headline(("→", "cyan"), call["name"], _arguments(call))
            case "tool":
                mark: Span = ("✗", "red") if message.get("error") else ("←", "green")
                yield from self._output(mark, self._tools.pop(message.get("call", ""), "result"), message)
            case "event":
                name = _SOURCES.get(message.get("source", ""), message.get("tool", "event"))
                yield from self._output(("✗", "red") if message.get("error") else ("•", "yellow"), name, message)
            case "summary":
                yield [("  Compacted the earlier messages into a summary.", "dim")]

    def _output(self, mark: Span, name: str, message: Message) -> Iterator[Line]:
        for_people, patch = displayed(message)
        text = message["text"] if for_people is None else for_people
        first, *rest = split_lines(text)
        if self.width is not None and (for_people is None or patch):
            more = f" (+{count(len(rest), 'line')})" if rest else ""
            yield self._headline(mark, name, first and f": {first.strip()}", more)
        elif rest or self._clip(first, 6 + columns(name)) != first:
            yield self._headline(mark, name, "")
            yield from _indented(text, 4, "dim")
        else:
            yield self._headline(mark, name, first and f": {first}")
        if patch:
            yield from self._diff(split_lines(patch))
        yield from image_lines(message)

    def _diff(self, lines: list[str]) -> Iterator[Line]:
        # The headline has named the file.
        lines = lines[next((index for index, line in enumerate(lines) if line.startswith("@@")), 0) :]
        shown = lines if self.width is None else lines[:DIFF_LINES]
        for line in shown:
            yield ["    ", (self._clip(line, 4), _DIFF_STYLES.get(line[:1], "dim"))]
        if hidden := len(lines) - len(shown):
            yield [(f"    (+{count(hidden, 'line')})", "dim")]

    def _headline(self, mark: Span, name: str, detail: str, more: str = "") -> Line:
        name = self._clip(name, 4)
        detail = self._clip(detail, 4 + columns(name) + len(more))
        return ["  ", mark, " ", name, (detail + more, "dim")]

    def _clip(self, text: str, used: int) -> str:
        return text if self.width is None else clip(text, max(self.width - used, 0))


def _indented(text: str, indent: int, style: Style) -> list[Line]:
    return [[" " * indent, (line, style)] if line else [] for line in split_lines(text)]


def _arguments(call: Call) -> str:
    return "".join(f" {name}={json.dumps(value, ensure_ascii=False)}" for name, value in call["arguments"].items())


def displayed(message: Message) -> tuple[str | None, str]:
    """The text and the patch of the first `display` segment that a terminal can draw. Tools may send anything here."""
    for segment in message.get("display", ()):
        match segment:
            case {"type": "text", "content": str(text)}:
                return text, ""
            case {"type": "diff", "content": {"path": str(path), "patch": str(patch)}}:
                return path, patch
    return None, ""


def image_lines(message: Message) -> Iterator[Line]:
    for image in message.get("images", ()):
        yield [(f"    [{image['media_type']} {image.get('file', '')}]", "dim")]
