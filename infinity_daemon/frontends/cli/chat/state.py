"""`Chat`: the chat's state, and the requests that change it. It knows nothing of keys or of the screen's layout."""

import asyncio
import math
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext, suppress
from functools import partial

from infinity_daemon.client import Client, Disconnected, NotRunning
from infinity_daemon.client.following import follow_events
from infinity_daemon.client.resources.threads import RECONNECT_SECONDS
from infinity_daemon.client.types import Event, Prompt, Session
from infinity_daemon.content.attachment import Attachment
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.frontends.cli.attachments import OutgoingMessage, compose
from infinity_daemon.frontends.cli.change_lines import child_change_lines
from infinity_daemon.frontends.cli.chat.mentions import read_mentions
from infinity_daemon.frontends.cli.chat.questions import prompt_topic
from infinity_daemon.frontends.cli.chat.scrollback import Scrollback
from infinity_daemon.frontends.cli.chat.shell import ShellCommand
from infinity_daemon.frontends.cli.chat.thread_view import ThreadView
from infinity_daemon.frontends.cli.finding import newest_messages
from infinity_daemon.frontends.cli.operations import send_message, start_session
from infinity_daemon.frontends.cli.prompts import Answer, describe_answer
from infinity_daemon.frontends.cli.terminal import Line, clip, dim_line, error_line, warning_line
from infinity_daemon.frontends.wording import short_path

RECAP_MESSAGES = 20
LEAVING_SECONDS = 10
"""How long what the user has entered gets to reach the daemon, once they leave."""
UNSENT_MESSAGE_WIDTH = 60
SKILLS_SECONDS = 2
KEPT_SHELL_COMMANDS = 5
QUICK_COMMAND_SECONDS = 2
"""How long a message waits for the `!command` before it."""

Action = Callable[[], Awaitable[object]]
"""Something that the user has asked for. It runs in the background, so that typing goes on."""


