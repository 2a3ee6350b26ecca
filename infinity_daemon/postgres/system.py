"""`PostgresAgentSystem`: one node among any number that share a database."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import InputMessage, SetMetadata
from infinity_daemon.core.session_info import METADATA_KEYS, SessionInfo
from infinity_daemon.errors import BadInput, as_infinity_error
from infinity_daemon.postgres.broadcast import Broadcaster, RemoteWatchers
from infinity_daemon.postgres.folders import Folders
from infinity_daemon.postgres.membership import Membership, Node
from infinity_daemon.postgres.receiver import Receiver
from infinity_daemon.postgres.sender import Sender
from infinity_daemon.postgres.stores import PostgresConversationStore
from infinity_daemon.postgres.threads import SharedThreads
from infinity_daemon.postgres.ticket_queries import TicketQueries
from infinity_daemon.postgres.tickets import Tickets, TicketServices
from infinity_daemon.postgres.worker import Worker
from infinity_daemon.system.base import START_SECONDS, System
from infinity_daemon.system.builder import AgentSystemBuilder
from infinity_daemon.system.cache import ThreadCache
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.events.bus import EventBus
from infinity_daemon.system.features import Feature, LocalFacts
from infinity_daemon.tools.base import new_id

logger = logging.getLogger(__name__)
LEAVE_SECONDS = 2
QUIET_POLL_SECONDS = 0.02
HAS_TICKET_FOR_NOW = (
    "select from threads where session = %s and stage in ('queued', 'claimed') and is_served(id) limit 1"
)


class PostgresAgentSystem(System):
    node: str

    def __init__(
        self, builder: AgentSystemBuilder, *, node: str | None = None, slots: int = 128, takeover_seconds: float = 30
    ) -> None:
        """Make a node that runs up to `slots` threads at once.

        Once it has been silent for `takeover_seconds`, others take over its threads. With a `node` name that stays
        the same, it takes them back itself as soon as it starts again.
        """
        plan = builder.plan()
        store = plan.store
        if not isinstance(store, PostgresConversationStore):
            raise BadInput("A PostgresAgentSystem needs the stores of a PostgresStores.")
        self.node = new_id() if node is None else node
        if not re.fullmatch("[a-z0-9-]{1,30}", self.node):
            raise BadInput("A node's name has 1 to 30 lower-case letters, digits and hyphens.")
        if slots < 0 or not takeover_seconds >= 1:
            raise BadInput("slots is at least 0, and takeover_seconds at least 1.")

        database = store.database
        clock = plan.dependencies.clock
        this_node = Node(self.node, slots, takeover_seconds)
        watchers = RemoteWatchers(this_node.heartbeat_seconds)
        threads = SharedThreads(plan.dependencies, database, EventBus(watchers.is_watched))
        engine = Engine(plan.dependencies, self, new_id(), threads, self.node)
        super().__init__(plan, engine)

        self._database = database
        self._this_node = this_node
        self._threads = threads
        self._tickets = Tickets(
            TicketServices(
                node=this_node,
                engine=engine,
                threads=threads,
                queries=TicketQueries(database, this_node, clock),
                leases=store.leases,
                on_failure=self._report_failure,
                on_inbox_changed=self._announce_inbox_change,
            )
        )
        self._membership = Membership(database, clock, this_node, store.leases)
        self._broadcaster = Broadcaster(database, threads, watchers, this_node.run_id)
        self._receiver = Receiver(database, threads, watchers, self._broadcaster, self._tickets.wake)
        self._sender = Sender(database, engine, self.node, self._on_input_stored)
        self._folders = Folders(database, self.node, self._tasks)
        self._worker = Worker(database, this_node, self._start_ticket)
        self._fetching: asyncio.Task[None] | None = None

    @property
    def running_threads(self) -> int:
        return self._tickets.running_count

    # Starting and stopping

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        cache = ThreadCache(self._engine, self._tasks, self._threads.evict)
        try:
            with self._engine.bus.listening(self._broadcaster):
                await self._start()
                yield
        finally:
            await self._tasks.cancel()
            await cache.close()
            await self._leave()

    async def _start(self) -> None:
        await self._membership.join()
        self._tasks.start(self._receiver.listen_forever(self._worker.channels, on_connected=self._tickets.wake_all))
        self._tasks.start(self._receiver.relay_forever())
        self._tasks.start(self._broadcaster.send_forever())
        self._tasks.start(self._beat_forever())
        if self.features:
            self._tasks.start(self._folders.follow_forever(self._share_folder))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._receiver.has_connected.wait(), START_SECONDS)
        if self._this_node.slots:
            self._fetching = self._tasks.start(self._worker.fetch_forever())

    def _start_ticket(self, thread_id: str, ticket: int) -> asyncio.Task[None]:
        return self._tasks.start(self._tickets.run(thread_id, ticket))

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._stop_fetching()
        await super().__aexit__(error_type)

    def _stop_fetching(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    async def _leave(self) -> None:
        """Send the last broadcast and give up this node's threads, unless the database is too slow for that."""
        flushing = self._tasks.start(self._broadcaster.flush())
        leaving = self._tasks.start(self._membership.leave())
        await asyncio.wait([flushing, leaving], timeout=LEAVE_SECONDS)
        await self._tasks.cancel()

    # The heartbeat

    async def _beat_forever(self) -> None:
        await self._membership.beat_until_succeeded(self._abandon_work, self._on_beat)
        self.error = f"Another process runs as the node {self.node}, so this one does no work. Stop one of the two."
        logger.error("%s", self.error)
        self._stop_fetching()
        await self._abandon_work()
        while True:  # Its clients still read and write.
            self._receiver.refresh()
            await asyncio.sleep(self._this_node.heartbeat_seconds)

    def _on_beat(self, error: str | None) -> None:
        if error != self.error:
            logger.warning("%s", error or "The database can be used again")
        self.error = error
        self._receiver.refresh()

    async def _abandon_work(self) -> None:
        """Drop all threads and calls as a crash would, since the threads have been told that those are lost."""
        await self._tickets.cancel()
        await self._engine.background.cancel()
        self._engine.boot_id = new_id()

    # Inputs

    async def _deliver(self, message: InputMessage) -> None:
        await self._sender.send(message)
        if isinstance(message.content, SetMetadata) and METADATA_KEYS["folder"] in message.content.values:
            await self._look_at_folder(session_of(message.thread_id))

    async def _undelivered(self, session_id: str) -> list[InputMessage]:
        return await self._sender.undelivered(session_id)

    def _on_input_stored(self, thread_id: str) -> None:
        self._tickets.wake(thread_id)
        self._announce_inbox_change(thread_id)

    def _announce_inbox_change(self, thread_id: str) -> None:
        """Tell all nodes that a thread's status may have changed, since one with inputs counts as running."""
        self._engine.bus.status_changed(session_of(thread_id))
        self._broadcaster.announce_change(thread_id)

    async def _report_failure(self, thread_id: str, error: Exception) -> None:
        self._broadcaster.announce_failure(thread_id, str(as_infinity_error(error)))
        await super()._report_failure(thread_id, error)

    # Whole sessions

    async def _wait_until_quiet(self, session_id: str) -> None:
        while await self._database.rows(HAS_TICKET_FOR_NOW, session_id):
            await asyncio.sleep(QUIET_POLL_SECONDS)

    @asynccontextmanager
    async def suspended(self, session_id: str) -> AsyncIterator[None]:
        """Announce the change afterwards. Nothing has to stand still, since each node checks what it has in memory."""
        yield
        is_gone = not await self._store.threads(session_id)
        if is_gone:
            await self._tickets.cancel(session_id)
        self._broadcaster.announce_replacement(session_id, is_gone=is_gone)

    # Folders

    async def local_facts(self, feature: Feature, session: SessionInfo) -> LocalFacts:
        if not self.has_folder_of(session):
            return await self._folders.facts(session, feature.name)
        facts = await super().local_facts(feature, session)
        await self._folders.share(session, {feature.name: facts})
        return facts

    async def _look_at_folder(self, session_id: str) -> None:
        if self.features:
            await self._share_folder(session_id)

    async def _share_folder(self, session_id: str) -> SessionInfo:
        session = await self._engine.session_of(session_id)
        if session.folder and self.has_folder_of(session):
            await self.tie_if_needed(session_id)
            facts = {}
            for feature in self.features:
                try:
                    facts[feature.name] = await feature.read_local(session.folder)
                except Exception:  # What it shared before stays, and the other features' facts are shared all the same.
                    logger.exception("The feature %s could not read the folder %s", feature.name, session.folder)
            await self._folders.share(session, facts)
        return session

    async def tie(self, session_id: str) -> None:
        statement = "update threads set machine = %s where id = %s and machine is null"
        await self._database.rows(statement, self.node, session_id)
