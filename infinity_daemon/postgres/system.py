"""`PostgresAgentSystem`: one node among any number that share a database."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import InputMessage
from infinity_daemon.errors import BadInput, as_infinity_error
from infinity_daemon.postgres import worker
from infinity_daemon.postgres.jobs import Jobs
from infinity_daemon.postgres.membership import Membership
from infinity_daemon.postgres.news import News, Watchers
from infinity_daemon.postgres.sender import Sender
from infinity_daemon.postgres.stores import PostgresConversationStore
from infinity_daemon.postgres.threads import SharedThreads
from infinity_daemon.system.base import START_SECONDS, System
from infinity_daemon.system.builder import AgentSystemBuilder
from infinity_daemon.system.cache import ThreadCache
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.events.bus import EventBus
from infinity_daemon.tools.base import new_id

log = logging.getLogger(__name__)
LEAVE_SECONDS = 2


class PostgresAgentSystem(System):
    node: str

    def __init__(
        self, builder: AgentSystemBuilder, *, node: str | None = None, slots: int = 128, takeover_seconds: float = 30
    ) -> None:
        """It runs up to `slots` threads at once. Once it has been silent for `takeover_seconds`, others take over
        its threads; with a `node` name that stays the same, it takes them back itself as soon as it starts again."""
        plan = builder.plan()
        dependencies = plan.dependencies
        if not isinstance(store := plan.store, PostgresConversationStore):
            raise BadInput("A PostgresAgentSystem needs the stores of a PostgresStores.")
        if not re.fullmatch("[a-z0-9-]{1,30}", node := new_id() if node is None else node):
            raise BadInput("A node's name has 1 to 30 lower-case letters, digits and hyphens.")
        if slots < 0 or not takeover_seconds >= 1:
            raise BadInput("slots is at least 0, and takeover_seconds at least 1.")
        self.node, self._slots, self._database = node, slots, store.database
        watchers = Watchers()
        self._threads = threads = SharedThreads(dependencies, store, EventBus(watchers.__contains__))
        super().__init__(plan, engine := Engine(dependencies, self, new_id(), threads))
        self._membership = Membership(store.database, dependencies.clock, node, slots, takeover_seconds)
        self._news = News(store.database, threads, watchers, self._membership.run, self._membership.beat_seconds)
        self._jobs = Jobs(store, engine, threads, self._membership, self._report_failure, self._stir)
        self._sender = Sender(store.database, engine, node, self._wake)
        self._worker: asyncio.Task[None] | None = None

    @property
    def running_threads(self) -> int:
        return len(self._jobs.running)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        cache, start = ThreadCache(self._engine, self._tasks, self._threads.put_away), self._tasks.start
        try:
            with self._engine.bus.listening(self._news):
                await self._start()
                yield
        finally:
            await self._tasks.cancel()
            await cache.close()
            await asyncio.wait([start(self._news.flush()), start(self._membership.leave())], timeout=LEAVE_SECONDS)
            await self._tasks.cancel()

    async def _start(self) -> None:
        await self._membership.join()
        news, jobs, start, new_job = self._news, self._jobs, self._tasks.start, asyncio.Event()
        queues = {channel: lambda _: new_job.set() for channel in worker.channels(self.node) if self._slots}
        start(news.listen({"infinity_inbox": jobs.wake, **queues}, lambda: jobs.wake(*jobs.running)))
        start(news.relay(jobs.wake))
        start(news.tell())
        start(self._beat())
        with suppress(TimeoutError):
            await asyncio.wait_for(news.listening.wait(), START_SECONDS)
        if self._slots:
            run = worker.work(self._database, self.node, self._slots, new_job, lambda *job: start(jobs.run(*job)))
            self._worker = start(run)

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._stop_fetching()
        await super().__aexit__(error_type)

    def _stop_fetching(self) -> None:
        if self._worker:
            self._worker.cancel()

    async def _beat(self) -> None:
        def on_beat(trouble: str | None) -> None:
            if trouble != self.error:
                log.warning("%s", trouble or "The database can be used again")
            self.error = trouble
            self._news.beat()

        await self._membership.beat(self._jobs.leases, self._start_over, on_beat)
        self.error = f"Another process runs as the node {self.node}, so this one does no work. Stop one of the two."
        log.error("%s", self.error)
        self._stop_fetching()
        await self._start_over()
        while True:  # Its clients still read and write.
            self._news.beat()
            await asyncio.sleep(self._membership.beat_seconds)

    async def _start_over(self) -> None:
        """As after a crash, since others have been told that all which this node held is lost."""
        await self._jobs.cancel()
        await self._engine.background.cancel()
        self._engine.boot_id = new_id()

    async def _deliver(self, message: InputMessage) -> None:
        await self._sender.send(message)

    def _wake(self, thread_id: str) -> None:
        self._jobs.wake(thread_id)
        self._stir(thread_id)

    def _stir(self, thread_id: str) -> None:
        """Its inbox has changed, and with that perhaps its status."""
        self._engine.bus.status_changed(session_of(thread_id))
        self._news.changed(thread_id)

    async def _report_failure(self, thread_id: str, error: Exception) -> None:
        self._news.failed(thread_id, str(as_infinity_error(error)))
        await super()._report_failure(thread_id, error)

    async def _wait_until_quiet(self, session_id: str) -> None:
        statement = (
            "select from threads where session = %s and stage in ('queued', 'claimed') and is_served(id) limit 1"
        )
        while await self._database.rows(statement, session_id):
            await asyncio.sleep(0.02)

    @asynccontextmanager
    async def suspended(self, session_id: str) -> AsyncIterator[None]:
        """Each node finds out by itself that what it knew is out of date, so this only spreads the word."""
        yield
        if gone := not await self._store.threads(session_id):
            await self._jobs.cancel(session_id)
        self._news.replaced(session_id, gone=gone)

    async def pin_to_node(self, session_id: str) -> None:
        statement = "update threads set machine = %s where id = %s and machine is null"
        await self._database.rows(statement, self.node, session_id)

    async def _undelivered(self, session_id: str) -> list[InputMessage]:
        return await self._sender.undelivered(session_id)
