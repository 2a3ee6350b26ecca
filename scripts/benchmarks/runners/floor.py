"""The floor: a bare loop that appends and syncs each of a turn's four messages, in a file for each conversation."""

import asyncio
import json
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from infinity_daemon.stores.disk import Disk
from scripts.benchmarks.runners import Runner
from scripts.benchmarks.workload import Turn

WORKERS = 8


@asynccontextmanager
async def start(folder: Path, url: None) -> AsyncIterator[Runner]:
    sync = Disk().sync

    def append(turn: Turn) -> str:
        with open(f"{folder}/{turn.conversation}.jsonl", "ab", buffering=0) as file:
            for message in turn.messages():
                file.write(json.dumps(message).encode() + b"\n")
                sync(file.fileno())
        return turn.answer

    with ThreadPoolExecutor(WORKERS) as pool:
        yield Runner(lambda turn: asyncio.get_running_loop().run_in_executor(pool, append, turn))
