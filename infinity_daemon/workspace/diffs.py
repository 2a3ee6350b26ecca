"""`diff_display`: the unified diff that people are shown for a write."""

import difflib
import re

from infinity_daemon.core.values import clip

MAX_DIFF_LINES = 5000
MAX_DIFF_CHARACTERS = 100_000
CONTEXT_LINES = 3


def diff_display(shown_path: str, old_text: str, new_text: str) -> tuple[object, ...]:
    """Return a result's `display` for this change. It is empty if there is no change, or too large a one."""
    old_lines = _split_lines(old_text)
    new_lines = _split_lines(new_text)

    # difflib can take quadratic time, so it gets only the stretch that changed.
    skipped = max(_count_same_lines(old_lines, new_lines) - CONTEXT_LINES, 0)
    old_lines = old_lines[skipped:]
    new_lines = new_lines[skipped:]
    same_at_end = _count_same_lines(old_lines[::-1], new_lines[::-1]) - 2 * CONTEXT_LINES
    if same_at_end > 0:
        old_lines = old_lines[:-same_at_end]
        new_lines = new_lines[:-same_at_end]
    if old_lines == new_lines or min(len(old_lines), len(new_lines)) > MAX_DIFF_LINES:
        return ()

    patch_lines = []
    for line in difflib.unified_diff(old_lines, new_lines, f"a/{shown_path}", f"b/{shown_path}", n=CONTEXT_LINES):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line)
        if not line.endswith("\n"):
            line += "\n\\ No newline at end of file\n"
        patch_lines.append(line)
    patch = clip("".join(patch_lines), MAX_DIFF_CHARACTERS)
    return ({"type": "diff", "content": {"path": shown_path, "patch": patch}},)


def _split_lines(text: str) -> list[str]:
    # Not str.splitlines, which also splits at form feeds and other characters that git does not.
    return re.findall(r".*\n|.+", text)


def _count_same_lines(one: list[str], other: list[str]) -> int:
    """Return the number of lines at the start that are the same in both."""
    count = 0
    for line, other_line in zip(one, other, strict=False):
        if line != other_line:
            break
        count += 1
    return count
