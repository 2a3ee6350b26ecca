"""The stores in PostgreSQL. A commit is a row that holds the same line as a log file would."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Self

from psycopg.errors import UniqueViolation

from infinity_daemon.core.ids import is_thread_id, parent_of, session_of
from infinity_daemon.core.records import Commit, Created
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, Damaged
from infinity_daemon.postgres.database import STORE_LOCK, Batched, Connection, Database
from infinity_daemon.postgres.usage import PostgresUsageStore
from infinity_daemon.postgres.values import PostgresValues
from infinity_daemon.stores.base import (
    Due,
    Listed,
    SessionPart,
    StoredValue,
    file_name,
    id_taken,
    no_file,
    no_thread,
    overtaken,
    time_key,
)
from infinity_daemon.stores.checkpoints import decode_checkpoint, encode_checkpoint
from infinity_daemon.stores.lines import BadLine, NewerLine, decode_line, encode_line, newer_format, unescaped_pieces

LAST_RECORD = 2**62
READ = """(
    select array[seq::text] || array(
        select line from commits where thread = _id and last >= _start and seq <= _end
        and last <= coalesce((select min(last) from commits where thread = _id and last >= _end), _end) order by last
    ) from threads where id = _id and seq > 0
)"""


class PostgresStores:
    """Both stores in the schema `infinity` of one database. Use it with `async with`, which makes that schema."""

    def __init__(self, url: str) -> None:
        self.database = Database(url)
        self.conversations = PostgresConversationStore(self.database)
        self.state = PostgresStateStore(self.database)
        self.usage = PostgresUsageStore(self.database)

    async def __aenter__(self) -> Self:
        await self.database.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.database.close()


@dataclass(slots=True)
class Lease:
    """A job's hold on its thread."""

    job: int
    handed: dict[int, str | None] = field(default_factory=dict)
    """The ids of inputs that its step has been given and that are still in the inbox, by their numbers there."""


