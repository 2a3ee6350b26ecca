"""What a turn asks of AWS, counted on moto, and how long a Lambda function takes to import its handlers."""

import math
import sys
from functools import partial

from infinity_daemon.testing import ScriptedModel, calls, says
from scripts.benchmarks.harness import Bench, alternate, timed
from scripts.benchmarks.workload import check
from tests.aws.cloud import Cloud, Wire, moto_server

COUNTED_TURNS = 20
"""Enough to hold a checkpoint."""
TEXT = "word " * 40


async def _turn(cloud: Cloud) -> None:
    await cloud.client.send("talk", TEXT)
    await cloud.deliver(cloud.resources.input_queue)
    check("the reply", [output.text for output in await cloud.outputs()], [TEXT])


def _forget_counts(wire: Wire) -> None:
    for counts in (wire.requests, wire.written_bytes, wire.read_bytes):
        counts.clear()


def _report_counts(bench: Bench, name: str, wire: Wire, turns: int) -> float:
    """Report the counts for one turn, and return its requests other than queries."""
    for operation, count in sorted(wire.requests.items()):
        bench.report(f"{name}: {operation}", count / turns, "requests")
    writes = sum(math.ceil(size / 1024) * (1 if how == "put_item" else 2) for how, size in wire.written_bytes)
    bench.report(f"{name}: write units", writes / turns, "units")
    bench.report(
        f"{name}: read units", sum(max(math.ceil(size / 4096), 1) for size in wire.read_bytes) / turns, "units"
    )
    return (wire.requests.total() - wire.requests["query"]) / turns


async def _import_milliseconds(bench: Bench, module: str) -> float:
    async with bench.child(sys.executable, "-c", f"import {module}") as child:
        cost = await timed(child.wait())
        check("the exit code", child.returncode, 0)
    return cost[0]


async def aws(bench: Bench) -> None:
    """AWS requests for a turn, at turn 10 and at turn 500, and for a month's sleep. The handlers' import time."""

    def reply(request):
        return calls("sleep", seconds=30 * 86_400) if request.messages[-1].text.endswith("Sleep.") else says(TEXT)

    async def agent(stack):
        return stack.builder(ScriptedModel(reply, repeat=True)).with_sleep_tools()

    with moto_server() as moto:
        async with Cloud(moto, agent) as cloud:
            await cloud.client.send("sleeper", "Sleep.")
            await cloud.settle()
            _report_counts(bench, "a new session that goes to sleep", cloud.wire, 1)
            bench.report("it has written", sum(size for _, size in cloud.wire.written_bytes), "bytes")
            _forget_counts(cloud.wire)
            await cloud.advance(29 * 86_400)
            bench.report("in 29 days of sleep", cloud.wire.requests.total(), "requests", ("<=", 0))

            requests = {}
            done = 0
            for turn in (10, bench.size(500, 40)):
                for _ in range(turn - done):
                    await _turn(cloud)
                _forget_counts(cloud.wire)
                for _ in range(COUNTED_TURNS):
                    await _turn(cloud)
                done = turn + COUNTED_TURNS
                name = f"turn {turn}"
                requests[f"{name}: all but queries"] = _report_counts(bench, name, cloud.wire, COUNTED_TURNS)
            bench.compare(requests, "requests", ("<=", 1.05))

    imports = {
        f"import {name}": partial(_import_milliseconds, bench, name) for name in ("boto3", "infinity_daemon.aws")
    }
    bench.compare(await alternate(5, imports), "ms", None)
