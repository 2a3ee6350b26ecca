"""All output goes through a `Console`, which escapes it. Other modules describe lines, and never print."""

import io
import json
import os
import sys
from codecs import iterdecode
from collections.abc import Iterable, Sequence

from infinity_daemon.frontends.cli.exits import Exit

Style = str
"""Names from `COLORS` and `EFFECTS`, with spaces between them."""
Span = tuple[str, Style]
Line = Sequence[str | Span]

COLORS = {"red": 31, "green": 32, "yellow": 33, "blue": 94, "magenta": 35, "cyan": 36}
EFFECTS = {"bold": 1, "dim": 2, "italic": 3, "underline": 4, "strike": 9}
_CODES = {name: str(code) for name, code in (COLORS | EFFECTS).items()}
_CONTROLS = (*range(0x20), *range(0x7F, 0xA0))
_BIDI_AND_BREAKS = (0x061C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*_CONTROLS, *_BIDI_AND_BREAKS) if chr(code) not in "\n\t"}


def escape(text: str) -> str:
    """Spell out whatever could move the cursor, command the terminal or reorder text. Line ends and tabs stay."""
    return text.replace("\r\n", "\n").translate(_ESCAPES)


def split_lines(text: str) -> list[str]:
    """At least one line. Unlike `str.splitlines`, this leaves a lone CR or a U+2028 in place to be spelled out."""
    return text.replace("\r\n", "\n").strip("\n").split("\n")


def columns(text: str) -> int:
    if text.isascii():
        return len(text)
    from unicodedata import category, east_asian_width

    return sum(0 if category(c) in ("Mn", "Me", "Cf") else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def clip(text: str, width: int) -> str:
    """`text` as one line that takes at most `width` columns once it is escaped."""
    shown = escape(text[: 4 * width + 1]).replace("\n", " ").expandtabs(4)
    if columns(shown) <= width:
        return shown
    used = 0
    for end, character in enumerate(shown):
        used += columns(character)
        if used >= width:
            return shown[:end] + "…" * min(width, 1)
    return shown


class Console:
    def __init__(self, stream: object) -> None:
        # A stream is None if the command was started with it closed.
        self._stream = stream if isinstance(stream, io.TextIOWrapper) else io.TextIOWrapper(io.BytesIO())
        self._stream.reconfigure(errors="backslashreplace")
        self.is_terminal = self._stream.isatty()
        self.can_redraw = self.is_terminal and os.environ.get("TERM") != "dumb"
        self.has_color = self.can_redraw and not os.environ.get("NO_COLOR")

    @property
    def width(self) -> int | None:
        return (os.get_terminal_size(self._stream.fileno()).columns or 80) if self.is_terminal else None

    def write(self, *parts: str | Span) -> None:
        self._emit(self._draw(parts))

    def line(self, *parts: str | Span) -> None:
        self.lines([parts])

    def lines(self, lines: Iterable[Line]) -> None:
        self._emit("".join(f"{self._draw(line)}\n" for line in lines))

    def json(self, value: object, one_line: bool = False) -> None:
        self._emit(json.dumps(value, indent=2 if self.is_terminal and not one_line else None) + "\n")

    def data(self, pieces: Iterable[bytes]) -> None:
        """The exact bytes, unless they would reach a terminal."""
        for piece in iterdecode(pieces, "utf-8", "replace") if self.is_terminal else pieces:
            self._emit(escape(piece) if isinstance(piece, str) else piece)

    def erase_line(self) -> None:
        self._emit("\r\x1b[K")

    def _draw(self, line: Line) -> str:
        return "".join(self._paint(part, "") if isinstance(part, str) else self._paint(*part) for part in line)

    def _paint(self, text: str, style: Style) -> str:
        text = escape(text)
        if not (style and text and self.has_color):
            return text
        return f"\x1b[{';'.join(map(_CODES.__getitem__, style.split()))}m{text}\x1b[0m"

    def _emit(self, text: str | bytes) -> None:
        try:
            if isinstance(text, str):
                self._stream.write(text)
            else:
                self._stream.buffer.write(text)
            self._stream.flush()
        except OSError as error:
            # Python flushes once more as it exits, and would print the same failure.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            if isinstance(error, BrokenPipeError):
                raise SystemExit(Exit.BROKEN_PIPE) from None
            raise


out = Console(sys.stdout)
err = Console(sys.stderr)


def can_chat() -> bool:
    return out.can_redraw and os.isatty(0)


def complain(message: str) -> None:
    err.line(("error: ", "red"), message)


def warning(message: str) -> Line:
    return [("warning: ", "yellow"), message]
