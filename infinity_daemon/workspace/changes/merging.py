"""`merge_texts`: puts two edits of one text together, line by line."""

from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from infinity_daemon.workspace.diffs import count_same_lines

MAX_LINES = 20_000
"""The most lines between an edit's first and last change. To compare more could take minutes."""


class _Hunk(NamedTuple):
    """The lines that take the place of a stretch of the original."""

    start: int
    end: int
    lines: tuple[bytes, ...]


def merge_texts(original: bytes, one: bytes, other: bytes) -> bytes | None:
    """Return the original with both edits, or None if they touch the same lines or are not text."""
    if any(b"\0" in content for content in (original, one, other)):
        return None
    lines = original.splitlines(keepends=True)
    hunks = sorted({*_hunks(lines, one), *_hunks(lines, other)})
    for first, second in pairwise(hunks):
        if second.start < first.end or (first.start, first.end) == (second.start, second.end):
            return None
    merged: list[bytes] = []
    position = 0
    for hunk in hunks:
        merged += [*lines[position : hunk.start], *hunk.lines]
        position = hunk.end
    merged += lines[position:]
    if any(not line.endswith((b"\n", b"\r")) for line in merged[:-1]):
        return None  # A last line that has no end would run into the next.
    return b"".join(merged)


def _hunks(lines: list[bytes], edited: bytes) -> list[_Hunk]:
    new_lines = edited.splitlines(keepends=True)
    skipped = count_same_lines(lines, new_lines)
    same_at_end = count_same_lines(lines[skipped:][::-1], new_lines[skipped:][::-1])
    old = lines[skipped : len(lines) - same_at_end]
    new = new_lines[skipped : len(new_lines) - same_at_end]
    if max(len(old), len(new)) > MAX_LINES:
        return [_Hunk(skipped, skipped + len(old), tuple(new))]
    return [
        _Hunk(skipped + start, skipped + end, tuple(new[new_start:new_end]))
        for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]
