"""`SearchDatabase`: the SQLite file with each session's status, folder and words. All of its methods block."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from infinity_daemon.errors import Unavailable
from infinity_daemon.stores.base import Listed, SessionFilter
from infinity_daemon.stores.files.disk import Disk

if TYPE_CHECKING:
    import sqlite3

VERSION = 2
"""Raise this when the tables change, or how a status or a message's text is derived. The file is then made anew."""
SCHEMA = f"""
    begin;
    create table sessions (
        id text primary key, cursor text, status text, folder blob,
        threads text, version text, read_bytes integer, read_checksum integer,
        updated real, needs_user integer
    ) without rowid;
    create index sessions_by_status on sessions (status, cursor);
    create index sessions_by_folder on sessions (folder, cursor);
    create index sessions_by_activity on sessions (updated);
    create index sessions_that_need_user on sessions (cursor) where needs_user;
    create table passages (number integer primary key, session text, words text);
    create index passages_by_session on passages (session);
    create virtual table trigrams using fts5 (
        words, content=passages, content_rowid=number, tokenize='trigram case_sensitive 1', detail=none, columnsize=0
    );
    create table purge_due (is_due integer primary key);
    pragma user_version = {VERSION};
    commit;"""
MOST_WORDS_ASKED = 8
MOST_TRIGRAMS_ASKED = 32
"""More would rule out hardly any more sessions, and each candidate is checked against the whole text anyway."""


class Bookmark(NamedTuple):
    """The part of a root's log whose words are in the database."""

    size: int = 0
    checksum: int = 0


class SessionRow(NamedTuple):
    id: str
    cursor: str
    status: str
    folder: str | None
    threads: list[str]
    """The root and its open threads, whose logs the status comes from."""
    version: str
    """The versions of those logs, from just before they were read."""
    updated: float
    needs_user: bool


class NewWords(NamedTuple):
    passages: list[str]
    """The distinct words of each stretch of the log. No message lies across two."""
    bookmark: Bookmark
    is_from_start: bool
    """True if these replace the session's earlier passages."""


def words_of(text: str) -> list[str]:
    """Return a text's distinct words, with their case folded. If a text is in another, so is each of its words."""
    storable = text.replace("\0", " ").encode(errors="replace").decode()
    return list(dict.fromkeys(storable.casefold().split()))


