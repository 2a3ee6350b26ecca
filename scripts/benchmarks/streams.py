"""Event streams."""

import asyncio
from functools import partial

import aiohttp

from scripts.benchmarks.harness import Bench, alternate
from scripts.benchmarks.processes import SERVERS, Session, daemon, make_home, server
from scripts.benchmarks.workload import Turn, check


async def clients(bench: Bench) -> None:
    """A turn with 1 and with 100 clients on its stream, by the stored times, with an instant and a paced model."""
    model, rap = await server(bench, *SERVERS, "model"), await server(bench, *SERVERS, "rap")
    home = make_home(bench, model, [{"type": "toolset_server", "server_url": rap}])
    ours = await bench.exits.enter_async_context(daemon(bench, home))
    connector = aiohttp.UnixConnector(ours.client.socket, limit=0)
    http = await bench.exits.enter_async_context(aiohttp.ClientSession("http://localhost", connector=connector))

    async def read_until(stream: aiohttp.ClientResponse, last: bytes) -> bytes:
        async with stream:
            return await stream.content.readuntil(last, max_size=2**24)

    async def watched(name: str, turns: int, clients: int) -> float:
        session = Session(bench, ours.client, f"bench/{name}")
        streams = [await http.get(f"/v1/threads/{session.id}/events") for _ in range(clients - 1)]
        reading = asyncio.gather(*(read_until(s, Turn(session.id, turns).key.encode()) for s in streams))
        messages = await session.converse(turns)
        await session.converse(1)  # Its question tells the readers that they have all of the turns before it.
        for data in await reading:
            check("messages on a stream", data.count(b"event: message"), 4 * turns + 1)
        return 1000 * (messages[-1]["at"] - messages[0]["at"]) / turns

    for name, turns in (("instant", 10), ("paced", 2)):
        works = {f"{name} model, {n} on the stream": partial(watched, name, turns, n) for n in (1, 100)}
        bench.compare(await alternate(bench.size(7, 3), works), "ms", ("<=", 1.5))
