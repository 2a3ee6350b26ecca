"""`diff_display`: the unified diff that people are shown for a write."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from infinity_daemon.core.values import clip
from infinity_daemon.errors import Unavailable
from infinity_daemon.processes.isolated import IsolatedFailure, run_isolated
from infinity_daemon.tools.function import call_without_blocking

MAX_DIFF_LINES = 5000
MAX_DIFF_CHARACTERS = 100_000
DIFF_SECONDS = 5
CONTEXT_LINES = 3
# difflib can take cubic time. Beyond these sizes it runs in a child process, where it slows no other session.
QUICK_CHARACTERS = 2_000_000
QUICK_LINE_PAIRS = 100_000


class _Stretch(NamedTuple):
    """The lines that have changed, with those around them."""

    skipped_lines: int
    old_lines: list[str]
    new_lines: list[str]


async def diff_display(shown_path: str, old_text: str, new_text: str) -> tuple[object, ...]:
    """Return a result's `display` for this change. It is empty if there is no change, or too large a one."""
    patch = await call_without_blocking(_patch_if_quick, shown_path, old_text, new_text)
    if patch is None:
        try:
            patch = await run_isolated(patch_of, shown_path, old_text, new_text, seconds=DIFF_SECONDS)
        except (IsolatedFailure, Unavailable):
            return ()
    if not patch:
        return ()
    return ({"type": "diff", "content": {"path": shown_path, "patch": patch}},)


def _patch_if_quick(shown_path: str, old_text: str, new_text: str) -> str | None:
    if len(old_text) + len(new_text) > QUICK_CHARACTERS:
        return None
    stretch = _changed_stretch(old_text, new_text)
    if len(stretch.old_lines) * len(stretch.new_lines) > QUICK_LINE_PAIRS:
        return None
    return _format_patch(shown_path, stretch)


def patch_of(shown_path: str, old_text: str, new_text: str) -> str:
    """Return a unified diff, which is empty if the change is too large. This can take seconds."""
    return _format_patch(shown_path, _changed_stretch(old_text, new_text))


def _changed_stretch(old_text: str, new_text: str) -> _Stretch:
    old_lines = _split_lines(old_text)
    new_lines = _split_lines(new_text)
    skipped = max(count_same_lines(old_lines, new_lines) - CONTEXT_LINES, 0)
    old_lines = old_lines[skipped:]
    new_lines = new_lines[skipped:]
    same_at_end = count_same_lines(old_lines[::-1], new_lines[::-1]) - 2 * CONTEXT_LINES
    if same_at_end > 0:
        old_lines = old_lines[:-same_at_end]
        new_lines = new_lines[:-same_at_end]
    return _Stretch(skipped, old_lines, new_lines)


def _format_patch(shown_path: str, stretch: _Stretch) -> str:
    skipped, old_lines, new_lines = stretch
    if min(len(old_lines), len(new_lines)) > MAX_DIFF_LINES:
        return ""
    patch_lines = []
    for line in difflib.unified_diff(old_lines, new_lines, f"a/{shown_path}", f"b/{shown_path}", n=CONTEXT_LINES):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line)
        if not line.endswith("\n"):
            line += "\n\\ No newline at end of file\n"
        patch_lines.append(line)
    return clip("".join(patch_lines), MAX_DIFF_CHARACTERS)


def _split_lines(text: str) -> list[str]:
    # Not str.splitlines, which also splits at form feeds and other characters that git does not.
    return re.findall(r".*\n|.+", text)


def count_same_lines(one: Sequence[object], other: Sequence[object]) -> int:
    """Return the number of lines at the start that are the same in both."""
    count = 0
    for line, other_line in zip(one, other, strict=False):
        if line != other_line:
            break
        count += 1
    return count