class SearchDatabase:
    """A method that fails removes the file, which is only derived, and raises Unavailable."""

    def __init__(self, disk: Disk, path: str) -> None:
        self._disk = disk
        self._path = path
        self._version_left: str | None = None
        """The file's version after this object's last use of it."""

    def is_as_left(self) -> bool:
        return self._disk.version(self._path) == self._version_left

    def prepare(self) -> None:
        """Make the file anew, unless it is there and of this version."""
        try:
            with self._transaction() as connection:
                if connection.execute("pragma user_version").fetchone() == (VERSION,):
                    return
        except Unavailable:
            pass  # It is missing or damaged.
        self._remove()
        self._disk.touch(self._path)  # SQLite would let others read it.
        with self._transaction() as connection:
            connection.executescript(SCHEMA)

    # Reading

    def versions(self, after: str, limit: int) -> list[tuple[str, str, str]]:
        """Return a page of sessions by id, each with its threads, joined by spaces, and their logs' version."""
        with self._transaction() as connection:
            statement = "select id, threads, version from sessions where id > ? order by id limit ?"
            return connection.execute(statement, (after, limit)).fetchall()

    def bookmarks(self, session_ids: Collection[str]) -> dict[str, Bookmark]:
        with self._transaction() as connection:
            statement = (
                "select id, read_bytes, read_checksum from sessions where id in (select value from json_each(?))"
            )
            rows = connection.execute(statement, [json.dumps(list(session_ids))])
            return {session_id: Bookmark(size, checksum) for session_id, size, checksum in rows}

    def find(self, wanted: SessionFilter, any_status: Collection[str], limit: int, cursor: str | None) -> list[Listed]:
        # Cursors are ASCII, and "~" comes after every character that they can have.
        conditions = ["cursor < ?"]
        values: list[object] = [cursor or "~"]
        if wanted.status:
            conditions.append("(status in (select value from json_each(?)) or id in (select value from json_each(?)))")
            values += [json.dumps(list(wanted.status)), json.dumps(list(any_status))]
        if wanted.needs_user:
            conditions.append("(needs_user or id in (select value from json_each(?)))")
            values.append(json.dumps(list(any_status)))
        if wanted.folder:
            conditions.append("folder >= ? and folder < ?")
            top = _folder_key(wanted.folder.rstrip("/"))
            values += [top, top + b"\xff"]
        for word in words_of(wanted.text or "")[:MOST_WORDS_ASKED]:
            in_passage = "instr(words, ?)"
            values.append(word)
            # A word of one or two characters has no trigram, so every passage is looked at.
            if trigrams := _trigram_query([word]):
                in_passage += " and number in (select rowid from trigrams where trigrams match ?)"
                values.append(trigrams)
            conditions.append(f"id in (select session from passages where {in_passage})")
        statement = f"select id, cursor from sessions where {' and '.join(conditions)} order by cursor desc limit ?"
        with self._transaction() as connection:
            return [Listed(*row) for row in connection.execute(statement, [*values, limit])]

    def last_active(self, limit: int) -> list[str]:
        with self._transaction() as connection:
            return [
                row[0] for row in connection.execute("select id from sessions order by updated desc limit ?", [limit])
            ]

    # Writing

    def update(self, sessions: Iterable[tuple[SessionRow, NewWords]], gone: Sequence[str]) -> None:
        with self._transaction() as connection:
            for session_id in gone:
                connection.execute("delete from sessions where id = ?", [session_id])
                _delete_passages(connection, session_id)
            for row, words in sessions:
                folder = None if row.folder is None else _folder_key(row.folder)
                values = (row.id, row.cursor, row.status, folder, " ".join(row.threads), row.version, *words.bookmark)
                connection.execute(
                    "insert or replace into sessions values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    (*values, row.updated, row.needs_user),
                )
                if words.is_from_start:
                    _delete_passages(connection, row.id)
                for passage in words.passages:
                    _add_passage(connection, row.id, passage)

    def purge(self) -> None:
        """Rewrite the trigrams if any have been deleted, since FTS5 only marks those."""
        with self._transaction() as connection:
            if connection.execute("select 1 from purge_due").fetchone():
                connection.execute("insert into trigrams (trigrams) values ('optimize')")
                connection.execute("delete from purge_due")

    def exists(self) -> bool:
        return self._disk.exists(self._path)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Open the file for one transaction, so that nothing is held between uses."""
        import sqlite3

        was_as_left = self.is_as_left()
        try:
            with closing(self._disk.open_database(self._path)) as connection, connection:
                connection.execute("pragma secure_delete = on")
                connection.execute("pragma fullfsync = on")
                yield connection
        except sqlite3.Error as error:
            self._remove()
            raise Unavailable(f"Cannot use {self._path}: {error}. It will be made anew.") from error
        if was_as_left:
            self.trust()

    def trust(self) -> None:
        """Have `is_as_left` be true until something else changes the file."""
        self._version_left = self._disk.version(self._path)

    def _remove(self) -> None:
        self._version_left = None
        self._disk.remove(self._path)
        self._disk.remove(f"{self._path}-journal")


# Triggers could keep `trigrams` in line, but FTS5 would then write a segment for each passage.


def _add_passage(connection: sqlite3.Connection, session_id: str, words: str) -> None:
    added = connection.execute("insert into passages (session, words) values (?, ?)", (session_id, words))
    connection.execute("insert into trigrams (rowid, words) values (?, ?)", (added.lastrowid, words))


def _delete_passages(connection: sqlite3.Connection, session_id: str) -> None:
    passages = connection.execute("select number, words from passages where session = ?", [session_id]).fetchall()
    if passages:
        connection.executemany("insert into trigrams (trigrams, rowid, words) values ('delete', ?, ?)", passages)
        connection.execute("delete from passages where session = ?", [session_id])
        connection.execute("insert or ignore into purge_due values (1)")


def _folder_key(folder: str) -> bytes:
    return f"{folder}/".encode(errors="surrogatepass")


def _trigram_query(words: list[str]) -> str:
    """Return the FTS5 query for passages with all these words' trigrams. Each is quoted, so none is an operator."""
    trigrams = dict.fromkeys(word[start : start + 3] for word in words for start in range(len(word) - 2))
    escaped = [trigram.replace('"', '""') for trigram in trigrams]
    return " ".join(f'"{trigram}"' for trigram in escaped[:MOST_TRIGRAMS_ASKED])
