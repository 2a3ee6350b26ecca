"""The command line, on small and on large stores."""

import asyncio
import os
import pty
import subprocess
import termios
import time
from functools import partial
from pathlib import Path

from infinity_daemon.frontends.cli.chat.markdown_stream import MarkdownStream
from scripts.benchmarks.harness import SAME, Bench, alternate, timed
from scripts.benchmarks.processes import INFINITY, SERVERS, daemon, server
from scripts.benchmarks.resting import DAY_SECONDS, with_sleepers
from scripts.benchmarks.wide import with_history
from scripts.benchmarks.workload import check

TWICE = ("<=", 2)


async def command(bench: Bench, home: Path, *words: str) -> str:
    env = bench.environment(INFINITY_HOME=str(home))
    return subprocess.check_output([INFINITY, *words], env=env, text=True, stderr=subprocess.STDOUT)


async def crowd(bench: Bench) -> None:
    """`infinity ls` and `infinity status` with 10 sessions and with 10,000."""
    model, homes = await server(bench, *SERVERS, "model"), {}
    for count in (10, bench.size(10_000, 1_000)):
        homes[count] = await with_sleepers(bench, model, [DAY_SECONDS] * count)
        await bench.exits.enter_async_context(daemon(bench, homes[count]))
        check("some sessions listed", (await command(bench, homes[count], "ls")).count("waiting") >= 10, True)
    for word in ("ls", "status"):
        works = {f"{word} with {n:,}": lambda h=home, w=word: timed(command(bench, h, w)) for n, home in homes.items()}
        bench.compare({name: cost.ms for name, cost in (await alternate(21, works)).items()}, "ms", TWICE)


async def chat(bench: Bench) -> None:
    """The chat's time to its prompt, new and with 5,000 messages, and its cost for a piece of a reply."""
    home, (session,) = await with_history(bench, await server(bench, *SERVERS, "model"), 1_250)

    async def opens(*words: str) -> float:
        keyboard, screen = pty.openpty()
        termios.tcsetwinsize(screen, (40, 100))
        env, shown, start = bench.environment(INFINITY_HOME=str(home), TERM="xterm"), b"", time.perf_counter()
        with subprocess.Popen(
            [INFINITY, "chat", *words], stdin=screen, stdout=screen, stderr=screen, env=env
        ) as process:
            os.close(screen)
            while b"/help" not in shown:
                shown += await asyncio.to_thread(os.read, keyboard, 65536)
            seconds = time.perf_counter() - start
            process.kill()
        os.close(keyboard)
        return 1000 * seconds

    async with daemon(bench, home):
        bench.compare(
            await alternate(7, {"a new session": opens, "5,000 messages": partial(opens, session)}), "ms", TWICE
        )
    text, stream, costs = (
        "Some **bold** words and `code` in a sentence that runs on for a while.\n\n" * 2_800,
        MarkdownStream(),
        [],
    )
    for start in range(0, len(text), 100):
        began = time.process_time()
        stream.add(text[start : start + 100]), stream.take_final_lines(100), stream.preview(100)
        costs.append(1000 * (time.process_time() - began))
    pieces = {"a piece at the start of 200 kB": sum(costs[:200]) / 200, "a piece at its end": sum(costs[-200:]) / 200}
    bench.compare(pieces, "ms", SAME)
