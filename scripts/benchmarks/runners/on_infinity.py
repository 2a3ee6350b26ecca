"""infinity's library, with its defaults."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from infinity_daemon.system.base import System
from scripts.benchmarks.library import builder, look_up
from scripts.benchmarks.runners import Runner
from scripts.benchmarks.workload import Turn


def runner(system: System) -> Runner:
    async def ask(turn: Turn) -> str:
        thread = await (system.thread(turn.conversation) if turn.number else system.launch(id=turn.conversation))
        return await thread.ask(turn.question)

    return Runner(ask)


@asynccontextmanager
async def start(folder: Path, url: None) -> AsyncIterator[Runner]:
    async with builder(folder).tool(look_up).build_local() as system:
        yield runner(system)
