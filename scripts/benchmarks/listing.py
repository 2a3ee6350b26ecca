"""Finding a few sessions among many, through the real daemon's socket."""

import asyncio
import random
import sysconfig
import time
from functools import partial
from pathlib import Path
from typing import Any

from infinity_daemon.client import Client
from infinity_daemon.paths import Paths
from infinity_daemon.stores.files.search import PATIENCE_SECONDS
from infinity_daemon.system.base import System
from scripts.benchmarks.harness import Bench, alternate, disk_mb
from scripts.benchmarks.library import InstantModel, SetUpDisk, builder
from scripts.benchmarks.processes import SERVERS, daemon, make_home, server
from scripts.benchmarks.workload import check

THRICE = ("<=", 3)
WANTED = 5
"""How many sessions have the rare status and the rare text, however many there are."""
MESSAGE_CHARACTERS = 2_000
RARE_TEXT = "the Zanzibar invoice"
QUERIES: dict[str, tuple[dict[str, Any], int]] = {
    "by status": ({"status": ["stopped"]}, WANTED),
    "a rare text": ({"text": RARE_TEXT.upper()}, WANTED),
    "a text that is nowhere": ({"text": "quarterly walrus"}, 0),
}
"""Each query's arguments, and how many sessions it finds."""


async def fill(system: System, count: int, folder: str) -> None:
    """Give each session a stretch of Python's own manual as its message, and stop a few that have the rare text too."""
    manual = Path(sysconfig.get_path("stdlib"), "pydoc_data", "topics.py").read_text()
    prose = " ".join(manual.split())
    places = random.Random(0)

    async def converse(number: int) -> None:
        start = places.randrange(len(prose) - MESSAGE_CHARACTERS)
        thread = await system.launch({"cwd": folder})
        await thread.ask(prose[start : start + MESSAGE_CHARACTERS])
        if number % (count // WANTED) == 0:
            await thread.ask(f"Find {RARE_TEXT}.")
            await thread.stop()

    for first in range(0, count, 100):
        await asyncio.gather(*map(converse, range(first, first + 100)))


async def _home_with(bench: Bench, model_url: str, count: int) -> Path:
    home = make_home(bench, model_url)
    data = Path(Paths.under(home).data)
    disk = SetUpDisk()
    with disk.unsynced():
        async with builder(data, disk, InstantModel(lambda *_: "Noted.")).build_local() as system:
            await fill(system, count, str(bench.folder()))
            await system.settle()
    return home


async def _ask(client: Client, query: str) -> float:
    """Return the milliseconds that a query takes."""
    arguments, expected = QUERIES[query]
    start = time.perf_counter()
    page = client.sessions(**arguments)
    milliseconds = 1000 * (time.perf_counter() - start)
    check(f"the sessions found, {query}", len(page["sessions"]), expected)
    return milliseconds


async def listing(bench: Bench) -> None:
    """Listing by status and searching, with 10,000 sessions against 100: warm, and first after a restart."""
    model_url = await server(bench, *SERVERS, "model")
    homes = {count: await _home_with(bench, model_url, count) for count in (100, bench.size(10_000, 1_000))}

    async def ask_first(home: Path, query: str) -> float:
        async with daemon(bench, home) as ours:
            return await _ask(ours.client, query)

    async with daemon(bench, homes[100]) as few, daemon(bench, homes[max(homes)]) as many:
        clients = dict(zip(homes, (few.client, many.client), strict=True))
        while await _ask(many.client, "by status") > 1000 * PATIENCE_SECONDS:
            await asyncio.sleep(PATIENCE_SECONDS)  # The index is still being built.
        for query in QUERIES:
            works = {f"{query}, warm, with {n:,}": partial(_ask, client, query) for n, client in clients.items()}
            bench.compare(await alternate(21, works), "ms", THRICE)
    for query in QUERIES:
        works = {
            f"{query}, first after a restart, with {n:,}": partial(ask_first, home, query) for n, home in homes.items()
        }
        bench.compare(await alternate(3, works), "ms", THRICE)
    data = Path(Paths.under(homes[max(homes)]).data)
    bench.compare({"the logs": disk_mb(data / "sessions"), "the index": disk_mb(data / "search")}, "MB", None)
