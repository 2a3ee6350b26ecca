"""`Changes`: lists what threads have changed and takes it back, for a program and over the API."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import islice

from infinity_daemon.core.ids import child_number, is_thread_id, parent_of, session_of
from infinity_daemon.core.session_info import session_metadata
from infinity_daemon.core.values import clean, clip
from infinity_daemon.errors import BadInput, Conflict, Damaged, NotFound
from infinity_daemon.features.workspace.schemas import (
    ChangeList,
    ChangesQuery,
    FileChange,
    Scope,
    UndoneFile,
    UndoRequest,
    UndoResult,
)
from infinity_daemon.net.routes import route
from infinity_daemon.system.base import System
from infinity_daemon.system.finding import existing_folder, full_id
from infinity_daemon.tools.blocking import run_in_thread
from infinity_daemon.workspace.changes import undoing
from infinity_daemon.workspace.changes.applying import Applied, Series, net_change
from infinity_daemon.workspace.changes.reading import describe_some, patch_for, shown_path, what_happened, worth_showing
from infinity_daemon.workspace.changes.record import FolderRecord
from infinity_daemon.workspace.changes.records import ChangeRecords
from infinity_daemon.workspace.changes.store import ChangeStore
from infinity_daemon.workspace.changes.values import CACHE, GIT_HISTORY, Change, Selection, Step, is_folder
from infinity_daemon.workspace.own_changes import OwnChanges

TOLD_CHANGES = 10
LONGEST_TOLD = 1_000
LONGEST_PATCHES = 5_000_000
"""The most characters of diffs on one page."""


class Changes:
    def __init__(
        self,
        system: System,
        records: ChangeRecords | None,
        own_changes: OwnChanges,
        folder_of: Callable[[str], Awaitable[str | None]],
    ) -> None:
        """`folder_of` returns the real folder that has a thread's changes."""
        self._system = system
        self._given_records = records
        self._own_changes = own_changes
        self._folder_of = folder_of

    @property
    def _records(self) -> ChangeRecords:
        if self._given_records is None:
            raise BadInput("This workspace keeps no record of changes. Give it a folder for `records`.")
        return self._given_records

    @route("GET /v1/file-changes")
    async def list_changes(self, query: ChangesQuery) -> ChangeList:
        folder, selection = await self._select(query, [query.path] if query.path else [])
        return await self._records.use(folder, partial(_read_page, selection, query))

    @route("POST /v1/undo")
    async def undo(self, body: UndoRequest) -> UndoResult:
        folder, selection = await self._select(body, list(body.paths))
        is_everything = not (selection.thread_id or selection.paths or selection.since is not None)
        if is_everything and not body.redo:
            raise BadInput("Name a session, a file, or a time from which to undo.")
        selection = selection._replace(takes_doubtful=body.doubtful)

        async def begin_and_finish() -> Applied:
            step = await self._records.use(folder, partial(undoing.begin_undo, selection=selection, is_redo=body.redo))
            return await self._finish(folder, step)

        # A client that goes away must not leave the agent untold.
        return _as_result(folder, await asyncio.shield(begin_and_finish()))

    async def finish_cut_off_work(self) -> None:
        """Record what commands did before a crash, and finish each undo that it has cut off."""
        for folder, steps in (await self._records.for_each(undoing.unfinished_undos)).items():
            for step in steps:
                await self._finish(folder, step)

    async def _finish(self, folder: str, step: Step) -> Applied:
        records = self._records
        undone = await records.use(folder, partial(undoing.run_undo, step=step, will_make=self._own_changes.will_make))
        for session_id in undone.session_ids:
            text = await records.use(folder, partial(_told_of_undos, session_id))
            with suppress(NotFound, Damaged):
                await (await self._system.thread(session_id)).set_metadata(**session_metadata(undone=text or None))
        await records.use(folder, partial(undoing.end_undo, step=step))
        return undone.applied

    async def _select(self, scope: Scope, paths: list[str]) -> tuple[str, Selection]:
        thread_id = ""
        if scope.id is not None:
            thread_id = await full_id(self._system, scope.id)
            folder = await self._folder_of_thread(thread_id)
        elif scope.folder is not None:
            folder = await run_in_thread(partial(existing_folder, scope.folder))
        else:
            raise BadInput("Give a thread's id, or a folder.")
        relative = await run_in_thread(partial(_relative_paths, self._records.of(folder), paths))
        return folder, Selection(thread_id, relative, scope.since, scope.until)

    async def _folder_of_thread(self, thread_id: str) -> str:
        root = await self._system.thread(session_of(thread_id))
        # A run's own log may have been pruned, and its changes are still there.
        may_be_run = is_thread_id(thread_id) and parent_of(thread_id) == root.id
        if not (may_be_run and 1 <= child_number(thread_id) <= await root.children_spawned()):
            await self._system.thread(thread_id)
        session = await root.session()
        folder = await self._folder_of(thread_id)
        if folder is None:
            raise BadInput(f"The session {session.id} has no folder.")
        if session.folder and not self._system.has_folder_of(session):
            raise Conflict(f"The folder of {session.id}, and its record, are on the node {session.node}. Ask there.")
        return folder


