"""The step, which both modes share: take inputs, decide, commit, and only then act; until nothing is left to do.

What is to be done is always read off the thread's state, so resuming after a crash is the ordinary path.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from infinity_daemon.core import decide
from infinity_daemon.core import records as r
from infinity_daemon.core.calls import lose
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.inputs import CallLost, CallResult, Input, InputMessage, wake_up
from infinity_daemon.core.outcomes import Outcome
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import InfinityError, Unavailable
from infinity_daemon.system.effects import RESTARTED, Effects
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.files import set_aside
from infinity_daemon.system.rounds import Round
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.system.threads import Loaded, ends_with
from infinity_daemon.tools.config import ThreadConfig

log = logging.getLogger(__name__)
Work = Callable[[], Awaitable[Input | Outcome]]
RETRY_SECONDS = 1
CHECKPOINT_WHILE_RUNNING_RECORDS = 5_000


class Key(NamedTuple):
    """Names an effect, so that it is started once."""

    kind: Literal["round", "dispatch", "resume", "outbox", "alarm"]
    subject: str | float
    repeats: int = 0


@dataclass(slots=True, eq=False)
class Posted:
    """If its commit fails, one with an `ack` is refused, and any other is kept for the next try."""

    item: InputMessage | Outcome | Exception
    ack: asyncio.Future[None] | None = None
    effect: Key | None = None
    refusal: Exception | None = None
    is_taken: bool = False

    def settle(self, error: Exception | None) -> None:
        if self.ack is None or self.ack.done():
            return
        if error is None:
            self.ack.set_result(None)
        else:
            self.ack.set_exception(error)


class Step:
    def __init__(self, engine: Engine, thread_id: str) -> None:
        self.engine, self.id = engine, thread_id
        self.begun = asyncio.Event()
        """Set once the thread is loaded and has taken its first inputs."""
        self.lull = asyncio.Event()
        """Set once the step has first been without need of the model."""
        self.is_over = False
        self._effects = Effects(engine, thread_id)
        self._mailbox: list[Posted] = []
        self._mail = asyncio.Event()
        self._running: dict[Key | None, asyncio.Task[None]] = {}
        """Effects by key, each from its start until its outcome is committed."""
        self._tasks = Tasks()
        self._config: ThreadConfig | None = None
        self._round: Key | None = None
        self._unannounced: list[r.Commit] = []
        """The commit that is being stored, after any that seemed to fail and have turned up in the log."""
        self._lost: list[tuple[str, int]] | None = None

    def post(self, posted: Posted) -> None:
        self._mailbox.append(posted)
        self._mail.set()

    async def run(self, loaded: Loaded, after_commit: Callable[[Thread], object] = lambda _: None) -> None:
        try:
            while self._mailbox or self._running:
                await self._mail.wait()
                self._mail.clear()
                try:
                    async with loaded.lock:
                        thread = await self._commit(loaded)
                        self._act(loaded, thread)
                        self.begun.set()
                        after_commit(thread)
                        await self.engine.threads.checkpoint(loaded, CHECKPOINT_WHILE_RUNNING_RECORDS)
                except Unavailable as trouble:
                    if not self.engine.lasts:
                        raise
                    self._try_later(trouble)
        except Exception as error:
            self.end(error)
            raise
        finally:
            self.end()
            loaded.discard_draft(self.engine.hub)
            await self._tasks.cancel()

    def end(self, error: Exception | None = None) -> None:
        self.is_over = True
        self.begun.set()
        self.lull.set()
        for posted in self._mailbox:
            posted.settle(error or Unavailable("The system is stopping. Send this again later, with the same id."))

    def _try_later(self, trouble: Unavailable) -> None:
        log.warning("Thread %s could not be stored: %s", self.id, trouble)
        kept: dict[object, Posted] = {}
        for posted in self._mailbox:
            posted.settle(trouble)
            if posted.ack is None:
                kept[posted] = posted
            elif isinstance(posted.item, InputMessage) and isinstance(
                end := posted.item.content, CallResult | CallLost
            ):
                kept.setdefault((end.kind, end.call), posted)  # Its sender may not try again, and a repeat is harmless.
        # The commit may have stayed in the log all the same, and this step knows that it has started none of it.
        self._mailbox = list(kept.values()) or [Posted(wake_up(self.id))]
        clock = self.engine.parts.clock
        clock.call_at(clock.now() + RETRY_SECONDS, self._mail.set)

    async def _commit(self, loaded: Loaded) -> Thread:
        engine, parts = self.engine, self.engine.parts
        thread = await engine.threads.load(loaded)
        batch = self._mailbox[: None if thread.seq else 1]  # A session has to exist before it can hold files.
        if not loaded.synced:
            self._find_place(thread)
        if self._lost is None:
            self._lost = self._find_lost(thread)
        for posted in batch:
            if isinstance(posted.item, Exception):
                raise posted.item
            if isinstance(posted.item, InputMessage):
                try:
                    posted.item = await set_aside(parts.conversations, thread, posted.item)
                except InfinityError as error:
                    if isinstance(error, Unavailable):
                        raise
                    posted.refusal = error
        # From here until the append returns, the state is ahead of the log, and is kept only if all goes well.
        context, loaded.thread, loaded.context = loaded.context, None, None
        d = Decision(thread, parts.clock.now(), parts.limits, engine.host, admitted=engine.admitted)
        decide.begin(d)
        for posted in batch:
            try:
                if posted.refusal is None and not isinstance(posted.item, Exception):
                    decide.take(d, posted.item)
            except InfinityError as error:
                posted.refusal = error
        for call_id, repeats in self._lost:  # After the inputs, one of which may be the result.
            if (call := thread.calls.get(call_id)) and call.is_running and call.state.repeats == repeats:
                lose(d, call, RESTARTED)
        unattended = parts.notices is not None and parts.notices.is_on and not engine.hub.is_watched(self.id)
        if commit := decide.finish(d, unattended=unattended):
            busy = thread.is_busy or thread.alarm.at is not None
            loaded.indexed |= busy
            self._unannounced.append(commit)
            await parts.conversations.append(self.id, commit, busy=busy)
        elif thread.seq and not loaded.synced:  # We are about to act on what we have only read.
            await parts.conversations.sync(self.id)
        loaded.thread, loaded.context, loaded.synced, self._lost = thread, context, True, []
        for stored in self._unannounced:
            loaded.follow(stored, engine.hub, with_context=stored is commit)
            engine.hub.committed(thread, stored)
        self._unannounced.clear()
        del self._mailbox[: len(batch)]
        if self._mailbox:
            self._mail.set()
        for posted in batch:
            posted.is_taken = True
            posted.settle(posted.refusal)
            self._running.pop(posted.effect, None)
        return thread

    def _find_place(self, thread: Thread) -> None:
        """The thread has been read from the store."""
        if not ends_with(thread, self._unannounced[-1:]):
            del self._unannounced[-1:]
        if not ends_with(thread, self._unannounced[-1:]):
            self._unannounced.clear()
            for listener in self.engine.hub.of(self.id):
                listener.loaded(thread)

    def _find_lost(self, thread: Thread) -> list[tuple[str, int]]:
        """A call that is being handed over has a task in a step. This step is new, so any such call was cut off."""
        return [
            (call.id, call.state.repeats)
            for call in thread.calls.values()
            if call.is_running and call.needs_host
            if call.state.stage == "started" or call.state.host != self.engine.host
        ]

    def _act(self, loaded: Loaded, thread: Thread) -> None:
        """Start each effect that is owed and not under way, and cancel those that are out of date."""
        effects, host = self._effects, self.engine.host
        effects.config, self._config = self._config, None
        current = Key("round", thread.cue) if thread.needs_model else None
        if self._round != current:
            self._stop(self._round)
        self._round = current
        if current is None:
            self.lull.set()
        elif not self.engine.draining:
            self._start(current, partial(self._ask, loaded, thread.cue))
        for call in thread.calls.values():
            state = call.state
            if state.stage == "started" and state.host == host:
                self._start(Key("dispatch", call.id, state.repeats), partial(effects.dispatch, call))
            elif state.stage == "subscribed" and not state.durable and state.host != host:
                self._start(Key("resume", call.id), partial(effects.resume, call))
        lanes: dict[Key, dict[int, r.Owed]] = {}
        for seq, owed in thread.outbox.items():
            lane = owed.message.thread_id if isinstance(owed, r.Deliver) else seq
            lanes.setdefault(Key("outbox", lane), {})[seq] = owed
            if isinstance(owed, r.CancelCall):
                for key in [key for key in self._running if key and key.subject == owed.call]:
                    self._stop(key)
        for lane_key, owed_in_lane in lanes.items():
            self._start(lane_key, partial(effects.pay, owed_in_lane))
        if not self.engine.lasts and thread.alarm.at is not None and not thread.alarm.armed:
            self._start(Key("alarm", thread.alarm.at), partial(effects.arm, thread.alarm.at))

    async def _ask(self, loaded: Loaded, cue: int) -> Input | Outcome:
        round = Round(self.engine, loaded, cue)
        outcome = await round.run()
        self._config = round.config
        return outcome

    def _start(self, key: Key, work: Work) -> None:
        if key not in self._running:
            self._running[key] = self._tasks.start(self._perform(key, work))

    def _stop(self, key: Key | None) -> None:
        if task := self._running.pop(key, None):
            task.cancel()

    async def _perform(self, key: Key, work: Work) -> None:
        try:
            done = await work()
            item = done if isinstance(done, Outcome) else InputMessage(thread_id=self.id, content=done, id=None)
            self.post(Posted(item, effect=key))
        except Exception as error:
            self.post(Posted(error, effect=key))
