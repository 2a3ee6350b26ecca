"""Usage: MODULE FOLDER [URL]. Reads one order a line, takes those turns, checks them, and prints what they cost."""

import asyncio
import gc
import json
import sys
import time
from importlib import import_module
from pathlib import Path

import uvloop

from scripts.benchmarks.runners import Runner
from scripts.benchmarks.workload import Turn, check


async def converse(runner: Runner, turns: list[Turn], seed: bool, places: asyncio.Semaphore) -> None:
    if seed and runner.seed:
        await runner.seed(turns)
        return
    for turn in turns:
        async with places:
            check(turn.key, await runner.ask(turn), turn.answer)


async def main(module: str, folder: str, url: str | None = None) -> None:
    name, _, function = module.partition(":")
    async with getattr(import_module(f"{__package__}.{name}"), function or "start")(Path(folder), url) as runner:
        if url:  # The daemon that these are compared with tunes its collector so.
            gc.freeze()
            gc.set_threshold(20_000)
        while line := await asyncio.to_thread(sys.stdin.readline):
            names, first, count, seed, at_once = json.loads(line)
            places = asyncio.Semaphore(at_once)
            conversations = [[Turn(name, number) for number in range(first, first + count)] for name in names]
            start, cpu = time.perf_counter(), time.process_time()
            await asyncio.gather(*(converse(runner, turns, seed, places) for turns in conversations))
            print(json.dumps([time.perf_counter() - start, time.process_time() - cpu]), flush=True)


uvloop.run(main(*sys.argv[1:]))
