"""The step, which every kind of system shares: take inputs, commit, and only then act, until nothing is left to do."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from infinity_daemon.core import calls, decide
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.effects import cut_off_calls
from infinity_daemon.core.inputs import InputMessage, wake_up
from infinity_daemon.core.outcomes import Halted, Replied, Rewritten
from infinity_daemon.core.records import Held
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import InfinityError, Unavailable, as_infinity_error
from infinity_daemon.system.dispatch import RESTARTED
from infinity_daemon.system.effects import Effects
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.files import may_need_files, move_to_files
from infinity_daemon.system.mailbox import Mail, Mailbox
from infinity_daemon.system.thread_log import ThreadLog

logger = logging.getLogger(__name__)
RETRY_SECONDS = 1


class Progress:
    """How far a step has come, for whoever lets only so many run at once."""

    def __init__(self) -> None:
        self.has_begun = asyncio.Event()
        """Set once the first commit has been tried."""
        self.model_is_idle = asyncio.Event()
        """Set once the thread has first been without need of the model."""

    def note(self, *, needs_model: bool) -> None:
        self.has_begun.set()
        if not needs_model:
            self.model_is_idle.set()


class Step:
    """The work of one thread, from its first input until it must wait."""

    def __init__(self, engine: Engine, thread_id: str, admission: decide.Admission | None) -> None:
        """`admission` is None if inputs have been admitted and acknowledged before they come here."""
        self.id = thread_id
        self.mailbox = Mailbox()
        self._progress: Progress | None = None
        self.is_over = False
        self._engine = engine
        self._admission = admission
        self._effects = Effects(engine, thread_id, self.mailbox)
        self._cut_off: dict[str, int] | None = None
        """The calls that were cut off before this step began, with their repeats. None until the thread is loaded."""
        self._batch_size: int | None = None
        """The most items for one commit. After a bug it is first 0 and then 1, to find the item that meets it."""

    async def run(self, log: ThreadLog, after_commit: Callable[[Thread], object] = lambda _: None) -> None:
        try:
            while self.mailbox.items or self._effects.are_running:
                await self.mailbox.wait()
                async with log.lock:
                    if thread := await self._take_and_commit(log):
                        self._act(log, thread)
                        after_commit(thread)
                        if log.is_far_from_checkpoint:
                            await log.checkpoint()
        except Exception as error:
            self.end(as_infinity_error(error))
            raise
        finally:
            self.end()
            log.discard_draft()
            await self._effects.cancel_all()

    def follow(self) -> Progress:
        """Return the step's progress from now on."""
        self._progress = self._progress or Progress()
        return self._progress

    def end(self, error: Exception | None = None) -> None:
        """Let go of all who wait for this step."""
        self.is_over = True
        if self._progress:
            self._progress.note(needs_model=False)
        if self.mailbox.items:
            stopping = Unavailable("The system is stopping. Send this again later, with the same id.")
            self.mailbox.turn_senders_away(error or stopping)

    async def _take_and_commit(self, log: ThreadLog) -> Thread | None:
        """Return the thread's new state, or None if this has to be tried again."""
        batch: list[Mail] = []
        try:
            batch = await self._take(log.thread or await log.load())
            thread = await log.commit(self._engine.boot_id, partial(self._decide, batch))
        except Unavailable as error:
            if not self._engine.is_long_lived:
                raise
            self._try_later(error)
            return None
        except InfinityError:
            raise
        except Exception as error:
            if not self._contain(error, batch):
                raise
            return None
        self._cut_off = {}
        if self._batch_size == 0:
            self._batch_size = 1
        self._effects.note_committed(batch)
        self.mailbox.acknowledge(batch)
        return thread

    async def _take(self, thread: Thread) -> list[Mail]:
        """Return the mail for the next commit, with what is too large for a log moved to files."""
        if self._cut_off is None:
            self._cut_off = {call.id: call.state.repeats for call in cut_off_calls(thread, self._engine.boot_id)}
        batch = self.mailbox.items[: self._batch_size]
        if not thread.seq:
            del batch[1:]  # A session has to exist before it can hold files, so its first input is committed alone.
        for mail in batch:
            if isinstance(mail.item, InputMessage) and may_need_files(mail.item.content):
                try:
                    mail.item = await move_to_files(self._engine.dependencies.conversations, thread, mail.item)
                except Unavailable:
                    raise
                except InfinityError as error:
                    mail.refusal = error
        return batch

    def _decide(self, batch: list[Mail], d: Decision) -> None:
        for mail in batch:
            if mail.refusal is None:
                try:
                    decide.take(d, mail.item, self._admission)
                except InfinityError as error:
                    mail.refusal = error
        # This comes after the inputs, one of which may be the result.
        for call_id, repeats in (self._cut_off or {}).items():
            call = d.thread.calls.get(call_id)
            if call and call.is_running and call.state.repeats == repeats:
                calls.lose(d, call, RESTARTED)

    def _act(self, log: ThreadLog, thread: Thread) -> None:
        self._effects.perform_owed(log, thread)
        if self._progress:
            self._progress.note(needs_model=thread.needs_model)

    # When a commit fails

    def _try_later(self, error: Unavailable) -> None:
        logger.warning("Thread %s could not be stored: %s", self.id, error)
        self.mailbox.turn_senders_away(error)
        if not self.mailbox.items:
            # The commit may have stayed in the log all the same, and only this step knows that none of it has started.
            self.mailbox.items.append(Mail(wake_up(self.id)))
        if self._progress:
            self._progress.note(needs_model=True)  # Other threads that are due must not wait for this one.
        clock = self._engine.dependencies.clock
        clock.call_at(clock.now() + RETRY_SECONDS, self.mailbox.ring)

    def _contain(self, bug: Exception, batch: list[Mail]) -> bool:
        """Have the one item that meets a bug of ours fail alone. Returns False if the step cannot go on."""
        if self._batch_size is None:
            self._batch_size = 0  # The bug may lie in the thread's own state, and then no item is to blame.
        elif not batch or batch[0].refusal:
            return False
        elif isinstance(outcome := batch[0].item, Replied | Rewritten):
            logger.error("A reply for thread %s could not be taken", self.id, exc_info=bug)
            batch[0].item = Halted(outcome.request_seq, Held(why="failed", reason=str(as_infinity_error(bug))))
        elif batch[0].effect:
            return False  # Without its outcome, the effect would run again.
        else:
            logger.error("An input for thread %s could not be taken", self.id, exc_info=bug)
            batch[0].refusal = as_infinity_error(bug)
        self.mailbox.ring()
        return True
