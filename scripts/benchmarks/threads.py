"""Costs that must not grow with a thread's age: spawns, events, sleeps and waking up."""

import asyncio
import gc
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from infinity_daemon import ModelMessage, ThreadHandle, tool
from infinity_daemon.testing import FakeClock
from scripts.benchmarks.harness import SAME, Bench, Cost, alternate, timed
from scripts.benchmarks.library import InstantModel, SetUpDisk, builder, converse, look_up
from scripts.benchmarks.workload import Call, check, order, reply


async def spawn(bench: Bench) -> None:
    """A child's whole life, from the call to its report, under a parent of 10 and of 2,000 messages."""

    async def spawn_under(parent: ThreadHandle) -> None:
        await parent.ask(order("spawn_thread", instructions="Say that you are done."))
        await system.settle()

    async def measure(parent: ThreadHandle) -> Cost:
        cost = await timed(spawn_under(parent))
        check("reports", sum(entry.role == "event" for entry in await parent.history(4)), 1)
        return cost

    async def young() -> Cost:
        return await measure(await converse(await system.launch(), 2))

    async with builder(bench.folder()).tool(look_up).build_local() as system:
        old = await converse(await system.launch(), 500)
        works = {"a spawn under 10 messages": young, "a spawn under 2,000": partial(measure, old)}
        compare_costs(bench, await alternate(bench.size(41, 11), works))


async def events(bench: Bench) -> None:
    """A session's first event against its 10,000th, handled in the thread and by a child."""
    for associative in (True, False):
        await _events(bench, associative)


async def _events(bench: Bench, associative: bool) -> None:
    count, disk, model, queue = bench.size(10_000, 500), SetUpDisk(), InstantModel(), {}

    @tool(associative=associative)
    async def subscribe(name: str) -> AsyncIterator[str]:
        """Follow a queue."""
        while True:
            yield await queue[name].get()
            queue[name].task_done()

    async def subscribed() -> str:
        thread = await system.launch()
        queue[thread.id] = asyncio.Queue()
        await thread.ask(order("subscribe", name=thread.id))
        return thread.id

    async def event(name: str) -> None:
        rounds = model.rounds
        queue[name].put_nowait("News".ljust(200, "."))
        await queue[name].join()
        await system.settle()
        check("the event reached the model", model.rounds > rounds, True)

    async def first() -> Cost:
        return await timed(event(await subscribed()))

    async with builder(bench.folder(), disk, model, window=200_000).tool(subscribe).build_local() as system:
        with disk.unsynced():
            old = await subscribed()
            for _ in range(count):
                await event(old)
        where = "in the thread" if associative else "by a child"
        works = {f"event 1 {where}": first, f"event {count:,} {where}": lambda: timed(event(old))}
        compare_costs(bench, await alternate(bench.size(41, 11), works))


async def asleep(bench: Bench) -> None:
    """What 100 threads with 40 messages each still hold, a minute into a day's sleep."""

    def held() -> tuple[int, int]:
        gc.collect()
        return len(asyncio.all_tasks()), sum(type(each) is ModelMessage for each in gc.get_objects())

    async def put_to_sleep() -> ThreadHandle:
        thread = await converse(await system.launch(), 10)
        await thread.send(order("sleep", seconds=86_400))
        return thread

    async with builder(bench.folder()).tool(look_up).clock(clock := FakeClock()).build_local() as system:
        await clock.advance()
        before = held()
        threads = await asyncio.gather(*(put_to_sleep() for _ in range(bench.size(100, 20))))
        await clock.advance(minutes=1)
        for name, now, then in zip(("tasks", "messages in memory"), held(), before, strict=True):
            bench.report(name, now - then, "", ("<=", 0))
        await clock.advance(days=1)
        check("statuses a day later", {(await thread.status()).status for thread in threads}, {"idle"})


async def month(bench: Bench) -> None:
    """30 days of hourly sleeps on the fake clock, every commit synced."""
    woken = 0

    def sleep_again(role: str, text: str, count: int) -> Call | str:
        nonlocal woken
        woken += "The sleep is over" in text
        return reply("user", order("sleep", seconds=3600), count)

    async with builder(bench.folder(), model=InstantModel(sleep_again)).clock(clock := FakeClock()).build_local() as s:
        await (await s.launch()).send("Look in every hour.")
        cost = await timed(clock.advance(days=30))
    check("wakings", woken, 720)
    bench.report("720 wakings", cost.ms / 1000, "s", ("<=", 10))


async def cold(bench: Bench) -> None:
    """The first turn after a restart, of a compacted thread with 500 stored messages and of one with 50,000."""

    async def stored(messages: int) -> Path:
        with (disk := SetUpDisk()).unsynced():
            async with builder(folder := bench.folder(), disk, window=200_000).tool(look_up).build_local() as system:
                await converse(await system.launch(id="cold"), messages // 4)
                for _ in range(10):  # Each keeps a quarter, so both end with as little in view.
                    await (await system.thread("cold")).compact()
                    await system.settle()
        return folder

    async def wake(folder: Path) -> Cost:
        async def turn() -> None:
            await converse(await system.thread("cold"), 1)

        async with builder(folder).tool(look_up).build_local() as system:
            await system.settle()
            return await timed(turn())

    works = {f"waking {n:,} messages": partial(wake, await stored(n)) for n in (500, bench.size(50_000, 5_000))}
    compare_costs(bench, await alternate(11, works), ("<=", 2))


def compare_costs(bench: Bench, costs: dict[str, Cost], target: tuple[str, float] = SAME) -> None:
    bench.compare({name: cost.ms for name, cost in costs.items()}, "ms", target)
    first, second = costs.values()
    bench.report("the same ratio in CPU time", second.cpu_ms / first.cpu_ms, "x")
