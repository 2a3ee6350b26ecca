"""`OpenSession`: a session that is open in the editor.

Its events flow to the editor all the time: one task reads them into a queue, and another passes them on in order. A
turn sends a message, and then waits for the first status in which the session is no longer busy.
"""

import asyncio
import base64
import logging
import secrets
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import acp
from acp import schema

from infinity_daemon.client import NotRunning
from infinity_daemon.client.activity import is_busy, session_waits
from infinity_daemon.client.types import Event, Message, Session
from infinity_daemon.content.plain_text import fenced
from infinity_daemon.errors import Conflict, InfinityError, NoAnswer
from infinity_daemon.frontends.acp.daemon import DaemonClient
from infinity_daemon.frontends.acp.inputs import EditorMessage
from infinity_daemon.frontends.acp.narrator import Narrator, Update
from infinity_daemon.frontends.acp.questions import Questions
from infinity_daemon.frontends.wording import describe_waits

logger = logging.getLogger(__name__)
REPLAYED_MESSAGES = 1_000
CLOSE_SECONDS = 5


@dataclass(slots=True)
class _StatusWait:
    """A wait for the stream's next status, or with `until_turn_ends` for the next that ends a turn."""

    until_turn_ends: bool
    status: asyncio.Future[Session] = field(default_factory=asyncio.Future)
    has_begun: bool = False
    """True once all events from before it have been passed on."""


class _QuestionUnanswered:
    """A queue item which says that the last status needs another look, since the editor has left a question open."""


_QueueItem = Event | _StatusWait | _QuestionUnanswered | Exception


