"""`ChangeStore`: one folder's record as one SQLite file. It blocks, and its owner lets one thread in at a time.

A snapshot, the changes that it has found and their contents must be stored together or not at all, which is why this
is a database. docs/storage.md describes the tables.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from infinity_daemon.core.values import clean
from infinity_daemon.errors import Unavailable
from infinity_daemon.workspace.changes.values import Change, Selection, Step, Version, digest_of

SCHEMA_VERSION = 1
SCHEMA = f"""
BEGIN;
CREATE TABLE about (folder BLOB, scanned_at REAL, kept_since REAL, unconfirmed_from INTEGER);
INSERT INTO about VALUES (NULL, NULL, NULL, NULL);
CREATE TABLE contents (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE listings (
    folder BLOB PRIMARY KEY, fingerprint INTEGER, count INTEGER, size INTEGER, subfolders TEXT, entries TEXT
);
CREATE TABLE steps (id INTEGER PRIMARY KEY AUTOINCREMENT, thread TEXT, kind TEXT, action TEXT, at REAL, open INTEGER);
CREATE INDEX steps_by_thread ON steps (thread);
CREATE TABLE changes (
    id INTEGER PRIMARY KEY, step INTEGER REFERENCES steps ON DELETE CASCADE,
    path BLOB, origin BLOB, before TEXT, after TEXT, doubtful INTEGER, undone_by INTEGER
);
CREATE INDEX changes_by_step ON changes (step);
CREATE INDEX moves_by_origin ON changes (origin) WHERE origin IS NOT NULL;
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
_STEP = "steps.thread, steps.kind, steps.action, steps.at, steps.id"
_CHANGES = (
    f"SELECT path, before, after, origin, doubtful, changes.id, undone_by, {_STEP} "
    "FROM changes JOIN steps ON steps.id = changes.step"
)
_BELOW_THREAD = "(steps.thread = :thread OR steps.thread BETWEEN :thread || '.' AND :thread || '/')"
LONGEST_LOG_BYTES = 4 * 2**20


class Entry(NamedTuple):
    """What the snapshot knows of one name in a folder."""

    version: Version
    inode: int
    size: int
    modified_ns: int
    changed_ns: int
    """Zero if it was read so soon after a change that a second change could have the same time."""


class Listing(NamedTuple):
    """What a scan needs to pass over a folder in which nothing has changed."""

    fingerprint: int
    entry_count: int
    copied_bytes: int
    subfolders: list[str]


class ChangeStore:
    def __init__(self, path: str) -> None:
        """Open the file, or make it. Raises Unavailable if a newer version wrote it."""
        self._db = sqlite3.connect(path, check_same_thread=False)
        try:
            self._prepare(path)
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, path: str) -> None:
        version = self._one("PRAGMA user_version")
        if version > SCHEMA_VERSION:
            raise Unavailable(f"A newer version of infinity wrote {path}. Upgrade, or move that file away.")
        if version == 0:
            self._db.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")
        self._db.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST;"
            f"PRAGMA journal_size_limit = {LONGEST_LOG_BYTES};"
        )
        if version == 0:
            self._db.executescript(SCHEMA)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Store all that is written inside, synced, or none of it."""
        with self._db:
            yield

    def _one(self, query: str, *values: object) -> Any:
        row = self._db.execute(query, values).fetchone()
        return row[0] if row else None

    # Facts about the whole record

    def fact(self, name: str) -> Any:
        """Return one column of `about`."""
        return self._one(f"SELECT {name} FROM about")

    def set_fact(self, name: str, value: bytes | float | None) -> None:
        self._db.execute(f"UPDATE about SET {name} = ?1 WHERE {name} IS NOT ?1", (value,))

    # Contents

    def add_content(self, content: bytes) -> None:
        self._db.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest_of(content), content))

    def content(self, version: Version | None) -> bytes:
        """Return the bytes of a version that has no gap. Raises OSError if they are damaged."""
        if version is None or not version.digest:
            return b""
        content: bytes | None = self._one("SELECT data FROM contents WHERE digest = ?", version.digest)
        if content is None or digest_of(content) != version.digest:
            raise OSError(0, "the record's copy of it is damaged")
        return content

    def size_of(self, version: Version | None) -> int:
        return (version and self._one("SELECT length(data) FROM contents WHERE digest = ?", version.digest)) or 0

    # The snapshot

    def listings(self) -> dict[str, Listing]:
        rows = self._db.execute("SELECT folder, fingerprint, count, size, subfolders FROM listings")
        return {os.fsdecode(folder): Listing._make([*numbers, json.loads(names)]) for folder, *numbers, names in rows}

    def entries(self, folder: str) -> dict[str, Entry]:
        stored = self._one("SELECT entries FROM listings WHERE folder = ?", os.fsencode(folder))
        rows = json.loads(stored or "{}")
        return {name: Entry(Version(*version), *numbers) for name, (version, *numbers) in rows.items()}

    def set_listing(self, folder: str, listing: Listing, entries: dict[str, Entry]) -> None:
        *numbers, subfolders = listing
        row = (os.fsencode(folder), *numbers, json.dumps(subfolders), json.dumps(entries))
        self._db.execute("REPLACE INTO listings VALUES (?, ?, ?, ?, ?, ?)", row)

    def drop_listings(self, folders: Iterable[str]) -> None:
        self._db.executemany("DELETE FROM listings WHERE folder = ?", [(os.fsencode(name),) for name in folders])

    # Steps

    def add_step(self, step: Step, *, is_open: bool = False) -> Step:
        row = (step.thread_id, step.kind, clean(step.action), step.at, is_open)
        return step._replace(id=self._db.execute("INSERT INTO steps VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0)

    def end_step(self, step: Step) -> None:
        """Close a step. One that has changed nothing leaves no trace."""
        if self._one("SELECT 1 FROM changes WHERE step = ?", step.id):
            self._db.execute("UPDATE steps SET open = 0 WHERE id = ?", (step.id,))
        else:
            self._db.execute("DELETE FROM steps WHERE id = ?", (step.id,))

    def open_steps(self) -> list[Step]:
        return [Step(*row) for row in self._db.execute(f"SELECT {_STEP} FROM steps WHERE open ORDER BY id")]

    def latest_undo(self, thread_id: str) -> int | None:
        """Return the latest undo of that thread's changes, or of anyone's, that has not been taken back."""
        query = (
            "SELECT max(undo.id) FROM changes JOIN steps ON steps.id = changes.step "
            "JOIN steps AS undo ON undo.id = changes.undone_by AND undo.kind = 'undo' "
            f"WHERE :thread = '' OR {_BELOW_THREAD}"
        )
        step_id: int | None = self._db.execute(query, {"thread": thread_id}).fetchone()[0]
        return step_id

    # Changes

    def add_changes(self, step: Step, changes: Sequence[Change]) -> int:
        """Add a step's changes, and return the id of the first."""
        first_id: int = self._one("SELECT coalesce(max(id), 0) + 1 FROM changes")
        rows = [_row_of(step, change) for change in changes]
        self._db.executemany("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL)", rows)
        return first_id

    def drop_changes(self, change_ids: Iterable[int]) -> None:
        self._db.executemany("DELETE FROM changes WHERE id = ?", [(change_id,) for change_id in change_ids])

    def changes_from(self, first_id: int) -> list[Change]:
        return list(map(_change_of, self._db.execute(f"{_CHANGES} WHERE changes.id >= ?", (first_id,))))

    def changes(self, selection: Selection, before_id: int | None = None) -> Iterator[Change]:
        """Yield the selected changes, newest first. Those that an undo has made come only if it is the one selected."""
        conditions = ["steps.id = :step" if selection.step_id else "steps.kind NOT IN ('undo', 'redo')"]
        if selection.thread_id and not selection.step_id:
            conditions.append(_BELOW_THREAD)
        if selection.since is not None:
            conditions.append("steps.at >= :since")
        if selection.until is not None:
            conditions.append("steps.at <= :until")
        if before_id is not None:
            conditions.append("changes.id < :before")
        query = f"{_CHANGES} WHERE {' AND '.join(conditions)} ORDER BY changes.id DESC"
        values = selection._asdict() | {"thread": selection.thread_id, "step": selection.step_id, "before": before_id}
        return filter(selection.has_path_of, map(_change_of, self._db.execute(query, values)))

    def latest_move_of(self, path: str) -> Change | None:
        """Return the latest move that has taken this path away, alone or with its folder, and is not undone."""
        origins = [os.fsencode(origin) for origin in (PurePath(path), *PurePath(path).parents)]
        query = (
            f"{_CHANGES} WHERE origin IN ({', '.join('?' * len(origins))}) AND undone_by IS NULL "
            "AND steps.kind NOT IN ('undo', 'redo') ORDER BY changes.id DESC"
        )
        return next(map(_change_of, self._db.execute(query, origins)), None)

    def changes_undone_by(self, step_id: int) -> list[Change]:
        return list(map(_change_of, self._db.execute(f"{_CHANGES} WHERE undone_by = ?", (step_id,))))

    def set_undone(self, changes: Iterable[Change], step_id: int | None) -> None:
        rows = [(step_id, change.id) for change in changes]
        self._db.executemany("UPDATE changes SET undone_by = ? WHERE id = ?", rows)

    def doubt(self, step: Step) -> None:
        self._db.execute("UPDATE changes SET doubtful = 1 WHERE step = ?", (step.id,))

    # Forgetting

    def step_times(self) -> list[float]:
        """Return the times of the steps that have ended, oldest first."""
        return [at for (at,) in self._db.execute("SELECT at FROM steps WHERE NOT open ORDER BY at")]

    def drop_steps_until(self, time: float) -> None:
        if self._db.execute("DELETE FROM steps WHERE at <= ? AND NOT open", (time,)).rowcount:
            self.set_fact("kept_since", time)

    def drop_steps_of(self, thread_id: str) -> bool:
        query = f"DELETE FROM steps WHERE {_BELOW_THREAD} AND NOT open"
        return bool(self._db.execute(query, {"thread": thread_id}).rowcount)

    def is_empty(self) -> bool:
        return not self._one("SELECT 1 FROM steps UNION ALL SELECT 1 FROM listings")

    def sweep(self) -> None:
        """Drop the contents that nothing refers to, and give their room back to the disk."""
        with self._db:
            self._db.execute(
                "DELETE FROM contents WHERE digest NOT IN ("
                "SELECT json_extract(before, '$[2]') FROM changes WHERE before IS NOT NULL UNION "
                "SELECT json_extract(after, '$[2]') FROM changes WHERE after IS NOT NULL UNION "
                "SELECT json_extract(value, '$[0][2]') FROM listings, json_each(entries))"
            )
        self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")


def folder_of_store(path: str) -> str | None:
    """Return the folder whose record a file holds, or None if the file does not say."""
    try:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=rw", uri=True)) as database:
            (folder,) = database.execute("SELECT folder FROM about").fetchone()
    except sqlite3.Error:
        return None
    return os.fsdecode(folder) if folder else None


def _row_of(step: Step, change: Change) -> tuple[object, ...]:
    origin = None if change.origin is None else os.fsencode(change.origin)
    before = change.before and json.dumps(change.before)
    after = change.after and json.dumps(change.after)
    return step.id, os.fsencode(change.path), origin, before, after, change.is_doubtful


def _change_of(row: Sequence[Any]) -> Change:
    path, before, after, origin, is_doubtful, change_id, undone_by, *step = row
    return Change(
        path=os.fsdecode(path),
        before=before and Version(*json.loads(before)),
        after=after and Version(*json.loads(after)),
        origin=origin and os.fsdecode(origin),
        is_doubtful=bool(is_doubtful),
        id=change_id,
        step=Step(*step),
        is_undone=undone_by is not None,
    )
