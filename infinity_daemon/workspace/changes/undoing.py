"""Undo and redo. Each is stored as an open step before it touches a file, so that a restart can finish it."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from infinity_daemon.core.ids import session_of
from infinity_daemon.errors import NotFound
from infinity_daemon.workspace.changes.applying import Applied, Applying, Series
from infinity_daemon.workspace.changes.record import FolderRecord
from infinity_daemon.workspace.changes.store import ChangeStore
from infinity_daemon.workspace.changes.values import Change, Selection, Step

DOUBT = "it changed while a long command ran, or after a crash, so the change may be yours"


@dataclass(frozen=True, slots=True)
class Undone:
    applied: Applied
    session_ids: set[str]
    """The sessions whose changes it is about."""


def begin_undo(record: FolderRecord, selection: Selection, *, is_redo: bool) -> Step:
    """Store the request. A redo takes back the latest undo of the selected thread's changes."""
    with record.opened() as store, store.transaction():
        if is_redo:
            undo_id = store.latest_undo(selection.thread_id)
            if undo_id is None:
                raise NotFound("There is no undo to take back.")
            selection = Selection(selection.thread_id, selection.paths, step_id=undo_id)
        step = Step(selection.thread_id, "redo" if is_redo else "undo", json.dumps(selection._asdict()), record.now())
        return store.add_step(step, is_open=True)


def unfinished_undos(record: FolderRecord) -> list[Step]:
    with record.opened() as store:
        return [step for step in store.open_steps() if step.kind in ("undo", "redo")]


def run_undo(record: FolderRecord, step: Step, will_make: Callable[[str, str, Change], None]) -> Undone:
    """Take back what is left of an undo's selection. The step stays open until `end_undo`.

    `will_make` hears of each change beforehand, with a session that it is about and the folder.
    """
    selection = Selection(**json.loads(step.action))
    with record.opened() as store, record.apart_from_commands():
        # What has been begun since the request is no part of it.
        selected = [change for change in store.changes(selection) if change.step and change.step.id < step.id]
        originals = store.changes_undone_by(selection.step_id) if selection.step_id else selected
        session_ids = {session_of(change.step.thread_id) for change in originals if change.step}

        def objection_to(change: Change) -> str | None:
            is_meant = selection.takes_doubtful or change.path in selection.paths
            return DOUBT if change.is_doubtful and not is_meant else None

        def announce(change: Change) -> None:
            # Or a job that files what lands in a folder would file again all that is put back there.
            for session_id in session_ids:
                will_make(session_id, record.folder, change)

        def settle(series: Series) -> None:
            with store.transaction():
                store.set_undone(series, step.id)

        applying = Applying(
            record=record,
            step=step,
            content_of=store.content,
            objection_to=objection_to,
            announce=announce,
            settle=settle,
        )
        applied = applying.run([change.inverted() for change in selected if not change.is_undone])
        if selection.step_id:
            _mark_redone(store, selection.step_id, originals)
    return Undone(applied, session_ids)


def _mark_redone(store: ChangeStore, undo_id: int, originals: list[Change]) -> None:
    """Let the changes that a redo has brought back count again."""
    of_undo = store.changes(Selection(step_id=undo_id))
    still_undone = {path for change in of_undo if not change.is_undone for path in change.paths}
    with store.transaction():
        store.set_undone([change for change in originals if still_undone.isdisjoint(change.paths)], None)


def end_undo(record: FolderRecord, step: Step) -> None:
    with record.opened() as store, store.transaction():
        store.end_step(step)
