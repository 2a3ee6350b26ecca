"""Kills the real daemon under load, again and again, and then checks what it stored against what really ran."""

import argparse
import asyncio
import random
import shlex
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.faults.load import COUNTING_SERVER, PATIENCE_SECONDS, Load, free_server
from tests.faults.process import ProcessWorld
from tests.model_server import ModelServer
from tests.world import until

WRITERS = 4
SESSIONS_PER_KILL = 2


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Soak(Load):
    tools = ("booted_unsafe", "booted_safe", "free_unsafe", "free_safe", "spawn_thread", "sleep")
    messages, longest_gap = 40, 0.6

    def __init__(self, world, seed):
        super().__init__(world, seed)
        self.processes = set()

    async def run(self, kills):
        booted = {"type": "toolset_command", "command": shlex.join([*COUNTING_SERVER, "booted", str(self.runs), "0"])}
        async with free_server(self.runs) as free, asyncio.TaskGroup() as tasks:
            self.world.use(booted, free)
            writers = [tasks.create_task(self.write(name, kills * SESSIONS_PER_KILL, tasks)) for name in range(WRITERS)]
            draw = random.Random(self.seed)
            for number in range(kills):
                await self.live(draw, briefly=number > 0 and draw.random() < 0.15)
                await self.kill()
                self.figures["kills"] += 1
            self.is_over = True
            await self.world.start()
            await asyncio.wait(writers)
            await self.check()
            self.expect("Traceback" not in Path(self.world.paths.log).read_text(), "the daemon's log has a traceback")
            await self.kill()
        await self.eventually(lambda: not any(map(is_alive, self.processes)), 15)
        self.figures["child processes"] = len(self.processes)
        self.faults += [f"the process {p.pid} outlived its daemon" for p in self.processes if is_alive(p)]

    async def live(self, draw, briefly):
        """Until some moment of its start-up, or until a moment after some number of rounds."""
        if briefly:
            await self.world.spawn()
            await asyncio.sleep(draw.uniform(0, 1.5))
        else:
            goal = self.rounds + draw.randint(1, 40)
            await self.world.start()
            await until(lambda: self.rounds >= goal, PATIENCE_SECONDS)
            await asyncio.sleep(draw.uniform(0, 0.1))

    async def kill(self):
        self.processes.update(psutil.Process(self.world.daemon.pid).children(recursive=True))
        await self.world.stop()


async def soak(root, kills, seed):
    async with ModelServer() as model, ProcessWorld(root, model) as world:
        world.configure("idle_seconds = 3")
        await (run := Soak(world, seed)).run(kills)
    return run


async def soak_on_postgres(root, count, seed):
    from tests.faults.cluster import cluster

    async with cluster(root, seed, takeover_seconds=5, serve_works=seed % 2 == 1) as run:
        for _ in range(count):
            await run.any_fault()
    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=200, help="how many kills or other faults")
    parser.add_argument("--postgres", action="store_true", help="with three workers, and faults of many kinds")
    parser.add_argument("--seed", type=int, default=0, help="on PostgreSQL, an odd one has the daemon work too")
    options, started = parser.parse_args(), time.monotonic()
    if options.count < 1:
        parser.error("give a count of at least 1")
    root = Path(tempfile.mkdtemp(prefix="infinity-soak-"))
    run = asyncio.run((soak_on_postgres if options.postgres else soak)(root, options.count, options.seed))
    print(*(f"{count:8,} {name}" for name, count in sorted(run.figures.items())), *run.faults, sep="\n")
    print(f"{len(run.faults)} faults in {time.monotonic() - started:.0f} s with seed {options.seed}")
    if run.faults:
        sys.exit(f"The files are kept in {root}.")
    shutil.rmtree(root)
