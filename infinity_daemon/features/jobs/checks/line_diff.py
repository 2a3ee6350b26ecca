"""`changed_lines`: the difference between two texts. It can take very long, and so runs in a child process."""

import difflib
import re
from itertools import islice

CONTEXT_LINES = 3
LONGEST_LINE = 1_000
# A piece ends at a punctuation mark where there is one, so that an insertion does not shift all later pieces.
_PIECE = re.compile(rf".{{1,{LONGEST_LINE}}}?(?:[.,;>](?!\d)|$)|.{{{LONGEST_LINE}}}")


def changed_lines(before: str, after: str) -> str:
    """Return the lines that have gone after a `-` and those that have come after a `+`, with a few around them."""
    old_lines = _lines_of(before)
    new_lines = _lines_of(after)
    # difflib takes quadratic time, so it is spared the ends that the two have in common.
    start = max(_common_length(old_lines, new_lines) - CONTEXT_LINES, 0)
    old_lines = old_lines[start:]
    new_lines = new_lines[start:]
    end = max(_common_length(old_lines[::-1], new_lines[::-1]) - 2 * CONTEXT_LINES, 0)
    old_lines = old_lines[: len(old_lines) - end]
    new_lines = new_lines[: len(new_lines) - end]

    lines = difflib.unified_diff(old_lines, new_lines, n=CONTEXT_LINES, lineterm="")
    # Its first three lines are headers, and its line numbers would mean nothing to a run.
    return "\n".join("…" if line.startswith("@@") else line for line in islice(lines, 3, None))


def _lines_of(text: str) -> list[str]:
    """Return a text's lines. A long one comes in pieces, or a change far into it would be cut from the event."""
    if not text:
        return []
    lines = []
    for line in text.split("\n"):
        if len(line) > LONGEST_LINE:
            lines += _PIECE.findall(line)
        else:
            lines.append(line)
    return lines


def _common_length(lines: list[str], other_lines: list[str]) -> int:
    for count, (line, other_line) in enumerate(zip(lines, other_lines, strict=False)):
        if line != other_line:
            return count
    return min(len(lines), len(other_lines))
