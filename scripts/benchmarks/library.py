"""infinity as a library, on the JSON stores and the instant model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from infinity_daemon import AgentSystemBuilder, Delta, JsonStores, ResolvedModel, StaticModel, ThreadHandle, tool
from infinity_daemon.models.base import ModelRequest, Reply, RequestedCall
from infinity_daemon.stores.files.disk import Disk
from scripts.benchmarks import workload
from scripts.benchmarks.workload import SYSTEM, Call, Turn, check

TOKENS_PER_DAY = 10**12
look_up = tool(workload.look_up)


class InstantModel:
    name = "instant"

    def __init__(self, reply: Callable[[str, str, int], Call | str] = workload.reply) -> None:
        self.reply, self.rounds = reply, 0

    async def describe(self, model_id: str) -> None:
        return None

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        self.rounds += 1
        last = request.messages[-1]
        if isinstance(said := self.reply(last.role, last.text, len(request.messages)), str):
            on_delta(Delta(said))
            return Reply(text=said)
        return Reply(calls=[RequestedCall(*said)])

    async def aclose(self) -> None:
        pass


class SetUpDisk(Disk):
    """Can skip its syncs while a large store is filled. Nothing is timed meanwhile."""

    syncs = True

    def sync(self, fd: int) -> None:
        if self.syncs:
            super().sync(fd)

    def sync_folder(self, path: str) -> None:
        if self.syncs:
            super().sync_folder(path)

    @contextmanager
    def unsynced(self) -> Iterator[None]:
        self.syncs = False
        try:
            yield
        finally:
            self.syncs = True


def builder(
    folder: Path, disk: Disk | None = None, model: InstantModel | None = None, window: int = 1_000_000
) -> AgentSystemBuilder:
    return builder_on(JsonStores(folder, disk=disk), model, window)


def builder_on(stores: Any, model: InstantModel | None = None, window: int = 1_000_000) -> AgentSystemBuilder:
    source = StaticModel(ResolvedModel(model or InstantModel(), "model", window))
    made = AgentSystemBuilder.new_local(stores.conversations, stores.state, source)
    return made.extra_system_prompt(SYSTEM).with_sleep_tools().limits(session_tokens_per_day=TOKENS_PER_DAY)


async def converse(thread: ThreadHandle, turns: int, first: int = 0) -> ThreadHandle:
    for number in range(first, first + turns):
        turn = Turn(thread.id, number)
        answer = await thread.ask(turn.question)
        # A summary changes the count of messages, so only what follows it is compared.
        check(turn.key, answer.partition(":")[2].rstrip("."), turn.answer.partition(":")[2].rstrip("."))
    return thread
