"""This node's procrastinate worker."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import procrastinate
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager, NotificationCallback, get_channel_for_queues

from infinity_daemon.postgres.database import Database

POLL_SECONDS = 0.2
"""For delayed jobs. A new one wakes a worker at once."""
FETCHED_AT_ONCE = 32
FETCH = "select * from fetch_jobs(%(queues)s::varchar[], %(worker_id)s, %(count)s)"
# Its worker logs each outage with a traceback, and we say the same in a line.
logging.getLogger("procrastinate.worker.infinity").setLevel(logging.CRITICAL)


class _Manager(JobManager):
    """Fetches jobs together, so that they also share their statements and syncs from there on."""

    def __init__(
        self, connector: procrastinate.BaseConnector, free_slots: Callable[[], int], new_job: asyncio.Event
    ) -> None:
        super().__init__(connector)
        self._free_slots, self._new_job, self._fetched = free_slots, new_job, deque[Job]()
        self._has_all = False
        """The last fetch left no job behind, and there has been no word of a new one since it began."""

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        while not self._fetched and not self._has_all and (count := min(self._free_slots(), FETCHED_AT_ONCE)) > 0:
            self._has_all = True
            rows = await self.connector.execute_query_all_async(FETCH, queues=queues, worker_id=worker_id, count=count)
            self._fetched += map(Job.from_row, rows)
            self._has_all &= len(rows) < count
        if self._fetched:
            return self._fetched.popleft()
        self._has_all = False
        return None

    async def listen_for_jobs(self, *, on_notification: NotificationCallback, **_: Any) -> None:
        """On the node's one listening connection, which also comes back after an outage."""
        while True:
            await self._new_job.wait()
            self._new_job.clear()
            self._has_all = False
            await on_notification(channel="", notification={"type": "job_inserted", "job_id": 0})

    async def update_heartbeat(self, worker_id: int) -> None:
        with suppress(ConnectorException):  # The worker would not start this again.
            await super().update_heartbeat(worker_id)

    async def finish_job(self, *args: Any, **options: Any) -> None:
        """A job's row goes in the transaction that lets go of its thread."""


def _queues(node: str) -> list[str]:
    return ["infinity", f"infinity.{node}"]


def channels(node: str) -> Iterable[str]:
    """Where new jobs for that node are announced."""
    return get_channel_for_queues(_queues(node))


async def work(
    database: Database, node: str, slots: int, new_job: asyncio.Event, start: Callable[[str, int], asyncio.Task[None]]
) -> None:
    """Run jobs until cancelled. The worker ends when its connection does, and the steps that it has started go on."""
    running, me = set[asyncio.Task[None]](), asyncio.current_task()
    app = procrastinate.App(connector=(connector := procrastinate.PsycopgConnector()))
    app.job_manager = _Manager(connector, lambda: slots - len(running), new_job)
    await app.open_async(database.pool)

    @app.task(name="step", pass_context=True)
    async def step(context: procrastinate.JobContext, /, thread_id: str) -> None:
        running.add(task := start(thread_id, context.job.id or 0))
        task.add_done_callback(running.discard)
        await asyncio.wait([task])

    while True:
        with suppress(ConnectorException):
            await app.run_worker_async(
                name="infinity",
                queues=_queues(node),
                concurrency=slots,
                fetch_job_polling_interval=POLL_SECONDS,
                abort_job_polling_interval=86_400,
                shutdown_graceful_timeout=0,
                install_signal_handlers=False,
            )
        if me and me.cancelling():  # It was stopped without a connection, and raised that in place of the cancel.
            return
        await asyncio.sleep(POLL_SECONDS)
