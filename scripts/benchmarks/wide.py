"""What must not grow faster than its work: the API's routes on larger inputs, and a long run's resources."""

import asyncio
import gc
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from infinity_daemon.paths import Paths
from scripts.benchmarks.harness import SAME, Bench, memory_mb
from scripts.benchmarks.library import SetUpDisk, builder, converse, look_up
from scripts.benchmarks.processes import SERVERS, make_home, server
from scripts.benchmarks.stalls import IN_STEP, compare_sizes, encoded, serving


async def with_history(bench: Bench, model_url: str, *turns: int) -> tuple[Path, list[str]]:
    """A home with a session of each of those lengths."""
    home, disk, metadata = make_home(bench, model_url), SetUpDisk(), {"cwd": str(bench.folder())}
    with disk.unsynced():
        async with builder(Path(Paths.under(home).data), disk).tool(look_up).build_local() as system:
            return home, [(await converse(await system.launch(metadata), count)).id for count in turns]


async def routes(bench: Bench) -> None:
    """Each route that reads or writes a whole session or message, on one input and on one ten times as large."""
    turns = bench.size(300, 30)
    home, ids = await with_history(bench, await server(bench, *SERVERS, "model"), turns, 10 * turns)
    folder = bench.folder()
    long = [encoded(text="wörd " * 200 * turns * scale) for scale in (1, 10)]
    async with serving(bench, home) as api:

        async def move(id: str) -> None:
            data = await api.call("GET", f"/sessions/{id}/export")
            await api.call("DELETE", f"/sessions/{id}")
            await api.call("POST", f"/sessions/import?cwd={folder}", data)

        async def fork(id: str) -> None:
            await api.call("DELETE", f"/sessions/{(await api.json('POST', f'/sessions/{id}/fork'))['id']}")

        async def send(id: str) -> None:
            async with api.session() as new:
                await api.call("POST", f"/threads/{new}/messages", long[ids.index(id)])

        works: dict[str, tuple[Callable[[str], Awaitable[Any]], tuple[str, float]]] = {
            "the session": (lambda id: api.call("GET", f"/sessions/{id}"), SAME),
            "its newest 100 messages": (lambda id: api.call("GET", f"/threads/{id}/history?limit=100"), SAME),
            "its timeline": (lambda id: api.call("GET", f"/sessions/{id}/timeline"), IN_STEP),
            "export": (lambda id: api.call("GET", f"/sessions/{id}/export"), IN_STEP),
            "fork and delete": (fork, IN_STEP),
            "export, delete and import": (move, IN_STEP),
            "a long message": (send, IN_STEP),
        }
        for name, (work, target) in works.items():
            sizes = {name: partial(work, ids[0]), f"{name}, ten times as large": partial(work, ids[1])}
            await compare_sizes(bench, sizes, api.health, target)


async def flat(bench: Bench) -> None:
    """Memory, tasks and open files over 100,000 turns, in conversations of 50 turns that run 100 at a time."""
    readings, waves = [], bench.size(20, 3)
    async with builder(bench.folder()).tool(look_up).build_local() as system:

        async def one() -> None:
            await converse(await system.launch(), 50)

        for _ in range(waves):
            await asyncio.gather(*(one() for _ in range(100)))
            await system.settle()
            gc.collect()
            readings.append((memory_mb(os.getpid()), len(asyncio.all_tasks()), psutil.Process().num_fds()))
    early, late = readings[waves // 4], readings[-1]  # By then the cache of recent threads is full.
    bench.compare({"memory after a quarter": early[0], f"memory after {waves * 5_000:,} turns": late[0]}, "MB", SAME)
    bench.report("more tasks", late[1] - early[1], "", ("<=", 0))
    bench.report("more open files", late[2] - early[2], "", ("<=", 0))