class PostgresConversationStore(PostgresValues):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.leases: dict[str, Lease] = {}
        """A commit of one of these threads fails if the job has been replaced, and takes its inputs off the inbox."""
        self._append = Batched.calling(
            database,
            "append",
            "_after bigint, _seq bigint, _last bigint, _at float8, _line text, _listed text, _busy boolean, "
            "_job bigint, _done bigint[]",
        )
        self._holds = Batched(database, "_job bigint", "exists (select from threads where id = _id and job = _job)")
        self._read = Batched(database, "_start bigint, _end bigint", READ)

    async def append(self, thread_id: str, commit: Commit, *, busy: bool) -> None:
        listed = _listed(thread_id, commit)
        lease, taken = (None if listed else self.leases.get(thread_id)) or Lease(0), set(commit.inputs)
        done = [number for number, id in lease.handed.items() if id in taken]
        after = 0 if isinstance(commit.records[0], Created) else commit.seq - 1
        row = commit.seq, commit.last, commit.at, _line(commit), listed
        match await self._append(_checked(thread_id), after, *row, busy, lease.job or None, done):
            case "missing":
                raise no_thread(thread_id)
            case "overtaken":
                raise overtaken(thread_id)
        for number in done:
            lease.handed.pop(number, None)

    async def read(self, thread_id: str, start: int = 0, end: int | None = None) -> list[Commit]:
        end = LAST_RECORD if end is None else min(end, LAST_RECORD)
        if (lines := await self._read(_checked(thread_id), min(start, LAST_RECORD), end)) is None:
            raise no_thread(thread_id)
        commits: list[Commit] = []
        for line in lines[1:]:
            follows = commits[-1].last + 1 if commits else start
            try:
                commit = decode_line(line.encode())
            except BadLine as error:
                raise self._damaged(thread_id, follows, error.problem) from None
            except NewerLine:
                raise newer_format(f"Thread {thread_id}") from None
            if commit.seq > follows and not isinstance(commit.records[0], Created):
                raise self._damaged(thread_id, follows, "is missing")
            commits.append(commit)
        # A range that ends before a child's first record is empty, and is not missing.
        reached, last = commits[-1].last if commits else start - 1, int(lines[0])
        if reached < min(end, last) and (commits or end >= last or (start and not parent_of(thread_id))):
            raise self._damaged(thread_id, reached + 1, "is missing")
        return commits

    def _damaged(self, thread_id: str, seq: int, problem: str) -> Damaged:
        return Damaged(
            f"Thread {thread_id} is damaged: its row of infinity.commits with record {max(seq, 1)} {problem}. "
            f"Restore it in {self.database.address} from a backup."
        )

    async def sync(self, thread_id: str) -> None:
        """What can be read has been committed. But a job that has been replaced must not act on it."""
        if (lease := self.leases.get(thread_id)) and not await self._holds(thread_id, lease.job):
            raise overtaken(thread_id)

    async def mark_idle(self, thread_id: str, seq: int, wake_at: float | None) -> None:
        statement = "update threads set busy = false, wake_at = %s where id = %s and seq = %s"
        await self.database.rows(statement, wake_at, _checked(thread_id), seq)

    async def busy(self) -> list[str]:
        return await self.database.column("select id from threads where busy order by id")

    async def take_due(self, now: float, limit: int) -> Due:
        due = "select id from threads where wake_at <= %s and job is null order by wake_at limit %s"
        taken = f"update threads set busy = true, wake_at = null where id in ({due}) returning id"
        threads = await self.database.column(taken, now, limit)
        (following,) = await self.database.column("select min(wake_at) from threads where job is null")
        return Due(threads, following)

    async def sessions(self, limit: int, cursor: str | None = None) -> list[Listed]:
        if cursor is not None and not (cursor.isascii() and cursor.isprintable()):
            return []
        statement = "select id, listed from threads where listed < %s order by listed desc limit %s"
        return [Listed(*row) for row in await self.database.rows(statement, cursor or "~", limit)]

    async def find(self, prefix: str) -> list[str]:
        statement = "select id from threads where id >= %s and id < %s and id = session order by id"
        return await self.database.column(statement, prefix, f"{prefix}~") if is_thread_id(prefix) else []

    async def mentioning(self, session_ids: list[str], text: str) -> set[str]:
        # The server's idea of case may differ from ours beyond ASCII, so it lets all lines through that have more.
        statement = r"""
            select id from unnest(%s::text[]) id where exists (
                select from commits where thread = id collate "C" and (
                    line ~ '[^\x01-\x7f]' or (select bool_and(strpos(lower(line collate "C"), piece) > 0)
                    from unnest(%s::text[]) piece)
                )
            )"""
        return set(await self.database.column(statement, session_ids, unescaped_pieces(text) or [""]))

    async def threads(self, session_id: str) -> list[str]:
        statement = "select id from threads where session = %s and seq > 0 order by id"
        return await self.database.column(statement, _checked(session_id))

    async def files(self, session_id: str) -> list[str]:
        statement = "select name from files where session = %s order by name"
        return await self.database.column(statement, _checked(session_id))

    async def add_session(self, session_id: str, parts: AsyncIterator[SessionPart]) -> None:
        async with self.database.connection() as connection, connection.transaction():
            await connection.execute("select pg_advisory_xact_lock(1, hashtext(%s))", [session_id])
            try:
                await connection.execute("insert into threads (id, session) values (%s, %s)", [session_id] * 2)
            except UniqueViolation:
                raise id_taken(session_id) from None
            async for part in parts:
                if isinstance(part, bytes):
                    statement = "insert into files values (%s, %s, %b) on conflict do nothing"
                    await connection.execute(statement, [session_id, file_name(part), part])
                elif isinstance(part, StoredValue):
                    statement = "insert into kept (session, name, value) values (%s, %s, %b) on conflict do nothing"
                    await connection.execute(statement, [session_id, *part])
                elif part[1]:
                    await _add_commits(connection, *part)

    async def delete(self, thread_id: str) -> None:
        doomed = "select id from threads where id = %s or session = %s order by id for update"
        await self.database.rows(f"delete from threads where id in ({doomed})", *[_checked(thread_id)] * 2)

    async def put_file(self, session_id: str, data: bytes) -> str:
        statement = """
            with owner as (select id from threads where id = %s and id = session for key share),
            added as (insert into files select id, %s, %b from owner on conflict do nothing)
            select id from owner"""
        if not await self.database.rows(statement, _checked(session_id), name := file_name(data), data):
            raise no_thread(session_id)
        return name

    async def get_file(self, session_id: str, name: str) -> bytes:
        statement = "select data from files where session = %s and name = %s"
        for data in await self.database.column(statement, _checked(session_id), name) if name.isalnum() else ():
            return bytes(data)
        raise no_file(name)

    @asynccontextmanager
    async def claim(self) -> AsyncIterator[None]:
        async with self.database.connection() as connection:
            unshared = "not exists (select from nodes) and not exists (select from inbox)"
            cursor = await connection.execute(f"select pg_try_advisory_lock({STORE_LOCK}) and {unshared}")
            if await cursor.fetchall() != [(True,)]:
                raise Conflict(
                    f"Another system is already running on {self.database.address}, or nodes have left work there. "
                    "Use a PostgresAgentSystem."
                )
            await connection.execute(
                "delete from procrastinate_jobs; "
                "update threads set busy = true, job = null, stage = null where job is not null"
            )
            try:
                yield
            finally:
                if not connection.broken:  # Closing lets go of it too, but a moment later.
                    await connection.execute("select pg_advisory_unlock_all()")


async def _add_commits(connection: Connection, thread_id: str, commits: list[Commit]) -> None:
    await connection.execute("select add_thread(%s)", [thread_id])
    await connection.execute(
        "update threads set seq = %s, updated = %s, listed = coalesce(listed, %s) where id = %s",
        [commits[-1].last, commits[-1].at, _listed(thread_id, commits[0]), thread_id],
    )
    async with connection.cursor().copy("copy commits from stdin") as copy:
        for commit in commits:
            await copy.write_row([thread_id, commit.seq, commit.last, _line(commit)])


def _checked(thread_id: str) -> str:
    if not is_thread_id(thread_id):
        raise no_thread(thread_id)
    return thread_id


def _line(commit: Commit) -> str:
    return encode_line(commit)[:-1].decode()


def _listed(thread_id: str, commit: Commit) -> str | None:
    is_new_session = isinstance(commit.records[0], Created) and parent_of(thread_id) is None
    return time_key(commit.at, thread_id) if is_new_session else None


class PostgresStateStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._load = Batched(database, "", "(select data from checkpoints where thread = _id)")

    async def load(self, thread_id: str) -> Thread | None:
        return decode_checkpoint(data) if (data := await self._load(_checked(thread_id))) else None

    async def save(self, thread: Thread) -> None:
        statement = """
            insert into checkpoints select %s, id, %b from threads where id = %s for key share
            on conflict (thread) do update set data = excluded.data"""
        await self._database.rows(statement, thread.id, encode_checkpoint(thread), session_of(thread.id))

    async def delete(self, thread_id: str) -> None:
        # "/" follows "." in the order of bytes, and "-" precedes it.
        statement = "delete from checkpoints where thread = %s or (thread > %s and thread < %s)"
        await self._database.rows(statement, _checked(thread_id), f"{thread_id}.", f"{thread_id}/")
