"""`Conversations`: takes a message to its session. Every step can be repeated after a crash with the same result."""

import asyncio
import base64
import os
from contextlib import suppress
from functools import partial

from infinity_daemon.content.attachment import MAX_ATTACHMENT_BYTES, Attachment
from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.session_info import session_metadata
from infinity_daemon.core.status import SessionStatus
from infinity_daemon.core.values import Image, clip
from infinity_daemon.errors import BadInput, InfinityError, NotFound
from infinity_daemon.features.channels.context import ChannelContext
from infinity_daemon.features.channels.posting import MESSAGE_ID_PREFIX
from infinity_daemon.features.channels.service import Posted, Update, too_large
from infinity_daemon.features.channels.state import Binding, Conversation, Subject, binding_of, key_of, name_of
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.blocking import run_in_thread

FEATURE_NAME = "channels"
WORKING_SECONDS = 4
FIRST_WORKING_SECONDS = 0.05
"""The sign waits this long, so that it does not delay the model's request."""
RUN_MESSAGES = 20
LONGEST_RUN_MESSAGE = 2_000
NOT_READABLE = "I can read text, photos, and PDF, Word, Excel, PowerPoint and text files. Type it instead."


class Conversations:
    def __init__(self, channel: ChannelContext) -> None:
        self._channel = channel
        self._system = channel.system
        self._state = channel.state
        self.tasks = Tasks()
        self._working: dict[str, asyncio.Task[None]] = {}

    async def subject_of(self, update: Update) -> Subject | None:
        """Return what the message is about that this one replies to."""
        if update.reply_to is None:
            return None
        async with self._channel.sending:  # The reply may have come before its message has been noted as sent.
            return await self._state.subjects.get(name_of(Posted(chat=update.place.chat, message=update.reply_to)))

    async def find(self, update: Update) -> ThreadHandle | None:
        """Return the session that a message is for: a thread's own, that of what it replies to, or else its chat's."""
        conversation = await self._state.conversations.get(name_of(update.place))
        subject = await self.subject_of(update)
        session_ids = [conversation.session_id] if conversation else []
        if subject:
            session_ids.insert(len(session_ids) if update.place.thread else 0, session_of(subject.thread_id))
        for session_id in session_ids:
            with suppress(NotFound):  # It has been deleted.
                return await self._system.thread(session_id)
        return None

    async def begin(self, update: Update) -> ThreadHandle:
        """Give a place a new session. Its id comes from the update, so a repeat makes no second one."""
        folder = await run_in_thread(partial(_make_folder, self._channel.settings.folder))
        metadata = self._system.metadata_for(folder)
        if models := self._channel.host.models:
            metadata |= session_metadata(model=await models.check(models.default()))
        session = await self._system.launch(metadata, id=key_of(f"{self._state.name} {update.id}")[:12])
        await self._bind(session, update, is_new=True)
        await self._state.conversations.set(name_of(update.place), Conversation(session_id=session.id))
        return session

    async def _bind(self, session: ThreadHandle, update: Update, *, is_new: bool = False) -> None:
        """Have a session's replies go to where this message has come from."""
        table = binding_of(self._system, session.id)
        old = await table.get(session.id)
        is_own = is_new or (old is not None and old.is_own)
        binding = Binding(channel=self._state.name, user=update.user, place=update.place, is_own=is_own)
        if binding != old:
            await session.forward_to(FEATURE_NAME)
            await table.set(session.id, binding)

    async def deliver(self, update: Update) -> None:
        """Send a message to its session. Raises BadInput, with nothing sent, if any of it cannot be used."""
        images, attachments = await self._download(update)
        if not (update.text.strip() or images or attachments):
            raise BadInput(NOT_READABLE)
        session = await self.find(update) or await self.begin(update)
        subject = await self.subject_of(update)
        place = name_of(update.place)
        is_known_thread = update.place.thread and await self._state.conversations.get(place)
        if subject and subject.notice and not is_known_thread:
            attachments.append(await self._background(subject))
        await self._bind(session, update)
        message_id = f"{MESSAGE_ID_PREFIX}{self._state.name} {update.id}"
        await session.send(update.text, id=message_id, images=images, attachments=attachments)
        if update.place.thread and not is_known_thread:
            await self._state.conversations.set(place, Conversation(session_id=session.id))
        if earlier := self._working.get(place):
            earlier.cancel()
        self._working[place] = self.tasks.start(self._show_working(session, update))

    async def _download(self, update: Update) -> tuple[list[Image], list[Attachment]]:
        images = []
        attachments = []
        for file in update.files:
            if file.media_type.startswith(("audio/", "video/")):
                raise BadInput(NOT_READABLE)
            if file.size > MAX_ATTACHMENT_BYTES:
                raise too_large(file)
            data = await self._channel.service.download(file)
            if file.media_type in ("image/jpeg", "image/png", "image/gif", "image/webp"):
                images.append(Image(media_type=file.media_type, data=base64.b64encode(data).decode()))
            else:
                attachments.append(Attachment(file.name, data))
        return images, attachments

    async def _background(self, subject: Subject) -> Attachment:
        """Return what a reply refers to. It goes as an attachment, since its words are not the user's."""
        parts = [f"The notification, from the thread {subject.thread_id}:\n{subject.notice}"]
        if parent_id := parent_of(subject.thread_id):
            with suppress(NotFound):  # The log of an old run has been pruned.
                run = await self._system.thread(subject.thread_id)
                call_id = await run.origin()
                jobs = await (await self._system.thread(parent_id)).jobs()
                parts += [f"Its job's task:\n{job.settings.task}" for job in jobs if job.call == call_id]
                for entry in await run.history(RUN_MESSAGES):
                    if entry.text.strip():
                        parts.append(f"In that thread, {entry.role}:\n{clip(entry.text, LONGEST_RUN_MESSAGE)}")
        return Attachment("what the user replies to", "\n\n".join(parts).replace("\0", "").encode())

    async def _show_working(self, session: ThreadHandle, update: Update) -> None:
        service = self._channel.service
        place = name_of(update.place)
        try:
            await asyncio.sleep(FIRST_WORKING_SECONDS)
            with suppress(InfinityError):  # It is only a courtesy.
                while _is_working(await session.status()):
                    await service.show_working(update, True)
                    await asyncio.sleep(WORKING_SECONDS)
        finally:
            if self._working.get(place) is asyncio.current_task():
                del self._working[place]
            with suppress(InfinityError):
                await service.show_working(update, False)


def _is_working(status: SessionStatus) -> bool:
    return status.status != "needs_input" and status.threads[0].reply == "working"


def _make_folder(folder: str) -> str:
    path = os.path.realpath(os.path.expanduser(folder))
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise BadInput(f"The channel's folder {path} cannot be made: {error.strerror}. Correct config.toml.") from None
    return path
