"""`AgentSystem`: the step on a transport of your own, with nothing kept between calls."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import nullcontext

from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.inputs import InputMessage, Start, UserMessage
from infinity_daemon.core.messages import Entry
from infinity_daemon.core.status import SessionStatus
from infinity_daemon.errors import LimitExceeded
from infinity_daemon.system.engine import Engine, Parts
from infinity_daemon.system.observers import ThreadObserver, observing
from infinity_daemon.system.step import Posted, Step
from infinity_daemon.system.threads import Threads
from infinity_daemon.tools.base import InputSender

log = logging.getLogger(__name__)


class AgentSystem:
    def __init__(self, parts: Parts, sender: InputSender) -> None:
        self.parts, self.sender = parts, sender

    async def step(self, inputs: Iterable[InputMessage], observer: ThreadObserver | None = None) -> None:
        """Store the inputs, run their threads until each must wait, and send all that they owe.

        Acknowledge the inputs once this returns, and deliver them again if it raises: a repeat changes nothing.
        Give one thread to one step at a time. A user's message to an unknown root makes that session.
        """
        engine, batches = Engine(self.parts, self.sender, host=None), dict[str, list[InputMessage]]()
        for message in inputs:
            batches.setdefault(message.thread_id, []).append(message)
        async with observing(engine.hub, observer, wait_seconds=0.05) if observer else nullcontext():
            runs = [_run(engine, thread_id, batch) for thread_id, batch in batches.items()]
            for failure in await asyncio.gather(*runs, return_exceptions=True):
                if failure is not None:
                    raise failure

    async def history(self, thread_id: str, limit: int | None = None) -> list[Entry]:
        return await Threads(self.parts.conversations, self.parts.states).history(thread_id, limit)

    async def status(self, thread_id: str) -> SessionStatus:
        """Of the whole session, as far as steps have stored it."""
        return await Threads(self.parts.conversations, self.parts.states).status(session_of(thread_id))


async def _run(engine: Engine, thread_id: str, batch: list[InputMessage]) -> None:
    if parent_of(thread_id) is None and any(isinstance(message.content, UserMessage) for message in batch):
        first = next((m for m in batch if isinstance(m.content, Start)), None)
        batch = [first or InputMessage(thread_id=thread_id, content=Start(), id=None), *batch]
    step, posted = Step(engine, thread_id), [Posted(message) for message in batch]
    for item in posted:
        step.post(item)
    with engine.threads.using(thread_id) as loaded:
        await step.run(loaded)
        await engine.threads.checkpoint(loaded)
        if loaded.indexed and loaded.thread:  # The transport keeps the work and the deadlines.
            await engine.parts.conversations.rest(thread_id, loaded.thread.seq, loaded.thread.alarm.at)
    for item in posted:
        if isinstance(item.refusal, LimitExceeded):
            raise item.refusal
        if item.refusal:  # Delivering it again would not help.
            log.warning("An input for thread %s was dropped: %s", thread_id, item.refusal)
