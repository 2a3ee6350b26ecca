"""Joins the keyboard, the daemon and the screen. Start at `Chat.run`."""

import asyncio
import math
import secrets
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from infinity_daemon.client import Client, Disconnected, NotRunning
from infinity_daemon.client.api import RECONNECT_SECONDS
from infinity_daemon.client.types import Event, Prompt, Session
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.frontends.cli.asking import argument_text, describe_answer, parse_answer
from infinity_daemon.frontends.cli.attachments import Attachment, compose
from infinity_daemon.frontends.cli.chat import slash
from infinity_daemon.frontends.cli.chat.conversation import Conversation
from infinity_daemon.frontends.cli.chat.markdown import wrap
from infinity_daemon.frontends.cli.chat.progress import Progress
from infinity_daemon.frontends.cli.chat.questions import Questions
from infinity_daemon.frontends.cli.chat.relay import relay
from infinity_daemon.frontends.cli.chat.screen import Frame, Screen, private_history
from infinity_daemon.frontends.cli.chat.scrollback import Scrollback
from infinity_daemon.frontends.cli.finding import find_thread, newest_messages
from infinity_daemon.frontends.cli.requests import open_session
from infinity_daemon.frontends.cli.terminal import Line, clip, columns
from infinity_daemon.frontends.cli.words import short_path

RECAP_MESSAGES = 20
LEAVING_SECONDS = 10
HINT_SECONDS = 3
_AT_REST = {
    "failed": ("error:", "red", "Send a message to try again."),
    "paused": ("paused:", "yellow", "A message or /resume lets it go on."),
    "stopped": ("The session is stopped.", "yellow", "A message resumes it."),
    "closed": ("This thread has closed.", "yellow", "/threads lists the others."),
}
Work = Callable[[], Awaitable[object]]


