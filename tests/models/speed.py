"""CPU time of one request, by the length of its history. Run `python -m tests.models.speed`."""

import asyncio
import statistics
import threading
import time

from infinity_daemon.core.messages import Call, ModelMessage
from infinity_daemon.models.base import ModelRequest, ResolvedModel
from infinity_daemon.models.known import make_provider
from tests.model_server import APIS, KEY, ModelServer


def history(length):
    messages = []
    for n in range(length // 4):
        call = Call(id=f"call_{n}", name="echo", arguments={"text": "a"})
        messages += [
            ModelMessage("user", "q" * 200),
            ModelMessage("assistant", "", calls=(call,)),
            ModelMessage("tool", "r" * 1000, call=call.id),
            ModelMessage("assistant", "a" * 400),
        ]
    return [*messages, ModelMessage("user", "and now?")]


async def milliseconds(provider, length):
    request, times = ModelRequest("t", ResolvedModel(provider, "small", 10**6), "Be brief.", history(length)), []
    for _ in range(25):
        start = time.thread_time()
        await provider.complete(request, lambda _: None)
        times.append(time.thread_time() - start)
    return 1000 * statistics.median(times)


async def main():
    # The server has a thread of its own, so that its time is not counted.
    loop, server = asyncio.new_event_loop(), ModelServer()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
    for api in APIS:
        provider = make_provider(api, name="test", base_url=server.base_url(api), api_key=KEY)
        print(api, *[f"{length} messages: {await milliseconds(provider, length):.1f} ms" for length in (10, 2000)])
        server.requests.clear()
        await provider.aclose()


if __name__ == "__main__":
    asyncio.run(main())
