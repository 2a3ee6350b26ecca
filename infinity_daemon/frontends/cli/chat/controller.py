"""`Controller`: joins the screen and the chat. It decides what each key means, and what each frame shows."""

import asyncio
import signal
from functools import partial

from infinity_daemon.client import Client
from infinity_daemon.client.types import Prompt
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.frontends.cli.chat.completer import ChatCompleter
from infinity_daemon.frontends.cli.chat.markdown import wrap
from infinity_daemon.frontends.cli.chat.screen import Frame, Handlers, Screen
from infinity_daemon.frontends.cli.chat.shell import command_in
from infinity_daemon.frontends.cli.chat.slash import parse_slash_command, skill_asked_for
from infinity_daemon.frontends.cli.chat.state import Chat
from infinity_daemon.frontends.cli.prompts import parse_answer
from infinity_daemon.frontends.cli.terminal import Line, clip, dim_line, display_width
from infinity_daemon.frontends.cli.text_input import typed_text

HINT_SECONDS = 3
INDENT = "  "
FACT_SEPARATOR = " · "


class Controller:
    def __init__(self, client: Client, folder: str, model: str | None, history_path: str) -> None:
        self._tasks = asyncio.TaskGroup()
        self._hint = ""
        """A text that takes the footer's place for a moment."""
        self.chat = Chat(client, folder, model, self._tasks, redraw=self._redraw, leave=self._leave)
        handlers = Handlers(
            next_frame=self._next_frame,
            submit=self._submit,
            interrupt=self._interrupt,
            move_selection=self._move_selection,
            is_choosing=self._is_choosing,
        )
        completer = ChatCompleter(client.socket, self.chat.skills, lambda: self.chat.folder)
        self._screen = Screen(handlers, self.chat.scrollback, history_path, completer)

    async def run(self, thread_id: str | None) -> None:
        """Open a thread, or with None a new session, and return once the user has left."""
        async with self._tasks:
            try:
                await self._open(thread_id)
            except InfinityError as error:
                failure = error  # Raised in here, it would be wrapped in an exception group.
            else:
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._leave)
                await self._screen.run()
                await self.chat.close()
                return
        raise failure

    async def _open(self, thread_id: str | None) -> None:
        if thread_id is None:
            await self.chat.open_new_session()
        else:
            await self.chat.open_thread(thread_id)

    def _redraw(self) -> None:
        self._screen.redraw()

    def _leave(self) -> None:
        self._screen.close()

    # Keys

    def _submit(self, text: str) -> None:
        """Take the input as a command, an answer or a message. What is refused stays in the input."""
        self._hint = ""
        prompt = self.chat.view.questions.awaiting_answer
        try:
            text = typed_text(text)
            may_be_secret = prompt is not None and prompt["kind"] == "input"  # A password may start with `!`.
            if (line := command_in(text)) is not None and not may_be_secret:
                self.chat.run_shell_command(line)
                self._screen.clear_input(keep_in_history=True)
            elif skill := skill_asked_for(text, self.chat):
                self._send(text, skill)
            elif slash_command := parse_slash_command(text, may_be_answer=prompt is not None):
                command, argument = slash_command
                self._screen.clear_input(keep_in_history=True)
                self.chat.start(partial(command.run, self.chat, argument), in_order=command.in_order)
            elif prompt and not _is_message_in_place_of_answer(prompt, text):
                self._answer(prompt, text)
                self._screen.clear_input(keep_in_history=False)  # An answer may be a secret.
            elif text.strip() or self.chat.attachments:
                self._send(text)
        except BadInput as error:
            self._show_hint(str(error))

    def _send(self, text: str, skill: str | None = None) -> None:
        self._screen.clear_input(keep_in_history=True)
        self.chat.send(text, on_refused=partial(self._screen.restore_input, text), skill=skill)

    def _answer(self, prompt: Prompt, text: str) -> None:
        answer = parse_answer(prompt, text)
        if answer.selected is None:
            answer = answer._replace(selected=self.chat.view.questions.selected_index)
        self.chat.answer(prompt, answer)

    def _interrupt(self) -> None:
        """Do the most useful thing that Ctrl-C can: end a command, a wait or a round, or clear the input."""
        progress = self.chat.view.progress
        if command := self.chat.running_command:
            command.interrupt()
        elif not progress.is_connected and self.chat.has_actions:
            self.chat.cancel_actions()
        elif progress.is_connected and (progress.can_interrupt or progress.queued_messages):
            self.chat.start(self._interrupt_thread)
        elif self._screen.input_text or self.chat.attachments or self.chat.shell_commands:
            self._screen.clear_input(keep_in_history=False)
            self.chat.attachments.clear()
            self.chat.shell_commands.clear()
        elif progress.refresh_seconds:  # The session is at work, or waits for something.
            self._show_hint("/stop ends all work. Ctrl-D leaves.")
        else:
            self._show_hint("Ctrl-D leaves.")

    async def _interrupt_thread(self) -> None:
        thread_id = self.chat.view.progress.thread_id
        if thread_id:
            await asyncio.to_thread(self.chat.client.interrupt, thread_id)
            self._show_hint("Interrupted.")

    def _is_choosing(self) -> bool:
        prompt = self.chat.view.questions.awaiting_answer
        return prompt is not None and bool(prompt["choices"])

    def _move_selection(self, step: int) -> None:
        self.chat.view.questions.move_selection(step)

    # Frames

    def _next_frame(self) -> Frame:
        view = self.chat.view
        width = self.chat.scrollback.width - len(INDENT)
        above = view.lines(is_typing=bool(self._screen.input_text))
        below: list[Line] = [[]]
        below += [[INDENT, (f"attached: {attachment.name}", "cyan")] for attachment in self.chat.attachments]
        for command in self.chat.shell_commands:
            state = "attached" if command.has_ended.is_set() else "running (Ctrl-C ends it)"
            below.append([INDENT, (f"{state}: {command.label}", "cyan")])
        below += [[INDENT, *line] for line in self._footer_lines(width)]
        placeholder = _placeholder_for(view.questions.awaiting_answer)
        return Frame(above, clip(placeholder, width - 1), below, view.progress.refresh_seconds)

    def _footer_lines(self, width: int) -> list[Line]:
        if self._hint:
            return wrap(self._hint, width, "yellow")
        facts = [self.chat.model or "no model", *self.chat.view.progress.footer_facts(), "/help"]
        while len(facts) > 2 and display_width(FACT_SEPARATOR.join(facts)) >= width:
            del facts[-2]  # The model and /help always stay.
        return [dim_line(clip(FACT_SEPARATOR.join(facts), width - 1))]

    def _show_hint(self, hint: str) -> None:
        self._hint = hint
        asyncio.get_running_loop().call_later(HINT_SECONDS, self._clear_hint, hint)

    def _clear_hint(self, hint: str) -> None:
        if self._hint == hint:
            self._hint = ""
            self._redraw()


def _is_message_in_place_of_answer(prompt: Prompt, text: str) -> bool:
    """Return whether a text is a sentence that names no choice. A single such word is more likely a slip."""
    try:
        parse_answer(prompt, text)
    except BadInput:
        return len(text.split()) > 1
    return False


def _placeholder_for(prompt: Prompt | None) -> str:
    if prompt is None:
        return ""
    if prompt["kind"] == "input":
        return "Your answer"
    return "Choose with ↑ ↓ or a number, then Enter"
