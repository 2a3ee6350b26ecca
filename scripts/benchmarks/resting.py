"""What a daemon costs while nothing happens, and how it wakes."""

import asyncio
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil

from infinity_daemon.paths import Paths
from infinity_daemon.testing import FakeClock
from scripts.benchmarks.harness import SAME, Bench, alternate, memory_mb, timed
from scripts.benchmarks.library import SetUpDisk, builder
from scripts.benchmarks.processes import INFINITY, SERVERS, Session, daemon, make_home, server
from scripts.benchmarks.servers import CLOCK_QUESTION
from scripts.benchmarks.turns import NO_TRACING, peers_python
from scripts.benchmarks.workload import check, order

DAY_SECONDS = 86_400


async def with_sleepers(bench: Bench, model_url: str, seconds: list[float], days_ago: int = 0) -> Path:
    """A home with a session for each of those sleeps."""
    home, disk, cwd = make_home(bench, model_url), SetUpDisk(), str(bench.folder())
    clock = FakeClock(datetime.now(UTC) - timedelta(days=days_ago))

    async def put_to_sleep(length: float) -> None:
        await (await system.launch({"cwd": cwd})).send(order("sleep", seconds=length))
        clock.jump(0.001)

    with disk.unsynced():
        async with builder(Path(Paths.under(home).data), disk).clock(clock).build_local() as system:
            for start in range(0, len(seconds), 100):
                await asyncio.gather(*map(put_to_sleep, seconds[start : start + 100]))
                await system.settle()
    return home


async def ls(bench: Bench) -> None:
    """`infinity ls` with 20 sessions, against starting Python."""
    home = await with_sleepers(bench, await server(bench, *SERVERS, "model"), [DAY_SECONDS] * 20)

    async def run(*command: object, sessions: int) -> None:
        output = subprocess.check_output(command, env=bench.environment(INFINITY_HOME=str(home)), text=True)
        check("the sessions listed", output.count("waiting"), sessions)

    async with daemon(bench, home):
        works = {
            "python -c pass": lambda: timed(run(sys.executable, "-c", "pass", sessions=0)),
            "infinity ls": lambda: timed(run(INFINITY, "ls", sessions=20)),
        }
        costs = await alternate(bench.size(41, 11), works)
    bench.compare({name: cost.ms for name, cost in costs.items()}, "ms", ("<=", 5))


async def memory(bench: Bench) -> None:
    """The idle daemon's resident memory, before and after it has used a provider."""
    async with daemon(bench, make_home(bench, await server(bench, *SERVERS, "model"))) as ours:
        await asyncio.sleep(1)
        bench.report("idle, before a provider is used", memory_mb(ours.pid), "MB", ("<=", 70))
        float((await Session(bench, ours.client).ask(CLOCK_QUESTION))[-1]["text"])
        bench.report("idle, after one answer", memory_mb(ours.pid), "MB")


class Rest(NamedTuple):
    start_ms: float
    memory_mb: float
    cpu_percent: float
    files: int
    threads: int


async def sleepers(bench: Bench) -> None:
    """A daemon with 100,000 sessions that sleep for 1 to 31 days, against an empty one, and DBOS with 2,000."""
    count, model = bench.size(100_000, 1_000), await server(bench, *SERVERS, "model")

    async def rest(home: Path, listed: int) -> Rest:
        start = time.perf_counter()
        async with daemon(bench, home) as ours:
            start_ms = 1000 * (time.perf_counter() - start)
            await asyncio.sleep(0.5)
            idle = await timed(asyncio.sleep(bench.size(4, 1)), pid=ours.pid)
            process, cpu_percent = psutil.Process(ours.pid), 100 * idle.cpu_ms / idle.ms
            found = Rest(start_ms, memory_mb(ours.pid), cpu_percent, process.num_fds(), process.num_threads())
            check(
                "the newest sessions", [s["status"] for s in ours.client.sessions(50)["sessions"]], ["waiting"] * listed
            )
        return found

    full = await with_sleepers(bench, model, [DAY_SECONDS * (1 + 30 * n / count) for n in range(count)])
    works = {"empty": partial(rest, await with_sleepers(bench, model, []), 0), "full": partial(rest, full, 50)}
    empty, full = (await alternate(bench.size(5, 3), works)).values()
    bench.compare({"start-up, empty": empty.start_ms, f"start-up with {count:,}": full.start_ms}, "ms", ("<=", 1.5))
    bench.report("more memory", full.memory_mb - empty.memory_mb, "MB", ("<=", 30))
    bench.report("idle CPU", full.cpu_percent, "%", ("<=", 0.1))
    bench.report("more open files", int(full.files - empty.files), "", ("<=", 0))
    bench.report("memory", full.memory_mb, "MB")
    bench.report("threads", int(full.threads), "")
    await _sleepers_on_dbos(bench, bench.size(2_000, 100))


async def _sleepers_on_dbos(bench: Bench, count: int) -> None:
    command = [peers_python(), "-m", "scripts.benchmarks.runners.on_dbos_asleep", bench.folder(), count]
    for _ in ("put them to sleep", "restart"):
        start = time.perf_counter()
        async with bench.child(*command, **NO_TRACING) as peer:
            check("sleeping workflows", await peer.stdout.readline(), b"%d\n" % count)
            seconds = time.perf_counter() - start
            await asyncio.sleep(1)  # For the last of them to store its sleep.
            megabytes, threads = memory_mb(peer.pid), psutil.Process(peer.pid).num_threads()
    bench.report(f"DBOS with {count:,}: all back after a restart in", seconds, "s")
    bench.report(f"DBOS with {count:,}: memory", megabytes, "MB")
    bench.report(f"DBOS with {count:,}: threads", threads, "")


async def timers(bench: Bench) -> None:
    """10,000 sleeps that are all due when the daemon starts, while a person types into another session."""
    count, peaks = bench.size(10_000, 2_000), {}
    for size in (count // 10, count):
        model = await server(bench, *SERVERS, "model")
        home = await with_sleepers(bench, model, [3600] * size, days_ago=1)
        async with daemon(bench, home) as ours, aiohttp.ClientSession() as http:
            session, start, busy, peak = Session(bench, ours.client), time.perf_counter(), [], 0.0
            while not busy or await (await http.get(f"{model}/woken")).json() < size:
                busy.append(await _until_round(session))
                peak = max(peak, memory_mb(ours.pid))
            seconds, peaks[f"peak memory with {size:,}"] = time.perf_counter() - start, peak
            while ours.client.status()["running_threads"]:
                await asyncio.sleep(0.1)
            idle = [await _until_round(session) for _ in range(21)]
            check("idle sessions", sum(s["status"] == "idle" for s in ours.client.all_sessions()), size + 1)
    bench.report(f"all {count:,} served in", seconds, "s")
    bench.compare(peaks, "MB", SAME)
    waits = {"a message to its round, idle": idle, "a message to its round, meanwhile": busy}
    bench.compare({name: statistics.median(values) for name, values in waits.items()}, "ms", ("<=", 10))
    bench.report("the longest of those waits", max(busy), "ms")


async def _until_round(session: Session) -> float:
    """Milliseconds from sending a message until the model has it."""
    await asyncio.sleep(0.05)
    sent = time.time()
    return 1000 * (float((await session.ask(CLOCK_QUESTION))[-1]["text"]) - sent)
