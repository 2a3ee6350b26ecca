"""Kills the real daemon under load, again and again, and then checks what it stored against what really ran."""

import argparse
import asyncio
import json
import random
import re
import shlex
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import aiohttp
import psutil

from tests.faults.process import ProcessWorld
from tests.model_server import Call, ModelServer
from tests.world import Session, until

TOOLS = ("booted_unsafe", "booted_safe", "free_unsafe", "free_safe", "spawn_thread", "sleep")
WRITERS = 4
MESSAGES_PER_SESSION = 40
SESSIONS_PER_KILL = 2
PATIENCE_SECONDS = 100


def agent(request):
    """Makes each call that is asked for and that its history does not show yet. A child makes two, one by one."""
    made = {arguments.get("token") for turn in request.turns for _, _, arguments in turn.calls}
    if task := re.search(r"Your task:\n(\S+)", request.text):
        steps = [("sleep", f"{task[1]}-sleep"), ("free_unsafe", f"{task[1]}-call")]
        wanted, answer = [step for step in steps if step[1] not in made][:1], f"did {task[1]}"
    else:
        wanted, answer = (
            [step for step in re.findall(r"Use (\w+) for (\S+)", request.text) if step[1] not in made],
            "ok",
        )
    return [Call(tool, token=token, instructions=token, seconds=0.3) for tool, token in wanted] or answer


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@asynccontextmanager
async def tool_servers(world, runs):
    program = [sys.executable, "-B", str(Path(__file__).with_name("counting_server.py"))]
    free = await asyncio.create_subprocess_exec(*program, "free", runs, stdout=PIPE, stderr=DEVNULL)
    try:
        url = f"http://127.0.0.1:{json.loads(await free.stdout.readline())['port']}"
        booted = {"type": "toolset_command", "command": shlex.join([*program, "booted", str(runs)])}
        world.use(booted, {"type": "toolset_server", "server_url": url})
        yield
    finally:
        free.kill()
        await free.wait()


class Soak:
    def __init__(self, world, seed):
        self.world, self.seed, self.runs = world, seed, world.project / "runs"
        self.acknowledged, self.processes, self.figures, self.faults = {}, set(), Counter(), []
        self.is_over, self.rounds = False, 0
        world.model.default = self.reply

    def reply(self, request):
        self.rounds += 1
        self.world.model.requests.clear()
        return agent(request)

    async def run(self, kills):
        async with tool_servers(self.world, self.runs), asyncio.TaskGroup() as tasks:
            writers = [tasks.create_task(self.write(name, kills * SESSIONS_PER_KILL)) for name in range(WRITERS)]
            draw = random.Random(self.seed)
            for number in range(kills):
                await self.live(draw, briefly=number > 0 and draw.random() < 0.15)
                await self.kill()
                self.figures["kills"] += 1
            self.is_over = True
            await self.world.start()
            await asyncio.wait(writers)
            await self.check()
            await self.kill()
        with suppress(TimeoutError):
            await until(lambda: not any(map(is_alive, self.processes)), 15)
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

    async def post(self, path, body):
        """Until it is acknowledged."""
        async with asyncio.timeout(3 * PATIENCE_SECONDS):
            while True:
                try:
                    return await self.world.ok("POST", path, body)
                except aiohttp.ClientError as error:
                    self.figures["requests cut off and resent"] += not isinstance(error, aiohttp.ClientConnectorError)
                await asyncio.sleep(0.1)

    async def write(self, name, sessions):
        draw = random.Random(f"{self.seed}/{name}")
        for _ in range(sessions):
            id = (await self.post("/sessions", {"cwd": str(self.world.project)}))["id"]
            sent = self.acknowledged[id] = []
            for number in range(MESSAGES_PER_SESSION):
                text = f"Use {draw.choice(TOOLS)} for {id}-{number}"
                for _ in range(1 + (draw.random() < 0.1)):  # As if the acknowledgement had been lost.
                    await self.post(f"/threads/{id}/messages", {"text": text, "id": str(number)})
                sent.append(text)
                if self.is_over:
                    return
                await asyncio.sleep(draw.uniform(0, 0.6))

    async def check(self):
        def expect(holds, fault):
            self.faults += [] if holds else [fault]

        async def at_rest(session):
            return (await session.info())["status"] not in ("running", "waiting")

        sessions = [Session(self.world, id) for id in self.acknowledged]
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                for session in sessions:
                    await until(lambda session=session: at_rest(session), None)
        runs = Counter(self.runs.read_text().split())
        for session in sessions:
            info, sent = await session.info(), self.acknowledged[session.id]
            expect(info["status"] == "idle", f"a session is stuck: {info}")
            expect(await session.texts("user") == sent, f"{session.id} lacks, repeats or reorders a message")
            calls = [call for thread in info["threads"] async for call in self.calls_of(thread["id"])]
            made = Counter(token for _, token, _ in calls)
            expect(all(made[text.split()[-1]] == 1 for text in sent), f"{session.id} did not act once on each message")
            for tool, token, heard in calls:
                done, unknown = heard.count(f"did {token}"), any("Outcome unknown" in text for text in heard)
                self.figures[f"calls of {tool}"] += 1
                self.figures["outcomes unknown"] += unknown
                self.figures["safe calls run again"] += tool.endswith("_safe") and runs[token] > 1
                expect(tool.endswith("_safe") or runs[token] <= 1, f"{tool} ran {runs[token]} times for {token}")
                settled = len(heard) == 1 if tool == "sleep" else done == 1 or (unknown and not done)
                expect(settled, f"{tool} for {token} ended with {heard}")
            self.figures.update(sessions=1, messages=len(sent))
        self.faults += (await self.world.ok("GET", "/stores"))["faults"]
        expect("Traceback" not in Path(self.world.paths.log).read_text(), "the daemon's log has a traceback")

    async def calls_of(self, thread_id):
        """Each call's tool and token, with the texts of its result and of its events."""
        history = await Session(self.world, thread_id).history()
        for call in (call for message in history for call in message.get("calls", ())):
            heard = [message["text"] for message in history if message.get("call") == call["id"]]
            yield call["name"], call["arguments"]["token"], heard


async def soak(root, kills, seed):
    async with ModelServer() as model, ProcessWorld(root, model) as world:
        world.configure("idle_seconds = 3")
        await (run := Soak(world, seed)).run(kills)
    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("kills", type=int, nargs="?", default=200)
    parser.add_argument("--seed", type=int, default=0)
    options, root, started = parser.parse_args(), Path(tempfile.mkdtemp(prefix="infinity-soak-")), time.monotonic()
    if options.kills < 1:
        parser.error("give at least one kill")
    run = asyncio.run(soak(root, options.kills, options.seed))
    print(*(f"{count:8,} {name}" for name, count in sorted(run.figures.items())), *run.faults, sep="\n")
    print(f"{len(run.faults)} faults in {time.monotonic() - started:.0f} s with seed {options.seed}")
    if run.faults:
        sys.exit(f"The files are kept in {root}.")
    shutil.rmtree(root)
