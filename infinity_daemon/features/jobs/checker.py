"""`Checker`: runs the jobs' checks, with no model and no commit, and sends an event when an output has changed."""

import asyncio
import heapq
import logging
from contextlib import suppress

from infinity_daemon.core import schedules
from infinity_daemon.core.inputs import CallEvent, ToolResult
from infinity_daemon.core.job_status import JobView
from infinity_daemon.core.job_values import JobCheck
from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.core.values import Frozen
from infinity_daemon.errors import InfinityError
from infinity_daemon.features.jobs.checks.events import describe_change, describe_no_change
from infinity_daemon.features.jobs.checks.observation import CheckFailed, Observation
from infinity_daemon.features.jobs.checks.observing import Observer
from infinity_daemon.features.jobs.directory import Entry, JobDirectory
from infinity_daemon.stores.values import Values
from infinity_daemon.system.base import System
from infinity_daemon.system.clock import Timer
from infinity_daemon.tools.base import addressed, new_id

logger = logging.getLogger(__name__)
CHECKS_AT_ONCE = 16
RETRY_SECONDS = (30, 120)
"""The waits before a check that has failed is tried again. One that fails after all of them is an incident."""
WHILE_FAILING_SECONDS = 3_600
NOT_YET_MADE_SECONDS = 0.2
CAUSE = "Its check found a change"


class CheckState(Frozen):
    check: JobCheck
    folder: str | None
    baseline: Observation
    """The last output that a run has dealt with, or else the first."""
    pending: Observation | None = None
    """The output that the latest event told of. It becomes the baseline once a run has dealt with `mark`."""
    mark: str | None = None