class Chat:
    """A chat with one thread at a time. A new session is made by its first message."""

    def __init__(
        self,
        client: Client,
        folder: str,
        model: str | None,
        tasks: asyncio.TaskGroup,
        *,
        redraw: Callable[[], None],
        leave: Callable[[], None],
    ) -> None:
        self.client = client
        self.new_session_model = model
        self.attachments: list[Attachment] = []
        """The files for the next message."""
        self.shell_commands: list[ShellCommand] = []
        """The user's own commands, of which the next message tells. Only the last may still run."""
        self.scrollback = Scrollback()
        self.view = ThreadView(self.scrollback)
        self.leave = leave
        self._folder = folder
        self._skills: dict[str, str] = {}
        self._tasks = tasks
        self._redraw = redraw
        self._actions: set[asyncio.Task[None]] = set()
        self._action_order = asyncio.Lock()
        self._follower: asyncio.Task[None] | None = None

    @property
    def model(self) -> str | None:
        """The model of the open session, or the one that a new session will have."""
        session = self.view.progress.session
        return session["model"] if session else self.new_session_model

    @property
    def folder(self) -> str:
        """The folder of the open session, or the one that a new session will have."""
        session = self.view.progress.session
        return session["cwd"] if session else self._folder

    def skills(self) -> dict[str, str]:
        """Return the description of each skill that the session has, by name. This asks the daemon, and blocks."""
        client = Client(self.client.socket, timeout_seconds=SKILLS_SECONDS)
        with suppress(InfinityError):  # While the daemon is away, the last answer will do.
            listing = client.skills(self.folder)
            self._skills = {skill["name"]: skill["description"] for skill in listing["skills"]}
        return self._skills

    def remark(self, *lines: Line) -> None:
        """Write lines of our own into the scrollback."""
        self.scrollback.add_apart(lines)
        self._redraw()

    # Turning to a thread

    async def open_new_session(self) -> None:
        self._change_view(None, None)
        if not self.new_session_model:
            models = await asyncio.to_thread(self.client.models)
            self.new_session_model = models["default"]
        self.remark(_header_line("a new session", self._folder))

    async def open_thread(self, name: str) -> None:
        """Turn to a session or one of its threads, and draw its newest messages."""
        session, thread_id = await asyncio.to_thread(self.client.find_thread, name)
        messages, has_older = await asyncio.to_thread(newest_messages, self.client, thread_id, RECAP_MESSAGES)
        self._change_view(session, thread_id)
        header = [_header_line(thread_id, session["cwd"])]
        if has_older:
            header.append(dim_line(f"`infinity show {thread_id}` prints the older messages."))
        self.remark(*header)
        for message in messages:
            self.view.conversation.draw(("message", message))
        self._start_following(thread_id, after=messages[-1]["seq"] if messages else 0)

    def _change_view(self, session: Session | None, thread_id: str | None) -> None:
        if self._follower:
            self._follower.cancel()
        self.view.conversation.end_reply()
        self.view = ThreadView(self.scrollback, session, thread_id)

    def _start_following(self, thread_id: str, after: int) -> None:
        self._follower = self._tasks.create_task(self._follow(thread_id, after))

    async def _follow(self, thread_id: str, after: int) -> None:
        try:
            await follow_events(self.client, thread_id, after, self._on_event, patience_seconds=math.inf)
        except InfinityError as error:
            self._change_view(None, None)
            self.remark(error_line(str(error)), dim_line("Your next message starts a new session."))

    def _on_event(self, event: Event) -> None:
        self.view.draw(event)
        for child_id in self.view.children_that_ended(event):
            self.start(partial(self._show_changes_of, child_id), in_order=False)
        if event[0] == "status" and self.view.status in ("idle", "stopped", "closed") and not self._actions:
            self.view.progress.queued_messages.clear()  # All were sent, and the thread has no input left to take.
        self._redraw()

    async def _show_changes_of(self, child_id: str) -> None:
        with suppress(InfinityError):  # A session may have no folder, or have it on another machine.
            listing = await asyncio.to_thread(self.client.file_changes, child_id)
            if listing["changes"]:
                self.remark(*child_change_lines(child_id, listing))

    # Talking

    def send(self, typed: str, on_refused: Callable[[], None], skill: str | None = None) -> None:
        """Send a message with the attachments, in the background. If it is refused, those are kept for the next."""
        message_id = secrets.token_hex(12)
        self.view.progress.queued_messages[message_id] = typed
        earlier_commands = list(self.shell_commands)

        async def send() -> None:
            reports = await self._take_reports(earlier_commands)
            attachments = self.attachments + reports
            self.attachments = []
            mentions = await asyncio.to_thread(read_mentions, typed, self.folder)
            if mentions.warnings:
                self.remark(*map(warning_line, mentions.warnings))
            try:
                await self._send_until_stored(compose(typed, attachments + mentions.files), message_id, skill)
            except InfinityError:
                self.view.progress.queued_messages.pop(message_id, None)
                self.attachments = attachments + self.attachments
                on_refused()
                raise

        self.start(send)

    async def _send_until_stored(self, message: OutgoingMessage, message_id: str, skill: str | None) -> None:
        thread_id = self.view.progress.thread_id
        while True:
            with suppress(NotRunning, Disconnected):  # The id makes it safe to send again.
                if thread_id is None:
                    await self._start_session(message, message_id, skill)
                else:
                    await asyncio.to_thread(send_message, self.client, thread_id, message, message_id, skill)
                return
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _start_session(self, message: OutgoingMessage, message_id: str, skill: str | None) -> None:
        session_id = await asyncio.to_thread(
            start_session, self.client, self._folder, self.new_session_model, message, message_id, skill
        )
        self.view.progress.thread_id = session_id
        self._start_following(session_id, after=0)

    def answer(self, prompt: Prompt, given: Answer) -> None:
        """Answer a prompt, in the background. If the daemon cannot be reached, it is asked again."""
        answered_ids = self.view.questions.answered_ids
        answered_ids.add(prompt["id"])
        self.scrollback.add(prompt_topic(prompt), [[("▸ ", "yellow"), describe_answer(prompt, given)]])

        async def answer() -> None:
            try:
                await asyncio.to_thread(self.client.answer, prompt["id"], given.selected, reason=given.reason)
            except (NotRunning, Disconnected):
                answered_ids.discard(prompt["id"])
                raise

        self.start(answer)

    # The user's own commands

    @property
    def running_command(self) -> ShellCommand | None:
        return next((command for command in self.shell_commands if not command.has_ended.is_set()), None)

    def run_shell_command(self, line: str) -> None:
        """Start a `!command`. Raises BadInput if there is none, or another is running."""
        if not line:
            raise BadInput("Give a command after the !, as in !git status.")
        if running := self.running_command:
            raise BadInput(f"{running.label} is still running. Ctrl-C ends it.")
        topic = f"command {secrets.token_hex(4)}"

        def write(lines: Iterable[Line]) -> None:
            self.scrollback.add(topic, lines)
            self._redraw()

        async def run() -> None:
            async with self._action_order:  # An earlier `/sessions ID` may be about to change the folder.
                folder = self.folder
            await command.run(folder)

        command = ShellCommand(line, write)
        self.shell_commands = [*self.shell_commands, command][-KEPT_SHELL_COMMANDS:]
        self._tasks.create_task(run())

    async def _take_reports(self, commands: list[ShellCommand]) -> list[Attachment]:
        """Return what these have printed. One that is still running stays, for the message after this one too."""
        reports = []
        for command in commands:
            with suppress(TimeoutError):
                await asyncio.wait_for(command.has_ended.wait(), QUICK_COMMAND_SECONDS)
            if command in self.shell_commands:
                reports.append(command.take_report())
                if command.has_ended.is_set():
                    self.shell_commands.remove(command)
        return reports

    # Actions

    @property
    def has_actions(self) -> bool:
        return bool(self._actions)

    def start(self, action: Action, in_order: bool = True) -> None:
        """Run an action in the background, and show any error. `in_order`, it first waits for the earlier ones."""
        task = self._tasks.create_task(self._run_action(action, in_order))
        self._actions.add(task)
        task.add_done_callback(self._actions.discard)

    def cancel_actions(self) -> None:
        for task in self._actions:
            task.cancel()

    async def close(self) -> None:
        """Let the actions finish if they can, stop following, and write out all that is left."""
        if self._actions and self.view.progress.is_connected:
            await asyncio.wait(self._actions, timeout=LEAVING_SECONDS)
        self.cancel_actions()
        if command := self.running_command:
            command.interrupt()
            await command.has_ended.wait()
        if self._follower:
            self._follower.cancel()
        await asyncio.sleep(0)  # This lets each cancelled action say what it has not sent.
        self.view.conversation.end_reply()
        self.scrollback.release()

    async def _run_action(self, action: Action, in_order: bool) -> None:
        try:
            async with self._action_order if in_order else nullcontext():
                await action()
        except InfinityError as error:
            self.remark(error_line(str(error)))
        except asyncio.CancelledError:
            queued_messages = self.view.progress.queued_messages
            for text in queued_messages.values():
                self.remark([("May not have been sent: ", "yellow"), clip(text, UNSENT_MESSAGE_WIDTH)])
            queued_messages.clear()
            raise
        finally:
            self._redraw()


def _header_line(subject: str, folder: str) -> Line:
    return [("infinity", "bold magenta"), (f"  {subject} in {short_path(folder)}", "dim")]
