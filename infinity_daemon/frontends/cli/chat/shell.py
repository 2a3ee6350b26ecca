"""`ShellCommand`: a `!command` of the user's. It runs in the chat's own process, and the daemon knows nothing of it."""

import asyncio
import os
from collections.abc import Callable, Iterable

from infinity_daemon.content.attachment import Attachment
from infinity_daemon.frontends.cli.terminal import Line, clip, dim_line, split_lines
from infinity_daemon.workspace.output import MAX_OUTPUT_CHARACTERS, BoundedText
from infinity_daemon.workspace.programs import shell_command
from infinity_daemon.workspace.unattended import unattended

DRAW_SECONDS = 0.1
LONGEST_LINE = 2000
LABEL_WIDTH = 60
INDENT = "  "


def command_in(text: str) -> str | None:
    """Return the command in a text that starts with `!`. A Markdown image starts so too, and is none."""
    if text.startswith("!") and not text.startswith("!["):
        return text.removeprefix("!").strip()
    return None


class ShellCommand:
    """One command, from its start until the model has been told how it ended."""

    def __init__(self, line: str, write: Callable[[Iterable[Line]], None]) -> None:
        self.label = f"!{clip(line, LABEL_WIDTH)}"
        self.has_ended = asyncio.Event()
        self._line = line
        self._write = write
        self._is_interrupted = False
        self._unfinished_line = ""
        self._unsent = BoundedText()

    def interrupt(self) -> None:
        self._is_interrupted = True

    def take_report(self) -> Attachment:
        """Return the command, with what it has printed since the last report."""
        text = f"$ {self._line}\n{self._unsent.take(MAX_OUTPUT_CHARACTERS)}"
        if not self.has_ended.is_set():
            text += "[Still running]"
        return Attachment("(a command that the user ran)", text.replace("\0", "\N{REPLACEMENT CHARACTER}").encode())

    async def run(self, folder: str) -> None:
        first_line, *other_lines = split_lines(self._line)
        self._write([[("! ", "bold yellow"), (first_line, "bold")], *([INDENT, line] for line in other_lines)])
        try:
            ending = await self._run_to_its_end(folder)
        except (OSError, ValueError) as error:
            ending = f"[The command could not start: {error}]"
        finally:
            self.has_ended.set()
        if self._unfinished_line:
            self._add_output("\n")
        self._unsent.add(ending)
        self._write([dim_line(INDENT + ending)])

    async def _run_to_its_end(self, folder: str) -> str:
        # These take a while to import, and most chats never need them.
        from infinity_daemon.workspace.commands import describe_exit
        from infinity_daemon.workspace.process import running

        if self._is_interrupted:
            return "[Interrupted]"
        if not os.path.isdir(folder):
            return f"[The command could not start: there is no folder {folder} on this machine]"
        async with running(shell_command(self._line), folder, unattended(os.environ), (), []) as group:
            while not group.exit_status.done() and not self._is_interrupted:
                await asyncio.wait([group.exit_status], timeout=DRAW_SECONDS)
                self._add_output(group.output.take(MAX_OUTPUT_CHARACTERS))
            has_exited = group.exit_status.done()
        self._add_output(group.output.take(MAX_OUTPUT_CHARACTERS))
        if not has_exited:
            return "[Interrupted]"
        ending = describe_exit(group.exit_status.result())
        if group.notes:
            ending += " [What it left running in the background was ended]"
        return ending

    def _add_output(self, text: str) -> None:
        """Take whole lines only, since the input is drawn below them."""
        *lines, self._unfinished_line = (self._unfinished_line + text).split("\n")
        if len(self._unfinished_line) > LONGEST_LINE:
            lines.append(self._unfinished_line)
            self._unfinished_line = ""
        # A progress bar goes back to the start of its line, and only its last state would be seen.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
        if lines:
            self._unsent.add("\n".join(lines) + "\n")
            self._write([INDENT, line] for line in lines)
