"""What MCP servers cost a session that does not call them, through the real daemon."""

import asyncio
import time
from functools import partial
from typing import NamedTuple

import psutil

from scripts.benchmarks.harness import SAME, Bench, alternate, cpu_seconds, memory_mb
from scripts.benchmarks.processes import SERVERS, Daemon, Session, daemon, make_home, server
from scripts.benchmarks.workload import check, order, result

SERVER_COUNT = 4
FIRST_LOOK_SECONDS = 2.5
"""Long enough for the daemon to have looked after a session's servers."""


class FirstReply(NamedTuple):
    ms: float
    cpu_ms: float
    memory_mb: float


async def known(bench: Bench) -> None:
    """A new session's first reply with four MCP servers whose tools are known, against none. Children count."""
    model = await server(bench, *SERVERS, "model")
    entries = [{"type": "mcp_server", "name": f"s{n}", "command": [*SERVERS, "mcp"]} for n in range(SERVER_COUNT)]
    home = make_home(bench, model, entries)
    async with daemon(bench, home) as first_daemon:
        first_use = await _first_reply(bench, first_daemon)
    bench.report("the first use ever, which boots them", first_use.ms, "ms")
    bench.report("the first use ever: CPU", first_use.cpu_ms, "ms")
    bench.report("the first use ever: memory", first_use.memory_mb, "MB")

    without = await bench.exits.enter_async_context(daemon(bench, make_home(bench, model)))
    restarted = await bench.exits.enter_async_context(daemon(bench, home))
    works = {
        "no server": partial(_first_reply, bench, without),
        "four known": partial(_first_reply, bench, restarted),
    }
    await alternate(1, works)  # This imports the provider's SDK.
    replies = await alternate(bench.size(31, 5), works)
    bench.compare({f"{name}: time": reply.ms for name, reply in replies.items()}, "ms", SAME)
    bench.compare({f"{name}: CPU": reply.cpu_ms for name, reply in replies.items()}, "ms", SAME)
    bench.compare({f"{name}: memory": reply.memory_mb for name, reply in replies.items()}, "MB", ("<=", 1.1))

    await asyncio.sleep(FIRST_LOOK_SECONDS)
    bench.report("servers booted", _servers_booted(restarted), "", ("<=", 0))
    messages = await Session(bench, restarted.client).ask(order("s0__look_up", key="k"))
    check("a result", messages[-2]["text"], result("k"))
    bench.report("servers booted for a call of one", _servers_booted(restarted), "", ("<=", 1))


async def _first_reply(bench: Bench, ours: Daemon) -> FirstReply:
    """The cost of a new session in a new folder, and the memory of the daemon and its children after it."""
    cpu_before = _cpu_ms(ours)
    start = time.perf_counter()
    await Session(bench, ours.client).ask("Hello.")
    ms = 1000 * (time.perf_counter() - start)
    await asyncio.sleep(0.02)  # What the daemon does after its answer counts too.
    return FirstReply(ms, _cpu_ms(ours) - cpu_before, sum(memory_mb(process.pid) for process in _family(ours)))


def _family(ours: Daemon) -> list[psutil.Process]:
    parent = psutil.Process(ours.pid)
    return [parent, *parent.children(recursive=True)]


def _cpu_ms(ours: Daemon) -> float:
    times = psutil.Process(ours.pid).cpu_times()
    running = sum(cpu_seconds(process.pid) for process in _family(ours))
    return 1000 * (running + times.children_user + times.children_system)


def _servers_booted(ours: Daemon) -> int:
    return sum(process.cmdline() == [*SERVERS, "mcp"] for process in _family(ours))
