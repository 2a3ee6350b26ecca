"""What each provider's client costs."""

import asyncio
from functools import partial

from infinity_daemon.core.messages import Call, ModelMessage
from infinity_daemon.models.base import ModelRequest, ResolvedModel
from infinity_daemon.models.factory import make_provider
from scripts.benchmarks.harness import Bench, alternate, timed
from scripts.benchmarks.processes import SERVERS, server
from scripts.benchmarks.workload import SYSTEM, Turn, check, result
from tests.model_server import APIS, KEY


def history(length: int) -> list[ModelMessage]:
    messages = []
    for turn in (Turn("c", n) for n in range(length // 4)):
        call = Call(id=f"call_{turn.number}", name="look_up", arguments={"key": turn.key})
        messages += [
            ModelMessage("user", turn.question),
            ModelMessage("assistant", "", calls=(call,)),
            ModelMessage("tool", result(turn.key), call=call.id),
            ModelMessage("assistant", turn.answer),
        ]
    return [*messages, ModelMessage("user", "And now?")]


async def providers(bench: Bench) -> None:
    """The CPU time of one request and its short reply on each API, by the length of its history."""
    url = await server(bench, *SERVERS, "apis")

    async def complete(request: ModelRequest) -> float:
        cost = await timed(reply := asyncio.ensure_future(request.model.provider.complete(request, lambda _: None)))
        check("the reply", reply.result().text, "ok")
        return cost.cpu_ms

    for api in APIS:
        provider = make_provider(api, name="bench", base_url=url + "/v1" * api.startswith("openai"), api_key=KEY)
        bench.exits.push_async_callback(provider.aclose)
        model = ResolvedModel(provider, "small", 10**6)
        works = {n: partial(complete, ModelRequest("t", model, SYSTEM, history(n))) for n in (10, 2000)}
        for length, cpu_ms in (await alternate(bench.size(25, 7), works)).items():
            bench.report(f"{api}, {length:,} messages", cpu_ms, "ms")
