"""`Delivery`: runs one thread's steps on inputs that a transport has delivered, and on any more that it has."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from infinity_daemon.core.decide import Admission
from infinity_daemon.core.inputs import InputMessage, wake_up
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import LimitExceeded
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.mailbox import Mail
from infinity_daemon.system.step import Step
from infinity_daemon.system.thread_log import ThreadLog

logger = logging.getLogger(__name__)
More = Callable[[str], Awaitable[Sequence[InputMessage]]]
"""Waits for the next inputs of the thread with this id."""


class Delivery:
    def __init__(self, engine: Engine, log: ThreadLog, admission: Admission | None, more: More | None) -> None:
        self._engine = engine
        self._log = log
        self._admission = admission
        self._more = more
        self._unposted: Sequence[InputMessage] = ()
        self._posted: list[Mail] = []
        self._has_committed = asyncio.Event()
        self._full_queue: LimitExceeded | None = None

    async def run(self, inputs: Sequence[InputMessage]) -> None:
        """Return once the thread must wait."""
        self._unposted = inputs
        while self._unposted:  # More may come just as a step ends.
            await self._run_step(Step(self._engine, self._log.id, self._admission))
        self._note_refusals()
        async with self._log.lock:
            await self._log.checkpoint()

    def raise_if_queue_was_full(self) -> None:
        """Raise LimitExceeded if an input found no room, so that the transport delivers it again."""
        if self._full_queue:
            raise self._full_queue

    async def _run_step(self, step: Step) -> None:
        self._post(step)
        if self._more is None:
            await step.run(self._log)
            return

        def after_commit(thread: Thread) -> None:
            alarm.no_later_than(thread.alarm.at)
            self._has_committed.set()

        # The transport's own timer could not reach the thread before this step has ended.
        alarm = Timer(self._engine.dependencies.clock, lambda: step.mailbox.post(Mail(wake_up(step.id))))
        feeding = asyncio.create_task(self._feed(step, self._more))
        try:
            await step.run(self._log, after_commit)
        finally:
            alarm.cancel()
            feeding.cancel()
            await asyncio.wait([feeding])

    def _post(self, step: Step) -> None:
        for message in self._unposted:
            mail = Mail(message)
            self._posted.append(mail)
            step.mailbox.post(mail)
        self._unposted = ()

    async def _feed(self, step: Step, more: More) -> None:
        try:
            while not step.is_over:
                while not all(mail.is_taken for mail in self._posted):
                    self._has_committed.clear()
                    await self._has_committed.wait()
                self._note_refusals()
                self.raise_if_queue_was_full()  # To ask for more would say that all before is stored.
                self._unposted = await more(step.id)
                if not step.is_over:
                    self._post(step)
        except Exception as error:
            step.mailbox.fail(error)

    def _note_refusals(self) -> None:
        for mail in self._posted:
            if isinstance(mail.refusal, LimitExceeded) and self._admission:
                self._full_queue = mail.refusal
            elif mail.refusal:  # Delivering it again would not help.
                logger.warning("An input for thread %s was dropped: %s", self._log.id, mail.refusal)
        self._posted = []
