"""The real daemon, and the servers around it, each in a process of its own."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infinity_daemon.client import Client
from infinity_daemon.errors import InfinityError
from infinity_daemon.paths import Paths
from scripts.benchmarks.harness import Bench
from scripts.benchmarks.library import TOKENS_PER_DAY
from scripts.benchmarks.workload import Turn, WrongAnswer, check

INFINITY = Path(sys.executable).with_name("infinity")
SERVERS = [sys.executable, "-m", "scripts.benchmarks.servers"]
SETTINGS = """
default_model = "bench/instant"
limits.session_tokens_per_day = {tokens}
limits.daemon_tokens_per_day = {tokens}

[providers.bench]
api = "openai"
base_url = "{url}/v1"
api_key_env = "BENCH_KEY"
models.instant = {{ context_window = 1_000_000, images = false }}
models.paced = {{ context_window = 1_000_000, images = false }}
"""


async def server(bench: Bench, *command: object) -> str:
    """Boot a server that prints its port, and return its URL."""
    process = await bench.exits.enter_async_context(bench.child(*command))
    return f"http://127.0.0.1:{json.loads(await process.stdout.readline())['port']}"


def make_home(bench: Bench, model_url: str, tool_sets: Sequence[dict[str, str]] = ()) -> Path:
    paths = Paths.under(home := bench.folder())
    Path(paths.settings).write_text(SETTINGS.format(url=model_url, tokens=TOKENS_PER_DAY))
    Path(paths.tool_servers).write_text(json.dumps({"tool_sets": tool_sets}))
    return home


@dataclass
class Daemon:
    pid: int
    client: Client


@asynccontextmanager
async def daemon(bench: Bench, home: Path) -> AsyncIterator[Daemon]:
    """Entered as soon as it answers."""
    client = Client(Paths.under(home).socket)
    async with bench.child(INFINITY, "serve", INFINITY_HOME=str(home), BENCH_KEY="dummy") as process:
        while not _answers(client):
            check("the daemon's exit code", process.returncode, None)
            await asyncio.sleep(0.005)
        yield Daemon(process.pid, client)


def _answers(client: Client) -> bool:
    with suppress(InfinityError):
        return bool(client.health())
    return False


class Session:
    """A new session, followed on its event stream as `infinity run` would."""

    def __init__(self, bench: Bench, client: Client, model: str | None = None, folder: Path | None = None) -> None:
        self.client = client
        self.folder = folder or bench.folder()
        self.turns = 0
        self.id = client.create_session(self.folder, model)["id"]
        self._events = client.events(self.id)
        next(self._events)
        bench.exits.callback(self._events.close)

    async def ask(self, text: str) -> list[Any]:
        """The messages from this one to its answer."""
        return await asyncio.to_thread(self._ask, text)

    async def converse(self, turns: int) -> list[Any]:
        messages = []
        for _ in range(turns):
            turn, self.turns = Turn(self.id, self.turns), self.turns + 1
            messages += await self.ask(turn.question)
            check(turn.key, messages[-1]["text"], turn.answer)
        return messages

    def _ask(self, text: str) -> list[Any]:
        self.client.send(self.id, text)
        messages: list[Any] = []
        while not messages or messages[-1]["role"] != "assistant" or messages[-1].get("calls"):
            name, data = next(self._events)
            if name == "message":
                messages.append(data)
            elif name == "status" and data["error"]:
                raise WrongAnswer(f"{self.id} is {data['status']}: {data['error']}")
        return messages
