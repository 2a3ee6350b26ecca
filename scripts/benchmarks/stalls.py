"""Work that is timed together with the longest time for which it holds up the event loop."""

import asyncio
import io
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp

from infinity_daemon.paths import Paths
from scripts.benchmarks.harness import Bench, alternate, timed
from scripts.benchmarks.processes import daemon
from scripts.benchmarks.workload import check

Work = Callable[[], Awaitable[Any]]
IN_STEP = ("<=", 15)
"""The target for ten times the work."""
BRIEF = ("<=", 100)


class Strain(NamedTuple):
    ms: float
    stall_ms: float


async def strain(work: Work, probe: Work) -> Strain:
    """The stall is the longest that `probe` takes meanwhile, with a millisecond's rest."""
    task, longest = asyncio.create_task(timed(work())), 0.0
    while not task.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        await probe()
        longest = max(longest, time.perf_counter() - start)
    return Strain(task.result().ms, 1000 * longest)


async def compare_sizes(
    bench: Bench, works: Mapping[str, Work], probe: Work, target: tuple[str, float] = IN_STEP
) -> None:
    """A small input, then a large one."""
    stalls = []

    async def once(work: Work) -> float:
        stalls.append((found := await strain(work, probe)).stall_ms)
        return found.ms

    times = await alternate(bench.size(5, 1), {name: partial(once, work) for name, work in works.items()})
    bench.compare(times, "ms", target)
    bench.report("the longest stall of all runs", max(stalls), "ms", BRIEF)


class Api:
    """A client that does next to nothing itself, so that a wait for `health` is the daemon's."""

    def __init__(self, http: aiohttp.ClientSession, home: Path) -> None:
        self._http, self._home = http, home

    async def call(self, method: str, path: str, body: bytes = b"") -> bytes:
        async with self._http.request(method, f"/v1{path}", data=io.BytesIO(body)) as response:
            check(f"{method} {path}", response.status // 100, 2)
            return await response.read()

    async def health(self) -> None:
        await self.call("GET", "/health")

    async def json(self, method: str, path: str, **body: object) -> Any:
        return json.loads(await self.call(method, path, encoded(**body) if body else b""))

    @asynccontextmanager
    async def session(self) -> AsyncIterator[str]:
        id = (await self.json("POST", "/sessions", cwd=str(self._home)))["id"]
        yield id
        await self.call("DELETE", f"/sessions/{id}")

    async def ask(self, id: str, message: bytes) -> list[Any]:
        """The answer, and the message before it."""
        await self.call("POST", f"/threads/{id}/messages", message)
        while (session := await self.json("GET", f"/sessions/{id}"))["status"] != "idle":
            check("the session's error and prompts", (session["error"], session["prompts"]), (None, []))
            await asyncio.sleep(0.002)
        return (await self.json("GET", f"/threads/{id}/history?limit=2"))["messages"]


def encoded(**fields: object) -> bytes:
    return json.dumps(fields).encode()


@asynccontextmanager
async def serving(bench: Bench, home: Path) -> AsyncIterator[Api]:
    connector = aiohttp.UnixConnector(Paths.under(home).socket)
    async with daemon(bench, home), aiohttp.ClientSession("http://localhost", connector=connector) as http:
        yield Api(http, home)
