"""`Worker`: fetches this node's tickets from procrastinate's queue. A ticket is what procrastinate calls a job."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import procrastinate
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager, NotificationCallback, get_channel_for_queues

from infinity_daemon.postgres.database import Database
from infinity_daemon.postgres.membership import Node

POLL_SECONDS = 0.2
"""How often the worker looks for delayed tickets that have come due. A new ticket wakes it at once."""
FETCHED_AT_ONCE = 32
# A thread's row names its node, so the ticket need not name a worker. Nothing then depends on the worker's own row.
FETCH = "select * from fetch_jobs(%(queues)s::varchar[], null, %(count)s)"

# procrastinate would log each outage with a traceback, and the node says the same in one line.
logging.getLogger("procrastinate.worker.infinity").setLevel(logging.CRITICAL)


class Worker:
    def __init__(self, database: Database, node: Node, start: Callable[[str, int], asyncio.Task[None]]) -> None:
        """`start` is given a thread's id and its ticket, and returns the task that runs it."""
        self._database = database
        self._slots = node.slots
        self._start = start
        self._queues = ["infinity", f"infinity.{node.name}"]
        """The queue that all nodes share, and the one for threads that only this node can run."""
        self._running: set[asyncio.Task[None]] = set()
        self._has_new_ticket = asyncio.Event()

    @property
    def channels(self) -> dict[str, Callable[[str], None]]:
        """The channels that the node must listen to for this worker, each with its handler."""
        if not self._slots:
            return {}
        return dict.fromkeys(get_channel_for_queues(self._queues), lambda payload: self._has_new_ticket.set())

    async def fetch_forever(self) -> None:
        """Fetch and start tickets until cancelled. Those that have been started outlive both that and an outage."""
        connector = procrastinate.PsycopgConnector()
        app = procrastinate.App(connector=connector)
        app.job_manager = _TicketManager(connector, self._free_slots, self._has_new_ticket)
        app.task(name="step", pass_context=True)(self._run_ticket)
        await app.open_async(self._database.pool)
        while True:
            with suppress(ConnectorException):  # procrastinate's worker ends when a statement fails.
                await app.run_worker_async(
                    name="infinity",
                    queues=self._queues,
                    concurrency=self._slots,
                    fetch_job_polling_interval=POLL_SECONDS,
                    shutdown_graceful_timeout=0,
                    install_signal_handlers=False,
                    # A ticket is replaced and never aborted, and `Membership` has the node's heartbeat.
                    abort_job_polling_interval=math.inf,
                    update_heartbeat_interval=math.inf,
                )
            task = asyncio.current_task()
            if task and task.cancelling():  # It was cancelled during an outage, and raised that error instead.
                return
            await asyncio.sleep(POLL_SECONDS)

    def _free_slots(self) -> int:
        return self._slots - len(self._running)

    async def _run_ticket(self, context: procrastinate.JobContext, /, thread_id: str) -> None:
        assert context.job.id is not None
        task = self._start(thread_id, context.job.id)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        await asyncio.wait([task])  # Unlike `await task`, this leaves the task alone if the worker cancels us.


class _TicketManager(JobManager):
    """The three things that are done otherwise than procrastinate would."""

    def __init__(
        self, connector: procrastinate.BaseConnector, free_slots: Callable[[], int], has_new_ticket: asyncio.Event
    ) -> None:
        super().__init__(connector)
        self._free_slots = free_slots
        self._has_new_ticket = has_new_ticket
        self._fetched: deque[Job] = deque()

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        # This doubles the turns that a busy node makes. Tickets that are fetched together start together, and so
        # share all their statements and syncs. procrastinate fetches one at a time, with a sync for each.
        count = min(self._free_slots(), FETCHED_AT_ONCE)
        if not self._fetched and count > 0:
            rows = await self.connector.execute_query_all_async(FETCH, queues=queues, count=count)
            self._fetched.extend(Job.from_row(row) for row in rows)
        return self._fetched.popleft() if self._fetched else None

    async def listen_for_jobs(self, *, on_notification: NotificationCallback, **_: Any) -> None:
        # This keeps new tickets prompt after an outage, and saves a connection. procrastinate's own listener ends for
        # good if it cannot connect again at once, and each ticket then waits for a poll: 0.1 s on average.
        while True:
            await self._has_new_ticket.wait()
            self._has_new_ticket.clear()
            await on_notification(channel="", notification={"type": "job_inserted", "job_id": 0})

    async def finish_job(self, *arguments: Any, **options: Any) -> None:
        # This saves a statement for each ticket, which would fail: the transaction that releases a thread has deleted
        # its ticket already, so that no crash can come between the two.
        return
