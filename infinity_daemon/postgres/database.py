"""Connections, the schema's version, and statements that serve many threads at once."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.resources import files
from typing import Any, Self

import psycopg
from procrastinate.schema import SchemaManager
from psycopg_pool import AsyncConnectionPool, PoolTimeout
from pydantic_core import to_json

from infinity_daemon.errors import Conflict, InfinityError, NewerFormat, Unavailable
from infinity_daemon.postgres.address import Address
from infinity_daemon.system.tasks import Tasks

Connection = psycopg.AsyncConnection[Any]
SCHEMA_VERSION = 2
SCHEMA_LOCK, STORE_LOCK = 0x696E_6601, 0x696E_6602
CONNECTIONS = 6
WAIT_SECONDS = 10
STATEMENT_SECONDS = 30
BATCHES_AT_ONCE = 2  # With more, each is smaller, and both ends spend their time on statements.
BATCH_ROWS = 500
BATCH_BYTES = 4 * 2**20
# Tables such as the jobs' are empty one moment and large the next, and a plan made for the first must serve the second.
# A node that is paused must hold no lock for long. A commit is acknowledged only once it is on the server's disk.
SESSION_SETTINGS = """
select set_config('search_path', 'infinity', false), set_config('jit', 'off', false),
    set_config('enable_seqscan', 'off', false),
    set_config('default_transaction_isolation', 'read committed', false),
    set_config('idle_in_transaction_session_timeout', '60s', false),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""


class Database:
    def __init__(self, url: str) -> None:
        self.address = Address(url)
        self.tasks, self._turns = Tasks(), asyncio.Semaphore(BATCHES_AT_ONCE)
        self._in_use: set[Connection] = set()
        # The pool gives up early and starts over, so that it sits out no long back-off once the server is up again.
        self.pool: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            kwargs=self.address.settings,
            configure=_configure,
            open=False,
            min_size=1,
            max_size=CONNECTIONS,
            timeout=WAIT_SECONDS,
            reconnect_timeout=1,
            reconnect_failed=AsyncConnectionPool.check,
        )

    async def open(self) -> None:
        """Make the schema, or bring it up to date."""
        async with self.connection() as connection, connection.transaction():
            await self._migrate(connection)
        await self.pool.open()

    async def close(self) -> None:
        for connection in self._in_use:
            _cut(connection)
        await self.tasks.cancel()
        await self.pool.close(timeout=1)

    async def rows(self, statement: str, *values: object) -> list[Any]:
        """One statement, which is a transaction of its own."""
        with self.explaining():
            connection = await self.pool.getconn()
            deadline = asyncio.get_running_loop().call_later(STATEMENT_SECONDS, _cut, connection)
            self._in_use.add(connection)
            try:
                while True:
                    with suppress(psycopg.errors.DeadlockDetected):  # A delete can meet a commit of its session.
                        cursor = await connection.execute(statement, values or None)
                        return await cursor.fetchall() if cursor.rownumber is not None else []
            finally:
                deadline.cancel()
                self._in_use.discard(connection)
                if connection.broken:  # So are the others, most likely, and each would fail a request.
                    await self.pool.drain()
                await self.pool.putconn(connection)

    async def column(self, statement: str, *values: object) -> list[Any]:
        return [row[0] for row in await self.rows(statement, *values)]

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For a batch."""
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            raise self._unavailable(f"it has not answered for {WAIT_SECONDS} seconds") from None
        try:
            yield
        finally:
            self._turns.release()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """One of its own, for work that lasts."""
        with self.explaining():
            settings: dict[str, Any] = self.address.settings
            async with await psycopg.AsyncConnection.connect(**settings) as connection:
                await _configure(connection)
                yield connection

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            said = "no connection could be made" if isinstance(error, PoolTimeout) else error.diag.message_primary
            raise self._unavailable(said or str(error).partition("\n")[0]) from None

    def _unavailable(self, cause: str) -> Unavailable:
        cause = self.address.without_secrets(" ".join(cause.split())).rstrip(".")
        return Unavailable(
            f"The database {self.address} cannot be used: {cause}. Check that its server is up, and that the URL and "
            "the user's rights are correct."
        )

    async def _migrate(self, connection: Connection) -> None:
        async def value(statement: str) -> Any:
            return (await (await connection.execute(statement)).fetchall())[0][0]

        if (encoding := await value("show server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise InfinityError(f"The database {self.address} is in {encoding}. Make one with `createdb -E UTF8`.")
        await value(f"select pg_advisory_xact_lock({SCHEMA_LOCK})")
        if not await value("select count(*) from pg_namespace where nspname = 'infinity'"):
            await connection.execute("create schema infinity")
        if not await value("select count(*) from pg_tables where schemaname = 'infinity' and tablename = 'version'"):
            await connection.execute("create table version as select 0 as version")
            await connection.execute(SchemaManager.get_schema())
        if (version := await value("select version from version")) > SCHEMA_VERSION:
            raise NewerFormat(
                f"The database {self.address} has schema {version}, and this version reads schema {SCHEMA_VERSION}. "
                "Upgrade infinity."
            )
        live_nodes = "select string_agg(name, ', ') from nodes where seen > now() - takeover_seconds * interval '1 s'"
        if 0 < version < SCHEMA_VERSION and (names := await value(live_nodes)):
            raise Conflict(
                f"Nodes of an older version run on {self.address} ({names}), and could not read what this one writes. "
                "Stop them first. One that was killed counts as running until its takeover_seconds have passed."
            )
        for number in range(version + 1, SCHEMA_VERSION + 1):
            await connection.execute(files(__package__).joinpath(f"schema/{number}.sql").read_bytes())
            await connection.execute("update version set version = %s", [number])


def _cut(connection: Connection) -> None:
    """Fail its statement now. Cancelling would ask the server, which may be frozen."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as twin:
        twin.shutdown(socket.SHUT_RDWR)


