"""`Effects`: performs what one thread owes. Each effect is a task, and its outcome is the step's next mail."""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial
from typing import assert_never

from infinity_daemon.core import effects as e
from infinity_daemon.core import records as r
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import CallLost, Ended, Input, InputMessage, Wake
from infinity_daemon.core.outcomes import Armed, Delivered, FeatureFailed, MessagesTaken, Outcome
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clean
from infinity_daemon.errors import Damaged, InfinityError, NotFound
from infinity_daemon.system.dispatch import Dispatcher
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.features import Feature
from infinity_daemon.system.mailbox import Mail, Mailbox
from infinity_daemon.system.paging import PAGE_RECORDS
from infinity_daemon.system.planning import take_up
from infinity_daemon.system.rounds import Round
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.system.thread_log import ThreadLog
from infinity_daemon.tools.base import addressed, describe_failure
from infinity_daemon.tools.config import ThreadConfig

logger = logging.getLogger(__name__)
COURTESY_SECONDS = 5


class _FeatureError(Exception):
    """A feature would not take what it is owed."""


class Effects:
    def __init__(self, engine: Engine, thread_id: str, mailbox: Mailbox) -> None:
        self._engine = engine
        self._id = thread_id
        self._mailbox = mailbox
        self._cancelled = Tasks()
        """The effects that have been cut off, until they have ended."""
        self._running: dict[e.EffectKey, asyncio.Task[None]] = {}
        """Each effect from its start until its outcome has been committed."""
        self._round_config: ThreadConfig | None = None
        """The configuration of a round that has just ended. Its calls run on the tools that it checked them against."""

    @property
    def are_running(self) -> bool:
        return bool(self._running)

    def perform_owed(self, log: ThreadLog, thread: Thread) -> None:
        """Cancel the effects that are obsolete, and start each that is owed and is not under way."""
        for key in list(self._running):
            if e.is_obsolete(key, thread):
                self._cancelled.cut_off(self._running.pop(key))
        config = self._round_config
        self._round_config = None
        for key, effect in e.effects_owed(thread, self._engine.boot_id, self._engine.node).items():
            if key not in self._running and self._can_start(key):
                self._running[key] = asyncio.create_task(self._perform(key, effect, log, config))

    def _can_start(self, key: e.EffectKey) -> bool:
        if key.kind in ("round", "take up"):
            return not self._engine.is_draining
        if key.kind == "forward":  # Messages stay owed to a feature that this start of the system lacks.
            return any(feature.name == key.subject for feature in self._engine.dependencies.features)
        return True

    def note_committed(self, batch: list[Mail]) -> None:
        for mail in batch:
            if mail.effect:
                self._running.pop(mail.effect, None)

    async def cancel_all(self) -> None:
        while self._running:
            _, task = self._running.popitem()
            self._cancelled.cut_off(task)
        if self._cancelled:
            await self._cancelled.cancel()

    async def _perform(self, key: e.EffectKey, effect: e.Effect, log: ThreadLog, config: ThreadConfig | None) -> None:
        try:
            done = await self._outcome_of(effect, log, config)
        except _FeatureError as error:
            done = FeatureFailed(clean(str(error)))
        except Exception as error:
            self._mailbox.fail(error)
            return
        item = done if isinstance(done, Outcome) else InputMessage(thread_id=self._id, content=done, id=None)
        self._mailbox.post(Mail(item, effect=key))

    async def _outcome_of(self, effect: e.Effect, log: ThreadLog, config: ThreadConfig | None) -> Input | Outcome:
        if isinstance(effect, e.AskModel):
            current_round = Round(self._engine, log, effect.request_seq)
            outcome = await current_round.run()
            self._round_config = current_round.config
            return outcome
        dispatcher = Dispatcher(self._engine, self._id, config)
        match effect:
            case e.TakeUpCall():
                return await take_up(self._engine, self._id, effect.call)
            case e.DispatchCall():
                return await dispatcher.dispatch(effect.call)
            case e.ResumeSubscription():
                return await dispatcher.resume(effect.call)
            case e.SendOutbox():
                for item in effect.items.values():
                    await self._send(item, dispatcher)
                return Delivered(tuple(effect.items))
            case e.ForwardMessages():
                return await self._forward(effect)
            case e.ArmTimer():
                await self._engine.sender.send(addressed(self._id, Wake(at=effect.at)), effect.at)
                return Armed(effect.at)
            case _:
                assert_never(effect)

    # Features

    async def _forward(self, effect: e.ForwardMessages) -> MessagesTaken:
        engine = self._engine
        until = min(effect.until, effect.after + PAGE_RECORDS)
        entries = await engine.retry(partial(engine.threads.entries, self._id, effect.after + 1, until))
        for feature in engine.dependencies.features:
            if feature.name == effect.feature and entries:
                await _hand_over(feature, feature.on_messages(self._id, entries))
        return MessagesTaken(effect.feature, until)

    # The outbox

    async def _send(self, item: r.OutboxItem, dispatcher: Dispatcher) -> None:
        engine = self._engine
        match item:
            case r.Deliver():
                await engine.retry(partial(self._deliver, item.message))
            case r.SendAnswer():
                await self._send_answer(item, dispatcher)
            case r.CancelCall():
                if stream := engine.streams.get(item.call):
                    stream.cancel()
                await asyncio.gather(
                    _as_courtesy(dispatcher.cancel(item.tool, item.call)),
                    _as_courtesy(dispatcher.announce_cancel(item.call)),
                )
            case r.Notice():
                for feature in engine.dependencies.notice_takers:
                    await _hand_over(feature, feature.on_notice(self._id, item))
            case r.AnnounceClose():
                await _as_courtesy(dispatcher.announce_close())

    async def _deliver(self, message: InputMessage) -> None:
        sender = self._engine.sender
        try:
            await sender.send(message)
        except (NotFound, Damaged) as error:
            if parent_of(message.thread_id) == self._id:  # That child cannot tell of its own end.
                await sender.send(addressed(self._id, Ended.failure(message.thread_id, str(error))))
            elif isinstance(error, Damaged):
                raise

    async def _send_answer(self, item: r.SendAnswer, dispatcher: Dispatcher) -> None:
        try:
            await dispatcher.answer(item)
        except Exception as error:
            # The answer may have arrived all the same, so a result that still comes must not be dropped.
            reason = f"The tool did not confirm the user's answer. {describe_failure(item.tool, error)}"
            message = addressed(self._id, CallLost(call=item.call, reason=reason))
            await self._engine.retry(partial(self._engine.sender.send, message))


async def _hand_over(feature: Feature, taking: Awaitable[None]) -> None:
    """Wait for a feature to take something. If it fails, the thread tries again later, and holds nothing meanwhile."""
    try:
        await taking
    except Exception as error:
        logger.warning("The feature %s failed: %s", feature.name, error, exc_info=not isinstance(error, InfinityError))
        raise _FeatureError(f"The feature {feature.name} failed, and will be tried again: {error}") from None


async def _as_courtesy(telling: Awaitable[None]) -> None:
    """Tell a tool of an ending, once. The thread's work does not depend on whether it hears."""
    try:
        async with asyncio.timeout(COURTESY_SECONDS):
            await telling
    except Exception as error:
        logger.info("A tool could not be told of an ending: %r", error)
