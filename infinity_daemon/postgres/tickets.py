"""`Tickets`: runs the threads whose tickets this node has fetched, each until it must wait."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from infinity_daemon.core.effects import awaited_node
from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import InputMessage, wake_up
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clean
from infinity_daemon.errors import Conflict, Damaged, NotFound, Unavailable, as_infinity_error
from infinity_daemon.postgres.membership import Node
from infinity_daemon.postgres.stores import Lease
from infinity_daemon.postgres.threads import SharedThreads
from infinity_daemon.postgres.ticket_queries import InboxPage, TicketQueries
from infinity_daemon.system.delivery import Delivery
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.thread_log import ThreadLog

logger = logging.getLogger(__name__)
T = TypeVar("T")
LINGER_SECONDS = 0.05
"""How long a ticket waits for a further input. A quick tool's result, or a program's next message, then needs none."""
RETRY_SECONDS = 60
"""How long a thread whose step has raised waits for its next ticket."""


class TicketReplaced(Conflict):
    """The thread has been deleted, or has been given another ticket."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TicketServices:
    """What all tickets of a node share."""

    node: Node
    engine: Engine
    threads: SharedThreads
    queries: TicketQueries
    leases: dict[str, Lease]
    """The store's leases, by thread. There is one for each ticket that runs."""
    on_failure: Callable[[str, Exception], Awaitable[None]]
    on_inbox_changed: Callable[[str], None]


class Tickets:
    def __init__(self, services: TicketServices) -> None:
        self._services = services
        self._runs: dict[str, _TicketRun] = {}
        """The tickets that run on this node, by thread id."""

    @property
    def running_count(self) -> int:
        return len(self._runs)

    async def run(self, thread_id: str, ticket: int) -> None:
        # Another ticket of this thread may be here still, having just been released or replaced. The later one wins.
        while other := self._runs.get(thread_id):
            if other.lease.ticket > ticket:
                return
            other.task.cancel()
            await asyncio.wait([other.task])

        task = asyncio.current_task()
        assert task is not None
        run = _TicketRun(self._services, thread_id, Lease(ticket), task, self._has_spare_slot)
        self._runs[thread_id] = run
        self._services.leases[thread_id] = run.lease
        try:
            with self._services.threads.using(thread_id) as log:
                await run.run(log)
        finally:
            del self._runs[thread_id]
            del self._services.leases[thread_id]

    def _has_spare_slot(self) -> bool:
        return len(self._runs) < self._services.node.slots

    def wake(self, thread_id: str) -> None:
        """Have a thread look at its inbox, if it runs here."""
        if run := self._runs.get(thread_id):
            run.may_have_inputs.set()

    def wake_all(self) -> None:
        for run in self._runs.values():
            run.may_have_inputs.set()

    async def cancel(self, session_id: str | None = None) -> None:
        """Stop the threads of one session, or all, and wait for them. Their tickets are not released."""
        while True:
            tasks = [run.task for thread_id, run in self._runs.items() if session_id in (None, session_of(thread_id))]
            if not tasks:
                return
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)


