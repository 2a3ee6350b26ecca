"""`MarkdownStream`: draws Markdown that comes in pieces."""

from typing import NamedTuple

from markdown_it.token import Token

from infinity_daemon.frontends.cli.chat.markdown import PARSER, render
from infinity_daemon.frontends.cli.terminal import Line, escape

LONG_BLOCK_SIZE = 2_500
"""A larger block is split where that does not show: between lines of code, or items of a list."""
LONGEST_BLOCK_SIZE = 8_000
"""A larger block is split in any case."""
LINE_SIZE = 30
"""What a line adds to a block's size, which counts characters. Drawing one costs about as much as this many do."""
HEADER_LINES_BY_BLOCK_TYPE = {"fence": 1, "table_open": 2}
"""The first lines of a block that its second part needs too, if it is split."""
BLOCK_TYPES_THAT_OUTLAST_BLANK_LINES = ("bullet_list_open", "ordered_list_open", "code_block")


class _Split(NamedTuple):
    final: str
    """The source whose look can no longer change."""
    remainder: str
    is_inside_block: bool


class _Block(NamedTuple):
    """A block at the top level, from the line `start` up to the line `end`."""

    token: Token
    start: int
    end: int

    @property
    def body_start(self) -> int:
        return self.start + HEADER_LINES_BY_BLOCK_TYPE.get(self.token.type, 0)


class _Preview(NamedTuple):
    source: str
    width: int
    lines: list[Line]


class MarkdownStream:
    """Keeps only the source whose look may still change, so the work for a piece does not grow with the whole."""

    def __init__(self, has_color: bool = True) -> None:
        self._has_color = has_color
        self._source = ""
        self._has_final_lines = False
        self._needs_blank_line = False
        """True if the source starts a new block, after one that has been drawn."""
        self._preview = _Preview("", 0, [])

    def add(self, piece: str) -> None:
        self._source += piece

    def take_final_lines(self, width: int) -> list[Line]:
        """Return the lines that have become final. Each is returned once."""
        if self._is_previewed(width):
            return []  # Nothing has come since the last frame.
        lines: list[Line] = []
        while split := _split_off_final(self._source):
            lines += self._render(split.final, width)
            if lines:
                self._has_final_lines = True
            self._needs_blank_line = self._has_final_lines and not split.is_inside_block
            self._source = split.remainder
        return lines

    def preview(self, width: int) -> list[Line]:
        """Return the lines after the final ones, as they would be if the text ended here."""
        if not self._is_previewed(width):
            self._preview = _Preview(self._source, width, self._render(self._source, width))
        return self._preview.lines

    def _is_previewed(self, width: int) -> bool:
        return self._preview.source == self._source and self._preview.width == width

    def _render(self, source: str, width: int) -> list[Line]:
        if not source:
            return []
        lines = render(source, width, self._has_color)
        if lines and self._needs_blank_line:
            return [[], *lines]
        return lines


def _split_off_final(source: str) -> _Split | None:
    """Split off a start of the source that can be drawn for good, if there is one."""
    # An unfinished line may yet turn out to be anything, so it is not parsed.
    whole_lines, line_end, unfinished_line = source.rpartition("\n")
    lines = escape(whole_lines + line_end).split("\n")[:-1]
    tokens = PARSER.parse(_join(lines))
    blocks = [_Block(token, token.map[0], token.map[1]) for token in tokens if token.map and token.level == 0]

    def split_before(row: int, header: str = "", is_inside_block: bool = False) -> _Split:
        return _Split(_join(lines[:row]), header + _join(lines[row:]) + unfinished_line, is_inside_block)

    if len(blocks) > 1:
        return split_before(blocks[-1].start)
    if blocks and _has_ended(blocks[0], len(lines)):
        return split_before(len(lines))
    size = len(source) + LINE_SIZE * len(lines)
    if size <= LONG_BLOCK_SIZE:
        return None

    header = ""
    if blocks:
        block = blocks[0]
        header = _join(lines[block.start : block.body_start])
        row = _last_seamless_row(block, tokens, len(lines))
        if row > block.body_start:
            return split_before(row, header, is_inside_block=True)
    if size <= LONGEST_BLOCK_SIZE:
        return None
    return _split_anywhere(source, header)


def _has_ended(block: _Block, line_count: int) -> bool:
    """Return whether no later line can add to a block."""
    if block.token.type == "fence":
        lines_after_opening = block.end - block.start - 1
        return block.token.content.count("\n") < lines_after_opening  # The one that is not code is the closing fence.
    return block.end < line_count and block.token.type not in BLOCK_TYPES_THAT_OUTLAST_BLANK_LINES


def _last_seamless_row(block: _Block, tokens: list[Token], line_count: int) -> int:
    """Return the last line before which a block can be split without that showing, or 0 if there is none."""
    if block.token.type == "fence":
        return line_count - 1
    items = [token for token in tokens if token.type == "list_item_open" and token.level == 1]
    return max((item.map[0] for item in items if item.map), default=0)


def _split_anywhere(source: str, header: str) -> _Split:
    """Split a block in its second half: at a line end, or else at a space, or else at its end."""
    middle = len(source) // 2
    position = len(source)
    for separator in ("\n", " "):
        if separator in source[middle:]:
            position = source.rindex(separator) + 1
            break
    if len(header) >= middle:
        header = ""  # With it, the remainder would be no shorter.
    return _Split(source[:position], header + source[position:], is_inside_block=True)


def _join(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
