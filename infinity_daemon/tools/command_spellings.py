"""`spellings_of_command`: the ways in which a `deny` rule may name what a shell line runs."""

import os
import re
from collections.abc import Iterator

from infinity_daemon.tools.programs import RUN_ARGUMENTS, program_name
from infinity_daemon.tools.shell import plain_commands, read_line

MAX_QUOTING_DEPTH = 3
MAX_WORDS_SKIPPED = 16
_RUNNING_SUBCOMMANDS = ("run", "exec")


def spellings_of_command(line: str) -> list[str]:
    """Return the line, and each command in it with single spaces, no quotes, and whatever leads up to it left out."""
    spellings = dict.fromkeys(_spellings(line, MAX_QUOTING_DEPTH))
    return [line, *spellings, *(f"{spelling} " for spelling in spellings)]  # `rm *` also means a bare `rm`.


def without_quotes(pattern: str) -> str:
    """Return a rule's pattern as those spellings have it, if it is one command, and else as it is."""
    commands = plain_commands(pattern) if re.search(r"""['"\\]|\s\s""", pattern) else ()
    if len(commands) != 1 or commands[0].redirections:
        return pattern
    return " ".join(word.text for word in commands[0].words)


def _spellings(line: str, depth: int) -> Iterator[str]:
    for command in read_line(line).commands:
        words = [word.text for word in command.words]
        yield " ".join([*words, *(f"{operator} {target.text}" for operator, target in command.redirections)])
        if command.words:
            yield line[command.words[0].start : command.words[-1].end]
        arguments = command.arguments
        if not arguments:
            continue
        yield from _from_program(arguments)
        if program_name(arguments[0]) in RUN_ARGUMENTS or set(arguments[1:3]).intersection(_RUNNING_SUBCOMMANDS):
            for start in range(1, min(len(arguments), MAX_WORDS_SKIPPED)):
                yield from _from_program(arguments[start:])  # As in `sudo -u root rm x`.
                if depth and re.search(r"[\s;&|(`]", arguments[start]):
                    yield from _spellings(arguments[start], depth - 1)  # As in `sh -c "rm x"`.


def _from_program(arguments: list[str]) -> Iterator[str]:
    program, *rest = arguments
    yield " ".join(arguments)
    name = os.path.basename(program)
    yield " ".join([name, *rest])
    # Options may stand in front of a subcommand, with or without a value, as in `git -C app push`.
    for skipped in range(1, min(len(rest), MAX_WORDS_SKIPPED)):
        if not any(word.startswith("-") for word in rest[max(skipped - 2, 0) : skipped]):
            break
        yield " ".join([name, *rest[skipped:]])