class Checker:
    def __init__(self, system: System, directory: JobDirectory, observer: Observer) -> None:
        self._system = system
        self._clock = system.clock
        self._directory = directory
        self._observer = observer
        self._due: dict[str, float] = {}
        """When to look at each job next, by its id."""
        self._soonest: list[tuple[float, str]] = []
        """The same as a heap, which may also hold times that have been replaced."""
        self._under_way: set[str] = set()
        self._failures: dict[str, int] = {}
        self._timer = Timer(system.clock, self._start_due)
        self._turns = asyncio.Semaphore(CHECKS_AT_ONCE)
        self._is_on = False
        directory.on_store(self.note)

    async def start(self) -> None:
        self._is_on = True
        async for entry in self._directory.entries():
            self.note(entry)

    def stop(self) -> None:
        self._is_on = False
        self._timer.cancel()

    def note(self, entry: Entry) -> None:
        """Look at a job soon, since it is new or may have changed."""
        if entry.has_check and not entry.is_removed and entry.node == self._system.node:
            self._look_at(entry.id, self._clock.now())

    # When

    def _look_at(self, job_id: str, at: float) -> None:
        if self._is_on and at < self._due.get(job_id, float("inf")):
            self._due[job_id] = at
            heapq.heappush(self._soonest, (at, job_id))
            self._timer.no_later_than(at)

    def _start_due(self) -> None:
        now = self._clock.now()
        is_clock_set_back = bool(self._soonest) and self._soonest[0][0] > now
        if is_clock_set_back:
            for job_id in list(self._due):
                self._look_at(job_id, now)
        while self._soonest and self._soonest[0][0] <= now:
            at, job_id = heapq.heappop(self._soonest)
            if self._due.get(job_id) == at:
                del self._due[job_id]
                self._system.start_task(self._look(job_id))
        self._timer.no_later_than(self._soonest[0][0] if self._soonest else None)

    async def _look(self, job_id: str) -> None:
        if job_id in self._under_way:  # It was changed meanwhile, so it needs another look after this one.
            self._look_at(job_id, self._clock.now() + 1)
            return
        self._under_way.add(job_id)
        try:
            async with self._turns:
                again_at = await self._check_if_due(job_id)
        except Exception as error:  # The store's trouble, or a bug of ours. Neither may end the checks.
            logger.warning(
                "The check of %s has to wait: %s", job_id, error, exc_info=not isinstance(error, InfinityError)
            )
            again_at = self._clock.now() + RETRY_SECONDS[0]
        finally:
            self._under_way.discard(job_id)
        if again_at is not None:
            self._look_at(job_id, again_at)

    async def _check_if_due(self, job_id: str) -> float | None:
        """Return when to look at the job again, if ever."""
        entry = await self._directory.get(job_id)
        if entry is None or entry.is_removed or not entry.has_check:
            return None
        job = await self._directory.view(entry)
        if job is None or job.trigger is None or job.trigger.check is None:
            return self._clock.now() + NOT_YET_MADE_SECONDS if await self._is_coming(entry) else None
        due = await self.next_check(job)
        now = self._clock.now()
        if due is not None and due > now and job_id not in self._failures:
            return due
        following = _next_time(job, now)
        if job.is_paused or job.open_runs or job.queued:
            return following
        try:
            await self._check(job, job.trigger.check)
        except CheckFailed as error:
            retry_at = now + await self._note_failure(job, error)
            return min(retry_at, following or retry_at)
        # This only spares a check after a restart, so it is worth no sync.
        await self._values(job).set(f"{job.call}.time", f"{now} {_identity(job)}".encode(), durable=False)
        self._failures.pop(job_id, None)
        await self._directory.handle(entry).report("trigger", None)
        return following

    async def _is_coming(self, entry: Entry) -> bool:
        if await self._directory.is_being_called(entry):
            return True
        job = await self._directory.view(entry)  # The call may have ended only just now.
        return bool(job and job.trigger and job.trigger.check)

    async def _note_failure(self, job: JobView, error: CheckFailed) -> float:
        """Count a failure, and return how long to wait before the next try."""
        failures = self._failures[job.id] = self._failures.get(job.id, 0) + 1
        has_tries_left = failures <= len(RETRY_SECONDS)
        # One that has never worked is likely to be wrong, and its author is likely to be there still.
        is_incident = not has_tries_left or await self.last_check(job) is None
        if is_incident and "trigger" not in job.troubles:  # The words may differ each time, and each cost a commit.
            await self._system.job(job.thread_id, job.call).report("trigger", f"Its check fails. {error}")
        return RETRY_SECONDS[failures - 1] if has_tries_left else WHILE_FAILING_SECONDS

    async def last_check(self, job: JobView) -> float | None:
        """Return when the job's check, as it is now, last worked."""
        stored = await self._values(job).get(f"{job.call}.time") or b""
        at, _, identity = stored.decode(errors="replace").partition(" ")
        with suppress(ValueError):
            if identity == _identity(job) and float(at) <= self._clock.now():
                return float(at)
        return None

    async def next_check(self, job: JobView) -> float | None:
        """Return when the check is due. One that has never worked is due at once, for its baseline."""
        if job.id in self._failures and job.id in self._due:
            return self._due[job.id]
        last = await self.last_check(job)
        return self._clock.now() if last is None else _next_time(job, last)

    # What

    async def _check(self, job: JobView, check: JobCheck) -> None:
        state, now_seen = await self._observe(job, check)
        if not now_seen.has_news_since(state.baseline):
            await self._save(job, state.model_copy(update={"baseline": now_seen, "pending": None, "mark": None}))
            if "run" in job.troubles:  # What a run has failed on is gone, so no later run may come to end the incident.
                await self._system.job(job.thread_id, job.call).report("run", None)
        elif not self._is_backing_off(job, state, now_seen):
            change = await describe_change(state.baseline, now_seen)
            mark = await self._set_pending(job, state, now_seen)
            event = CallEvent(call=job.call, result=ToolResult(text=change), cause=CAUSE, mark=mark)
            await self._system.send(addressed(job.thread_id, event))

    async def event_by_hand(self, job: JobView, check: JobCheck) -> tuple[str, str | None]:
        """Run a check now, and return the text and the mark of an event, whether or not anything has changed."""
        try:
            state, now_seen = await self._observe(job, check)
        except CheckFailed as error:
            raise CheckFailed(f"The check of the job {job.id} fails. {error}") from None
        mark = await self._set_pending(job, state, now_seen)
        if now_seen.has_news_since(state.baseline):
            return await describe_change(state.baseline, now_seen), mark
        return describe_no_change(now_seen), mark

    async def _observe(self, job: JobView, check: JobCheck) -> tuple[CheckState, Observation]:
        """Return what was known, with any pending output that has been dealt with as the baseline, and what is now."""
        folder = (await (await self._system.thread(job.thread_id)).session()).folder
        state = await self._load(job)
        if state and (state.check, state.folder) != (check, folder):
            state = None
        if state and state.pending and state.mark == job.dealt_with:
            state = CheckState(check=check, folder=folder, baseline=state.pending.as_baseline())
        previous = (state.pending or state.baseline) if state else None
        seen = await self._observer.observe(check, folder, previous)
        return state or CheckState(check=check, folder=folder, baseline=seen), seen

    def _is_backing_off(self, job: JobView, state: CheckState, now_seen: Observation) -> bool:
        """Return whether runs have failed on this very output, and it is too soon to pay for another."""
        last = job.last_ended
        if not job.failures or last is None or state.pending is None or now_seen.has_news_since(state.pending):
            return False
        interval = (_next_time(job, last.started) or last.started) - last.started
        wait = min(max(interval, 1) * 2 ** min(job.failures, 20), DAY_SECONDS)
        return self._clock.now() < last.started + wait

    async def _set_pending(self, job: JobView, state: CheckState, seen: Observation) -> str:
        # This is stored before the event is sent. After a crash between the two, the next check finds the change again.
        mark = new_id()
        await self._save(job, state.model_copy(update={"pending": seen, "mark": mark}))
        return mark

    def _values(self, job: JobView) -> Values:
        return self._system.values("checks", job.session_id, private=True)

    async def _load(self, job: JobView) -> CheckState | None:
        stored = await self._values(job).get(job.call)
        if stored is None:
            return None
        try:
            return CheckState.model_validate_json(stored)
        except ValueError:
            text = f"The job {job.id} may have missed a change: its last output was damaged, so it starts afresh."
            await self._system.notify("failed", text, thread_id=job.thread_id)
            return None

    async def _save(self, job: JobView, state: CheckState) -> None:
        data = state.model_dump_json().encode()
        if await self._values(job).get(job.call) != data:
            await self._values(job).set(job.call, data)


def _next_time(job: JobView, after: float) -> float | None:
    schedule = job.trigger.schedule if job.trigger else None
    return schedules.next_run(schedule, after, job.since) if schedule else None


def _identity(job: JobView) -> str:
    return job.trigger.check.model_dump_json() if job.trigger and job.trigger.check else ""