def _relative_paths(record: FolderRecord, paths: list[str]) -> tuple[str, ...]:
    relative = []
    for path in paths:
        parent, name = os.path.split(os.path.normpath(record.real(path)))
        relative.append(record.relative(os.path.join(os.path.realpath(parent), name)))
    return tuple(relative)


def _read_page(selection: Selection, query: ChangesQuery, record: FolderRecord) -> ChangeList:
    folder = clean(record.folder)
    if not os.path.exists(record.path):
        return ChangeList(folder=folder, changes=[], unwatched=[], kept_since=None, next=None)
    record.catch_up()
    with record.opened() as store:
        found = list(islice(store.changes(selection, query.cursor), query.limit + 1))
        page = found[: query.limit]
        changes = []
        room = LONGEST_PATCHES if query.diffs else 0
        for series in reversed(worth_showing(reversed(page))):
            patch = patch_for(store, net_change(series)) if room > 0 else ""
            room -= len(patch)
            changes.append(_as_file_change(series, patch))
        return ChangeList(
            folder=folder,
            changes=changes,
            unwatched=_unwatched_folders(store),
            kept_since=store.fact("kept_since"),
            next=page[-1].id if len(found) > query.limit else None,
        )


def _unwatched_folders(store: ChangeStore) -> list[str]:
    versions = {name: entry.version for name, entry in store.entries("").items()}
    return [
        f"{clean(name)}/" for name, it in versions.items() if is_folder(it) and it.gap not in ("", CACHE, GIT_HISTORY)
    ]


def _as_file_change(series: Series, patch: str) -> FileChange:
    net = net_change(series)
    steps = [change.step for change in series if change.step]
    modes = None
    if net.before and net.after and net.before.mode != net.after.mode:
        modes = f"{net.before.mode:o} to {net.after.mode:o}"
    return FileChange(
        path=shown_path(net),
        what=what_happened(net),
        origin=clean(net.origin),
        threads=list(dict.fromkeys(step.thread_id for step in steps)),
        at=steps[-1].at,
        action=clip(steps[-1].action, 200),
        undone=net.is_undone,
        doubtful=net.is_doubtful,
        gap=next((change.gap for change in series if change.gap), None),
        modes=modes,
        patch=patch or None,
    )


def _as_result(folder: str, applied: Applied) -> UndoResult:
    def as_file(change: Change, reason: str | None = None) -> UndoneFile:
        return UndoneFile(
            path=shown_path(change),
            what=what_happened(change),
            origin=clean(change.origin),
            merged=change.path in applied.merged,
            reason=clean(reason),
        )

    return UndoResult(
        folder=clean(folder),
        made=[as_file(net_change(series)) for series in worth_showing(applied.made)],
        conflicts=[as_file(change, reason) for change, reason in applied.left if not change.gap],
        uncovered=[as_file(change, reason) for change, reason in applied.left if change.gap],
    )


def _told_of_undos(session_id: str, record: FolderRecord) -> str:
    """Return what the session's model is to know: those of its changes that stand undone, newest first."""
    with record.opened() as store:
        changes = [change for change in store.changes(Selection(session_id)) if change.is_undone]
    undone = [net_change(series) for series in reversed(worth_showing(reversed(changes)))]
    if not undone:
        return ""
    heading = "The user has undone these changes of yours. Do not make them again unless you are asked to."
    return clip(f"{heading}\n{describe_some(undone, TOLD_CHANGES)}", LONGEST_TOLD)
