"""`Transcript`: a thread's messages as lines."""

import json
from collections.abc import Iterator

from infinity_daemon.client.types import Call, Message
from infinity_daemon.frontends.cli.terminal import Line, Span, Style, clip, dim_line, display_width, split_lines
from infinity_daemon.frontends.cli.tool_output import display_of
from infinity_daemon.frontends.job_messages import is_notice, notice_title, trigger_said_back
from infinity_daemon.frontends.wording import count, local_time

SHOWN_DIFF_LINES = 40
DIFF_STYLES: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}
EVENT_NAMES_BY_SOURCE = {"child": "from a child", "parent": "from the parent"}
SPEAKERS_BY_ROLE: dict[str, Span] = {
    "user": ("You", "cyan"),
    "assistant": ("Agent", "green"),
    "event": ("Event", "yellow"),
    "summary": ("Summary of the messages so far", "yellow"),
}
CALL_MARK: Span = ("→", "cyan")
RESULT_MARK: Span = ("←", "green")
EVENT_MARK: Span = ("•", "yellow")
ERROR_MARK: Span = ("✗", "red")
SPEECH_INDENT = "  "
DETAIL_INDENT = "    "
"""The indent of what stands below a headline. The headline's own indent and mark are as wide."""


class Transcript:
    """Turns a thread's messages into lines. It must be given them in order.

    Calls and results take a line each, clipped to `width`. With no width, they are given in full. What a tool wrote
    for people to read, such as a URL or a secret, is always given in full.
    """

    def __init__(self, width: int | None) -> None:
        self.width = width
        self._tool_names_by_call: dict[str, str] = {}
        self._last_speaker: Span | None = None

    def history_lines(self, message: Message, now: float) -> Iterator[Line]:
        """Yield a message as part of a history: who spoke and when, its number, their words, and then its activity."""
        role = message["role"]
        speech = self._speech_lines(message)
        speaker = SPEAKERS_BY_ROLE.get(role)
        if speaker and (speech or is_notice(message) or speaker != self._last_speaker):
            self._last_speaker = speaker
            yield []
            yield [speaker, (f"  {local_time(message['at'], now)}  #{message['seq']}", "dim")]
        yield from speech
        if role == "user":
            yield from image_lines(message)
        elif role != "summary":
            yield from self.activity_lines(message)

    def activity_lines(self, message: Message) -> Iterator[Line]:
        """Yield what a message shows beside speech: calls, a result, an event, or that there was a compaction."""
        match message["role"]:
            case "assistant":
                for call in message.get("calls", ()):
                    self._tool_names_by_call[call["id"]] = call["name"]
                    yield self._headline(CALL_MARK, call["name"], _describe_arguments(call))
                if message.get("interrupted"):
                    yield dim_line("  (You cut off this reply.)")
            case "tool":
                name = self._tool_names_by_call.pop(message.get("call", ""), "result")
                if trigger := trigger_said_back(name, message):
                    yield from _job_result_lines(name, trigger, message)
                else:
                    yield from self._output_lines(RESULT_MARK, name, message)
            case "event" if is_notice(message):
                yield from notice_lines(notice_title(message), message["text"])
            case "event":
                name = EVENT_NAMES_BY_SOURCE.get(message.get("source", ""), message.get("tool", "event"))
                yield from self._output_lines(EVENT_MARK, name, message)
            case "summary":
                yield dim_line("  Compacted the earlier messages into a summary.")

    def _speech_lines(self, message: Message) -> list[Line]:
        lines = []
        if self.width is None and message.get("thinking"):
            lines += _indented(message["thinking"], SPEECH_INDENT, "dim")
        if message["role"] not in ("tool", "event") and message["text"].strip():
            lines += _indented(message["text"], SPEECH_INDENT, "")
        return lines

    def _output_lines(self, mark: Span, name: str, message: Message) -> Iterator[Line]:
        """Yield a result or an event."""
        if message.get("error"):
            mark = ERROR_MARK
        display = display_of(message)
        text = display.text if display else message["text"]
        first_line, *other_lines = split_lines(text)
        is_for_people = display is not None and not display.patch
        fits_the_headline = not other_lines and self._clip(first_line, f"{DETAIL_INDENT}{name}: ") == first_line

        if self.width is not None and not is_for_people:
            detail = f": {first_line.strip()}" if first_line else ""
            omission = f" (+{count(len(other_lines), 'line')})" if other_lines else ""
            yield self._headline(mark, name, detail, omission)
        elif fits_the_headline:
            yield self._headline(mark, name, f": {first_line}" if first_line else "")
        else:
            yield self._headline(mark, name, "")
            yield from _indented(text, DETAIL_INDENT, "dim")
        if display and display.patch:
            yield from self.diff_lines(display.patch)
        yield from image_lines(message)

    def diff_lines(self, patch: str) -> Iterator[Line]:
        lines = split_lines(patch)
        first_hunk = next((index for index, line in enumerate(lines) if line.startswith("@@")), 0)
        lines = lines[first_hunk:]  # The headline has named the file.
        shown = lines if self.width is None else lines[:SHOWN_DIFF_LINES]
        for line in shown:
            yield [DETAIL_INDENT, (self._clip(line, DETAIL_INDENT), DIFF_STYLES.get(line[:1], "dim"))]
        if len(shown) < len(lines):
            yield dim_line(f"{DETAIL_INDENT}(+{count(len(lines) - len(shown), 'line')})")

    def _headline(self, mark: Span, name: str, detail: str, omission: str = "") -> Line:
        name = self._clip(name, DETAIL_INDENT)
        detail = self._clip(detail, DETAIL_INDENT + name + omission)
        return ["  ", mark, " ", name, (detail + omission, "dim")]

    def _clip(self, text: str, beside: str) -> str:
        """Return as much of a text as fits on one line with `beside`."""
        if self.width is None:
            return text
        return clip(text, max(self.width - display_width(beside), 0))


def notice_lines(title: str, text: str) -> list[Line]:
    """Return something that the user has been told, whole."""
    return [["  ", EVENT_MARK, " ", (title, "yellow")], *_indented(text, DETAIL_INDENT, "")]


def _job_result_lines(tool_name: str, trigger: str, result: Message) -> list[Line]:
    """Return the result of a tool that has made or changed a job. A slip in its trigger has to be seen."""
    display = display_of(result)
    details = display.text if display else result["text"].partition("\n")[2]
    lines: list[Line] = [["  ", RESULT_MARK, " ", tool_name, ": ", (trigger, "bold")]]
    if details:
        lines += _indented(details, DETAIL_INDENT, "dim")
    return lines


def image_lines(message: Message) -> Iterator[Line]:
    """Yield a line that names each of a message's images."""
    for image in message.get("images", ()):
        yield dim_line(f"{DETAIL_INDENT}[{image['media_type']} {image.get('file', '')}]")


def _indented(text: str, indent: str, style: Style) -> list[Line]:
    return [[indent, (line, style)] if line else [] for line in split_lines(text)]


def _describe_arguments(call: Call) -> str:
    return "".join(f" {name}={json.dumps(value, ensure_ascii=False)}" for name, value in call["arguments"].items())
