"""What standing jobs cost. The whole daemon runs in this process, on a fake clock and with every bundled tool."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import aiohttp
import psutil

from infinity_daemon.testing import FakeClock
from scripts.benchmarks.commands import TWICE, command
from scripts.benchmarks.harness import Bench, Cost, alternate, disk_mb, timed
from scripts.benchmarks.workload import check
from tests.model_server import KEY, Call, ModelServer, Request
from tests.world import World, until

MONTH_START = datetime(2030, 4, 1, tzinfo=UTC)
CHARACTERS_PER_TOKEN = 4
NONE = ("<=", 0)
SUMMARY = "Looked, and did what the task asks.".ljust(200, ".")
NOTIFY = Call("notify_user", message="Here is the news.".ljust(400, "."))
TAKE_NOTES = Call("update_notes", text="What later runs must know.".ljust(500, "."))


@asynccontextmanager
async def daemon_with(bench: Bench, jobs: dict[str, dict[str, Any]], **files: str) -> AsyncIterator[World]:
    """Run a daemon that has a file for each of those jobs, and those files in their folder. Entered once they wait."""
    root = bench.folder()
    with patch.dict(os.environ, HOME=str(root), TEST_MODEL_KEY=KEY, TZ="UTC"):
        async with ModelServer(SUMMARY) as model:
            world = World(root, model, FakeClock(MONTH_START))
            world.configure(bundled=True)
            (world.project / "inbox").mkdir()
            for name, text in files.items():
                (world.project / name).write_text(text)
            os.makedirs(world.paths.jobs, exist_ok=True)
            for name, keys in jobs.items():
                lines = [
                    f"{key} = {json.dumps(value)}" for key, value in (keys | {"folder": str(world.project)}).items()
                ]
                Path(world.paths.jobs, f"{name}.toml").write_text("\n".join(lines))
            await world.start()
            try:
                await until(partial(_all_wait, world, len(jobs)), seconds=300)
                yield world
            finally:
                await world.stop()


async def _all_wait(world: World, count: int) -> bool:
    await asyncio.sleep(count / 1_000)
    await world.clock.advance(seconds=1)
    page = await world.ok("GET", "/jobs?limit=1000")
    check("problems with job files", page["problems"], [])
    return [job["status"] for job in page["jobs"]] == ["waiting"] * count


async def _has_had(world: World, runs: int) -> bool:
    """Return whether that many runs of the job named "job" have ended."""
    if (await world.ok("GET", "/jobs/job"))["runs"] >= runs:
        return True
    await world.clock.advance(seconds=0.1)  # A watched file must stay the same for a while.
    return False


def characters_of(request: Request) -> int:
    """Return the size of a request's whole body: system prompt, tools and messages."""
    return len(json.dumps(request.body, separators=(",", ":"), ensure_ascii=False))


def tokens_of(world: World) -> int:
    return sum(map(characters_of, world.model.requests)) // CHARACTERS_PER_TOKEN


async def quiet(bench: Bench) -> None:
    """A month of five-minute checks that find no change: tokens, and bytes stored."""
    days = bench.size(30, 1)
    job = {"task": "Tell me what is new.", "every": "5m", "check.command": "echo >> looks; cat page"}
    async with daemon_with(bench, {"news": job}, page="The same as ever.\n" * 500) as world:
        looks = world.project / "looks"
        looks.write_text("")
        await world.clock.advance(days=days)
        check("checks", looks.stat().st_size, days * 288)
        bench.report(f"tokens in {days * 288:,} checks", tokens_of(world), "", NONE)
    bench.report("all that is stored", 1_000 * disk_mb(Path(world.paths.data)), "kB", ("<=", 1_000))


async def runs(bench: Bench) -> None:
    """A run's first request, at run 10 and at run 1,000, with notes and with earlier runs that notified."""
    count = bench.size(1_000, 30)
    sizes = {}
    async with daemon_with(bench, {"job": {"task": "Tell me what is new.", "every": "1h"}}) as world:
        for number in range(1, count + 1):
            world.model.requests.clear()
            # Only the last three runs are recalled, so those before them may take the short way.
            if number < 10 or number >= count - 3:
                world.model.queue([NOTIFY, TAKE_NOTES])
            await world.clock.advance(hours=1)
            await until(partial(_has_had, world, number))
            sizes[number] = characters_of(world.model.requests[0])
        check("runs", (await world.ok("GET", "/jobs/job"))["runs"], count)
    for number in (1, 10, count):
        bench.report(f"run {number:,}: its first request", sizes[number], "chars", ("<=", 12_000))
    bench.report(f"run {count:,} against run 10", sizes[count] / sizes[10], "x", ("<=", 1.01))


