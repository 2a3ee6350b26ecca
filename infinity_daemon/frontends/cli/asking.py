"""What the user gives a command: text from its arguments and a pipe, and answers from the keyboard."""

import os
import select
import sys
import termios
from collections.abc import Callable, Sequence

from infinity_daemon.client.types import Prompt
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.frontends.cli.terminal import err

MAX_PIPED_BYTES = 16 * 2**20
POLL_SECONDS = 1


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise BadInput("The current folder has been deleted. Change to one that exists.") from None


def argument_text(word: str) -> str:
    """Bytes that are not UTF-8 become U+FFFD."""
    return os.fsencode(word).decode(errors="replace")


def message_text(words: Sequence[str]) -> str:
    """The words, then whatever is piped in. Bytes that are not UTF-8 become U+FFFD."""
    parts = [os.fsencode(" ".join(words))]
    if sys.stdin and not sys.stdin.isatty():
        if not select.select([sys.stdin], [], [], 3)[0]:
            err.line(("Waiting for standard input to end. To give none, add `< /dev/null`.", "dim"))
        parts.append(sys.stdin.buffer.read(MAX_PIPED_BYTES + 1))
        if len(parts[-1]) > MAX_PIPED_BYTES:
            raise BadInput(f"The piped input is over {MAX_PIPED_BYTES >> 20} MiB. Save it, and name the file instead.")
    return b"\n\n".join(part for part in parts if part.strip()).decode(errors="replace")


def parse_answer(prompt: Prompt, text: str) -> int | str | None:
    """The index that a number from 1, a choice, or the start of only one choice stands for. None is the default.

    An `input` takes the text as it is.
    """
    if prompt["kind"] == "input":
        return text
    choices, wanted = prompt["choices"], text.strip().casefold()
    if not wanted:
        return None
    numbers = [str(index + 1) for index in range(len(choices))]
    names = [choice.casefold() for choice in choices]
    for labels in (numbers, names):
        if wanted in labels:
            return labels.index(wanted)
    if len(found := [index for index, name in enumerate(names) if name.startswith(wanted)]) == 1:
        return found[0]
    raise BadInput(f"'{text.strip()}' does not name one choice. Give a number from 1 to {len(choices)}.")


def describe_answer(prompt: Prompt, selected: int | str | None) -> str:
    if isinstance(selected, str):
        return selected
    index = prompt["default"] if selected is None else selected
    return "the default" if index is None else prompt["choices"][index]


def confirm(question: str, cure: str) -> bool:
    if (keyboard := Keyboard.find()) is None:
        raise BadInput(f"There is no terminal to ask on. {cure}")
    try:
        return keyboard.read(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


class Keyboard:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def find(cls) -> "Keyboard | None":
        """The user's terminal if they can see our questions, even when standard input is a pipe."""
        if not err.is_terminal:
            return None
        try:
            return cls(0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY))
        except OSError:
            return None

    def read(self, question: str, is_open: Callable[[], bool] = lambda: True) -> str:
        """Raises EOFError at Ctrl-D, and NotFound once the question is no longer open."""
        termios.tcflush(self._descriptor, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
        err.write((question, "bold"))
        line = b""
        try:
            while not select.select([self._descriptor], [], [], POLL_SECONDS)[0]:
                if not is_open():
                    raise NotFound("That prompt was settled elsewhere.")
            line = os.read(self._descriptor, 4096)
        finally:
            if not line.endswith(b"\n"):
                err.line()
        if not line:
            raise EOFError
        return line.decode(errors="replace")

    def choose(self, prompt: Prompt, is_open: Callable[[], bool] = lambda: True) -> int | str | None:
        question = "Your answer: " if prompt["kind"] == "input" else f"Choose 1-{len(prompt['choices'])}: "
        while True:
            try:
                return parse_answer(prompt, self.read(question, is_open).removesuffix("\n"))
            except BadInput as error:
                err.line(str(error))
