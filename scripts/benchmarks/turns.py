"""Turns, beside the peers and the floor."""

import asyncio
import itertools
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from scripts.benchmarks.harness import ROOT, Bench, Cost, alternate, disk_mb, timed
from scripts.benchmarks.processes import SERVERS, Session, daemon, make_home, server
from scripts.benchmarks.workload import WrongAnswer

OURS = {"infinity": "on_infinity", "floor": "floor"}
PEERS = {
    "LangGraph": "on_langgraph",
    "LangGraph with deltas": "on_langgraph:start_delta",
    "Agents SDK": "on_agents_sdk",
    "DBOS": "on_dbos",
}
RUNNERS = OURS | PEERS | {"node": "on_postgres"}
PEERS_LIST = Path(__file__).with_name("peers.txt")
NO_TRACING = {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true"}
_numbers = itertools.count()


def peers_python() -> Path:
    """Of an environment that has the peers, on the same Python as ours."""
    venv, uv = ROOT / ".venv-peers", Path(sys.executable).with_name("uv")
    python, stamp = venv / "bin/python", venv / "installed"
    if not stamp.exists() or stamp.read_text() != PEERS_LIST.read_text():
        print("Installing the peers into .venv-peers ...", file=sys.stderr)
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, venv], check=True)
        install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", python]
        subprocess.run([*install, "--requirements", PEERS_LIST], check=True)
        shutil.copy(PEERS_LIST, stamp)
    return python


def fresh(count: int) -> list[str]:
    return [f"c{next(_numbers)}" for _ in range(count)]


class Worker:
    """A runner's process."""

    def __init__(self, name: str, folder: Path, process: asyncio.subprocess.Process) -> None:
        self.name, self.folder, self.pid, self._process = name, folder, process.pid, process
        self._lengths: dict[str, int] = {}

    @classmethod
    async def start(cls, bench: Bench, name: str, *url: str, under: Sequence[object] = (), **env: str) -> Self:
        python, folder = peers_python() if name in PEERS else sys.executable, bench.folder()
        command = [*under, python, "-m", "scripts.benchmarks.runners", RUNNERS[name], folder, *url]
        return cls(name, folder, await bench.exits.enter_async_context(bench.child(*command, **NO_TRACING, **env)))

    async def take(self, conversations: list[str], turns: int, *, seed: bool = False, at_once: int = 100) -> Cost:
        """The next turns of these conversations, round-robin if more than `at_once`. Returns the cost of one turn."""
        first = self._lengths.get(conversations[0], 0)
        self._lengths[conversations[0]] = first + turns
        self._process.stdin.write(json.dumps([conversations, first, turns, seed, at_once]).encode() + b"\n")
        if not (line := await self._process.stdout.readline()):
            raise WrongAnswer(f"{self.name} has failed.")
        return Cost(*(1000 * seconds / (len(conversations) * turns) for seconds in json.loads(line)))

    async def finish(self) -> None:
        self._process.stdin.close()
        await self._process.wait()


def report_all(bench: Bench, what: str, values: dict[str, float], unit: str) -> None:
    for name, value in values.items():
        bench.report(f"{what}: {name}", value, unit)


def report_lead(bench: Bench, what: str, costs: dict[str, float], least: float | None) -> None:
    best = min(PEERS, key=costs.__getitem__)
    bench.report(
        f"{what}: lead over the best peer, {best}", costs[best] / costs["infinity"], "x", least and (">=", least)
    )


async def throughput(bench: Bench) -> None:
    """100 conversations of 5 turns at once, with an instant model."""
    width, workers = bench.size(100, 20), [await Worker.start(bench, name) for name in OURS | PEERS]
    await asyncio.gather(*(worker.take(fresh(4), 2) for worker in workers))
    costs = await alternate(bench.size(5, 3), {w.name: lambda w=w: w.take(fresh(width), 5) for w in workers})
    report_all(bench, f"{width} conversations", {name: 1000 / cost.ms for name, cost in costs.items()}, "turns/s")
    report_all(bench, "CPU for a turn", {name: cost.cpu_ms for name, cost in costs.items()}, "ms")
    if shutil.which("strace"):
        report_all(bench, "syncs for a turn", {name: await _syncs(bench, name) for name in costs}, "")
    else:
        print("  Syncs are counted only where strace is installed.")
    report_lead(bench, "turns/s", {name: cost.ms for name, cost in costs.items()}, 10)
    bench.report("turns/s: share of the floor", costs["floor"].ms / costs["infinity"].ms, "x")


