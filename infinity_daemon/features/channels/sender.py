"""`Sender`: works off a channel's outbox. Each chat gets its messages in order, and its trouble holds up no other."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.errors import Unavailable
from infinity_daemon.features.channels.context import ChannelContext, backoff_seconds
from infinity_daemon.features.channels.pages import pages_of
from infinity_daemon.features.channels.prompts import Prompts
from infinity_daemon.features.channels.service import Button, Place, Posted, Refused, Span, Trouble
from infinity_daemon.features.channels.state import Owed, name_of
from infinity_daemon.system.clock import Timer
from infinity_daemon.tools.blocking import run_in_thread

logger = logging.getLogger(__name__)
KEEP_SECONDS = 30 * DAY_SECONDS
"""A message that cannot be delivered is given up after this long."""
SHARED_POLL_SECONDS = 1
"""How often the outbox is read where other nodes add to it."""


class _Wait(NamedTuple):
    failures: int
    until: float


class Sender:
    def __init__(self, channel: ChannelContext, prompts: Prompts) -> None:
        self._channel = channel
        self._state = channel.state
        self._clock = channel.system.clock
        self._prompts = prompts
        self._timer = Timer(self._clock, channel.has_work.set)
        self._waits: dict[str, _Wait] = {}

    async def run(self) -> None:
        channel = self._channel
        try:
            while True:
                channel.has_work.clear()
                await self._attempt("the outbox", self._send_all)
                await self._attempt("marking", self._prompts.mark_settled)
                if channel.system.node is not None:
                    self._timer.no_later_than(self._clock.now() + SHARED_POLL_SECONDS)
                await channel.has_work.wait()
        finally:
            self._timer.cancel()

    async def _attempt(self, part: str, work: Callable[[], Awaitable[None]]) -> bool:
        """Do some work unless its part has to wait, and return whether it is done."""
        wait = self._waits.get(part, _Wait(0, 0))
        if wait.until <= self._clock.now():
            try:
                await work()
            except (Trouble, Unavailable) as error:
                wait = _Wait(wait.failures + 1, self._clock.now() + backoff_seconds(wait.failures + 1, error))
                self._waits[part] = wait
                await self._channel.report(part, error)
            else:
                self._end_wait(part)
                return True
        self._timer.no_later_than(wait.until)
        return False

    def _end_wait(self, part: str) -> None:
        self._waits.pop(part, None)
        self._channel.problems.pop(part, None)

    async def _send_all(self) -> None:
        held_up = set()
        for owed in await self._addressed():
            assert owed.place
            part = f"chat {owed.place.chat}"
            if await self._is_obsolete(owed):
                await self._state.finish(self._state.outbox, owed.id)
            elif part not in held_up:
                async with self._channel.sending:
                    if not await self._attempt(part, partial(self._send, owed, owed.place)):
                        held_up.add(part)
        for part in [part for part in self._waits if part.startswith("chat ") and part not in held_up]:
            self._end_wait(part)

    async def _addressed(self) -> list[Owed]:
        """Return all that is owed, in order. What is for everyone becomes a message for each, once there is anyone."""
        state = self._state
        all_owed = await state.outbox.all()
        if unaddressed := [owed for owed in all_owed if owed.place is None]:
            users = await self._channel.everyone()
            for owed in unaddressed:
                for user in users:
                    changes = {"id": f"{owed.id} {user}", "user": user, "place": Place(chat=user)}
                    await state.owe(owed.model_copy(update=changes))
                if users or self._clock.now() - owed.at > KEEP_SECONDS:
                    await state.finish(state.outbox, owed.id)
            all_owed = await state.outbox.all()
        return sorted((owed for owed in all_owed if owed.place), key=lambda owed: owed.order)

    async def _is_obsolete(self, owed: Owed) -> bool:
        if await self._state.done.get(owed.id) or not await self._channel.admits(owed.user):
            return True
        if owed.prompt:
            return not await self._prompts.is_open(owed.prompt)
        return self._clock.now() - owed.at > KEEP_SECONDS

    async def _send(self, owed: Owed, place: Place) -> None:
        state = self._state
        pages, buttons = await run_in_thread(partial(pages_of, owed, self._channel.service.longest_message))
        if owed.prompt:
            await self._prompts.note_shown(owed, owed.prompt)
        for number in range(owed.pages_sent + 1, len(pages) + 1):
            is_last = number == len(pages)
            posted = await self._send_page(place, pages[number - 1], buttons if is_last else [])
            # From the send until this is stored, a crash repeats the page. So it comes first.
            if is_last or (posted is None and owed.prompt):
                await state.finish(state.outbox, owed.id)
            else:
                await state.outbox.set(owed.id, owed.model_copy(update={"pages_sent": number}))
            if posted is None and owed.prompt:
                return  # No button may allow what has not been shown.
            if posted and owed.subject:
                await state.subjects.set(name_of(posted), owed.subject)
            if posted and owed.prompt and is_last:
                await self._prompts.note_shown(owed, owed.prompt, posted)
        if not pages:
            await state.finish(state.outbox, owed.id)

    async def _send_page(self, place: Place, spans: list[Span], buttons: list[Button]) -> Posted | None:
        """Send a page, or else its plain text. If even that is refused, say so in its place, and return None."""
        service = self._channel.service
        try:
            return await service.send(place, spans, buttons)
        except Refused as error:
            logger.warning("%s has refused a message, which is sent again as plain text. %s", service.title, error)
        try:
            return await service.send(place, [Span("".join(span.text for span in spans))], buttons)
        except Refused as error:
            apology = f"A message could not be sent here. `infinity show` and the console have it. {error}"
        try:
            await service.send(place, [Span(apology)], [])
        except Refused:
            raise Trouble(f"It refuses every message to the chat {place.chat}. {apology}", needs_user=True) from None
        return None