class OpenSession:
    def __init__(
        self,
        editor: acp.Client,
        daemon: DaemonClient,
        session: Session,
        models: Sequence[str],
        *,
        editor_has_forms: bool,
    ) -> None:
        self._editor = editor
        self._daemon = daemon
        self._id = session["id"]
        self._queue = asyncio.Queue[_QueueItem]()
        self._narrator = Narrator(session, models)
        self._questions = Questions(
            editor,
            daemon,
            self._id,
            on_unanswered=lambda: self._queue.put_nowait(_QuestionUnanswered()),
            editor_has_forms=editor_has_forms,
        )
        self._last_seq = 0
        """The number of the last message that was read, from which a new stream goes on."""
        self._status: Session | None = None
        self._status_waits: list[_StatusWait] = []
        self._last_error: str | None = None
        self._turn_cancelled: asyncio.Future[None] | None = None
        """A future that a cancel completes. There is one for as long as a turn lasts."""
        self._turn_lock = asyncio.Lock()
        """Keeps a cancel from striking the prompt that follows it."""
        self._closed_reason: str | None = None
        self._reader: asyncio.Task[None] | None = None
        self._forwarder = asyncio.create_task(self._forward_events())

    def follow(self) -> None:
        """Open the stream afresh, from the last message that it brought."""
        if self._reader:
            self._reader.cancel()
        self._reader = asyncio.create_task(self._read_events())

    async def replay(self) -> None:
        """Send the editor the session's history, and go on to follow it."""
        newest = await self._daemon.request(lambda client: client.history(self._id, REPLAYED_MESSAGES + 1))
        if len(newest) > REPLAYED_MESSAGES:
            self._last_seq = newest[0]["seq"]
            await self._remark(f"*Older messages are left out. See `infinity show {self._id}`.*")
        await self._next_status(until_turn_ends=False)

    async def run_turn(self, message: EditorMessage) -> schema.StopReason:
        """Send the user's message, and return once the session is no longer busy or the turn is cancelled."""
        if self._turn_cancelled and not self._turn_cancelled.done():
            raise Conflict("This session is busy with your last prompt. Wait for its end, or cancel it.")
        cancelled = asyncio.Future[None]()
        self._turn_cancelled = cancelled
        try:
            async with self._turn_lock:
                await self._send_message(message)
                self._questions.ask_again()
                last_status = self._next_status(until_turn_ends=True)
                endings: list[asyncio.Future[Any]] = [last_status, cancelled]
                try:
                    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    last_status.cancel()
                if not cancelled.done():
                    return await self._conclude_turn(last_status.result())
                await self._interrupt()
                await self._next_status(until_turn_ends=False)  # So the editor first hears how the calls ended.
                return "cancelled"
        finally:
            if self._turn_cancelled is cancelled:
                self._turn_cancelled = None

    async def cancel(self) -> None:
        """Interrupt the session, whether or not the editor's turn is under way."""
        if self._turn_cancelled is None:
            async with self._turn_lock:
                await self._interrupt()
        elif not self._turn_cancelled.done():
            self._turn_cancelled.set_result(None)

    async def end_turn(self) -> None:
        """Cancel the editor's turn, if one is under way, and wait for its end. Other work of the session goes on."""
        if self._turn_cancelled is None:
            return
        await self.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS), self._turn_lock:
                pass

    def close(self, reason: str) -> None:
        """Stop following the session, which goes on by itself. A turn that is under way fails with `reason`."""
        self._closed_reason = reason
        self._questions.close()
        for wait in self._status_waits:
            wait.has_begun = True
        self._fail_waits(Conflict(reason))
        self._forwarder.cancel()
        if self._reader:
            self._reader.cancel()

    # A turn

    async def _send_message(self, message: EditorMessage) -> None:
        self._narrator.user_spoke()
        prompt_id = self._questions.prompt_awaiting_message
        has_files = message.images or message.attachments
        if prompt_id and not has_files and await self._questions.answer(prompt_id, message.text):
            return
        message_id = secrets.token_hex(12)
        self._narrator.editor_message_ids.add(message_id)
        await self._daemon.request(
            lambda client: client.send(
                self._id, message.text, id=message_id, images=message.images, attachments=message.attachments
            )
        )

    async def _interrupt(self) -> None:
        await self._daemon.request(lambda client: client.interrupt(self._id))

    async def _conclude_turn(self, session: Session) -> schema.StopReason:
        match session["status"]:
            case "failed":
                raise NoAnswer(session["error"] or "The session failed. Send a message to resume it.")
            case "paused":
                return "max_turn_requests"
            case "needs_input" if not self._questions.prompt_awaiting_message:
                await self._remark("*A question is still open. It returns with your next message.*")
            case "stopped":
                await self._remark("*The session was stopped. A message resumes it.*")
            case "waiting":
                waits = describe_waits(session_waits(session), time.time())
                await self._remark(f"*The session waits for {waits}.*")
        return "end_turn"

    def _next_status(self, *, until_turn_ends: bool) -> asyncio.Future[Session]:
        if self._closed_reason:
            raise Conflict(self._closed_reason)
        wait = _StatusWait(until_turn_ends)
        self._queue.put_nowait(wait)
        self._status_waits.append(wait)
        # On a fresh stream a status is sure to come, and to be newer than all that we have asked for.
        self.follow()
        return wait.status

    # The flow of events

    async def _read_events(self) -> None:
        def enqueue(event: Event) -> None:
            match event:
                case ("message", message):
                    self._last_seq = message["seq"]
            self._queue.put_nowait(event)

        while True:
            try:
                await self._daemon.stream_events(self._id, self._last_seq, enqueue)
            except NotRunning as error:
                self._queue.put_nowait(error)  # That ends a turn, but the daemon may yet come back.
            except Exception as error:
                self._queue.put_nowait(error)
                return

    async def _forward_events(self) -> None:
        while True:
            try:
                await self._handle(await self._queue.get())
                self._complete_waits()
            except ConnectionError:
                return  # The editor has gone.
            except Exception as error:
                self._fail_waits(error)

    async def _handle(self, item: _QueueItem) -> None:
        if isinstance(item, Exception):
            raise item
        if isinstance(item, _StatusWait):
            item.has_begun = True
            self._status = None
            self._narrator.stream_restarted()
        elif isinstance(item, _QuestionUnanswered):
            if self._status:
                await self._send(self._questions.review(self._status, self._narrator))
        else:
            await self._forward(item)

    async def _forward(self, event: Event) -> None:
        if event[0] == "message":
            await self._fetch_images(event[1])
        await self._send(self._narrator.updates_for(event))
        if event[0] == "status":
            await self._on_status(event[1])

    async def _on_status(self, session: Session) -> None:
        self._status = session
        if session["threads"][0]["status"] not in ("running", "needs_input"):
            await self._send(self._narrator.drop_unfinished_reply())
        error = session["error"]
        fails_the_turn = session["status"] == "failed" and self._turn_cancelled is not None  # That then says why.
        if error and error != self._last_error and not fails_the_turn:
            label = {"failed": "Failed", "paused": "Paused"}.get(session["status"], "Trouble")
            await self._remark(f"*{label}:*\n{fenced(error)}")
        self._last_error = error
        await self._send(self._questions.review(session, self._narrator))

    async def _fetch_images(self, message: Message) -> None:
        if message.get("id") in self._narrator.editor_message_ids:
            return
        for image in message.get("images", ()):
            with suppress(InfinityError):
                data = await self._daemon.read_file(self._id, image["file"])
                image["data"] = base64.b64encode(data).decode()

    def _begun_waits(self) -> list[_StatusWait]:
        self._status_waits = [wait for wait in self._status_waits if not wait.status.done()]
        return [wait for wait in self._status_waits if wait.has_begun]

    def _complete_waits(self) -> None:
        if self._status is None:
            return
        ends_a_turn = not is_busy(self._status, time.time()) and not self._questions.hold_the_turn
        for wait in self._begun_waits():
            if ends_a_turn or not wait.until_turn_ends:
                wait.status.set_result(self._status)

    def _fail_waits(self, error: Exception) -> None:
        waits = self._begun_waits()
        for wait in waits:
            wait.status.set_exception(error)
        if not waits and not isinstance(error, InfinityError):
            logger.error("An event of session %s could not be passed on.", self._id, exc_info=error)

    async def _remark(self, text: str) -> None:
        await self._send(self._narrator.remark(text))

    async def _send(self, updates: Iterable[Update]) -> None:
        for update in updates:
            await self._editor.session_update(self._id, update)