class Chat:
    """A chat with one thread at a time. A new session is made by its first message."""

    def __init__(self, client: Client, folder: str, model: str | None, history: str) -> None:
        self.client, self.folder = client, folder
        self.model = model
        """For a new session."""
        self.attachments: list[Attachment] = []
        self.scrollback = Scrollback()
        self._screen = Screen(self, private_history(history), slash.SlashCompleter(client))
        self._tasks = asyncio.TaskGroup()
        self._turn = asyncio.Lock()
        self._jobs: set[asyncio.Task[None]] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._hint = ""
        self._show(None, None)

    async def run(self, name: str | None) -> None:
        async with self._tasks:
            try:
                await self.open(name)
            except InfinityError as error:
                failure = error
            else:
                return await self._converse()
        raise failure

    async def _converse(self) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.leave)
        with suppress(EOFError):  # The terminal has gone.
            await self._screen.app.run_async(set_exception_handler=False)
        if self._jobs and self.progress.is_connected:
            await asyncio.wait(self._jobs, timeout=LEAVING_SECONDS)
        for task in (*self._jobs, self._watcher):
            if task:
                task.cancel()
        await asyncio.sleep(0)  # Each message that is not sent says so.
        self._conversation.end_reply()
        self.scrollback.release()

    async def open(self, name: str | None) -> None:
        """Turn to a session or a thread, or with None to a new session."""
        header = self.scrollback.about
        if name is None:
            self._show(None, None)
            self.model = self.model or (await asyncio.to_thread(self.client.models))["default"]
            header("new").line(("infinity", "bold magenta"), (f"  a new session in {short_path(self.folder)}", "dim"))
            return
        session, thread = await asyncio.to_thread(find_thread, self.client, name)
        messages, has_older = await asyncio.to_thread(newest_messages, self.client, thread, RECAP_MESSAGES)
        self._show(session, thread)
        header(thread).line(("infinity", "bold magenta"), (f"  {thread} in {short_path(session['cwd'])}", "dim"))
        if has_older:
            self.scrollback.line((f"`infinity show {thread}` prints the older messages.", "dim"))
        for message in messages:
            self._conversation.draw(("message", message))
        self._watch(thread, messages[-1]["seq"] if messages else 0)

    def _show(self, session: Session | None, thread: str | None) -> None:
        if self._watcher:
            self._watcher.cancel()
            self._conversation.end_reply()
        self._conversation: Conversation = Conversation(self.scrollback)
        self.progress, self.questions = Progress(session, thread), Questions(self.scrollback)
        self._rest: object = None

    def _watch(self, thread: str, after: int) -> None:
        async def watch() -> None:
            try:
                await relay(self.client.events(thread, after, math.inf), self._on_event)
            except InfinityError as error:
                self._show(None, None)
                self.note([("error: ", "red"), str(error)], [("Your next message starts a new session.", "dim")])

        self._watcher = self._tasks.create_task(watch())

    def _on_event(self, event: Event) -> None:
        self.progress.see(event)
        self._conversation.draw(event)
        if event[0] == "status":
            self._on_status(event[1])
        self._screen.app.invalidate()

    def _on_status(self, session: Session) -> None:
        self.questions.see(session["prompts"])
        status = own["status"] if (own := self.progress.own) else "closed"
        if status != "running":
            self._conversation.give_up()
        if status in ("idle", "stopped", "closed") and not self._jobs:
            self.progress.queued.clear()
        rest = (status, own and own["error"])
        if rest != self._rest and status in _AT_REST:
            label, style, cure = _AT_REST[status]
            self.note([(label, style), f" {rest[1]}" if rest[1] else ""], [(cure, "dim")])
        self._rest = rest

    def frame(self) -> Frame:
        width, entry = self.scrollback.columns, self._screen.input
        preview = self._conversation.preview()
        choices = self.questions.lines(is_typing=bool(entry.text))
        state = self.progress.lines(width)
        above = [*preview, *choices, *([[], *state] if state else []), []]
        placeholder = ""
        if prompt := self.questions.asking:
            placeholder = "Your answer" if prompt["kind"] == "input" else "Choose with ↑ ↓ or a number, then Enter"
        session = self.progress.session
        facts = [session["model"] if session else self.model or "no model", *self.progress.facts(), "/help"]
        while len(facts) > 2 and columns(" · ".join(facts)) > width - 3:
            del facts[-2]
        below: list[Line] = [[], *([(f"  attached: {attachment.name}", "cyan")] for attachment in self.attachments)]
        footer = wrap(self._hint, width - 2, "yellow") or [[(clip(" · ".join(facts), width - 3), "dim")]]
        below += (["  ", *line] for line in footer)
        return Frame(above, clip(placeholder, width - 3), below, self.progress.refresh_seconds)

    def submit(self, text: str) -> None:
        text, prompt, self._hint = argument_text(text), self.questions.asking, ""
        try:
            if command := slash.parse(text, is_answer=bool(prompt)):
                self._screen.input.reset(append_to_history=True)
                self.start(partial(command[0].run, self, command[1]), in_turn=command[0].in_turn)
            elif prompt and self._answer(prompt, text):
                self._screen.input.reset()  # An answer may be a secret, so it stays out of the history.
            elif text.strip() or self.attachments:
                self._screen.input.reset(append_to_history=True)
                self.progress.queued[id := secrets.token_hex(12)] = text
                self.start(partial(self._send, id, text))
        except BadInput as error:
            self._flash(str(error))

    def _answer(self, prompt: Prompt, text: str) -> bool:
        """False for a sentence that names no choice, which is a message."""
        try:
            parsed = parse_answer(prompt, text)
        except BadInput:
            if len(text.split()) > 1:
                return False
            raise
        selected, answered = self.questions.selected if parsed is None else parsed, self.questions.answered
        answered.add(prompt["id"])

        async def answer() -> None:
            try:
                await asyncio.to_thread(self.client.answer, prompt["id"], selected)
            except (NotRunning, Disconnected):
                answered.discard(prompt["id"])
                raise

        self.scrollback.about(f"prompt {prompt['id']}").line(("▸ ", "yellow"), describe_answer(prompt, selected))
        self.start(answer)
        return True

    async def _send(self, id: str, typed: str) -> None:
        attachments, self.attachments = self.attachments, []
        (text, images), thread = compose(typed, attachments), self.progress.thread
        try:
            while True:
                with suppress(NotRunning, Disconnected):  # The id makes it safe to send again.
                    if thread:
                        await asyncio.to_thread(self.client.send, thread, text, id=id, images=images)
                    else:
                        opened = await asyncio.to_thread(
                            open_session, self.client, self.folder, self.model, text, images, id
                        )
                        self.progress.thread = opened
                        self._watch(opened, 0)
                    return
                await asyncio.sleep(RECONNECT_SECONDS)
        except InfinityError:
            self.progress.queued.pop(id, None)
            self.attachments[:0] = attachments
            self._screen.input.insert_text("" if self._screen.input.text else typed)
            raise

    def interrupt(self) -> None:
        if not self.progress.is_connected and self._jobs:
            for job in self._jobs:
                job.cancel()
        elif self.progress.is_connected and (self.progress.can_interrupt or self.progress.queued):
            self.start(self._interrupt)
        elif self._screen.input.text or self.attachments:
            self._screen.input.reset()
            self.attachments.clear()
        else:
            self._flash("/stop ends all work. Ctrl-D leaves." if self.progress.refresh_seconds else "Ctrl-D leaves.")

    async def _interrupt(self) -> None:
        if thread := self.progress.thread:
            await asyncio.to_thread(self.client.interrupt, thread)
            self._flash("Interrupted.")

    def _flash(self, hint: str) -> None:
        self._hint = hint
        asyncio.get_running_loop().call_later(HINT_SECONDS, self._clear_hint, hint)

    def _clear_hint(self, hint: str) -> None:
        if self._hint == hint:
            self._hint = ""
            self._screen.app.invalidate()

    def leave(self) -> None:
        if self._screen.app.is_running and not self._screen.app.is_done:
            self._screen.app.exit()

    def note(self, *lines: Line) -> None:
        self.scrollback.about(f"note {self.scrollback.writes}").lines(lines)
        self._screen.app.invalidate()

    def start(self, work: Work, in_turn: bool = True) -> None:
        """Do it in the background, after all that the user asked for earlier unless not `in_turn`."""

        async def job() -> None:
            try:
                async with self._turn if in_turn else asyncio.Lock():
                    await work()
            except InfinityError as error:
                self.note([("error: ", "red"), str(error)])
            except asyncio.CancelledError:
                for id in list(self.progress.queued):
                    self.note([("May not have been sent: ", "yellow"), clip(self.progress.queued.pop(id), 60)])
                raise
            finally:
                self._screen.app.invalidate()

        self._jobs.add(task := self._tasks.create_task(job()))
        task.add_done_callback(self._jobs.discard)
