"""Reading the patterns of a .gitignore, for watches and for the record of changes."""

import re
from collections.abc import Sequence

from pathspec import GitIgnoreSpec

MAX_CHARACTERS = 2**20
MAX_PATTERNS = 2_000
MAX_STARS = 3


def read_lines(path: str) -> list[str]:
    """Return the lines of a regular file, or none if it has gone or is someone else's."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return file.read(MAX_CHARACTERS).splitlines()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def compile_patterns(lines: Sequence[str]) -> GitIgnoreSpec:
    # The other backends, which pathspec prefers when they are installed, need names that are valid UTF-8.
    return GitIgnoreSpec.from_lines(lines, backend="simple")


def usable_patterns(lines: Sequence[str]) -> list[str]:
    """Leave out the lines that git would skip, and those with so many stars that matching could take for ever."""
    usable = []
    for line in lines[:MAX_PATTERNS]:
        if len(re.findall(r"\*+", line)) > MAX_STARS:
            continue
        try:
            patterns = compile_patterns([line]).patterns
        except (ValueError, re.error):
            continue
        if any(pattern.include is not None for pattern in patterns):
            usable.append(line)
    return usable