async def _configure(connection: Connection) -> None:
    await connection.set_autocommit(True)
    await connection.execute(SESSION_SETTINGS)


class Batched:
    """An expression about one thread, `_id`. Calls that come while a statement is out share the next, and its sync."""

    def __init__(self, database: Database, parameters: str, expression: str) -> None:
        self._database = database
        self._names = [parameter.split()[0] for parameter in f"_id text, {parameters}".split(", ") if parameter]
        columns = f"_id text, {parameters}".rstrip(", ")
        self._statement = f"select {expression} from json_to_recordset(%s::json) as given({columns})"
        self._waiting: list[tuple[str, bytes, asyncio.Future[Any]]] = []
        self._running = False

    @classmethod
    def calling(cls, database: Database, function: str, parameters: str) -> Self:
        """A function of the schema, which takes `_id` and then these."""
        names = "".join(f", {parameter.split()[0]}" for parameter in parameters.split(", "))
        return cls(database, parameters, f"{function}(_id{names})")

    async def __call__(self, thread_id: str, *values: object) -> Any:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((thread_id, to_json(dict(zip(self._names, (thread_id, *values), strict=True))), future))
        if not self._running:
            self._running = True
            self._database.tasks.start(self._run())
        return await future

    async def _run(self) -> None:
        batch: list[tuple[str, bytes, asyncio.Future[Any]]] = []
        error: Exception = Unavailable("The database has been closed.")
        try:
            while self._waiting:
                async with self._database.turn():
                    batch = sorted(self._take(), key=lambda call: call[0])  # All lock their threads in this order.
                    given = b"[%b]" % b",".join(row for _, row, _ in batch)
                    results = await self._database.column(self._statement, given.decode())
                for (_, _, future), result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(result)
        except Unavailable as trouble:  # Those behind fail too, or an input could overtake one that is sent again.
            error = trouble
        finally:
            failed, self._waiting, self._running = batch + self._waiting, [], False
            for _, _, future in failed:
                if not future.done():
                    future.set_exception(error)

    def _take(self) -> list[tuple[str, bytes, asyncio.Future[Any]]]:
        count = size = 0
        while count < min(len(self._waiting), BATCH_ROWS) and size < BATCH_BYTES:
            size, count = size + len(self._waiting[count][1]), count + 1
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        return taken
