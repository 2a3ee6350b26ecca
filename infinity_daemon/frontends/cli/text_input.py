"""The text that a user gives a command: typed, piped or in a file. It must be UTF-8, and nothing else is guessed at."""

import os
import select
import sys
from collections.abc import Sequence

from infinity_daemon.content.plain_text import decode_text
from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.terminal import stderr

MAX_PIPED_BYTES = 16 * 2**20
SILENT_PIPE_SECONDS = 3
"""How long a pipe may stay silent before the user is told what the command waits for."""


def message_text(words: Sequence[str]) -> str:
    """Return a command's words, and then whatever is piped to it."""
    parts = [typed_text(" ".join(words)), _piped_text()]
    return "\n\n".join(part for part in parts if part.strip())


def typed_text(text: str) -> str:
    """Return an argument or a typed line. Raises BadInput if Python has had to keep bytes of it undecoded."""
    try:
        return os.fsencode(text).decode()
    except UnicodeError:
        raise BadInput("What was typed is not UTF-8. Set the terminal, or save the script, to use UTF-8.") from None


def _piped_text() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    readable, _, _ = select.select([sys.stdin], [], [], SILENT_PIPE_SECONDS)
    if not readable:
        stderr.line(("Waiting for standard input to end. To give none, add `< /dev/null`.", "dim"))
    data = sys.stdin.buffer.read(MAX_PIPED_BYTES + 1)
    if len(data) > MAX_PIPED_BYTES:
        raise BadInput(f"The piped input is over {MAX_PIPED_BYTES // 2**20} MiB. Save it, and name the file instead.")
    return decode_text(data, "The piped input", "Convert it first, as with `iconv -f ENCODING -t UTF-8`.")