async def waiting(bench: Bench) -> None:
    """1,000 jobs that wait against 10: tasks, processes, and the CPU time of listing them."""
    kinds = [{"schedule": "0 0 1 1 *"}, {"every": "300d", "check.command": "echo"}, {"webhook": True}]
    worlds = {}
    held = []
    for count in (10, bench.size(1_000, 100)):
        tasks_before = len(asyncio.all_tasks())
        jobs = {f"job-{n}": {"task": "Look.", **kinds[n % len(kinds)]} for n in range(count)}
        worlds[count] = await bench.exits.enter_async_context(daemon_with(bench, jobs))
        await worlds[count].clock.advance(minutes=20)
        held.append((len(asyncio.all_tasks()) - tasks_before, len(psutil.Process().children(recursive=True))))
    for name, few, many in zip(("tasks", "processes"), *held, strict=True):
        bench.report(f"more {name} with {max(worlds):,} jobs than with 10", many - few, "", NONE)

    async def list_jobs(world: World, path: str) -> Cost:
        await world.clock.advance(minutes=2)  # Their threads have left the memory by then.
        return await timed(world.ok("GET", path))

    for path in ("/jobs?limit=10", "/jobs"):  # The default page has 50.
        works = {f"GET /v1{path} with {n:,}": partial(list_jobs, world, path) for n, world in worlds.items()}
        costs = await alternate(11, works)
        bench.compare({name: cost.cpu_ms for name, cost in costs.items()}, "ms CPU", TWICE if "?" in path else None)

    async def run_command(world: World) -> Cost:
        await world.clock.advance(minutes=2)
        # The daemon is on this loop, which must go on while the command waits for it.
        return await timed(asyncio.to_thread(asyncio.run, command(bench, world.home, "jobs")))

    works = {f"infinity jobs with {n:,}": partial(run_command, world) for n, world in worlds.items()}
    bench.compare({name: cost.ms for name, cost in (await alternate(11, works)).items()}, "ms", TWICE)


# A month of each recipe


async def recipes(bench: Bench) -> None:
    """A month's input tokens for a briefing, invoices, webhooks and a check, with scripted runs."""
    briefing = {"task": "Brief me on what has changed in log.", "schedule": "30 7 * * *", "timezone": "UTC"}
    invoices = {"task": "File each invoice.", "watch": "inbox"}
    webhooks = {"task": "Tell me of each failed build, with its cause.", "webhook": True}
    page = {"task": "Tell me what is new.", "every": "5m", "check.command": "cat page"}
    await _month(bench, "a daily briefing", briefing, _brief, 30)
    await _month(bench, "invoices", invoices, _drop_invoice, 20)
    await _month(bench, "webhooks", webhooks, _deliver, 300)
    await _month(bench, "a five-minute check", page, _change_page, 10)


async def _month(
    bench: Bench, name: str, job: dict[str, Any], start_run: Callable[[World, int], Awaitable[None]], in_a_month: int
) -> None:
    count = bench.size(in_a_month, 3)
    async with daemon_with(bench, {"job": job}, log=_text(2_000), page=_text(10_000)) as world:
        for number in range(count):
            await start_run(world, number)
            await until(partial(_has_had, world, number + 1))
        ended = (await world.ok("GET", "/jobs/job/runs?limit=1000"))["runs"]
        check("outcomes", [run["outcome"] for run in ended], ["done"] * count)
        check("failed calls", [request.last for request in world.model.requests if "Error:" in request.last], [])
        bench.report(f"{name}: {count} runs, {len(world.model.requests)} requests", tokens_of(world), "tokens")


def _text(characters: int) -> str:
    return "".join(f"Line {number}".ljust(79, ".") + "\n" for number in range(characters // 80))


async def _brief(world: World, number: int) -> None:
    world.model.queue(Call("read_file", path="log"), NOTIFY, TAKE_NOTES)
    await world.clock.advance(days=1)


async def _drop_invoice(world: World, number: int) -> None:
    path = f"inbox/{number}.txt"
    world.model.queue(Call("read_file", path=path), Call("move_file", path=path, to=f"filed/{number}.txt"))
    (world.project / path).write_text(_text(2_000))


async def _deliver(world: World, number: int) -> None:
    if number % 10 == 0:
        world.model.queue(NOTIFY)
    url = (await world.ok("GET", "/jobs/job"))["url"]
    async with aiohttp.request("POST", url, json={"build": number, "log": _text(2_000)}) as response:
        check("the webhook's answer", response.status, 202)
    await world.clock.advance(hours=2)


async def _change_page(world: World, number: int) -> None:
    world.model.queue(NOTIFY, TAKE_NOTES)
    (world.project / "page").write_text(f"{_text(10_000)}News {number}.\n")
    await world.clock.advance(minutes=5)
