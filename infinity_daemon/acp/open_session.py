"""One session that is open in the editor: its events flow there all the time, and a turn is a wait for it to rest."""

import asyncio
import base64
import logging
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import acp
from acp import schema

from infinity_daemon.acp.daemon import Daemon
from infinity_daemon.acp.narrator import Narrator, Update
from infinity_daemon.acp.questions import Questions
from infinity_daemon.client import NotRunning
from infinity_daemon.client.types import Event, Image, Message, Session
from infinity_daemon.errors import Conflict, InfinityError, NoAnswer

log = logging.getLogger(__name__)
REPLAYED_MESSAGES = 1_000


@dataclass(slots=True)
class Watch:
    """A wait for the stream's next status, or with `until_rest` for the next that ends a turn."""

    until_rest: bool
    found: asyncio.Future[Session] = field(default_factory=asyncio.Future)
    has_begun: bool = False
    """All the events from before it have been handled."""


class Link:
    def __init__(self, editor: acp.Client, daemon: Daemon, session: Session, models: Sequence[str]) -> None:
        self._editor, self._daemon, self._ways, self._id = editor, daemon, daemon.ways, session["id"]
        self._inbox = asyncio.Queue[Event | Watch | Exception | None]()
        """None asks for another look at the last status."""
        self._narrator = Narrator(session, models, self._ways.fenced)
        self._questions = Questions(editor, daemon, self._id, lambda: self._inbox.put_nowait(None))
        self._after = 0
        self._status: Session | None = None
        self._watches: list[Watch] = []
        self._trouble: str | None = None
        self._cancelled: asyncio.Future[None] | None = None
        """There is one for as long as a turn lasts."""
        self._one_at_a_time = asyncio.Lock()
        """Keeps a cancel from striking the prompt that follows it."""
        self._reader: asyncio.Task[None] | None = None
        self._writer = asyncio.create_task(self._write())

    def follow(self) -> None:
        """Open the stream afresh, from the last message that it brought."""
        if self._reader:
            self._reader.cancel()
        self._reader = asyncio.create_task(self._read())

    async def replay(self) -> None:
        """Returns once the editor has the history."""
        newest = await self._daemon.ask(lambda client: client.history(self._id, REPLAYED_MESSAGES + 1))
        if len(newest) > REPLAYED_MESSAGES:
            self._after = newest[0]["seq"]
            await self._send(self._narrator.note(f"*Older messages are left out. See `infinity show {self._id}`.*"))
        await self._listen(until_rest=False)

    async def turn(self, text: str, images: Sequence[Image]) -> schema.StopReason:
        if self._cancelled and not self._cancelled.done():
            raise Conflict("This session is busy with your last prompt. Wait for its end, or cancel it.")
        cancelled = self._cancelled = asyncio.Future[None]()
        try:
            async with self._one_at_a_time:
                await self._deliver(text, images)
                self._questions.ask_again()
                rest = self._listen(until_rest=True)
                ends: list[asyncio.Future[Any]] = [rest, cancelled]
                try:
                    await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    rest.cancel()
                if not cancelled.done():
                    return await self._conclude(rest.result())
                await self._interrupt()
                await self._listen(until_rest=False)  # So the editor first hears how the calls ended.
                return "cancelled"
        finally:
            if self._cancelled is cancelled:
                self._cancelled = None

    async def cancel(self) -> None:
        if self._cancelled is None:
            async with self._one_at_a_time:
                await self._interrupt()
        elif not self._cancelled.done():
            self._cancelled.set_result(None)

    def close(self) -> None:
        """The session goes on."""
        self._questions.close()
        for watch in self._watches:
            watch.has_begun = True
        self._fail(Conflict("The session was loaded again, and carries on there."))
        for task in filter(None, (self._reader, self._writer)):
            task.cancel()

    async def _deliver(self, text: str, images: Sequence[Image]) -> None:
        self._narrator.user_spoke()
        prompt = self._questions.awaiting_text
        if not (prompt and not images and await self._questions.answer(prompt, text)):
            self._narrator.own_messages.add(id := secrets.token_hex(12))
            await self._daemon.ask(lambda client: client.send(self._id, text, id=id, images=images))

    async def _interrupt(self) -> None:
        await self._daemon.ask(lambda client: client.interrupt(self._id))

    async def _conclude(self, session: Session) -> schema.StopReason:
        match session["status"]:
            case "failed":
                raise NoAnswer(session["error"] or "The session failed. Send a message to resume it.")
            case "paused":
                return "max_turn_requests"
            case "needs_input" if not self._questions.awaiting_text:
                await self._send(self._narrator.note("*A question is still open. It returns with your next message.*"))
            case "stopped":
                await self._send(self._narrator.note("*The session was stopped. A message resumes it.*"))
            case "waiting":
                await self._send(self._narrator.note(f"*The session waits for {self._ways.describe_waits(session)}.*"))
        return "end_turn"

    def _listen(self, *, until_rest: bool) -> asyncio.Future[Session]:
        """On a fresh stream a status is sure to come, and to be newer than all that we have asked for."""
        self._inbox.put_nowait(watch := Watch(until_rest))
        self._watches.append(watch)
        self.follow()
        return watch.found

    async def _read(self) -> None:
        def take(event: Event) -> None:
            if event[0] == "message":
                self._after = event[1]["seq"]
            self._inbox.put_nowait(event)

        while True:
            try:
                events = self._daemon.client.events(self._id, self._after, self._ways.patience_seconds)
                await self._ways.relay(events, take)
            except Exception as error:
                self._inbox.put_nowait(error)
                if not isinstance(error, NotRunning):
                    return

    async def _write(self) -> None:
        while True:
            try:
                await self._handle(await self._inbox.get())
            except ConnectionError:
                return  # The editor has gone.
            except Exception as error:
                self._fail(error)

    async def _handle(self, item: Event | Watch | Exception | None) -> None:
        if isinstance(item, Exception):
            raise item
        if isinstance(item, Watch):
            item.has_begun, self._status = True, None
            await self._send(self._narrator.tell(("disconnected", {})))
        elif item:
            if item[0] == "message":
                await self._fetch_images(item[1])
            await self._send(self._narrator.tell(item))
            if item[0] == "status":
                await self._on_status(item[1])
        if status := self._status:
            for watch in self._begun_watches():
                if not watch.until_rest or (self._ways.is_at_rest(status) and not self._questions.hold_the_turn):
                    watch.found.set_result(status)

    def _begun_watches(self) -> list[Watch]:
        self._watches = [watch for watch in self._watches if not watch.found.done()]
        return [watch for watch in self._watches if watch.has_begun]

    async def _on_status(self, session: Session) -> None:
        self._status = session
        if session["threads"][0]["status"] not in ("running", "needs_input"):
            await self._send(self._narrator.drop_draft())
        ends_turn = session["status"] == "failed" and self._cancelled is not None  # Its error then says why.
        if session["error"] and session["error"] != self._trouble and not ends_turn:
            label = session["status"].capitalize() if session["status"] in ("failed", "paused") else "Trouble"
            await self._send(self._narrator.note(f"*{label}:*\n{self._ways.fenced(session['error'])}"))
        self._trouble = session["error"]
        await self._send(self._questions.review(session, self._narrator))

    async def _fetch_images(self, message: Message) -> None:
        if message.get("id") not in self._narrator.own_messages:
            for image in message.get("images", ()):
                with suppress(InfinityError):
                    data = await asyncio.to_thread(self._daemon.client.file, self._id, image["file"])
                    image["data"] = base64.b64encode(data).decode()

    def _fail(self, error: Exception) -> None:
        for watch in (watches := self._begun_watches()):
            watch.found.set_exception(error)
        if not watches and not isinstance(error, InfinityError):
            log.error("An event of session %s could not be passed on.", self._id, exc_info=error)

    async def _send(self, updates: Iterable[Update]) -> None:
        for update in updates:
            await self._editor.session_update(self._id, update)
