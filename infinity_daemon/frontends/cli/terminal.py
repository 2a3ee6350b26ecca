"""`OutputStream`: all output goes through one, which escapes it. Other modules describe lines, and never print."""

import io
import json
import os
import sys
from codecs import iterdecode
from collections.abc import Iterable, Sequence

from infinity_daemon.frontends.cli.exits import Exit

Style = str
"""Names from `COLOR_CODES` and `ATTRIBUTE_CODES`, with spaces between them."""
Span = tuple[str, Style]
"""A text and its style."""
Line = Sequence[str | Span]

COLOR_CODES = {"red": 31, "green": 32, "yellow": 33, "blue": 94, "magenta": 35, "cyan": 36}
ATTRIBUTE_CODES = {"bold": 1, "dim": 2, "italic": 3, "underline": 4, "strike": 9}
STYLE_CODES = COLOR_CODES | ATTRIBUTE_CODES
ERASE_LINE = "\r\x1b[K"
RESET_STYLE = "\x1b[0m"
DEFAULT_WIDTH = 80
"""The width of a terminal that does not say what it has."""
PIPE_WIDTH = 160
"""The width to which tool activity is clipped where there is no terminal."""

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0))
_BIDI_AND_BREAKS = (0x061C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code)).strip("'") for code in (*_CONTROLS, *_BIDI_AND_BREAKS) if chr(code) not in "\n\t"}


def escape(text: str) -> str:
    """Spell out whatever could move the cursor, command the terminal or reorder text. Line ends and tabs stay."""
    return text.replace("\r\n", "\n").translate(_ESCAPES)


def split_lines(text: str) -> list[str]:
    """Return a text's lines, at least one. Unlike `str.splitlines`, this leaves a lone CR or U+2028 to be escaped."""
    return text.replace("\r\n", "\n").strip("\n").split("\n")


def display_width(text: str) -> int:
    """Return how many columns a text takes on a terminal."""
    if text.isascii():
        return len(text)
    from unicodedata import category, east_asian_width

    width = 0
    for character in text:
        if category(character) in ("Mn", "Me", "Cf"):
            continue  # Combining marks and format characters take no room.
        width += 2 if east_asian_width(character) in ("W", "F") else 1
    return width


def clip(text: str, width: int) -> str:
    """Return a text as one escaped line of at most `width` columns."""
    start = text[: 4 * width + 1]  # The text may be huge. This leaves room for characters that take no column.
    line = escape(start).replace("\n", " ").expandtabs(4)
    if display_width(line) <= width:
        return line
    if width <= 0:
        return ""
    end = 0
    used = 0
    for character in line:
        used += display_width(character)
        if used >= width:
            break
        end += 1
    return line[:end] + "…"


def as_span(part: str | Span) -> Span:
    """Return a part of a line as a span, with no style if it is plain text."""
    if isinstance(part, str):
        return part, ""
    return part


def error_line(message: str) -> Line:
    return [("error: ", "red"), message]


def warning_line(message: str) -> Line:
    return [("warning: ", "yellow"), message]


def dim_line(text: str) -> Line:
    return [(text, "dim")]


class OutputStream:
    """Standard output or standard error. Each write is flushed, and has colours only on a terminal."""

    def __init__(self, stream: object) -> None:
        if not isinstance(stream, io.TextIOWrapper):  # It is None if the command was started with it closed.
            stream = io.TextIOWrapper(io.BytesIO())
        stream.reconfigure(errors="backslashreplace")
        self._stream = stream
        self.is_terminal = stream.isatty()
        self.can_redraw = self.is_terminal and os.environ.get("TERM") != "dumb"
        self.has_color = self.can_redraw and not os.environ.get("NO_COLOR")

    @property
    def terminal_width(self) -> int | None:
        """The number of columns just now, or None if this is no terminal."""
        if not self.is_terminal:
            return None
        return os.get_terminal_size(self._stream.fileno()).columns or DEFAULT_WIDTH

    def write(self, *parts: str | Span) -> None:
        """Write text, with no line end."""
        self._write_text(self._render(parts))

    def line(self, *parts: str | Span) -> None:
        self.lines([parts])

    def lines(self, lines: Iterable[Line]) -> None:
        self._write_text("".join(f"{self._render(line)}\n" for line in lines))

    def json(self, value: object, one_line: bool = False) -> None:
        """Write a value as JSON, which is indented on a terminal."""
        indent = 2 if self.is_terminal and not one_line else None
        self._write_text(json.dumps(value, indent=indent) + "\n")

    def data(self, pieces: Iterable[bytes]) -> None:
        """Write bytes exactly as they are. A terminal gets them as escaped text."""
        if self.is_terminal:
            for text in iterdecode(pieces, "utf-8", "replace"):
                self.write(text)
        else:
            for piece in pieces:
                self._write_and_flush(piece)

    def erase_line(self) -> None:
        self._write_text(ERASE_LINE)

    def _render(self, line: Line) -> str:
        return "".join(self._render_span(*as_span(part)) for part in line)

    def _render_span(self, text: str, style: Style) -> str:
        text = escape(text)
        if not (style and text and self.has_color):
            return text
        codes = ";".join(str(STYLE_CODES[name]) for name in style.split())
        return f"\x1b[{codes}m{text}{RESET_STYLE}"

    def _write_text(self, rendered: str) -> None:
        """Write text that is safe already. A subclass may hold it back."""
        self._write_and_flush(rendered)

    def _write_and_flush(self, content: str | bytes) -> None:
        try:
            if isinstance(content, str):
                self._stream.write(content)
            else:
                self._stream.buffer.write(content)
            self._stream.flush()
        except OSError as error:
            # Python flushes once more as it exits, and would print the same failure.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise SystemExit(Exit.BROKEN_PIPE) from None
            raise


stdout = OutputStream(sys.stdout)
stderr = OutputStream(sys.stderr)


def warn(*messages: str) -> None:
    """Print each message as a warning, on standard error."""
    stderr.lines(map(warning_line, messages))


def can_chat() -> bool:
    """Return whether standard input and output are a terminal that the chat can draw on."""
    return stdout.can_redraw and os.isatty(0)
