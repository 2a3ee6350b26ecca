"""`Applying`: makes recorded changes in a folder that may have changed meanwhile.

An undo applies changes inverted, and a child's merge applies those of its copy. Both keep what others have done: they
merge where they can, and otherwise leave the file and say why.
"""

import errno
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace.changes import disk
from infinity_daemon.workspace.changes.merging import merge_texts
from infinity_daemon.workspace.changes.record import FolderRecord
from infinity_daemon.workspace.changes.values import Change, Step, Version, digest_of, is_folder
from infinity_daemon.workspace.policy import within

Series = list[Change]
"""One move, one change to a folder, or the changes to one file between such, in the order in which they are made."""


class Left(NamedTuple):
    """A change that was not made."""

    change: Change
    reason: str


@dataclass(slots=True)
class Applied:
    made: list[Change] = field(default_factory=list)
    merged: set[str] = field(default_factory=set)
    """The paths among those that also have someone else's edits."""
    left: list[Left] = field(default_factory=list)


class _Conflict(Exception):
    """A change cannot be made. The message is a clause about its path."""


class _State(NamedTuple):
    version: Version | None
    content: bytes


def in_series(changes: Iterable[Change]) -> list[Series]:
    """Group changes, so that each file is written once, and wholly or not at all."""
    all_series: list[Series] = []
    open_series: dict[str, Series] = {}
    for change in changes:
        if change.origin is None and not is_folder(change.before) and not is_folder(change.after):
            if change.path not in open_series:
                all_series.append(open_series.setdefault(change.path, []))
            open_series[change.path].append(change)
            continue
        all_series.append([change])
        ended: Iterable[str] = change.paths
        if change.origin is not None and is_folder(change.after):
            ended = [path for path in open_series if any(within(path, folder) for folder in change.paths)]
        for path in ended:
            open_series.pop(path, None)
    return all_series


def net_change(series: Series) -> Change:
    return replace(series[-1], before=series[0].before, is_doubtful=any(change.is_doubtful for change in series))


def _joined(series: Series) -> Series:
    """Return a series with one change for each stretch in which nobody else has touched the file."""
    joined: Series = []
    for change in series:
        if joined and _has_same_content(joined[-1].after, change.before) and not change.gap:
            change = replace(change, before=joined.pop().before)
        joined.append(change)
    return [change for change in joined if change.gap or change.before != change.after]


def _has_same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.kind, one.digest) == (other.kind, other.digest) and not (one.gap or other.gap)


@dataclass(frozen=True, slots=True, kw_only=True)
class Applying:
    """One undo or merge. It runs with the record open, and records what it does under `step`."""

    record: FolderRecord
    step: Step
    content_of: Callable[[Version | None], bytes]
    objection_to: Callable[[Change], str | None]
    """Returns why a change must not be made, if it must not."""
    announce: Callable[[Change], None]
    """Hears of each change just before it is made."""
    settle: Callable[[Series], None]
    """Stores that a series has been dealt with, so that it is not applied again after a crash."""

    def run(self, changes: Sequence[Change]) -> Applied:
        applied = Applied()
        stuck_paths: set[str] = set()
        for series in in_series(changes):
            net = net_change(series)
            try:
                if stuck_paths.intersection(net.paths):
                    raise _Conflict("another change to it could not be made")
                if objection := self.objection_to(net):
                    raise _Conflict(objection)
                self._apply(series, applied)
            except (_Conflict, ToolError, OSError) as error:
                stuck_paths.update(net.paths)
                applied.left.append(Left(net, getattr(error, "strerror", None) or str(error)))
            else:
                self.settle(series)
        return applied

    def _apply(self, series: Series, applied: Applied) -> None:
        first = series[0]
        if first.origin is not None:
            self._move(first.origin, first, applied)
        elif joined := _joined(series):
            self._put(joined, applied)

    def _move(self, origin: str, move: Change, applied: Applied) -> None:
        change = Change(move.path, None, move.after, origin)
        real_origin = self.record.real(origin)
        destination = self.record.real(change.path)
        is_taken = disk.status_of(destination) is not None
        if disk.status_of(real_origin) is None:
            if is_taken:
                return  # It has been moved already.
            raise _Conflict(f"{origin} is gone")
        if is_taken:
            raise _Conflict(f"something else has that name now, so {origin} stays where it is")
        self.announce(change)
        with self.record.making(self.step, change):
            disk.move(real_origin, destination)
        applied.made.append(change)

    def _put(self, joined: Series, applied: Applied) -> None:
        path = joined[0].path
        real_path = self.record.real(path)
        found = disk.read(real_path)
        state = _State(found.version, found.content) if found else _State(None, b"")
        current = state.version
        if current is None and joined[0].before:
            self._check_not_moved(joined[0])
        for change in joined:
            state = self._after(change, state)
        if state.version == current:
            return
        made = Change(path, current, state.version)
        self.announce(made)
        try:
            with self.record.making(self.step, made, [state.content, found.content if found else b""]):
                disk.put(real_path, found, state.version, state.content)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                return  # The folder holds something else by now, and stays for that.
            raise
        applied.made.append(made)
        if not _has_same_content(state.version, joined[-1].after):
            applied.merged.add(path)

    def _check_not_moved(self, change: Change) -> None:
        """Raise _Conflict if a file that should be there has not been deleted, but lives on elsewhere."""
        with self.record.opened() as store:
            move = store.latest_move_of(change.path)
        # A merge's changes are numbered in another record.
        if move and move.step != self.step and (self.step.kind == "merge" or move.id > change.id):
            new_path = move.path + change.path.removeprefix(move.origin or "")
            if disk.status_of(self.record.real(new_path)):
                raise _Conflict(f"it has been moved to {new_path} since")

    def _after(self, change: Change, state: _State) -> _State:
        """Return what a change makes of what is there. Raises _Conflict."""
        before = change.before
        after = change.after
        current = state.version
        if change.gap:
            if current is None and after is None:
                return state
            raise _Conflict(f"there is no copy of it, since {change.gap}")
        mode = after.mode if after else 0
        if before and after and current and current.kind == after.kind and before.mode == after.mode:
            mode = current.mode  # Someone else may have set it.
        if _has_same_content(current, before) or _has_same_content(current, after):
            return _State(after and after._replace(mode=mode), self.content_of(after))
        if current is None:
            raise _Conflict("it has been deleted since")
        if before is None:
            raise _Conflict("something else has that name now")
        merged = None
        if after and not current.gap and {before.kind, current.kind, after.kind} == {"file"}:
            merged = merge_texts(self.content_of(before), state.content, self.content_of(after))
        if merged is None:
            raise _Conflict("it has changed since, in a way that cannot be merged")
        return _State(Version("file", mode, digest_of(merged)), merged)


def is_outside(change: Change) -> bool:
    """Return whether a change reaches outside its folder, as one that the user has approved may."""
    return any(map(os.path.isabs, change.paths))
