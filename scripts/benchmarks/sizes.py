"""Turns with many tools, large results, images and trees. Run as a module, it serves that many tools over RAP."""

import asyncio
import base64
import io
import random
import sys
from functools import partial
from pathlib import Path

from PIL import Image

from infinity_daemon.paths import Paths
from infinity_daemon.rap.server import serve_tools
from infinity_daemon.system.files import LONGEST_RESULT
from infinity_daemon.tools.base import Arguments, Tool, ToolContext
from scripts.benchmarks.harness import Bench
from scripts.benchmarks.library import InstantModel, builder
from scripts.benchmarks.processes import SERVERS, make_home, server
from scripts.benchmarks.stalls import Api, compare_sizes, encoded, serving
from scripts.benchmarks.workload import Call, check, order, reply

LINE = "One line of output.\n"


class Lines(Tool):
    def __init__(self, number: int) -> None:
        self.name, self.description = f"lines{number}", "Print that many lines. " * 8
        unused = {f"option{number}_{n}": {"type": "string", "description": "It changes nothing."} for n in range(9)}
        self.parameters = {"type": "object", "properties": {"count": {"type": "integer"}, **unused}}

    async def execute_synchronous(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> str:
        return LINE * args["count"]


async def sizes(bench: Bench) -> None:
    """Many tools, large results, images, and deep and wide trees, each against a tenth as much."""
    for part in (_tools_and_results, _images, _trees):
        await part(bench)


async def _tools_and_results(bench: Bench) -> None:
    model = await server(bench, *SERVERS, "model")

    async def with_tools(count: int) -> Api:
        tools = {"type": "toolset_server", "server_url": await server(bench, sys.executable, "-m", __name__, count)}
        api = await bench.exits.enter_async_context(serving(bench, make_home(bench, model, [tools])))
        await call(api, 0, 1)
        return api

    async def call(api: Api, tool: int, lines: int) -> None:
        async with api.session() as id:
            result, _ = await api.ask(id, encoded(text=order(f"lines{tool}", count=lines)))
            check("the result's start", result["text"][: len(LINE)], LINE)
            if (size := lines * len(LINE)) > LONGEST_RESULT:
                check("its size", len(await api.call("GET", f"/sessions/{id}/files/{result['file']}")), size)

    few, many = await with_tools(100), await with_tools(1_000)
    works = {"a first turn with 100 tools": partial(call, few, 99, 1), "with 1,000": partial(call, many, 999, 1)}
    await compare_sizes(bench, works, many.health)
    works = {f"a turn with a result of {n} MB": partial(call, few, 0, n * 10**6 // len(LINE)) for n in (1, 10)}
    await compare_sizes(bench, works, few.health)


async def _images(bench: Bench) -> None:
    settings = Path(Paths.under(home := make_home(bench, await server(bench, *SERVERS, "apis"))).settings)
    settings.write_text(settings.read_text().replace("images = false", "images = true"))

    def noise(seed: int) -> dict[str, str]:
        Image.frombytes("RGB", (600, 600), random.Random(seed).randbytes(3 * 600**2)).save(file := io.BytesIO(), "PNG")
        return {"media_type": "image/png", "data": base64.b64encode(file.getvalue()).decode()}

    async def show(message: bytes, count: int) -> None:
        async with api.session() as id:
            asked, answer = await api.ask(id, message)
            check("images and answer", (len(asked["images"]), answer["role"]), (count, "assistant"))

    messages = {count: encoded(text="Look.", images=[*map(noise, range(count))]) for count in (2, 20)}
    async with serving(bench, home) as api:
        await show(messages[2], 2)
        works = {f"a turn with {n} images of 1 MB": partial(show, message, n) for n, message in messages.items()}
        await compare_sizes(bench, works, api.health)


async def _trees(bench: Bench) -> None:
    left, is_wide = 0, False

    def branch(role: str, text: str, count: int) -> Call | str:
        """A thread that is told `deep` passes that on to one child. One that is told `wide` spawns them all."""
        nonlocal left
        goes_deep, goes_wide = text.endswith("deep"), is_wide and not text.endswith("rest")
        if left and (goes_deep or goes_wide):
            left -= 1
            return reply("user", order("spawn_thread", instructions="deep" if goes_deep else "rest"), count)
        return reply("user", order("sleep", seconds=3600), count)

    async def grow(shape: str, children: int) -> None:
        nonlocal left, is_wide
        left, is_wide, root = children, shape == "wide", await system.launch()
        await root.send(shape)
        await system.settle()
        ids = [thread.id for thread in (await root.status()).threads if thread.status == "waiting"]
        check("threads and depth", (len(ids), ids[-1].count(".")), (children + 1, 1 if is_wide else children))
        await root.stop()
        await system.settle()
        check("the status", (await root.status()).status, "stopped")

    async with builder(bench.folder(), model=InstantModel(branch)).limits(thread_depth=10).build_local() as system:
        for shape, counts in (("deep", (1, 10)), ("wide", (6, 60))):
            works = {f"growing and stopping a tree {n} {shape}": partial(grow, shape, n) for n in counts}
            await compare_sizes(bench, works, partial(asyncio.sleep, 0))


if __name__ == "__main__":
    serve_tools("lines", map(Lines, range(int(sys.argv[1]))))
