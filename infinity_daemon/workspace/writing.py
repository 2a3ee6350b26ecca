"""`write_file` and `edit_file`. Neither changes a file that has changed since the calling thread read it."""

import re
import threading
from typing import Annotated

from pydantic import Field

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.tools.base import ToolContext, ToolError
from infinity_daemon.workspace.access import CheckedPath, reach
from infinity_daemon.workspace.diffs import diff_display
from infinity_daemon.workspace.policy import Boundary
from infinity_daemon.workspace.replacing import StoredFile, check_replaceable, load_file, replace_file
from infinity_daemon.workspace.seen_versions import SeenVersions, Viewer, version_of
from infinity_daemon.workspace.text import decode_text, in_format_of, with_line_ends_of

_one_at_a_time = threading.Lock()  # The calls of one reply run at once, and often change the same file.


def write_file(
    boundary: Boundary,
    seen: SeenVersions,
    call: ToolContext,
    path: str,
    content: str,
    approved_path: str = "",
    children_spawned: int = 0,
) -> ToolResult:
    """Create a file, or replace all of one that you have read."""
    if path.endswith("/"):
        raise ToolError("That path names a folder. Add the file's name.")
    viewer = Viewer(call.thread_id, children_spawned)
    with _one_at_a_time, reach(boundary, path, approved_path, writing=True) as target:
        try:
            old = load_file(target)
        except FileNotFoundError:
            old = None
        old_text = _text_to_replace(target, old, content)
        new_text = in_format_of(old_text, content)
        new_content = new_text.encode()
        if old is None:
            replace_file(target, new_content, old)
        elif new_content != old.content:  # If they are the same, this call may be a repeat after a crash.
            check_replaceable(target, old)
            was_read = _check_unchanged(target, old, seen.last_seen(viewer, target.real))
            if old.content and not was_read:
                raise ToolError(f"{target.shown} exists, and you have not read it. Read it before you replace it.")
            replace_file(target, new_content, old)
        seen.remember(viewer, target.real, version_of(new_content))
    summary = f"Wrote {len(new_content)} bytes to {target.shown}."
    return ToolResult(text=summary, display=diff_display(target.shown, old_text, new_text))


def _text_to_replace(target: CheckedPath, old: StoredFile | None, content: str) -> str:
    if old is None:
        return ""
    if old.content == content.encode():
        return content  # A repeat must succeed even if what it wrote has NUL characters.
    return decode_text(old.content, target.shown)


def edit_file(
    boundary: Boundary,
    seen: SeenVersions,
    call: ToolContext,
    path: str,
    old_text: Annotated[str, Field(min_length=1)],
    new_text: str,
    replace_all: bool = False,
    approved_path: str = "",
    children_spawned: int = 0,
) -> ToolResult:
    """Replace exact text in a file."""
    viewer = Viewer(call.thread_id, children_spawned)
    with _one_at_a_time, reach(boundary, path, approved_path, writing=True) as target:
        old = load_file(target)
        before = decode_text(old.content, target.shown)
        check_replaceable(target, old)
        was_read = _check_unchanged(target, old, seen.last_seen(viewer, target.real))

        after, count = _substitute(before, old_text, new_text, replace_all)
        if count == 0:
            raise ToolError(f"old_text is not in {target.shown}. Read the file and copy it exactly, with its spaces.")
        if count > 1 and not replace_all:
            raise ToolError(f"old_text is in {target.shown} more than once. Give more of it, or set replace_all.")
        new_content = after.encode()
        replace_file(target, new_content, old)
        # An edit needs no read, since old_text shows that the thread knows that part. But it does not know the rest.
        if was_read:
            seen.remember(viewer, target.real, version_of(new_content))
    summary = f"Edited {target.shown}."
    if count > 1:
        summary = f"Edited {target.shown} in {count} places."
    return ToolResult(text=summary, display=diff_display(target.shown, before, after))


def _check_unchanged(target: CheckedPath, file: StoredFile, seen_version: str | None) -> bool:
    """Return whether the thread has read the file. Raises ToolError if the file has changed since."""
    if seen_version is None:
        return False
    if seen_version != version_of(file.content):
        raise ToolError(
            f"{target.shown} has changed since you read it, so nothing was written. "
            "Read it again, and keep those changes."
        )
    return True


def _substitute(text: str, old_part: str, new_part: str, replace_all: bool) -> tuple[str, int]:
    """Return the changed text, and the number of places. The old part matches with either kind of line end."""
    old_lines = re.split(r"\r?\n", old_part)
    pattern = r"\r?\n".join(map(re.escape, old_lines))
    replacement = with_line_ends_of(text, new_part)
    max_count = 0 if replace_all else 2  # A second place is enough to show that the part is ambiguous.
    return re.subn(pattern, lambda _: replacement, text, count=max_count)
