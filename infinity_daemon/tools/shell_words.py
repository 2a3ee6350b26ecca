"""`Word`: one word of a shell line, with its quotes taken off and what the shell would still expand marked.

A word's `code` is its text, except that each character on which the shell acts is replaced by a control character. So
`"a b"` and `a\\ b` have one code, and `'$HOME'` and `$HOME` have two. A line with control characters is never plain.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

STAR = "\x01"
QUESTION_MARK = "\x02"
BRACKET = "\x03"
TILDE = "\x04"
VARIABLE = "\x05"
"""Stands on both sides of a variable's name, as `QUOTED_VARIABLE` does within double quotes."""
QUOTED_VARIABLE = "\x06"
ASSIGNS = "\x07"
"""The `=` of an assignment in front of a program."""

_MARKS = str.maketrans("*?[~", STAR + QUESTION_MARK + BRACKET + TILDE)
_UNMARKS = str.maketrans(STAR + QUESTION_MARK + BRACKET + TILDE + ASSIGNS, "*?[~=")
_MARKED_VARIABLE = re.compile(rf"[{VARIABLE}{QUOTED_VARIABLE}](\w+)[{VARIABLE}{QUOTED_VARIABLE}]")
_VARIABLE = r"\$(?P<name>[A-Za-z_]\w*)|\$\{(?P<braced_name>[A-Za-z_]\w*)\}"
_PIECE = re.compile(
    rf"""'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*+)"|\\(?P<escaped>.)|{_VARIABLE}|(?P<bare>.)""",
    re.DOTALL | re.ASCII,
)
_PIECE_IN_DOUBLE_QUOTES = re.compile(
    rf"""\\(?P<escaped>[$`"\\\n])|{_VARIABLE}|(?P<expands>`|\$(?![ |)/]|\Z))|(?P<other>.)""", re.DOTALL | re.ASCII
)
_NOT_PLAIN_WHEN_BARE = " \t\n;&|<>()`$'\"\\"
_ASSIGNED_NAME = re.compile(r"[A-Za-z_]\w*\+?(?==)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Word:
    start: int
    end: int
    code: str
    places: tuple[int, ...]
    """The index in the whole command line of each character of `code`."""
    is_plain: bool
    """False if the shell would do more to it than take off quotes, and expand globs, `~` and named variables."""

    @property
    def text(self) -> str:
        """The word without its quotes, and with nothing expanded."""
        return _MARKED_VARIABLE.sub(r"$\1", self.code).translate(_UNMARKS)

    @property
    def is_assignment(self) -> bool:
        return ASSIGNS in self.code

    def value_before(self, place: int) -> str:
        """Return as much of the word as is written before that index of the line, with its variables filled in."""
        code = self.code[: sum(own_place < place for own_place in self.places)]
        return _MARKED_VARIABLE.sub(lambda found: os.environ.get(found[1], ""), code).translate(_UNMARKS)

    @property
    def value(self) -> str:
        return self.value_before(self.end)


def read_word(line: str, start: int, end: int, *, may_assign: bool) -> Word:
    """Read a stretch of a line that the parser takes for a word. It is not plain if the shell would split it."""
    code = ""
    places: list[int] = []
    is_plain = True
    for piece, place, is_piece_plain in _pieces(line, start, end):
        code += piece
        places += [place] * len(piece)
        is_plain &= is_piece_plain
    if may_assign and (name := _ASSIGNED_NAME.match(line, start, end)):
        code = name[0] + ASSIGNS + code[len(name[0]) + 1 :]
    return Word(start, end, code, tuple(places), is_plain)


def _pieces(line: str, start: int, end: int) -> Iterator[tuple[str, int, bool]]:
    """Yield the code of each character or variable, with its place and whether it is plain."""
    braces_may_expand = "," in line[start:end] or ".." in line[start:end] or "\\\n" in line[start:end]
    for piece in _PIECE.finditer(line, start, end):
        kind = piece.lastgroup or ""
        text = piece[kind]
        place = piece.start(kind)
        match kind:
            case "single":
                yield from ((character, index, True) for index, character in enumerate(text, place))
            case "double":
                yield from _pieces_in_double_quotes(line, place, piece.end(kind))
            case "escaped":
                yield _escaped(text, place)
            case "bare":
                is_special = text in _NOT_PLAIN_WHEN_BARE or (text == "{" and braces_may_expand)
                yield text.translate(_MARKS), place, not is_special
            case _:
                yield VARIABLE + text + VARIABLE, piece.start(), True


def _pieces_in_double_quotes(line: str, start: int, end: int) -> Iterator[tuple[str, int, bool]]:
    for piece in _PIECE_IN_DOUBLE_QUOTES.finditer(line, start, end):
        kind = piece.lastgroup or ""
        match kind:
            case "escaped":
                yield _escaped(piece[kind], piece.start(kind))
            case "expands" | "other":
                yield piece[kind], piece.start(), kind == "other"
            case _:
                yield QUOTED_VARIABLE + piece[kind] + QUOTED_VARIABLE, piece.start(), True


def _escaped(character: str, place: int) -> tuple[str, int, bool]:
    if character == "\n":
        return "", place, False  # The shell joins the lines first, which can make a name or an operator of two halves.
    return character, place, True
