"""A job: one thread's turn on this node. It hands the inbox to a `Delivery` until the thread must wait.

A thread has at most one job, which its row names. So procrastinate needs no lock to keep its jobs apart, a new job
wakes a worker at once, and a job that has been replaced can neither commit nor let go of the thread.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import InputMessage, wake_up
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clean
from infinity_daemon.errors import Conflict, Damaged, NotFound, Unavailable, as_infinity_error
from infinity_daemon.postgres.database import Batched
from infinity_daemon.postgres.membership import Membership
from infinity_daemon.postgres.stores import Lease, PostgresConversationStore
from infinity_daemon.postgres.threads import SharedThreads
from infinity_daemon.system.delivery import Delivery
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.thread_log import ThreadLog

log = logging.getLogger(__name__)
T = TypeVar("T")
LINGER_SECONDS = 0.05
"""A quick tool's result, or a program's next message, then needs no job of its own."""
RETRY_SECONDS = 60
# A batch is far fewer inputs than a thread remembers the ids of, and at most 4 MB before its last.
PEEK = """(
    select json_build_array(json_build_array(seq, updated), waiting, machine.name, array(
        select json_build_array(number, message) from (
            select *, sum(octet_length(message)) over (order by number) - octet_length(message) as before
            from (select * from inbox where thread = _id order by number limit 500) oldest
        ) sized where before < 4000000 order by number
    )) from threads t, lateral (select machine as name from threads where id = t.session) machine
    where id = _id and job = _job
)"""


class Replaced(Conflict):
    """The thread has been deleted, or given to another job."""


class Jobs:
    """Those that run here."""

    def __init__(
        self,
        store: PostgresConversationStore,
        engine: Engine,
        threads: SharedThreads,
        member: Membership,
        on_failure: Callable[[str, Exception], Awaitable[None]],
        on_stir: Callable[[str], None],
    ) -> None:
        self.engine, self.threads, self.member = engine, threads, member
        self.leases, self.on_failure, self.on_stir = store.leases, on_failure, on_stir
        self.running: dict[str, tuple[_Job, asyncio.Task[Any]]] = {}
        calling = partial(Batched.calling, store.database)
        self.claim = calling("claim", "_job bigint, _node text, _run text")
        self.peek = Batched(store.database, "_job bigint", PEEK)
        self.acknowledge = calling("acknowledge", "_done bigint[]")
        self.release = calling(
            "release",
            "_job bigint, _done bigint[], _hosted boolean, _unfinished boolean, _trouble text, _wake_at float8, "
            "_seconds_left float8",
        )

    async def run(self, thread_id: str, job_id: int) -> None:
        while earlier := self.running.get(thread_id):  # It has just let go, or it has been replaced.
            if earlier[0].lease.job > job_id:
                return
            earlier[1].cancel()
            await asyncio.wait([earlier[1]])
        job, task = _Job(self, thread_id, job_id), asyncio.current_task()
        assert task is not None
        self.running[thread_id], self.leases[thread_id] = (job, task), job.lease
        try:
            with self.threads.using(thread_id) as loaded:
                await job.run(loaded)
        finally:
            del self.running[thread_id], self.leases[thread_id]

    def wake(self, *thread_ids: str) -> None:
        """Have their jobs look at the inbox."""
        for thread_id in thread_ids:
            if found := self.running.get(thread_id):
                found[0].news.set()

    async def cancel(self, session_id: str | None = None) -> None:
        """All, or those of one session."""
        while tasks := [task for id, (_, task) in self.running.items() if session_id in (None, session_of(id))]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)


class _Job:
    def __init__(self, jobs: Jobs, thread_id: str, job_id: int) -> None:
        self.lease, self.news = Lease(job_id), asyncio.Event()
        self._jobs, self._id = jobs, thread_id
        self._machine: str | None = None

    def _patiently(self, work: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return self._jobs.engine.retry(work, on=(Unavailable,), longest_seconds=2)

    async def run(self, loaded: ThreadLog) -> None:
        jobs = self._jobs
        try:
            await self._work(loaded)
        except Replaced:
            return
        except (Conflict, NotFound) as error:  # Nothing comes of this if the job has been replaced, as is likely.
            log.info("Thread %s was changed from elsewhere: %s", self._id, error)
            await self._release([], hosted=True, unfinished=True)
        except Exception as error:
            trouble = clean(str(as_infinity_error(error))).replace("\0", "")
            later = jobs.engine.dependencies.clock.now() + RETRY_SECONDS
            await self._release([], hosted=True, unfinished=True, trouble=trouble, wake_at=later)
            await jobs.on_failure(self._id, error)

    async def _work(self, loaded: ThreadLog) -> None:
        jobs = self._jobs
        claimed, (end, batch) = await asyncio.gather(
            self._patiently(partial(jobs.claim, self._id, self.lease.job, jobs.member.node, jobs.member.run)),
            self._patiently(self._peek),
        )
        if not claimed:
            return
        await self._patiently(partial(jobs.threads.catch_up, loaded, end))
        jobs.threads.running.add(self._id)
        try:
            inputs = self._hand(batch) or [wake_up(self._id)]
            while inputs:
                # The sender has admitted them, so a full queue or a close may no longer lose them.
                await Delivery(jobs.engine, loaded, admission=None, more=self._more).run(inputs)
                inputs = await self._linger()
        finally:
            jobs.threads.running.discard(self._id)
        thread = loaded.thread or Thread(self._id)
        hosted = any(call.needs_process for call in thread.calls.values())
        unfinished = thread.needs_model or bool(thread.outbox)  # The node is stopping.
        await self._release([*self.lease.handed], hosted=hosted, unfinished=unfinished, wake_at=thread.alarm.at)

    async def _release(
        self,
        done: list[int],
        *,
        hosted: bool,
        unfinished: bool,
        trouble: str | None = None,
        wake_at: float | None = None,
    ) -> None:
        def release() -> Awaitable[None]:
            left = None if wake_at is None else wake_at - self._jobs.engine.dependencies.clock.now()
            return self._jobs.release(self._id, self.lease.job, done, hosted, unfinished, trouble, wake_at, left)

        await self._patiently(release)
        if done:
            self._jobs.on_stir(self._id)

    async def _linger(self) -> Sequence[InputMessage]:
        """With no slot to spare, further inputs get a new job, behind those of other threads."""
        if len(self._jobs.running) < self._jobs.member.slots and not self._jobs.engine.is_draining:
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER_SECONDS):
                    await self.news.wait()
                inputs = await self._patiently(self._next)
                if self._machine in (None, self._jobs.member.node):
                    return inputs
                self.lease.handed.clear()  # The session has been tied to another node meanwhile.
        return ()

    async def _more(self, _: str) -> Sequence[InputMessage]:
        while True:
            if not self.lease.handed:
                await self.news.wait()
            if inputs := await self._patiently(self._next):
                return inputs

    async def _next(self) -> Sequence[InputMessage]:
        """All that was handed over is stored. What made no commit is still in the inbox."""
        try:
            self.news.clear()
            if self.lease.handed:
                await self._jobs.acknowledge(self._id, [*self.lease.handed])
                self.lease.handed.clear()
                self._jobs.on_stir(self._id)
            return self._hand((await self._peek())[1])
        except BaseException:
            self.news.set()
            raise

    async def _peek(self) -> tuple[list[float], list[tuple[int, str]]]:
        if (found := await self._jobs.peek(self._id, self.lease.job)) is None:
            raise Replaced
        end, waiting, self._machine, batch = found
        if waiting > len(batch):
            self.news.set()
        return end, batch

    def _hand(self, batch: list[tuple[int, str]]) -> Sequence[InputMessage]:
        try:
            inputs = {number: InputMessage.model_validate_json(text) for number, text in batch}
        except ValidationError:
            raise Damaged(f"Thread {self._id} has a row in infinity.inbox that is not an input. Delete it.") from None
        self.lease.handed = {number: message.id for number, message in inputs.items()}
        return list(inputs.values())
