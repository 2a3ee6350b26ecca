"""What must not grow faster than its work: the API's routes on larger inputs, and a long run's resources."""

import asyncio
import gc
import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from infinity_daemon.paths import Paths
from scripts.benchmarks.harness import SAME, Bench, alternate, memory_mb, timed
from scripts.benchmarks.library import SetUpDisk, builder, converse, look_up
from scripts.benchmarks.processes import SERVERS, daemon, make_home, server
from scripts.benchmarks.workload import check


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
    connector = aiohttp.UnixConnector(Paths.under(home).socket)
    async with daemon(bench, home), aiohttp.ClientSession("http://localhost", connector=connector) as http:

        async def call(method: str, path: str, **options: Any) -> bytes:
            async with http.request(method, f"/v1{path}", **options) as response:
                check(f"{method} {path}", response.status // 100, 2)
                return await response.read()

        async def move(id: str, scale: int) -> None:
            data = await call("GET", f"/sessions/{id}/export")
            await call("DELETE", f"/sessions/{id}")
            await call("POST", "/sessions/import", data=data)

        async def fork(id: str, scale: int) -> None:
            async with http.post(f"/v1/sessions/{id}/fork", json={}) as response:
                await call("DELETE", f"/sessions/{(await response.json())['id']}")

        async def send(id: str, scale: int) -> None:
            async with http.post("/v1/sessions", json={"cwd": str(home)}) as response:
                id = (await response.json())["id"]
            await call("POST", f"/threads/{id}/messages", json={"text": "wörd " * 200 * turns * scale})
            await call("DELETE", f"/sessions/{id}")

        works: dict[str, tuple[Callable[[str, int], Awaitable[Any]], float]] = {
            "the session": (lambda id, _: call("GET", f"/sessions/{id}"), 1.5),
            "its newest 100 messages": (lambda id, _: call("GET", f"/threads/{id}/history?limit=100"), 1.5),
            "export": (lambda id, _: call("GET", f"/sessions/{id}/export"), 15),
            "fork and delete": (fork, 15),
            "export, delete and import": (move, 15),
            "a long message": (send, 15),
        }
        for name, (work, most) in works.items():
            sizes = {name: (ids[0], 1), f"{name}, ten times as large": (ids[1], 10)}
            runs = {label: partial(lambda w, size: timed(w(*size)), work, size) for label, size in sizes.items()}
            bench.compare({label: cost.ms for label, cost in (await alternate(5, runs)).items()}, "ms", ("<=", most))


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
