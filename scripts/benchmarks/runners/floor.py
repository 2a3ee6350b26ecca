"""The floor: a bare loop that appends and syncs each of a turn's four messages, in a file for each conversation.

Given an address, it also makes a turn's three requests on aiohttp. It serves no client and takes no callback.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp

from infinity_daemon.stores.files.disk import Disk
from scripts.benchmarks.runners import Runner
from scripts.benchmarks.workload import Turn

WORKERS = 8


@asynccontextmanager
async def start(folder: Path, url: str | None) -> AsyncIterator[Runner]:
    sync, histories = Disk().sync, defaultdict[str, list[bytes]](list)

    def append(turn: Turn, messages: list[Any]) -> None:
        with open(f"{folder}/{turn.conversation}.jsonl", "ab", buffering=0) as file:
            for message in messages:
                file.write(json.dumps(message).encode() + b"\n")
                sync(file.fileno())

    async def store(turn: Turn, *messages: Any) -> str:
        await asyncio.get_running_loop().run_in_executor(pool, append, turn, messages)
        return messages[-1]["content"]

    async def say(turn: Turn, message: Any) -> str:
        histories[turn.conversation].append(json.dumps(message).encode())
        return await store(turn, message)

    async def model(turn: Turn) -> Any:
        body = b'{"model":"instant","stream":true,"messages":[%b]}' % b",".join(histories[turn.conversation])
        async with http.post(f"{url}/v1/chat/completions", data=memoryview(body)) as response:
            event = (await response.read()).partition(b"\n")[0]
        return json.loads(event.removeprefix(b"data: "))["choices"][0]["delta"]

    async def ask(turn: Turn) -> str:
        await say(turn, {"role": "user", "content": turn.question})
        await say(turn, said := await model(turn))
        async with http.post(f"{url}/look_up", data=said["tool_calls"][0]["function"]["arguments"]) as response:
            await say(turn, {"role": "tool", "content": await response.text()})
        return await say(turn, await model(turn))

    async def seed(turns: list[Turn]) -> None:
        histories[turns[0].conversation] += [json.dumps(m).encode() for turn in turns for m in turn.messages()]

    with ThreadPoolExecutor(WORKERS) as pool:
        async with aiohttp.ClientSession() as http:
            yield Runner(ask, seed) if url else Runner(lambda turn: store(turn, *turn.messages()))
