"""Tool servers, the workspace's searches, and watched files."""

import asyncio
import itertools
import random
import re
import shlex
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from infinity_daemon import CallbackServer, McpServer, Tool, ToolsetLoader
from infinity_daemon.errors import NotFound
from scripts.benchmarks.harness import SAME, Bench, Cost, alternate, timed
from scripts.benchmarks.library import builder
from scripts.benchmarks.processes import SERVERS, Session, daemon, make_home, server
from scripts.benchmarks.workload import check, order, result

Direct = Callable[..., Awaitable[str]]
LONGEST_OUTPUT = 50_000


async def boot(bench: Bench) -> None:
    """A session's first turn with five servers that wait 0.4 to 2 s as they boot, against the slowest alone."""
    model = await server(bench, *SERVERS, "model")

    async def first_turn(count: int) -> Callable[[], Awaitable[Cost]]:
        commands = [shlex.join([*SERVERS, "rap", f"tool{n}", f"{2 - 0.4 * n:.1f}"]) for n in range(count)]
        home = make_home(bench, model, [{"type": "toolset_command", "command": command} for command in commands])
        ours = await bench.exits.enter_async_context(daemon(bench, home))

        async def turn() -> Cost:
            session = Session(bench, ours.client)
            cost = await timed(session.ask("Hello."))
            for n in range(count):
                check("a result", (await session.ask(order(f"tool{n}", key="k")))[-2]["text"], result("k"))
            ours.client.delete_session(session.id)
            return cost

        return turn

    costs = await alternate(bench.size(5, 1), {"the slowest": await first_turn(1), "five": await first_turn(5)})
    bench.compare({name: cost.ms for name, cost in costs.items()}, "ms", SAME)


@asynccontextmanager
async def calling_directly(url: str) -> AsyncIterator[Direct]:
    """The least that a RAP client can do: post the call, and take the callback."""
    results, ids = asyncio.Queue[Any](), itertools.count()

    async def take(request: web.Request) -> web.Response:
        results.put_nowait(await request.json())
        return web.Response()

    async def call(operation: str, **arguments: Any) -> str:
        body = {"operation": operation, "arguments": arguments, "id": str(next(ids)), "group_id": "bench"}
        async with http.post(f"{url}/invoke", json=body | {"callback_url": callback}, raise_for_status=True):
            return (await results.get())["text"]

    (app := web.Application()).router.add_post("/", take)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    callback = f"http://127.0.0.1:{runner.addresses[0][1]}/"
    try:
        async with aiohttp.ClientSession() as http:
            yield call
    finally:
        await runner.cleanup()


async def calls(bench: Bench) -> None:
    """The CPU time that a warm call adds to a turn, with its commits and its second round, less a direct call's."""
    import mcp  # Slow, and no other measurement needs it.

    url = await server(bench, *SERVERS, "rap")
    async with ToolsetLoader() as loader, calling_directly(url) as direct:
        await _added(bench, "RAP", await loader.load(url), partial(direct, "look_up"))

    async def direct_mcp(**arguments: Any) -> str:
        return (await client.call_tool("look_up", arguments)).content[0].text

    command, env = [*SERVERS, "mcp"], bench.environment()
    parameters = mcp.StdioServerParameters(command=command[0], args=command[1:], env=env)
    async with McpServer.command("bench", command, env=env) as ours, mcp.Client(parameters) as client:
        await _added(bench, "MCP", await ours.load(), direct_mcp)


async def _added(bench: Bench, protocol: str, tools: list[Tool], direct: Direct) -> None:
    batch = 20

    async def turns(question: str, ending: str) -> Cost:
        async def ask() -> None:
            for _ in range(batch):
                check("an answer", (await thread.ask(question)).rstrip(".").rpartition(": ")[2], ending)

        thread = await system.launch()
        return await timed(ask(), per=batch)

    async def directly() -> None:
        for _ in range(batch):
            check("a result", await direct(key="k"), result("k"))

    system = builder(bench.folder()).tools(tools).build_local()
    async with CallbackServer(system), system:
        works = {
            "a turn with a call": partial(turns, order(tools[0].name, key="k"), result("k").rstrip(".")),
            "a turn with none": partial(turns, "Hello", "Hello"),
            "a direct call": lambda: timed(directly(), per=batch),
        }
        costs = await alternate(bench.size(15, 5), works)
    for name, cost in costs.items():
        bench.report(f"{protocol}: {name}", cost.cpu_ms, "ms")
    whole, plain, bare = (cost.cpu_ms for cost in costs.values())
    bench.report(f"{protocol}: what we add", whole - plain - bare, "ms", ("<=", 3))


