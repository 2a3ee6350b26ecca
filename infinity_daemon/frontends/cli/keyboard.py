"""`Keyboard`: asks the user a question on their terminal, and reads the line that they type."""

import os
import select
import termios
from collections.abc import Callable
from typing import Self

from infinity_daemon.client.types import Prompt
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.frontends.cli.prompts import REASON_HINT, Answer, parse_answer
from infinity_daemon.frontends.cli.terminal import stderr
from infinity_daemon.frontends.cli.text_input import typed_text

POLL_SECONDS = 1
LONGEST_LINE_BYTES = 4096
"""The most that a terminal lets someone type on one line."""


def confirm(question: str, cure: str) -> bool:
    """Ask a question whose default is no. With no terminal, raises BadInput that ends in `cure`."""
    keyboard = Keyboard.find()
    if keyboard is None:
        raise BadInput(f"There is no terminal to ask on. {cure}")
    try:
        typed = keyboard.read_line(f"{question} [y/N] ")
    except EOFError:
        return False
    return typed.strip().lower() in ("y", "yes")


class Keyboard:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def find(cls) -> Self | None:
        """Return the user's keyboard if they can see our questions, even when standard input is a pipe."""
        if not stderr.is_terminal:
            return None
        if os.isatty(0):
            return cls(0)
        try:
            return cls(os.open("/dev/tty", os.O_RDONLY))
        except OSError:
            return None

    def read_line(self, question: str, is_open: Callable[[], bool] = lambda: True) -> str:
        """Print a question, and return what is typed. Raises EOFError at Ctrl-D, and NotFound once not `is_open`."""
        termios.tcflush(self._descriptor, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
        stderr.write((question, "bold"))
        line = b""
        try:
            while not self._has_line_within(POLL_SECONDS):
                if not is_open():
                    raise NotFound("That prompt was settled elsewhere.")
            line = os.read(self._descriptor, LONGEST_LINE_BYTES)
        finally:
            if not line.endswith(b"\n"):
                stderr.line()  # No Enter has moved the cursor off the question's line.
        if not line:
            raise EOFError
        return os.fsdecode(line).removesuffix("\n")

    def read_answer(self, prompt: Prompt, is_open: Callable[[], bool] = lambda: True) -> Answer:
        """Ask until a valid answer to a prompt is typed. Raises as `read_line` does."""
        question = "Your answer: " if prompt["kind"] == "input" else f"Choose 1-{len(prompt['choices'])}: "
        if prompt["kind"] == "approval":
            stderr.line((f"  {REASON_HINT}", "dim"))
        while True:
            try:
                return parse_answer(prompt, typed_text(self.read_line(question, is_open)))
            except BadInput as error:
                stderr.line(str(error))

    def _has_line_within(self, seconds: float) -> bool:
        readable, _, _ = select.select([self._descriptor], [], [], seconds)
        return bool(readable)
