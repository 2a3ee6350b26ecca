"""Turns on PostgreSQL: beside DBOS on the same server, and with more workers."""

import asyncio
import statistics
import subprocess
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import psycopg

from infinity_daemon.paths import Paths
from scripts.benchmarks.harness import ROOT, Bench, Cost, alternate, cpu_seconds, timed
from scripts.benchmarks.processes import INFINITY, Session, daemon
from scripts.benchmarks.turns import Worker, fresh, report_all
from scripts.benchmarks.workload import check
from tests.model_server import Call, ModelServer, Request
from tests.postgres_server import PostgresServer

PAUSE_SECONDS = 0.1
"""Longer than a ticket waits for its thread's next input."""
WORKER_KEY = "of-a-worker"
DEFAULT_SETTINGS = """
default_model = "bench/instant"
store.url = "{database}"

[providers.bench]
api = "openai"
base_url = "{model_url}"
api_key_env = "BENCH_KEY"
models.instant = {{ context_window = 1_000_000, images = false }}
"""


class Shares(NamedTuple):
    ms: float
    cpu_ms: float
    server_ms: float


def start_server(bench: Bench) -> PostgresServer:
    """With its default settings, and beside the scratch folder, which its user may not enter."""
    if not subprocess.check_output([ROOT / "scripts/postgres"]):
        raise FileNotFoundError("There is no PostgreSQL server. Install one, or set POSTGRES_BIN to its folder.")
    server = bench.exits.enter_context(PostgresServer(bench.scratch.parent))
    print(f"  PostgreSQL {value(server.url(), 'show server_version')}")
    return server


def value(database: str, statement: str) -> Any:
    with psycopg.connect(database) as connection:
        return connection.execute(statement).fetchone()[0]


def server_cpu_ms(server: PostgresServer) -> float:
    """Of all its processes, and on Linux of those that have ended too."""
    first, seconds = psutil.Process(server.pid), 0.0
    for process in (first, *first.children()):
        with suppress(OSError, psutil.NoSuchProcess):
            seconds += cpu_seconds(process.pid)
    return 1000 * (seconds + sum(first.cpu_times()[2:4]))


async def after_a_pause(work: Awaitable[Any]) -> Any:
    await asyncio.sleep(PAUSE_SECONDS)
    return await work


async def postgres(bench: Bench) -> None:
    """One node beside DBOS on the same PostgreSQL server: 100 turns at once, and one alone, with an instant model."""
    server, width, runs = start_server(bench), bench.size(100, 20), bench.size(5, 3)
    workers = {
        "infinity": await Worker.start(bench, "node", DATABASE=(ours := server.new_database())),
        "DBOS": await Worker.start(bench, "DBOS", DATABASE=server.new_database()),
    }
    await asyncio.gather(*(worker.take(fresh(width), 1) for worker in workers.values()))
    tickets_made = partial(value, ours, "select last_value from infinity.procrastinate_jobs_id_seq")

    async def take(worker: Worker, count: int, turns: int) -> Shares:
        before, cost = server_cpu_ms(server), await worker.take(fresh(count), turns, at_once=width)
        await asyncio.sleep(2 * PAUSE_SECONDS)  # The last tickets end.
        return Shares(*cost, (server_cpu_ms(server) - before) / (count * turns))

    for what, count, turns in (("back to back", width, 5), ("round-robin", bench.size(250, 100), 2)):
        tickets = tickets_made()
        costs = await alternate(runs, {name: partial(take, worker, count, turns) for name, worker in workers.items()})
        rates = {name: 1000 / cost.ms for name, cost in costs.items()}
        report_all(bench, f"{what}, {count} conversations of {turns} turns", rates, "turns/s")
        report_all(bench, f"{what}, CPU for a turn", {name: cost.cpu_ms for name, cost in costs.items()}, "ms")
        report_all(bench, f"{what}, the server's", {name: cost.server_ms for name, cost in costs.items()}, "ms")
        bench.report(f"{what}, our tickets for a turn", (tickets_made() - tickets) / (runs * count * turns), "")
        bench.report(f"{what}: lead over DBOS", rates["infinity"] / rates["DBOS"], "x", (">=", 2))

    async def second_turn(worker: Worker, pause_seconds: float) -> Cost:
        await worker.take(name := fresh(1), 1)
        await asyncio.sleep(pause_seconds)
        return await worker.take(name, 1)

    for what, pause in (("right after the last", 0), ("after a pause", PAUSE_SECONDS)):
        works = {name: partial(second_turn, worker, pause) for name, worker in workers.items()}
        costs = await alternate(bench.size(21, 5), works)
        report_all(bench, f"a lone turn, {what}", {name: cost.ms for name, cost in costs.items()}, "ms")