async def _syncs(bench: Bench, name: str) -> float:
    """Counted in a run of its own, since tracing slows it."""
    trace, width = bench.folder() / "trace", bench.size(100, 20)
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=fsync,fdatasync,syncfs", "-o", trace]
    worker = await Worker.start(bench, name, under=strace)
    await worker.take(fresh(1), 1)
    before = len(re.findall(r"sync(fs)?\(", trace.read_text()))
    await worker.take(fresh(width), 5)
    count = len(re.findall(r"sync(fs)?\(", trace.read_text())) - before
    await worker.finish()
    return count / (width * 5)


async def long(bench: Bench) -> None:
    """One conversation of 500 turns: the time of its last turns, and its size on disk."""
    length, runs = bench.size(500, 50), 11
    workers, early = [await Worker.start(bench, name) for name in OURS | PEERS], await Worker.start(bench, "infinity")
    await early.take(fresh(1), length - runs)  # As warm as the one that it is compared with.
    await early.take(young := fresh(1), 10 - runs // 2 - 1)
    for worker in workers:
        await worker.take(["long"], length - runs)
    works = {worker.name: partial(worker.take, ["long"], 1) for worker in workers}
    costs = await alternate(runs, works | {"early": partial(early.take, young, 1)})
    times = {name: cost.ms for name, cost in costs.items()}
    bench.report("turn 10: infinity", tenth := times.pop("early"), "ms")
    report_all(bench, f"turn {length}", times, "ms")
    report_lead(bench, f"turn {length}", times, None)
    bench.report(f"turn {length}: against our turn 10", times["infinity"] / tenth, "x", ("<=", 1.5))
    for worker in workers:
        await worker.finish()
        target = ("<=", 2 * length / 500) if worker.name == "infinity" else None
        bench.report(f"disk after {length} turns: {worker.name}", disk_mb(worker.folder), "MB", target)


async def socket(bench: Bench) -> None:
    """The daemon's CPU time for a turn, with a model and a tool in other processes, by the length of the history."""
    model, rap = await server(bench, *SERVERS, "model"), await server(bench, *SERVERS, "rap")
    home = make_home(bench, model, [{"type": "toolset_server", "server_url": rap}])
    ours = await bench.exits.enter_async_context(daemon(bench, home))
    workers = [await Worker.start(bench, name, model) for name in ("floor", *PEERS)]

    async def our_turn(history: int) -> Callable[[], Awaitable[Cost]]:
        await (session := Session(bench, ours.client)).converse(history)
        return lambda: timed(session.converse(1), pid=ours.pid)

    async def their_turn(worker: Worker, history: int) -> Callable[[], Awaitable[Cost]]:
        await worker.take(name := fresh(1), history - 1, seed=True)
        await worker.take(name, 1)
        return partial(worker.take, name, 1)

    async def once(prepare: Callable[[int], Awaitable[Callable[[], Awaitable[Cost]]]]) -> Cost:
        return await (await prepare(2))()

    prepare, turns = {"infinity": our_turn} | {w.name: partial(their_turn, w) for w in workers}, bench.size(500, 50)
    short = await alternate(bench.size(31, 7), {name: partial(once, each) for name, each in prepare.items()})
    long = await alternate(bench.size(11, 5), {name: await each(turns) for name, each in prepare.items()})
    for messages, costs, lead in ((10, short, None), (4 * turns, long, 10)):
        what, cpu = f"CPU at {messages:,} messages", {name: cost.cpu_ms for name, cost in costs.items()}
        report_all(bench, what, cpu, "ms")
        report_lead(bench, what, cpu, lead)
