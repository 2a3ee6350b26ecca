"""Costs that must not grow with the number of events that a job has handled."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from infinity_daemon import Jobs
from infinity_daemon.daemon.api.timeline import timeline
from infinity_daemon.system.base import System
from infinity_daemon.testing import FakeClock
from scripts.benchmarks.harness import SAME, Bench, alternate, timed
from scripts.benchmarks.library import SetUpDisk, builder
from scripts.benchmarks.workload import check, order

SESSION = "old"


class OldJob:
    """A conversation whose job has run every minute. Its runs inherit the conversation, which costs the most."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.disk = SetUpDisk()
        self.clock = FakeClock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[System]:
        system = builder(self.folder, self.disk).clock(self.clock).build_local()
        system.add_feature(Jobs(system))
        async with system:
            await self.clock.advance()
            yield system

    async def age(self, runs: int) -> None:
        with self.disk.unsynced():
            async with self.running() as system:
                thread = await system.launch(id=SESSION)
                await thread.ask(order("schedule", every="1m", task="Look.", inherit=True))
                await self.clock.advance(minutes=runs)
                check("runs", await thread.children_spawned(), runs)

    async def time_after_restart(self, work: Callable[["OldJob", System], Awaitable[object]]) -> float:
        async with self.running() as system:
            return (await timed(work(self, system))).cpu_ms


async def _event(job: OldJob, system: System) -> None:
    await job.clock.advance(minutes=1)


async def _show(job: OldJob, system: System) -> None:
    check("messages", len(await (await system.thread(SESSION)).history(50)), 4)


async def _timeline(job: OldJob, system: System) -> None:
    check("lanes", len((await timeline(system, SESSION)).lanes), 51)


async def _page_of_runs(job: OldJob, system: System) -> None:
    [view] = await (await system.thread(SESSION)).jobs()
    check("runs", len((await system.job(SESSION, view.call).runs(50)).runs), 50)


async def aged(bench: Bench) -> None:
    """An event, `show`, the timeline and a page of runs, with the root out of memory, by the runs that it has had."""
    jobs = {runs: OldJob(bench.folder()) for runs in (100, bench.size(10_000, 300), bench.size(100_000, 1_000))}
    for runs, job in jobs.items():
        await job.age(runs)
    for name, work in {"an event": _event, "show": _show, "the timeline": _timeline, "50 runs": _page_of_runs}.items():
        # A load folds the records since the last checkpoint, of which there are from 0 to 100 as events go by.
        costs = await alternate(15, {runs: partial(_after_event, job, work) for runs, job in jobs.items()})
        for runs, cost in costs.items():
            bench.report(f"{name} after {runs:,} runs", cost, "ms CPU")
        bench.report(f"{name}: the last against the first", costs[max(jobs)] / costs[100], "x", SAME)


async def _after_event(job: OldJob, work: Callable[[OldJob, System], Awaitable[object]]) -> float:
    await job.time_after_restart(_event)
    return await job.time_after_restart(work)


async def prune(bench: Bench) -> None:
    """Pruning 1,000 runs against 10,000."""
    costs = {}
    for runs in (bench.size(1_000, 50), bench.size(10_000, 500)):
        job = OldJob(bench.folder())
        await job.age(runs)
        async with job.running() as system:
            costs[f"pruning {runs:,} runs"] = (await timed(system.prune(job.clock.now() + 1))).cpu_ms
            check("threads", await system.thread_ids(SESSION), [SESSION])
    bench.compare(costs, "ms CPU", ("<=", 12))
