"""What a wake costs on default settings, through the real daemon, beside the peers."""

import asyncio
from functools import partial
from pathlib import Path

import psutil

from infinity_daemon.paths import Paths
from infinity_daemon.system.cache import CACHED_SECONDS
from scripts.benchmarks.harness import Bench, Cost, alternate, cpu_seconds, memory_mb, timed
from scripts.benchmarks.processes import SERVERS, Daemon, Session, daemon, make_home, server
from scripts.benchmarks.turns import PEERS, Worker, fresh, report_all, report_lead
from scripts.benchmarks.workload import check, order, result

FILE_NAME = "value.txt"
READ = order("read_file", path=FILE_NAME)


async def wake(bench: Bench) -> None:
    """CPU time for a turn that reads a file: in a new session, in one in memory, and in one that has left it."""
    count = bench.size(50, 7)
    model = await server(bench, *SERVERS, "model")
    ours = await bench.exits.enter_async_context(daemon(bench, make_home(bench, model)))
    folder = bench.folder()
    (folder / FILE_NAME).write_text(result("{key}"))
    peers = [await Worker.start(bench, name, model, BENCH_FILE=str(folder / FILE_NAME)) for name in PEERS]
    sessions: list[Session] = []
    conversations: dict[str, list[list[str]]] = {peer.name: [] for peer in peers}

    async def our_turn(is_new: bool) -> Cost:
        before = _cpu_ms(ours)
        session = Session(bench, ours.client, folder=folder) if is_new else sessions.pop(0)
        *_, read, _ = await session.ask(READ)
        check("what was read", "The value of" in read["text"], True)
        sessions.append(session)
        await asyncio.sleep(0.02)  # What the daemon does after its answer counts too.
        return Cost(0, _cpu_ms(ours) - before)

    async def their_turn(peer: Worker, is_new: bool) -> Cost:
        waiting = conversations[peer.name]
        waiting.append(fresh(1) if is_new else waiting.pop(0))
        return await peer.take(waiting[-1], 1)

    async def compare(what: str, *, is_new: bool) -> None:
        works = {peer.name: partial(their_turn, peer, is_new) for peer in peers}
        costs = await alternate(count, {"infinity": partial(our_turn, is_new)} | works)
        cpu = {name: cost.cpu_ms for name, cost in costs.items()}
        report_all(bench, what, cpu, "ms CPU")
        report_lead(bench, what, cpu, 2)

    await our_turn(is_new=True)  # This imports the provider's SDK.
    sessions.clear()
    memory_before = _memory_mb(ours)
    await compare("a new session", is_new=True)
    bench.report(f"memory for {count} new sessions", _memory_mb(ours) - memory_before, "MB", ("<=", 30))
    bench.report("child processes", len(_family(ours)) - 1, "", ("<=", 0))
    await compare("in memory", is_new=False)
    await asyncio.sleep(bench.size(CACHED_SECONDS + 2, 0))
    await compare("out of memory", is_new=False)


def _family(ours: Daemon) -> list[int]:
    return [ours.pid, *(child.pid for child in psutil.Process(ours.pid).children(recursive=True))]


def _cpu_ms(ours: Daemon) -> float:
    times = psutil.Process(ours.pid).cpu_times()
    return 1000 * (sum(map(cpu_seconds, _family(ours))) + times.children_user + times.children_system)


def _memory_mb(ours: Daemon) -> float:
    return sum(map(memory_mb, _family(ours)))


async def idle(bench: Bench) -> None:
    """CPU time of a daemon whose three recipes wait, on the real clock. Over a month, that is most of its cost."""
    home = make_home(bench, await server(bench, *SERVERS, "model"))
    folder = bench.folder()
    (folder / "inbox").mkdir()
    jobs = Path(Paths.under(home).jobs)
    jobs.mkdir()
    triggers = {"briefing": 'schedule = "0 0 1 1 *"', "invoices": 'watch = "inbox"', "builds": "webhook = true"}
    for name, trigger in triggers.items():
        (jobs / f"{name}.toml").write_text(f'task = "Look."\nfolder = "{folder}"\n{trigger}')
    async with daemon(bench, home) as ours:
        await asyncio.sleep(bench.size(CACHED_SECONDS + 10, 2))
        cost = await timed(asyncio.sleep(bench.size(30, 2)), pid=ours.pid)
        check("statuses", [job["status"] for job in ours.client.jobs()["jobs"]], ["waiting"] * 3)
    bench.report("share of a core", 100 * cost.cpu_ms / cost.ms, "%", ("<=", 0.05))
    bench.report("CPU time in 30 days", 30 * 24 * 60 * cost.cpu_ms / cost.ms, "min")


async def knowing(bench: Bench) -> None:
    """CPU time for a turn that reads a file, with instructions, ten memories and ten skills against none."""
    model = await server(bench, *SERVERS, "model")
    paths = Paths.under(full_home := make_home(bench, model))
    Path(paths.instructions).write_text("Be brief and exact.\n" * 25)
    Path(paths.memory).mkdir()
    Path(paths.memory, "MEMORY.md").write_text("".join(f"- A fact about thing {number}.\n" for number in range(10)))
    for number in range(10):
        Path(paths.skills, f"skill-{number}").mkdir(parents=True)
        text = f"---\nname: skill-{number}\ndescription: How to do thing {number}.\n---\nDo it."
        Path(paths.skills, f"skill-{number}", "SKILL.md").write_text(text)
    works = {}
    for name, home in {"with none": make_home(bench, model), "with all": full_home}.items():
        ours = await bench.exits.enter_async_context(daemon(bench, home))
        session = Session(bench, ours.client)
        (session.folder / FILE_NAME).write_text(result("key"))
        await session.ask(READ)
        works[name] = lambda session=session, ours=ours: timed(session.ask(READ), pid=ours.pid)
    costs = await alternate(bench.size(101, 11), works)
    bench.compare({name: cost.cpu_ms for name, cost in costs.items()}, "ms CPU", ("<=", 1.1))
