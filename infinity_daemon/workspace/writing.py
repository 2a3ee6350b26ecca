"""`write_file` and `edit_file`. A file is replaced whole or not at all, and keeps its mode, line ends and BOM."""

import difflib
import os
import re
import stat
import threading
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import clip
from infinity_daemon.tools.base import ToolError, new_id
from infinity_daemon.workspace.access import Place, parent_of, reach
from infinity_daemon.workspace.policy import Boundary

BOM = "\ufeff"
MAX_EDIT_BYTES = 16 * 2**20
MAX_DIFF_LINES = 5000
MAX_DIFF_CHARACTERS = 100_000
DIFF_CONTEXT_LINES = 3

_one_at_a_time = threading.Lock()  # The calls of one reply run at once, and often change the same file.


def write_file(boundary: Boundary, path: str, content: str, approved_path: str = "") -> ToolResult:
    """Create a file, or replace all of it."""
    if path.endswith("/"):
        raise ToolError("That path names a folder. Add the file's name.")
    with _one_at_a_time, reach(boundary, path, approved_path, writing=True) as place:
        try:
            old, whole = _read(place)
        except FileNotFoundError:
            old, whole = "", True
        new = BOM * old.startswith(BOM) + _with_line_ends_of(old, content.removeprefix(BOM)) if old else content
        size = _replace(place, new)
    display = _diff(place, old, new) if whole and "\0" not in old else ()
    return ToolResult(text=f"Wrote {size} bytes to {place.shown}.", display=display)


def edit_file(
    boundary: Boundary,
    path: str,
    old_text: Annotated[str, Field(min_length=1)],
    new_text: str,
    replace_all: bool = False,
    approved_path: str = "",
) -> ToolResult:
    """Replace exact text in a file."""
    with _one_at_a_time, reach(boundary, path, approved_path, writing=True) as place:
        old, whole = _read(place)
        if not whole or "\0" in old:
            raise ToolError(f"{place.shown} is not a text file of at most {MAX_EDIT_BYTES // 2**20} MiB.")
        wanted = r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old_text)))
        replacement = _with_line_ends_of(old, new_text)
        new, count = re.subn(wanted, lambda _: replacement, old, count=0 if replace_all else 2)
        if count == 0:
            raise ToolError(f"old_text is not in {place.shown}. Read the file and copy it exactly, with its spaces.")
        if count > 1 and not replace_all:
            raise ToolError(f"old_text is in {place.shown} more than once. Give more of it, or set replace_all.")
        _replace(place, new)
    text = f"Edited {place.shown}{f' in {count} places' if count > 1 else ''}."
    return ToolResult(text=text, display=_diff(place, old, new))


def _read(place: Place) -> tuple[str, bool]:
    """The text, in which bytes that are not UTF-8 survive, and whether that is all of it."""
    with place.open() as file:
        return file.read(MAX_EDIT_BYTES).decode(errors="surrogateescape"), not file.read(1)


def _with_line_ends_of(old: str, text: str) -> str:
    if "\n" not in old:
        return text
    return text.replace("\r\n", "\n").replace("\n", "\r\n" if 2 * old.count("\r\n") > old.count("\n") else "\n")


def _replace(place: Place, text: str) -> int:
    with parent_of(place.real, create=True) as (parent, name):
        try:
            before = os.lstat(name, dir_fd=parent)
        except FileNotFoundError:
            before = None
        if before and not before.st_mode & 0o222:
            raise ToolError(f"{place.shown} is marked read-only.")
        draft = f".{new_id()}.tmp"
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if before else 0o666, dir_fd=parent)
        try:
            with open(descriptor, "wb") as file:
                size = file.write(text.encode(errors="surrogateescape"))
                file.flush()
                if before:
                    with suppress(PermissionError):
                        os.fchown(descriptor, before.st_uid, before.st_gid)
                    os.fchmod(descriptor, stat.S_IMODE(before.st_mode))
                os.fsync(descriptor)
            os.replace(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            os.unlink(draft, dir_fd=parent)
            raise
        folder = os.open(".", os.O_RDONLY, dir_fd=parent)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return size


def _diff(place: Place, old: str, new: str) -> tuple[object, ...]:
    """A unified diff to display, unless the change is too large for one."""
    before, after = (re.findall(r".*\n|.+", text) for text in (old, new))
    # difflib can take quadratic time, so it gets only the stretch that changed.
    start = max(_same_lines(before, after) - DIFF_CONTEXT_LINES, 0)
    before, after = before[start:], after[start:]
    if (end := _same_lines(before[::-1], after[::-1]) - 2 * DIFF_CONTEXT_LINES) > 0:
        before, after = before[:-end], after[:-end]
    if before == after or min(len(before), len(after)) > MAX_DIFF_LINES:
        return ()
    lines = []
    for line in difflib.unified_diff(before, after, f"a/{place.shown}", f"b/{place.shown}", n=DIFF_CONTEXT_LINES):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return ({"type": "diff", "content": {"path": place.shown, "patch": clip("".join(lines), MAX_DIFF_CHARACTERS)}},)


def _same_lines(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))
