"""`Prompts`: answers a prompt from a button or a reply, and marks its messages once it is settled anywhere."""

import asyncio
import re
from contextlib import suppress

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.notices import make_notice
from infinity_daemon.core.records import Commit
from infinity_daemon.core.status import Prompt
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clip
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.features.channels.context import ChannelContext
from infinity_daemon.features.channels.markup import styled
from infinity_daemon.features.channels.pages import MAX_BUTTONS, choices_offered, pages_of
from infinity_daemon.features.channels.posting import post_notice
from infinity_daemon.features.channels.service import Posted, Refused, Span, Trouble, Update
from infinity_daemon.features.channels.state import Owed, Shown, Subject
from infinity_daemon.system.events.bus import Listener

SETTLED = "This has been settled already."


class Prompts(Listener):
    def __init__(self, channel: ChannelContext) -> None:
        self._channel = channel
        self._shown = channel.state.shown
        self._answering = asyncio.Lock()
        """Held from an answer until it is noted, so that its message is marked with it."""
        self._sessions: set[str] = set()
        """The sessions that have a prompt in a chat."""
        self._may_be_settled = True

    async def is_open(self, prompt: Prompt) -> bool:
        with suppress(NotFound):
            status = await self._channel.system.status(session_of(prompt.thread_id))
            return any(open_prompt.id == prompt.id for open_prompt in status.prompts)
        return False

    async def post_all_open(self) -> None:
        """Owe each open prompt. One that opened while somebody was watching, or before any channel, gave no notice."""
        channel = self._channel
        for prompt in await channel.system.prompts():
            if not channel.system.is_watched(session_of(prompt.thread_id)) and not await self._shown.get(prompt.id):
                notice = make_notice("needs_input", prompt.text, prompt.id)
                await post_notice(
                    channel.system, channel.host, channel.state, channel.settings, prompt.thread_id, notice
                )
        channel.has_work.set()

    async def note_shown(self, owed: Owed, prompt: Prompt, posted: Posted | None = None) -> None:
        """Note a prompt before its buttons are sent, so that they work at once, and then the message that has them."""
        async with self._answering:
            shown = await self._shown.get(prompt.id) or Shown(owed=owed)
            posts = (*shown.posts, posted) if posted else shown.posts
            await self._shown.set(prompt.id, shown.model_copy(update={"posts": posts}))
        self._sessions.add(session_of(prompt.thread_id))
        self._may_be_settled = True

    # Answers

    async def take_press(self, update: Update) -> None:
        found = re.fullmatch(r"([0-9a-f]{24}):([0-9]{1,4})", update.button or "")
        shown = await self._shown.get_by_key(found[1]) if found else None
        posted = Posted(chat=update.place.chat, message=update.message)
        said = SETTLED
        if found and shown and shown.owed.prompt:
            if posted not in shown.posts:  # A crash has come between sending it and noting that.
                await self.note_shown(shown.owed, shown.owed.prompt, posted)
            with suppress(NotFound):
                said = await self._answer(shown.owed.prompt, int(found[2]))
        with suppress(Trouble, Refused):  # It only ends the button's spinner, and is refused once the press is old.
            await self._channel.service.confirm_press(update, said)

    async def take_reply(self, update: Update, subject: Subject | None) -> bool:
        """Take a reply to a prompt's message as its answer, if it is one. Raises BadInput."""
        prompt = await self._prompt_replied_to(update, subject)
        if prompt is None or update.files or not await self.is_open(prompt):
            return False
        text = update.text.strip()
        denial = re.fullmatch(r"deny\b[:,]?\s*(.*)", text, re.IGNORECASE | re.DOTALL)
        if prompt.kind == "input":
            await self._answer(prompt, text)
        elif prompt.kind == "approval" and denial:
            await self._answer(prompt, len(prompt.choices) - 1, denial[1] or None)
        elif len(prompt.choices) > MAX_BUTTONS and re.fullmatch("[0-9]{1,4}", text):
            await self._answer(prompt, int(text) - 1)
        else:
            return False
        return True

    async def _prompt_replied_to(self, update: Update, subject: Subject | None) -> Prompt | None:
        if subject and subject.prompt_id and (shown := await self._shown.get(subject.prompt_id)):
            return shown.owed.prompt
        if not update.place.thread or not self._sessions:
            return None
        # Within a thread no message can be replied to, so the thread's latest prompt is meant.
        here = [it.owed for it in await self._shown.all() if it.owed.place == update.place]
        return max(here, key=lambda owed: owed.order).prompt if here else None

    async def _answer(self, prompt: Prompt, selected: int | str, reason: str | None = None) -> str:
        if isinstance(selected, int) and selected not in choices_offered(prompt):
            raise BadInput("That is not one of the choices.")
        answer = prompt.choices[selected] if isinstance(selected, int) else "Answered"
        async with self._answering:
            thread = await self._channel.system.thread(prompt.thread_id)
            await thread.answer(prompt.id, selected, reason=reason)
            if shown := await self._shown.get(prompt.id):
                await self._shown.set(prompt.id, shown.model_copy(update={"answer": answer}))
        return answer

    # Marking

    def committed(self, thread: Thread, commit: Commit) -> None:
        self._note_change(session_of(thread.id))

    def status_changed(self, session_id: str, *, has_prompt: bool) -> None:
        self._note_change(session_id)

    def deleted(self, session_id: str) -> None:
        self._note_change(session_id)

    def _note_change(self, session_id: str) -> None:
        if session_id in self._sessions:
            self._may_be_settled = True
            self._channel.has_work.set()

    async def mark_settled(self) -> None:
        """Take the buttons from the prompts that are no longer open. Raises Trouble once all others are marked."""
        if not self._may_be_settled:
            return
        self._may_be_settled = False
        try:
            await self._mark_each()
        except BaseException:
            self._may_be_settled = True
            raise

    async def _mark_each(self) -> None:
        prompts = [shown.owed.prompt for shown in await self._shown.all() if shown.owed.prompt]
        self._sessions = {session_of(prompt.thread_id) for prompt in prompts}
        trouble = None
        for prompt in prompts:
            if not await self.is_open(prompt):
                try:
                    await self._mark(prompt)
                except Trouble as error:
                    trouble = error
        if trouble:
            raise trouble

    async def _mark(self, prompt: Prompt) -> None:
        service = self._channel.service
        async with self._answering:
            shown = await self._shown.get(prompt.id)
        if shown is None:
            return
        last_page = pages_of(shown.owed, service.longest_message).pages[-1]
        mark = styled(clip(f"✓ {shown.answer}", 140) if shown.answer else "Settled elsewhere.", "bold")
        for posted in shown.posts:
            try:
                await service.replace(posted, [*last_page, Span("\n"), mark])
            except (Refused, Trouble) as error:
                # The message or its chat is gone. A button that is left says that it has been settled.
                if isinstance(error, Trouble) and not error.needs_user:
                    raise
        await self._shown.delete(prompt.id)