class _TicketRun:
    """One ticket, from its claim to its release."""

    def __init__(
        self,
        services: TicketServices,
        thread_id: str,
        lease: Lease,
        task: asyncio.Task[Any],
        has_spare_slot: Callable[[], bool],
    ) -> None:
        self.lease = lease
        self.task = task
        self.may_have_inputs = asyncio.Event()
        self._services = services
        self._queries = services.queries
        self._thread_id = thread_id
        self._has_spare_slot = has_spare_slot
        self._pinned_node: str | None = None

    async def run(self, log: ThreadLog) -> None:
        try:
            if await self._claim_and_run(log):
                await self._release_waiting(log.thread or Thread(self._thread_id))
        except TicketReplaced:
            return
        except (Conflict, NotFound) as error:
            logger.info("Thread %s was changed from elsewhere: %s", self._thread_id, error)
            # Most likely the ticket has been replaced, and then this does nothing.
            await self._release(stays_here=True, is_unfinished=True)
        except Exception as error:
            text = clean(str(as_infinity_error(error))).replace("\0", "")  # PostgreSQL's text cannot hold a NUL.
            retry_at = self._services.engine.dependencies.clock.now() + RETRY_SECONDS
            await self._release(stays_here=True, is_unfinished=True, wake_at=retry_at, error=text)
            await self._services.on_failure(self._thread_id, error)

    async def _claim_and_run(self, log: ThreadLog) -> bool:
        """Run the thread until it must wait. Returns False if it could not be claimed."""
        threads = self._services.threads
        is_claimed, page = await asyncio.gather(
            self._retrying(partial(self._queries.claim, self._thread_id, self.lease.ticket)),
            self._retrying(self._peek),
        )
        if not is_claimed:
            return False
        await self._retrying(partial(threads.catch_up, log, page.log_end))
        threads.running.add(self._thread_id)
        try:
            inputs = self._hand_over(page) or [wake_up(self._thread_id)]  # A ticket for a deadline has no input.
            while inputs:
                # The sender has admitted them, so a full queue or a close may no longer lose them.
                await Delivery(self._services.engine, log, admission=None, more=self._wait_for_inputs).run(inputs)
                if log.thread and self._node_to_go_to(log.thread):
                    break
                inputs = await self._linger()
        finally:
            threads.running.discard(self._thread_id)
        return True

    # Releasing

    async def _release_waiting(self, thread: Thread) -> None:
        name = self._services.node.name
        acknowledged = list(self.lease.handed_over)
        hosted = [call for call in thread.calls.values() if call.needs_process and call.may_run_on(name)]
        awaits = self._node_to_go_to(thread)
        node = await self._release(
            acknowledged=acknowledged,
            stays_here=bool(hosted),
            is_unfinished=thread.needs_model or bool(thread.outbox),  # Only a node that is stopping leaves work.
            wake_at=thread.alarm.at,
            awaits=awaits,
        )
        if awaits and node != name:
            for call in hosted:  # These are subscriptions, which the other node resumes.
                if stream := self._services.engine.streams.get(call.id):
                    stream.cancel()
        if acknowledged or awaits:
            self._services.on_inbox_changed(self._thread_id)

    def _node_to_go_to(self, thread: Thread) -> str | None:
        """Return the node that the thread waits for. A call that runs here would be lost, so it ends first."""
        if any(call.is_running and call.needs_process for call in thread.calls.values()):
            return None
        return awaited_node(thread, self._services.engine.boot_id)

    async def _release(self, **outcome: Any) -> str | None:
        return await self._retrying(partial(self._queries.release, self._thread_id, self.lease.ticket, **outcome))

    # Reading the inbox

    async def _linger(self) -> Sequence[InputMessage]:
        """Return any inputs that come in the next moment."""
        services = self._services
        # With no slot to spare, further inputs get a new ticket, behind those of other threads.
        if not self._has_spare_slot() or services.engine.is_draining:
            return ()
        try:
            async with asyncio.timeout(LINGER_SECONDS):
                await self.may_have_inputs.wait()
        except TimeoutError:
            return ()
        inputs = await self._retrying(self._next_inputs)
        if self._pinned_node not in (None, services.node.name):
            self.lease.handed_over.clear()  # The session has been tied meanwhile, so they are that node's to take.
            return ()
        return inputs

    async def _wait_for_inputs(self, thread_id: str) -> Sequence[InputMessage]:
        """Return the next inputs for a step that is running, however long they take to come."""
        while True:
            if not self.lease.handed_over:
                await self.may_have_inputs.wait()
            if inputs := await self._retrying(self._next_inputs):
                return inputs

    async def _next_inputs(self) -> Sequence[InputMessage]:
        """Acknowledge what the step has taken, and return what has come since."""
        self.may_have_inputs.clear()
        try:
            # A commit removes its own inputs. Those that made none, such as repeats, are still in the inbox.
            if self.lease.handed_over:
                await self._queries.acknowledge(self._thread_id, self.lease.handed_over)
                self.lease.handed_over.clear()
                self._services.on_inbox_changed(self._thread_id)
            return self._hand_over(await self._peek())
        except BaseException:
            self.may_have_inputs.set()  # This is cancelled whenever a step ends, and the inbox is then still unread.
            raise

    async def _peek(self) -> InboxPage:
        page = await self._queries.peek(self._thread_id, self.lease.ticket)
        if page is None:
            raise TicketReplaced
        self._pinned_node = page.pinned_node
        if page.has_more:
            self.may_have_inputs.set()
        return page

    def _hand_over(self, page: InboxPage) -> Sequence[InputMessage]:
        """Return a page's inputs, and note in the lease that the step has them."""
        try:
            inputs = {number: InputMessage.model_validate_json(text) for number, text in page.inputs.items()}
        except ValidationError:
            raise Damaged(
                f"Thread {self._thread_id} has a row in infinity.inbox that is not an input. Delete it."
            ) from None
        self.lease.handed_over = {number: message.id for number, message in inputs.items()}
        return list(inputs.values())

    def _retrying(self, query: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Run a query until the database answers it."""
        return self._services.engine.retry(query, on=(Unavailable,), longest_seconds=2)
