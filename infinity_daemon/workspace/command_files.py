"""Reading a command for the files that it may run: its `shell_words`, and the `files_meant_by` each."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import groupby

OPERATOR_CHARACTERS = "();<>|&`\n"
_OPERATOR_OR_WORD = re.compile(rf"""[{OPERATOR_CHARACTERS}]+|[^\s'"{OPERATOR_CHARACTERS}]+""")


def shell_words(line: str) -> list[str]:
    """Return a shell line's words without their quotes. Each run of operators is a word too."""
    lexer = shlex.shlex(line.replace("\\\n", ""), posix=True, punctuation_chars=OPERATOR_CHARACTERS)
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""  # It would take the # in a URL for a comment, and miss all that follows.
    try:
        return list(lexer)
    except ValueError:  # A quote is left open, perhaps in a comment.
        return _OPERATOR_OR_WORD.findall(line)


def simple_commands_in(line: str) -> list[str]:
    """Return each part of a line's lists, pipelines and substitutions, with single spaces and no quotes."""
    parts = groupby(shell_words(line), key=lambda word: not word.strip(f"{OPERATOR_CHARACTERS}$"))
    return [" ".join(words) for is_operator, words in parts if not is_operator]


def files_meant_by(name: str, start_folder: str) -> Iterator[str]:
    """Yield the files that a word may stand for: as a path, as a Python module, or as a Node package's folder."""
    path = os.path.normpath(os.path.join(start_folder, name))
    has_extension = bool(os.path.splitext(path)[1])
    if has_extension and not os.path.isdir(path):
        yield path  # It looks like a file's name, so it is guarded before it exists.
    module = f"{start_folder}/{name.replace('.', '/')}"
    for guess in (path, f"{module}.py", f"{module}/__main__.py", f"{path}/package.json"):
        if os.path.isfile(guess):
            yield guess
