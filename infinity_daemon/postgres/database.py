"""`Database`: a node's connections. Any failure of the server is raised as `Unavailable`, within a bounded time."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from infinity_daemon.errors import Unavailable
from infinity_daemon.postgres.address import Address
from infinity_daemon.postgres.migrations import migrate
from infinity_daemon.system.tasks import Tasks

Connection = psycopg.AsyncConnection[Any]
STORE_LOCK = 0x696E_6602
"""The advisory lock that a local system holds while it runs, and that keeps nodes from joining meanwhile."""
POOLED_CONNECTIONS = 6
WAIT_SECONDS = 10
STATEMENT_SECONDS = 30
BATCHES_AT_ONCE = 2  # With more, each is smaller, and both ends spend their time on statements.
SESSION_SETTINGS = """
select
    set_config('search_path', 'infinity', false),
    set_config('default_transaction_isolation', 'read committed', false),
    -- The queue is empty one moment and large the next, and a plan that was made for the first must serve the second.
    set_config('enable_seqscan', 'off', false),
    set_config('jit', 'off', false),
    -- A node that is paused must hold no lock for long.
    set_config('idle_in_transaction_session_timeout', '60s', false),
    -- A commit is acknowledged only once it is on the disk of the server. Any stricter setting stays.
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""


class Database:
    def __init__(self, url: str) -> None:
        self.address = Address(url)
        self.tasks = Tasks()
        """Work that must end when the database is closed."""
        # The pool gives up early and starts over, so that it sits out no long back-off once the server is up again.
        self.pool: AsyncConnectionPool[Connection] = AsyncConnectionPool(
            kwargs=self.address.settings,
            configure=_configure,
            open=False,
            min_size=1,
            max_size=POOLED_CONNECTIONS,
            timeout=WAIT_SECONDS,
            reconnect_timeout=1,
            reconnect_failed=AsyncConnectionPool.check,
        )
        self._batch_slots = asyncio.Semaphore(BATCHES_AT_ONCE)
        self._in_use: set[Connection] = set()

    async def open(self) -> None:
        """Make the schema or bring it up to date, and open the pool."""
        async with self.connection() as connection:
            await migrate(connection, self.address)
        await self.pool.open()

    async def close(self) -> None:
        for connection in self._in_use:
            _abort(connection)
        await self.tasks.cancel()
        await self.pool.close(timeout=1)

    async def rows(self, statement: str, *values: object) -> list[Any]:
        """Run one statement as a transaction of its own, and return its rows, if it has any."""
        with self._as_unavailable():
            connection = await self.pool.getconn()
            deadline = asyncio.get_running_loop().call_later(STATEMENT_SECONDS, _abort, connection)
            self._in_use.add(connection)
            try:
                return await _execute(connection, statement, values)
            finally:
                deadline.cancel()
                self._in_use.discard(connection)
                if connection.broken:  # So are the others, most likely, and each would fail a request.
                    await self.pool.drain()
                await self.pool.putconn(connection)

    async def column(self, statement: str, *values: object) -> list[Any]:
        """Run one statement, and return the first value of each row."""
        return [row[0] for row in await self.rows(statement, *values)]

    @asynccontextmanager
    async def batch_slot(self) -> AsyncIterator[None]:
        """Wait until another batched statement may run, and count as one meanwhile."""
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await self._batch_slots.acquire()
        except TimeoutError:
            raise self._unavailable(f"it has not answered for {WAIT_SECONDS} seconds") from None
        try:
            yield
        finally:
            self._batch_slots.release()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """Open a connection outside the pool, for work that lasts."""
        with self._as_unavailable():
            settings: dict[str, Any] = self.address.settings
            async with await psycopg.AsyncConnection.connect(**settings) as connection:
                await _configure(connection)
                yield connection

    @contextmanager
    def _as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except PoolTimeout:
            raise self._unavailable("no connection could be made") from None
        except psycopg.Error as error:
            first_line = str(error).partition("\n")[0]
            raise self._unavailable(error.diag.message_primary or first_line) from None

    def _unavailable(self, cause: str) -> Unavailable:
        cause = self.address.without_secrets(" ".join(cause.split())).rstrip(".")
        return Unavailable(
            f"The database {self.address} cannot be used: {cause}. Check that its server is up, and that the URL and "
            "the user's rights are correct."
        )


async def _configure(connection: Connection) -> None:
    await connection.set_autocommit(True)
    await connection.execute(SESSION_SETTINGS)


async def _execute(connection: Connection, statement: str, values: tuple[object, ...]) -> list[Any]:
    while True:
        try:
            cursor = await connection.execute(statement, values or None)
        except psycopg.errors.DeadlockDetected:
            continue  # The deletion of a session can meet one of its commits. The loser has been rolled back.
        if cursor.rownumber is None:
            return []
        return await cursor.fetchall()


def _abort(connection: Connection) -> None:
    """Make a connection's statement fail now. To cancel it would ask the server, which may be frozen."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)