async def search(bench: Bench) -> None:
    """The workspace server's `list_files` and `grep` on 50,000 files, against ripgrep."""
    root, count, rg = bench.folder(), bench.size(50_000, 5_000), Path(sys.executable).with_name("rg")
    plant_repository(root, count)
    url = await server(bench, sys.executable, "-m", "infinity_daemon.workspace", root)
    call, longest = await bench.exits.enter_async_context(calling_directly(url)), 0

    async def ours(operation: str, arguments: dict[str, str], mark: str, times: int) -> None:
        nonlocal longest
        longest = max(longest, len(text := await call(operation, **arguments)))
        check(f"{mark!r} in the output of {operation}", text.count(mark), times)

    async def ripgrep(*options: str) -> None:
        subprocess.run([rg, *options, "."], cwd=root, env=bench.environment(), stdout=subprocess.PIPE, check=True)

    for name, work, options in [
        ("list_files", partial(ours, "list_files", {}, f" of {count}.", 1), ["--files"]),
        ("grep, rare", partial(ours, "grep", {"pattern": "needle"}, "needle", count // 2500), ["-n", "needle"]),
        ("grep, common", partial(ours, "grep", {"pattern": "w42"}, "more matches", 1), ["-n", "w42"]),
    ]:
        works = {f"rg {' '.join(options)}": partial(ripgrep, *options), name: work}
        costs = await alternate(
            bench.size(11, 5), {key: lambda each=each: timed(each()) for key, each in works.items()}
        )
        bench.compare({key: cost.ms for key, cost in costs.items()}, "ms", ("<=", 3))
    bench.report("the longest output", longest, "chars", ("<=", LONGEST_OUTPUT))


def plant_repository(root: Path, count: int) -> None:
    chance, words = random.Random(1), [f"w{n}" for n in range(5000)]
    for n in range(count):
        (folder := root / f"package{n // 1250}" / f"module{n // 50}").mkdir(parents=True, exist_ok=True)
        lines = [" ".join(chance.choices(words, k=8)) for _ in range(22)] + ["needle"] * (n % 2500 == 0)
        (folder / f"file{n}.py").write_text("\n".join(lines) + "\n")


async def drop(bench: Bench) -> None:
    """500 files dropped into a watched folder at once."""
    names, delivered = [f"invoice{n}.pdf" for n in range(500)], []
    async with daemon(bench, make_home(bench, await server(bench, *SERVERS, "model"))) as ours:
        session, child = Session(bench, ours.client), 1
        check("the watch", (await session.ask(order("watch_files", path=".")))[-2].get("goes_on"), True)
        start = time.perf_counter()
        for name in names:
            (session.folder / name).write_text(name)
        while len(delivered) < len(names) and time.perf_counter() < start + 60:
            with suppress(NotFound):
                while (messages := ours.client.history(f"{session.id}.{child}"))[-1]["role"] == "assistant":
                    delivered += re.findall(r"invoice\d+\.pdf", messages[0]["text"])
                    child += 1
            await asyncio.sleep(0.02)
        seconds = time.perf_counter() - start
    check("the files delivered, each once", sorted(delivered), sorted(names))
    bench.report("files delivered and answered", len(delivered), "", (">=", len(names)))
    bench.report("from the first write to the last answer", seconds, "s")


async def watches(bench: Bench) -> None:
    """A watch on 90,000 files beside an ignored file that is written all the time, and 200 watches at once."""
    async with daemon(bench, make_home(bench, await server(bench, *SERVERS, "model"))) as ours:
        session = Session(bench, ours.client)
        for number in range(bench.size(90_000, 900)):
            path = session.folder / f"{number // 300}/{number}.txt"
            path.parent.mkdir(exist_ok=True)
            path.touch()
        check("the watch", (await session.ask(order("watch_files", path=".", ignore=["*.log"])))[-2]["goes_on"], True)
        await asyncio.sleep(bench.size(5, 1))

        async def write_log() -> None:
            for number in range(bench.size(1_000, 100)):
                (session.folder / "busy.log").write_text(str(number))
                await asyncio.sleep(0.01)

        cost = await timed(write_log(), pid=ours.pid)
        bench.report("share of a core", 100 * cost.cpu_ms / cost.ms, "%", ("<=", 2))

        sessions = [Session(bench, ours.client) for _ in range(bench.size(200, 20))]
        for session in sessions:
            await session.ask(order("watch_files", path="."))
        for session in sessions:
            (session.folder / "new.txt").touch()
        deadline = time.perf_counter() + 60
        waiting = sessions
        while waiting and time.perf_counter() < deadline:
            await asyncio.sleep(1)
            waiting = [session for session in waiting if len(ours.client.session(session.id)["threads"]) < 2]
        bench.report("watches that reported a new file", len(sessions) - len(waiting), "", (">=", len(sessions)))
