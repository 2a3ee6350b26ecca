"""`PostgresStores`: the stores in PostgreSQL. A commit is a row that holds the same line as a log file would."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Self

from psycopg.errors import UniqueViolation

from infinity_daemon.core.ids import is_thread_id, parent_of, session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, Damaged
from infinity_daemon.postgres.batching import BatchedQuery
from infinity_daemon.postgres.database import STORE_LOCK, Connection, Database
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
# This gives the thread's last record number, and then the lines. The bound on `last` lets the index end the scan.
READ = """(
    select array[seq::text] || array(
        select line from commits
        where thread = _id and last >= _start and seq <= _end
            and last <= coalesce((select min(last) from commits where thread = _id and last >= _end), _end)
        order by last
    )
    from threads where id = _id and seq > 0
)"""
HOLDS_TICKET = "exists (select from threads where id = _id and job = _job)"
TAKE_DUE = """
    update threads set busy = true, wake_at = null
    where id in (select id from threads where wake_at <= %s and job is null order by wake_at limit %s)
    returning id"""
# The server's idea of case may differ from ours beyond ASCII, so this lets through every line that has more.
MENTIONING = r"""
    select id from unnest(%s::text[]) id where exists (
        select from commits where thread = id collate "C" and (
            line ~ '[^\x01-\x7f]'
            or (select bool_and(strpos(lower(line collate "C"), piece) > 0) from unnest(%s::text[]) piece)
        )
    )"""
# The rows are locked in the order in which every batch locks them.
DELETE = "delete from threads where id in (select id from threads where id = %s or session = %s order by id for update)"
PUT_FILE = """
    with owner as (select id from threads where id = %s and id = session for key share),
    added as (insert into files select id, %s, %b from owner on conflict do nothing)
    select id from owner"""
LOCK_IF_UNUSED_BY_NODES = f"""
    select pg_try_advisory_lock({STORE_LOCK}) and not exists (select from nodes) and not exists (select from inbox)"""
TURN_TICKETS_INTO_BUSY_MARKS = """
    delete from procrastinate_jobs;
    update threads set busy = true, job = null, stage = null where job is not null"""


class PostgresStores:
    """All stores, in the schema `infinity` of one database. Use it with `async with`, which makes that schema."""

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
    """What the store needs to know of the ticket under which a thread runs here."""

    ticket: int
    handed_over: dict[int, str | None] = field(default_factory=dict)
    """The ids of the inputs that its step has been given and that are still in the inbox, by their numbers there."""


class PostgresConversationStore(PostgresValues):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.leases: dict[str, Lease] = {}
        """The leases by thread. A commit under one fails if its ticket has been replaced."""
        self._read = BatchedQuery(database, READ, _start="bigint", _end="bigint")
        self._holds_ticket = BatchedQuery(database, HOLDS_TICKET, _job="bigint")
        self._append = BatchedQuery.of_function(
            database,
            "append",
            _after="bigint",
            _seq="bigint",
            _last="bigint",
            _at="float8",
            _line="text",
            _listed="text",
            _busy="boolean",
            _job="bigint",
            _done="bigint[]",
        )

    # Logs

    async def append(self, thread_id: str, commit: Commit, *, busy: bool) -> None:
        """Store a commit, and in the same transaction remove the inputs that it has taken from the inbox."""
        listing_key = _listing_key(thread_id, commit)
        # A session's first commit needs no ticket. A lease with its id would be left from one that was deleted.
        lease = None if listing_key else self.leases.get(thread_id)
        taken = []
        if lease:
            input_ids = set(commit.inputs)
            taken = [number for number, input_id in lease.handed_over.items() if input_id in input_ids]
        outcome = await self._append(
            _checked(thread_id),
            _after=0 if commit.is_first else commit.seq - 1,
            _seq=commit.seq,
            _last=commit.last,
            _at=commit.at,
            _line=_line(commit),
            _listed=listing_key,
            _busy=busy,
            _job=lease.ticket if lease else None,
            _done=taken,
        )
        if outcome == "missing":
            raise no_thread(thread_id)
        if outcome == "overtaken":
            raise overtaken(thread_id)
        if lease:
            for number in taken:
                lease.handed_over.pop(number, None)

    async def read(self, thread_id: str, start: int = 0, end: int | None = None) -> list[Commit]:
        end = LAST_RECORD if end is None else min(end, LAST_RECORD)
        found = await self._read(_checked(thread_id), _start=min(start, LAST_RECORD), _end=end)
        if found is None:
            raise no_thread(thread_id)
        last_stored = int(found[0])
        commits = []
        expected_seq = start
        for line in found[1:]:
            commit = self._decode(thread_id, expected_seq, line)
            if commit.seq > expected_seq and not commit.is_first:
                raise self._damaged(thread_id, expected_seq, "is missing")
            commits.append(commit)
            expected_seq = commit.last + 1

        # A range that ends before a thread's first record is rightly empty. A root's first is 1, and a child's later.
        may_end_before_first = not commits and end < last_stored and (not start or parent_of(thread_id) is not None)
        if expected_seq <= min(end, last_stored) and not may_end_before_first:
            raise self._damaged(thread_id, expected_seq, "is missing")
        return commits

    def _decode(self, thread_id: str, seq: int, line: str) -> Commit:
        try:
            return decode_line(line.encode())
        except BadLine as error:
            raise self._damaged(thread_id, seq, error.problem) from None
        except NewerLine:
            raise newer_format(f"Thread {thread_id}") from None

    def _damaged(self, thread_id: str, seq: int, problem: str) -> Damaged:
        return Damaged(
            f"Thread {thread_id} is damaged: its row of infinity.commits with record {max(seq, 1)} {problem}. "
            f"Restore it in {self.database.address} from a backup."
        )

    async def sync(self, thread_id: str) -> None:
        """Check the lease. All that can be read is durable, but a step whose ticket is gone must not act on it."""
        lease = self.leases.get(thread_id)
        if lease and not await self._holds_ticket(thread_id, _job=lease.ticket):
            raise overtaken(thread_id)

    # Files

    async def put_file(self, session_id: str, data: bytes) -> str:
        name = file_name(data)
        if not await self.database.rows(PUT_FILE, _checked(session_id), name, data):
            raise no_thread(session_id)
        return name

    async def get_file(self, session_id: str, name: str) -> bytes:
        if not name.isalnum():  # The server would refuse a NUL, and that would look like an outage.
            raise no_file(name)
        statement = "select data from files where session = %s and name = %s"
        found = await self.database.column(statement, _checked(session_id), name)
        if not found:
            raise no_file(name)
        return bytes(found[0])

    async def files(self, session_id: str) -> list[str]:
        statement = "select name from files where session = %s order by name"
        return await self.database.column(statement, _checked(session_id))

    # The index of work, which only a local system uses. Nodes have tickets instead.

    async def mark_idle(self, thread_id: str, seq: int, wake_at: float | None) -> None:
        statement = "update threads set busy = false, wake_at = %s where id = %s and seq = %s"
        await self.database.rows(statement, wake_at, _checked(thread_id), seq)

    async def busy(self) -> list[str]:
        return await self.database.column("select id from threads where busy order by id")

    async def take_due(self, now: float, limit: int) -> Due:
        threads = await self.database.column(TAKE_DUE, now, limit)
        (next_deadline,) = await self.database.column("select min(wake_at) from threads where job is null")
        return Due(threads, next_deadline)

    @asynccontextmanager
    async def claim(self) -> AsyncIterator[None]:
        async with self.database.connection() as connection:
            cursor = await connection.execute(LOCK_IF_UNUSED_BY_NODES)
            if await cursor.fetchall() != [(True,)]:
                raise Conflict(
                    f"Another system is already running on {self.database.address}, or nodes have left work there. "
                    "Use a PostgresAgentSystem."
                )
            await connection.execute(TURN_TICKETS_INTO_BUSY_MARKS)
            try:
                yield
            finally:
                if not connection.broken:  # Closing lets go of the lock too, but a moment later.
                    await connection.execute("select pg_advisory_unlock_all()")

    # The catalog of sessions. Ids and keys are ASCII, and "~" comes after every character that they can have.

    async def sessions(self, limit: int, cursor: str | None = None) -> list[Listed]:
        if cursor is not None and not (cursor.isascii() and cursor.isprintable()):
            return []
        statement = "select id, listed from threads where listed < %s order by listed desc limit %s"
        return [Listed(*row) for row in await self.database.rows(statement, cursor or "~", limit)]

    async def last_active(self, limit: int) -> list[str]:
        # No index has `updated`, which would make each commit's update of its row cost far more.
        statement = "select session from threads where seq > 0 group by session order by max(updated) desc limit %s"
        return await self.database.column(statement, limit)

    async def find(self, prefix: str) -> list[str]:
        if not is_thread_id(prefix):
            return []
        statement = "select id from threads where id >= %s and id < %s and id = session order by id"
        return await self.database.column(statement, prefix, f"{prefix}~")

    async def mentioning(self, thread_ids: list[str], text: str) -> set[str]:
        return set(await self.database.column(MENTIONING, thread_ids, unescaped_pieces(text) or [""]))

    async def threads(self, session_id: str) -> list[str]:
        statement = "select id from threads where session = %s and seq > 0 order by id"
        return await self.database.column(statement, _checked(session_id))

    async def add_session(self, session_id: str, parts: AsyncIterator[SessionPart]) -> None:
        async with self.database.connection() as connection, connection.transaction():
            # With this, a launch of the same id is refused at once. Its whole batch would otherwise wait for us.
            await connection.execute("select pg_advisory_xact_lock(1, hashtext(%s))", [session_id])
            try:
                await connection.execute("insert into threads (id, session) values (%s, %s)", [session_id, session_id])
            except UniqueViolation:
                raise id_taken(session_id) from None
            async for part in parts:
                await _add_part(connection, session_id, part)

    async def delete(self, thread_id: str) -> None:
        await self.database.rows(DELETE, _checked(thread_id), thread_id)


async def _add_part(connection: Connection, session_id: str, part: SessionPart) -> None:
    if isinstance(part, bytes):
        statement = "insert into files values (%s, %s, %b) on conflict do nothing"
        await connection.execute(statement, [session_id, file_name(part), part])
    elif isinstance(part, StoredValue):
        statement = "insert into kept (session, name, value) values (%s, %s, %b) on conflict do nothing"
        await connection.execute(statement, [session_id, part.key, part.value])
    else:
        thread_id, commits = part
        if commits:
            await _add_commits(connection, thread_id, commits)


async def _add_commits(connection: Connection, thread_id: str, commits: list[Commit]) -> None:
    await connection.execute("select add_thread(%s)", [thread_id])
    await connection.execute(
        "update threads set seq = %s, updated = %s, listed = coalesce(listed, %s) where id = %s",
        [commits[-1].last, commits[-1].at, _listing_key(thread_id, commits[0]), thread_id],
    )
    async with connection.cursor().copy("copy commits from stdin") as copy:
        for commit in commits:
            await copy.write_row([thread_id, commit.seq, commit.last, _line(commit)])


def _checked(thread_id: str) -> str:
    """Return the id, or raise NotFound if no thread could have it. Text that the server refuses would fail a batch."""
    if not is_thread_id(thread_id):
        raise no_thread(thread_id)
    return thread_id


def _line(commit: Commit) -> str:
    return encode_line(commit).removesuffix(b"\n").decode()


def _listing_key(thread_id: str, commit: Commit) -> str | None:
    """Return a session's place in the list of sessions, if this is the commit that makes it."""
    if commit.is_first and parent_of(thread_id) is None:
        return time_key(commit.at, thread_id)
    return None


class PostgresStateStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._load = BatchedQuery(database, "(select data from checkpoints where thread = _id)")

    async def load(self, thread_id: str) -> Thread | None:
        data = await self._load(_checked(thread_id))
        return decode_checkpoint(data) if data else None

    async def save(self, thread: Thread) -> None:
        statement = """
            insert into checkpoints select %s, id, %b from threads where id = %s for key share
            on conflict (thread) do update set data = excluded.data"""
        await self._database.rows(statement, thread.id, encode_checkpoint(thread), session_of(thread.id))

    async def delete(self, thread_id: str) -> None:
        if parent_of(thread_id):
            await self._database.rows("delete from checkpoints where thread = %s", _checked(thread_id))
            return
        # "/" follows "." in the order of bytes, so the ids between those two are all below this thread.
        statement = "delete from checkpoints where thread = %s or (thread > %s and thread < %s)"
        await self._database.rows(statement, _checked(thread_id), f"{thread_id}.", f"{thread_id}/")
