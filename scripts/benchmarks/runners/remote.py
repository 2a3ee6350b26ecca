"""How the peers reach the model and the tool: on aiohttp, the quicker of the SDK's transports, and not streaming.

With `BENCH_FILE` set, the tool reads that file instead.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from openai import AsyncOpenAI, DefaultAioHttpClient

from scripts.benchmarks import workload


@asynccontextmanager
async def connect(url: str | None) -> AsyncIterator[tuple[AsyncOpenAI | None, Callable[[str], Awaitable[str]]]]:
    """The model's client, which is None without a `url`, and the tool."""

    async def look_up(key: str) -> str:
        """Look a key up."""
        if path := os.environ.get("BENCH_FILE"):
            return Path(path).read_text().format(key=key)
        async with http.post(f"{url}/look_up", json={"key": key}) as response:
            return await response.text()

    if url is None:
        yield None, workload.look_up
        return
    async with (
        aiohttp.ClientSession() as http,
        AsyncOpenAI(base_url=f"{url}/v1", api_key="dummy", http_client=DefaultAioHttpClient()) as client,
    ):
        yield client, look_up
