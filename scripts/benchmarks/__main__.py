"""Runs the measurements, checks every answer, and prints each figure beside its target.

A wrong answer fails the run; a missed target does not. Scratch files go to /var/tmp, or to BENCH_DIR if that is set,
which must be on a real disk with 3 GB free. --quick uses small sizes: it shows that all works, and proves no target.
"""

import argparse
import asyncio
import json
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil
import uvloop

from infinity_daemon.version import __version__
from scripts.benchmarks import (
    ageing,
    aws,
    changes,
    channels,
    chart,
    cold_start,
    commands,
    console,
    documents,
    jobs,
    listing,
    postgres,
    providers,
    resting,
    rows,
    sizes,
    streams,
    threads,
    tool_search,
    tool_servers,
    tools,
    turns,
    wakes,
    wide,
)
from scripts.benchmarks.harness import Bench

MEASUREMENTS = {
    measure.__name__: measure
    for measure in (
        *(turns.throughput, turns.long, turns.socket, wakes.wake, wakes.idle, wakes.knowing),
        *(resting.ls, resting.memory, resting.sleepers, resting.timers),
        *(threads.spawn, threads.events, threads.asleep, threads.month, threads.cold),
        *(ageing.aged, ageing.prune),
        *(jobs.quiet, jobs.runs, jobs.waiting, jobs.recipes),
        *(tools.boot, tools.calls, tools.search, tools.drop, tools.watches, tool_servers.known),
        *(streams.clients, providers.providers, commands.crowd, commands.chat, cold_start.cold_start),
        listing.listing,
        changes.recording,
        channels.channels,
        console.console,
        aws.aws,
        documents.pdf,
        tool_search.many_tools,
        *(wide.routes, sizes.sizes, wide.flat),
        *(postgres.postgres, postgres.workers, postgres.share, rows.rows),
    )
}
LONGEST_SECONDS = 1800


async def run(measure: Callable[[Bench], Awaitable[None]], quick: bool) -> dict[str, Any]:
    print(f"\n{measure.__name__}: {measure.__doc__}", flush=True)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)  # Stop children too.
    start, error = time.perf_counter(), None
    with tempfile.TemporaryDirectory(prefix="bench-", dir=os.environ.get("BENCH_DIR", "/var/tmp")) as scratch:
        bench = Bench(quick, Path(scratch).resolve(), AsyncExitStack())
        try:
            async with bench.exits, asyncio.timeout(LONGEST_SECONDS):
                await measure(bench)
        except Exception as failure:
            traceback.print_exc()
            print(bench.log.read_text()[-4000:] if bench.log.exists() else "", file=sys.stderr)
            error = repr(failure)
    print(f"  ({'FAILED after ' if error else ''}{(seconds := time.perf_counter() - start):.0f} s)")
    return {"figures": [asdict(f) | {"met": f.met} for f in bench.figures], "seconds": seconds, "error": error}


def main() -> int:
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description=__doc__,
        epilog="\n".join(f"{name:<12}{measure.__doc__}" for name, measure in MEASUREMENTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="from the list below; all by default")
    parser.add_argument("--quick", action="store_true", help="use small sizes")
    parser.add_argument("--json", type=argparse.FileType("w"), metavar="FILE", help="also write the figures there")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the throughput there, as SVG")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MEASUREMENTS):
        parser.error(f"there is no measurement {', '.join(sorted(unknown))}. Choose from {', '.join(MEASUREMENTS)}.")
    setting = {
        "infinity": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "load": round(os.getloadavg()[0], 2),
        "quick": options.quick,
        "peers": " ".join(turns.PEERS_LIST.read_text().split()),
    }
    print(", ".join(f"{name}: {value}" for name, value in setting.items()))
    results = {name: uvloop.run(run(MEASUREMENTS[name], options.quick)) for name in options.names or MEASUREMENTS}
    if options.json:
        with options.json as file:
            json.dump({"setting": setting, "measurements": results}, file, indent=2)
    if options.chart and "throughput" in results:
        options.chart.write_text(chart.throughput(results["throughput"]["figures"]))
    missed = [name for name, result in results.items() if any(f["met"] is False for f in result["figures"])]
    failed = [name for name, result in results.items() if result["error"]]
    print(f"\nMissed a target: {', '.join(missed) or 'none'}. Failed: {', '.join(failed) or 'none'}.")
    return 1 if failed else 0


try:
    sys.exit(main())
except (KeyboardInterrupt, asyncio.CancelledError):
    sys.exit(130)
