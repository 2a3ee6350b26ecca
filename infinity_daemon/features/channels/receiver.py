"""`Receiver`: a channel's door. It stores what those who may talk have sent, and handles each chat's in order."""

import logging
from collections import deque
from itertools import count

from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.errors import InfinityError, LimitExceeded, Unavailable, as_infinity_error
from infinity_daemon.features.channels.commands import Commands
from infinity_daemon.features.channels.context import ChannelContext, backoff_seconds
from infinity_daemon.features.channels.conversations import Conversations
from infinity_daemon.features.channels.pairing import Pairing, code_in
from infinity_daemon.features.channels.prompts import Prompts
from infinity_daemon.features.channels.service import Refused, Trouble, Update
from infinity_daemon.features.channels.state import Dated, Person
from infinity_daemon.system.tasks import Tasks

logger = logging.getLogger(__name__)
PART = "receiving"
LASTING_SECONDS = 120
TRIES_AT_A_DOWNLOAD = 8
LOGGED_STRANGERS = 20


class Receiver:
    def __init__(self, channel: ChannelContext, pairing: Pairing, prompts: Prompts) -> None:
        self._channel = channel
        self._state = channel.state
        self._clock = channel.system.clock
        self._pairing = pairing
        self._prompts = prompts
        self._conversations = Conversations(channel)
        self._commands = Commands(channel, self._conversations)
        self._tasks = Tasks()
        self._queues: dict[str, deque[Update]] = {}
        """The updates that are stored and not yet handled, by chat."""
        self._strangers: set[str] = set()
        self._failures = 0
        self._swept_at = 0.0

    async def run(self) -> None:
        try:
            for update in sorted(await self._state.inbox.all(), key=lambda update: update.order):
                self._queue(update)
            await self._prompts.post_all_open()
            while True:
                await self._receive()
        finally:
            await self._tasks.cancel()
            await self._conversations.tasks.cancel()

    async def _receive(self) -> None:
        """Receive until the connection ends, and wait before the next. Only one that has lasted ends the backoff."""
        started = self._clock.now()
        trouble = None
        try:
            await self._channel.service.receive(self)
        except (Trouble, Refused, Unavailable) as error:
            trouble = error
            await self._channel.report(PART, error)
        self._failures = 1 if self._clock.now() - started > LASTING_SECONDS else self._failures + 1
        if trouble or self._failures > 1:
            is_lasting = isinstance(trouble, Trouble) and trouble.needs_user
            await self._clock.sleep(backoff_seconds(self._failures + 4 * is_lasting, trouble))

    # The door

    async def take(self, update: Update) -> None:
        state = self._state
        if await state.done.get(update.id) or any(it.id == update.id for it in self._queues.get(update.place.chat, ())):
            return
        code = code_in(update.text)
        if code and await self._pairing.redeem(code, update.user, update.id):
            await self._pair(update)
        elif await self._channel.admits(update.user, update.sent_at):
            update = update.model_copy(update={"order": state.next_order()})
            await state.inbox.set(update.id, update)
            self._queue(update)
        elif update.user not in self._strangers and len(self._strangers) < LOGGED_STRANGERS:
            self._strangers.add(update.user)
            logger.info("%s: the user %r is not paired, and is ignored", self._channel.service.title, update.user)

    async def _pair(self, update: Update) -> None:
        person = Person(user=update.user, name=update.name, at=self._clock.now(), since=update.sent_at)
        await self._state.people.set(update.user, person)
        await self._channel.tell(update, f"You are paired. {self._commands.help()}")
        await self._state.finish(self._state.inbox, update.id)

    def works(self) -> None:
        self._channel.problems.pop(PART, None)

    async def caught_up(self, until: float | None = None) -> None:
        if until is not None:
            await self._state.marks.set("heard until", Dated(at=until))
        # Only now, or an update could be forgotten that the service has yet to deliver again.
        if abs(self._clock.now() - self._swept_at) > DAY_SECONDS:
            self._swept_at = self._clock.now()
            self._tasks.start(self._state.forget_old())

    async def heard_until(self) -> float | None:
        mark = await self._state.marks.get("heard until")
        return mark.at if mark else None

    async def report(self, trouble: Trouble) -> None:
        await self._channel.report(PART, trouble)

    # Handling

    def _queue(self, update: Update) -> None:
        chat = update.place.chat
        if chat not in self._queues:
            self._queues[chat] = deque()
            self._tasks.start(self._work_off(chat))
        self._queues[chat].append(update)

    async def _work_off(self, chat: str) -> None:
        queue = self._queues[chat]
        while queue:
            for tries in count(1):
                try:
                    await self._handle_or_refuse(queue[0], is_last_try=tries >= TRIES_AT_A_DOWNLOAD)
                    break
                except (Trouble, Unavailable, LimitExceeded) as error:
                    await self._channel.report(f"message in {chat}", error)
                    await self._clock.sleep(backoff_seconds(tries, error))
            self._channel.problems.pop(f"message in {chat}", None)
            queue.popleft()
        del self._queues[chat]

    async def _handle_or_refuse(self, update: Update, *, is_last_try: bool) -> None:
        try:
            if await self._state.done.get(update.id) is None and await self._channel.admits(update.user):
                await self._handle(update)
        except Exception as error:
            if isinstance(error, Unavailable) or (isinstance(error, Trouble | LimitExceeded) and not is_last_try):
                raise
            if not isinstance(error, InfinityError):
                logger.exception("A message from %s could not be handled", self._channel.service.title)
            await self._channel.tell(update, f"That was not passed on. {as_infinity_error(error)}")
        await self._state.finish(self._state.inbox, update.id)

    async def _handle(self, update: Update) -> None:
        if update.button is not None:
            await self._prompts.take_press(update)
            return
        if await self._commands.take(update):
            return
        if not await self._prompts.take_reply(update, await self._conversations.subject_of(update)):
            await self._conversations.deliver(update)
