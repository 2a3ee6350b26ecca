"""`as_changes`: turns what a scan has found into moves and other changes, in an order in which they can be made."""

from collections.abc import Sequence
from pathlib import PurePath

from infinity_daemon.workspace.changes.snapshot import Difference
from infinity_daemon.workspace.changes.store import Entry
from infinity_daemon.workspace.changes.values import CACHE, Change, is_folder


def as_changes(differences: Sequence[Difference], sure_until: float) -> list[Change]:
    """Return the changes. Those that the file system dates after `sure_until` are doubtful."""
    moves = _find_moves(differences)
    origins = set(moves.values())
    changes = []
    for path, old, new, changed_at in differences:
        if path in origins or (moves and any(str(parent) in moves for parent in PurePath(path).parents)):
            continue
        before = old.version if old else None
        after = new.version if new else None
        is_doubtful = changed_at > sure_until
        if before and after and (path in moves or is_folder(before) != is_folder(after)):
            changes.append(Change(path, before, None, is_doubtful=is_doubtful))
            before = None
        changes.append(Change(path, before, after, moves.get(path), is_doubtful))
    return sorted((change for change in changes if change.gap != CACHE), key=_order)


def _find_moves(differences: Sequence[Difference]) -> dict[str, str]:
    """Return the origin of each path that has only been moved. A folder with a copy moves file by file."""
    gone = {_identity(old): path for path, old, new, _ in differences if old and not new and _moves_whole(old)}
    contents = {path: old.version for path, old, _, _ in differences if old}
    moves = {}
    for path, old, new, _ in differences:
        if new is None or (old and is_folder(old.version)) or _identity(new) not in gone:
            continue
        digests = {contents[gone[_identity(new)]].digest, new.version.digest} - {""}
        if len(digests) <= 1:
            moves[path] = gone.pop(_identity(new))
    return moves


def _moves_whole(entry: Entry) -> bool:
    return not is_folder(entry.version) or bool(entry.version.gap)


def _identity(entry: Entry) -> tuple[object, ...]:
    return entry.version.kind, entry.version.mode, entry.inode, entry.size, entry.modified_ns


def _order(change: Change) -> tuple[int, int, str]:
    """Sort so that each path is free when it is needed, and each folder is there while something is in it."""
    depth = change.path.count("/")
    if change.origin is not None:
        return 2, 0, change.path
    if change.after is None:
        return (3, -depth, change.path) if is_folder(change.before) else (0, 0, change.path)
    return (1, depth, change.path) if is_folder(change.after) else (4, 0, change.path)
