"""Clients and an agent that keep a daemon busy, and a check of what it stored against what was sent and really ran."""

import asyncio
import json
import random
import re
import sys
from collections import Counter
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from pathlib import Path
from subprocess import DEVNULL, PIPE

import aiohttp

from tests.model_server import Call
from tests.world import Session, until

COUNTING_SERVER = (sys.executable, "-B", str(Path(__file__).with_name("counting_server.py")))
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


@asynccontextmanager
async def free_server(runs, slow_seconds=0):
    """Gives its entry for rap.json."""
    arguments = "free", runs, str(slow_seconds)
    server = await asyncio.create_subprocess_exec(*COUNTING_SERVER, *arguments, stdout=PIPE, stderr=DEVNULL)
    try:
        port = json.loads(await server.stdout.readline())["port"]
        yield {"type": "toolset_server", "server_url": f"http://127.0.0.1:{port}"}
    finally:
        server.kill()
        await server.wait()


class Load:
    """A subclass says which `tools` are asked for, how many `messages` a session gets, and their `longest_gap`."""

    def __init__(self, world, seed):
        self.world, self.seed, self.runs = world, seed, world.project / "runs"
        self.acknowledged, self.streamed, self.figures, self.faults = {}, {}, Counter(), []
        self.is_over, self.rounds, self._followers = False, 0, []
        world.model.default = self.reply

    def reply(self, request):
        self.rounds += 1
        self.world.model.requests.clear()
        return agent(request)

    def expect(self, holds, fault):
        self.faults += [] if holds else [fault]

    async def eventually(self, probe, seconds=PATIENCE_SECONDS):
        with suppress(TimeoutError):
            return await until(probe, seconds)
        return False

    async def post(self, path, body):
        """Until it is acknowledged."""
        async with asyncio.timeout(3 * PATIENCE_SECONDS):
            while True:
                try:
                    status, answer = await self.world.request("POST", path, body)
                    if status < 300:
                        return answer
                    assert status == 503, answer
                    self.figures["requests refused and resent"] += 1
                except aiohttp.ClientError as error:
                    self.figures["requests cut off and resent"] += not isinstance(error, aiohttp.ClientConnectorError)
                await asyncio.sleep(0.1)

    async def write(self, name, sessions, tasks):
        """Every other session is followed, since the daemon treats one that is watched differently."""
        draw = random.Random(f"{self.seed}/{name}")
        for count in range(sessions):
            id = (await self.post("/sessions", {"cwd": str(self.world.project)}))["id"]
            sent = self.acknowledged[id] = []
            if (name + count) % 2:
                self._followers.append(tasks.create_task(self.follow(id)))
            for number in range(self.messages):
                text = f"Use {draw.choice(self.tools)} for {id}-{number}"
                for _ in range(1 + (draw.random() < 0.1)):  # As if the acknowledgement had been lost.
                    await self.post(f"/threads/{id}/messages", {"text": text, "id": str(number)})
                sent.append(text)
                if self.is_over:
                    return
                await asyncio.sleep(draw.uniform(0, self.longest_gap))

    async def follow(self, id):
        """As a client does, which comes back with its last id."""
        seen = self.streamed[id] = []
        while True:
            headers = {"Last-Event-ID": str(seen[-1]["seq"])} if seen else {}
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self.world.http.get(f"/v1/threads/{id}/events", headers=headers) as response:
                    while (block := (await response.content.readuntil(b"\n\n")).decode()).endswith("\n\n"):
                        if "event: message" in block.split("\n"):
                            seen.append(json.loads(block.partition("data: ")[2]))
            await asyncio.sleep(0.5)

    async def check(self):
        async def at_rest():
            while busy and (await busy[-1].info())["status"] not in ("running", "waiting"):
                busy.pop()
            return not busy

        busy = [*(sessions := [Session(self.world, id) for id in self.acknowledged])]
        await self.eventually(at_rest)
        runs = Counter(self.runs.read_text().split())
        for session in sessions:
            await self.check_session(session, runs)
        for follower in self._followers:
            follower.cancel()
        self.faults += (await self.world.ok("GET", "/stores"))["faults"]

    async def check_session(self, session, runs):
        info, sent, expect = await session.info(), self.acknowledged[session.id], self.expect
        expect(info["status"] == "idle", f"a session is stuck: {info}")
        expect(await session.texts("user") == sent, f"{session.id} lacks, repeats or reorders a message")
        histories = [await Session(self.world, thread["id"]).history() for thread in info["threads"]]
        made = Counter(self.check_call(call, h, runs) for h in histories for m in h for call in m.get("calls", ()))
        expect(all(made[text.split()[-1]] for text in sent), f"{session.id} did not act on each message")
        expect(set(made.values()) <= {1}, f"{session.id} made a call twice")
        roles = [(a["role"], b["role"]) for history in histories for a, b in pairwise(history)]
        expect(("assistant", "assistant") not in roles, f"{session.id} replied twice in a row")
        if (seen := self.streamed.get(session.id)) is not None:
            await self.eventually(lambda: len(seen) >= len(histories[0]), 10)
            given, stored = ([message["seq"] for message in messages] for messages in (seen, histories[0]))
            expect(seen == histories[0], f"the stream of {session.id} gave {given}, and its history has {stored}")
            self.figures["messages followed on streams"] += len(seen)
        self.figures.update(sessions=1, messages=len(sent))

    def check_call(self, call, history, runs):
        """Returns its token."""
        tool, token = call["name"], call["arguments"]["token"]
        heard = [message["text"] for message in history if message.get("call") == call["id"]]
        done, unknown = heard.count(f"did {token}"), any("Outcome unknown" in text for text in heard)
        self.figures[f"calls of {tool}"] += 1
        self.figures["outcomes unknown"] += unknown
        self.figures["safe calls run again"] += tool.endswith("_safe") and runs[token] > 1
        self.expect(tool.endswith("_safe") or runs[token] <= 1, f"{tool} ran {runs[token]} times for {token}")
        settled = len(heard) == 1 if tool == "sleep" else done == 1 or (unknown and not done)
        if tool.endswith("_events") and done:
            settled &= re.findall(r"^event (\d)", "\n".join(heard), re.MULTILINE) == ["1", "2", "3"]
        self.expect(settled, f"{tool} for {token} ended with {heard}")
        return token