async def workers(bench: Bench) -> None:
    """Two workers on PostgreSQL against one, with 16 slots each and a model that takes 200 ms."""
    server, slots, width, turns, works = start_server(bench), 16, bench.size(96, 32), bench.size(2, 1), {}
    for name, count in (("one worker", 1), ("two workers", 2)):
        start = partial(Worker.start, bench, "node", DATABASE=server.new_database(), MODEL_SECONDS="0.2")
        feeder, *others = [await start(SLOTS=str(each)) for each in (0, *[slots] * count)]
        await asyncio.gather(*(node.take(fresh(slots // 2), 1) for node in (feeder, *others)))
        works[name] = lambda feeder=feeder: after_a_pause(feeder.take(fresh(width), turns))
    costs = await alternate(bench.size(3, 1), works)
    bench.report("the most that one worker's slots allow", slots / (2 * 0.2), "turns/s")
    bench.compare({name: 1000 / cost.ms for name, cost in costs.items()}, "turns/s", (">=", 1.8))


async def share(bench: Bench) -> None:
    """A daemon and two workers on default settings: the share of turns that workers take, and what a file costs."""
    database = start_server(bench).new_database()
    model = await bench.exits.enter_async_context(ModelServer(default=read_if_asked))
    home = bench.folder()
    settings = DEFAULT_SETTINGS.format(database=database, model_url=model.base_url("openai"))
    Path(Paths.under(home).settings).write_text(settings)
    ours = await bench.exits.enter_async_context(daemon(bench, home))
    for _ in range(2):
        worker = bench.child(INFINITY, "worker", INFINITY_HOME=str(home), BENCH_KEY=WORKER_KEY)
        await bench.exits.enter_async_context(worker)
    async with asyncio.timeout(60):
        while value(database, "select count(*) from infinity.nodes") < 3:
            await asyncio.sleep(PAUSE_SECONDS)

    sessions = [Session(bench, ours.client) for _ in range(bench.size(20, 5))]
    for session in sessions:
        (session.folder / "AGENTS.md").write_text("Use tabs.")
        (session.folder / "list").write_text("eggs")

    async def chat() -> None:
        for _ in range(bench.size(10, 4)):
            for session in sessions:
                await session.ask("Hello.")
            await asyncio.sleep(PAUSE_SECONDS)

    await chat()  # Each node loads its provider's library.
    model.requests.clear()
    await chat()
    taken = [is_from_a_worker(request) for request in model.requests]
    bench.report("chat turns that two workers take, of three nodes", 100 * statistics.mean(taken), "%", (">=", 50))
    check("the prompts that lack AGENTS.md", sum("Use tabs." not in request.system for request in model.requests), 0)

    costs: dict[bool, list[float]] = {False: [], True: []}
    for session in sessions * bench.size(3, 2):
        await asyncio.sleep(PAUSE_SECONDS)
        model.requests.clear()
        cost = await timed(session.ask("Read."))
        first, second = model.requests
        check("the file", "eggs" in second.last, True)
        costs[is_from_a_worker(first)].append(cost.ms)
    for is_handed_over, where in ((False, "the daemon"), (True, "a worker")):
        if costs[is_handed_over]:
            bench.report(f"a turn that reads a file, begun on {where}", statistics.median(costs[is_handed_over]), "ms")

    model.requests.clear()
    await chat()
    taken = [is_from_a_worker(request) for request in model.requests]
    bench.report("their share once each session has read a file", 100 * statistics.mean(taken), "%", (">=", 50))


def read_if_asked(request: Request) -> Call | str:
    return Call("read_file", path="list") if request.last.endswith("Read.") else "Done."


def is_from_a_worker(request: Request) -> bool:
    return bool(request.headers["Authorization"].endswith(WORKER_KEY))
