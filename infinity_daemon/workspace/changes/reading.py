"""Recorded changes as people and models read them: one for each file, with its diff."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Literal

from infinity_daemon.core.values import clean
from infinity_daemon.workspace.changes.applying import Series, in_series, net_change
from infinity_daemon.workspace.changes.store import ChangeStore
from infinity_daemon.workspace.changes.values import Change, is_folder
from infinity_daemon.workspace.diffs import patch_of

MAX_DIFFED_BYTES = 2**20
What = Literal["added", "changed", "deleted", "moved"]


def what_happened(change: Change) -> What:
    if change.origin is not None:
        return "moved"
    if change.before is None:
        return "added"
    return "deleted" if change.after is None else "changed"


def shown_path(change: Change) -> str:
    slash = "/" if is_folder(change.after or change.before) else ""
    return f"{clean(change.path)}{slash}"


def describe(change: Change) -> str:
    """Return a change as one line."""
    if change.origin is not None:
        return f"moved {clean(change.origin)} to {shown_path(change)}"
    return f"{what_happened(change)} {shown_path(change)}"


def describe_some(changes: Sequence[Change], limit: int) -> str:
    lines = [f"- {describe(change)}" for change in changes[:limit]]
    if len(changes) > limit:
        lines.append(f"- and {len(changes) - limit:,} more")
    return "\n".join(lines)


def worth_showing(changes: Iterable[Change]) -> list[Series]:
    """Return changes by file, oldest first, less those that cancel out and the folders that their files imply."""
    changes = list(changes)
    parents = {str(parent) for change in changes for path in change.paths for parent in PurePath(path).parents}
    shown = []
    for is_undone in (False, True):
        for series in in_series(change for change in changes if change.is_undone == is_undone):
            net = net_change(series)
            is_implied = net.path in parents and net.origin is None and None in (net.before, net.after)
            if (net.gap or net.before != net.after) and not (is_implied and is_folder(net.before or net.after)):
                shown.append(series)
    return sorted(shown, key=lambda series: series[-1].id)


def patch_for(store: ChangeStore, change: Change) -> str:
    """Return a change's unified diff. It is empty for a move, and for what is binary, large or not copied."""
    versions = (change.before, change.after)
    if change.gap or change.origin is not None or max(map(store.size_of, versions)) > MAX_DIFFED_BYTES:
        return ""
    with suppress(UnicodeDecodeError, OSError):
        old_text, new_text = (store.content(version).decode() for version in versions)
        if "\0" not in old_text and "\0" not in new_text:
            return patch_of(clean(change.path), old_text, new_text)
    return ""
