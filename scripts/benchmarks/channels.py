"""What a channel costs, against stand-ins on loopback."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count

from scripts.benchmarks.harness import Bench, alternate, memory_mb
from tests.channels.services import TOKENS, Slack, Telegram
from tests.faults.process import ProcessWorld
from tests.model_server import ModelServer
from tests.world import until

REST_SECONDS = 0.1


async def channels(bench: Bench) -> None:
    """The time from a message to its model's request, against the socket; and an idle channel's memory."""
    for kind in (Telegram, Slack):
        async with kind() as app, ModelServer() as model, ProcessWorld(bench.folder(), model) as world:
            await _measure(bench, app, model, world)


async def _measure(bench: Bench, app: Telegram | Slack, model: ModelServer, world: ProcessWorld) -> None:
    world.env |= TOKENS
    world.configure(bundled=True)
    await world.start()
    await asyncio.sleep(1)
    memory_without = memory_mb(world.daemon.pid)
    await world.stop()
    world.configure(f"{app.settings(world.project)}on = []", bundled=True)
    await world.start()
    await until(lambda: app.polls if isinstance(app, Telegram) else app.sockets)
    await asyncio.sleep(1)
    bench.report(f"{app.name}: memory while idle", memory_mb(world.daemon.pid) - memory_without, "MB", ("<=", 10))
    session = await world.session()
    numbers = count()

    async def milliseconds_to_model(say: Callable[[str], Awaitable[object]]) -> float:
        arrival: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        model.queue(lambda _: arrival.set_result(time.perf_counter()) or "ok")
        start = time.perf_counter()
        await say(f"message {next(numbers)}")
        seconds = await arrival - start
        await asyncio.sleep(REST_SECONDS)
        return 1000 * seconds

    ways = {"socket": session.say, app.name: app.say}
    works = {name: partial(milliseconds_to_model, say) for name, say in ways.items()}
    bench.compare(await alternate(bench.size(41, 5), works), "ms", ("<=", 2))
