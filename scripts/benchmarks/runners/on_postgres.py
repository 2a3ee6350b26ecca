"""One node on the database that DATABASE names, with its defaults unless SLOTS or MODEL_SECONDS is set."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from infinity_daemon import Delta
from infinity_daemon.models.base import ModelRequest, Reply
from infinity_daemon.postgres import PostgresAgentSystem, PostgresStores
from scripts.benchmarks.library import InstantModel, builder_on, look_up
from scripts.benchmarks.runners import Runner
from scripts.benchmarks.runners.on_infinity import runner


class SlowModel(InstantModel):
    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        await asyncio.sleep(float(os.environ["MODEL_SECONDS"]))
        return await super().complete(request, on_delta)


@asynccontextmanager
async def node(database: str, model: InstantModel | None = None, **options: int) -> AsyncIterator[PostgresAgentSystem]:
    async with (
        PostgresStores(database) as stores,
        PostgresAgentSystem(builder_on(stores, model).tool(look_up), **options) as system,
    ):
        yield system


@asynccontextmanager
async def start(folder: Path, url: None) -> AsyncIterator[Runner]:
    model = SlowModel() if "MODEL_SECONDS" in os.environ else None
    options = {"slots": int(os.environ["SLOTS"])} if "SLOTS" in os.environ else {}
    async with node(os.environ["DATABASE"], model, **options) as system:
        yield runner(system)
