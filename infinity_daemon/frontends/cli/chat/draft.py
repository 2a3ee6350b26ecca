"""A reply that is being written, as Markdown. Start at `Draft`."""

from typing import NamedTuple

from markdown_it.token import Token

from infinity_daemon.frontends.cli.chat.markdown import PARSER, render
from infinity_daemon.frontends.cli.terminal import Line, escape

LONG = 2_500
"""A block of more characters is cut where that does not show: between lines of code, or items of a list."""
LONGEST = 8_000
"""A block of more characters is cut in any case."""
LINE_WEIGHT = 30
"""Drawing a line costs about as much as drawing this many characters."""
_HEAD_LINES = {"fence": 1, "table_open": 2}


class Cut(NamedTuple):
    final: str
    rest: str
    in_block: bool


class Draft:
    """Keeps only the text whose look may still change, so the work for a piece does not grow with the reply."""

    def __init__(self, has_color: bool = True) -> None:
        self._has_color = has_color
        self._source = ""
        self._has_begun = self._has_gap = False
        self._preview: tuple[str, int, list[Line]] = ("", 0, [])

    def add(self, text: str) -> None:
        self._source += text

    def settle(self, width: int) -> list[Line]:
        """The lines that have become final. Each is returned once."""
        lines: list[Line] = []
        while (self._source, width) != self._preview[:2] and (cut := _cut(self._source)):
            lines += (final := self._render(cut.final, width))
            self._has_begun = self._has_begun or bool(final)
            self._has_gap = self._has_begun and not cut.in_block
            self._source = cut.rest
        return lines

    def preview(self, width: int) -> list[Line]:
        """The lines after those, as they would be if the reply ended here."""
        if (self._source, width) != self._preview[:2]:
            self._preview = self._source, width, self._render(self._source, width)
        return self._preview[2]

    def _render(self, source: str, width: int) -> list[Line]:
        lines = render(source, width, self._has_color) if source else []
        return [[], *lines] if lines and self._has_gap else lines


def _cut(source: str) -> Cut | None:
    whole, newline, partial = source.rpartition("\n")
    lines = escape(whole + newline).split("\n")[:-1]
    tokens = PARSER.parse(_text(lines))
    blocks = [(token, token.map[0], token.map[1]) for token in tokens if token.map and token.level == 0]

    def before(row: int, head: str = "", in_block: bool = False) -> Cut:
        return Cut(_text(lines[:row]), head + _text(lines[row:]) + partial, in_block)

    if len(blocks) > 1:
        return before(blocks[-1][1])
    if blocks and _has_ended(blocks[0][0], blocks[0][1], blocks[0][2], len(lines)):
        return before(len(lines))
    size = len(source) + LINE_WEIGHT * len(lines)
    if size <= LONG:
        return None

    head = ""
    for block, start, _ in blocks:
        body = start + _HEAD_LINES.get(block.type, 0)
        head = _text(lines[start:body])
        items = [token.map[0] for token in tokens if token.map and token.type == "list_item_open" and token.level == 1]
        row = len(lines) - 1 if block.type == "fence" else max(items, default=0)
        if row > body:
            return before(row, head, in_block=True)
    if size <= LONGEST:
        return None
    middle = len(source) // 2
    at = source.rfind("\n", middle) + 1 or source.rfind(" ", middle) + 1 or len(source)
    return Cut(source[:at], (head if len(head) < middle else "") + source[at:], in_block=True)


def _has_ended(block: Token, start: int, end: int, lines: int) -> bool:
    if block.type == "fence":
        return block.content.count("\n") < end - start - 1
    return end < lines and block.type not in ("bullet_list_open", "ordered_list_open", "code_block")


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
