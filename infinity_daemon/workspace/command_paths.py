"""`stars_stay_in_bounds`: whether the part of a command that a rule's stars matched leads to a path that asks.

Only a program knows which of its arguments are paths. So every word is taken for one, in each way that programs
commonly read it. A wrong guess costs a question, and never allows anything.
"""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice, pairwise

from infinity_daemon.tools.base import Span
from infinity_daemon.tools.permissions import open_quote
from infinity_daemon.workspace.policy import Boundary, PathJudge, within

MAX_PATHS = 2_000
"""The most paths that are looked at for one command. One that names more asks."""

FOLDER_CHANGING_WORDS = ("cd", "pushd", "-C")

_WORD = re.compile(r"""(?:[^ \t\n'"\\;&|<>()]|\\.|'[^']*+'|"(?:\\.|[^"\\])*+")++""", re.DOTALL)
_GLOB_CHARACTER = re.compile(r"[*?[]")
_SHORT_OPTIONS = re.compile(r"-[A-Za-z0-9]+")
# As in --output=PATH, -Wl,PATH, curl's @PATH and git's HEAD:PATH. What follows the colon of a web address is no path.
_BEFORE_PATH = re.compile(r"[=,@]|(?i:file)://(?:localhost)?|:(?!//)")


class _CannotTell(Exception):
    """Where a word leads cannot be worked out."""


def stars_stay_in_bounds(boundary: Boundary, command: str, stars: list[Span]) -> bool:
    """Return whether every outside or guarded path in the command is one that the rule spells out.

    `stars` are the stretches of the command that the rule's stars matched, in order.
    """
    words = list(_WORD.finditer(command))
    try:
        checker = _WordChecker(boundary, [word[0] for word in words])
        for word in words:
            spelled_part = _part_before_first_star(word, stars)
            if spelled_part is not None and not checker.accepts(_unquote(word[0]), _unquote(spelled_part)):
                return False
    except (_CannotTell, ValueError):  # A quote is left open, or a name is one that no file can have.
        return False
    return True


def _part_before_first_star(word: re.Match[str], stars: list[Span]) -> str | None:
    """Return the start of the word that the rule spells out, or None if it spells out the whole word."""
    for star in stars:
        starts_in_word = word.start() <= star.start < word.end()
        runs_into_word = star.start < word.start() < star.end
        if starts_in_word or runs_into_word:
            return word.string[word.start() : star.start]
    return None


def _unquote(text: str) -> str:
    """Return a word, or the start of one, as its program gets it. Any variable in it was written by the rule."""
    return os.path.expandvars("".join(shlex.split(text + open_quote(text))))


class _WordChecker:
    """Checks the words of one command."""

    def __init__(self, boundary: Boundary, words: list[str]) -> None:
        self._judge = PathJudge(boundary, writing=True)  # A command may do either.
        self._paths_left = MAX_PATHS
        self._working_folders = [boundary.folder]
        """The folders that a relative path may start from."""
        for word, following in pairwise(words):
            if word in FOLDER_CHANGING_WORDS:
                folder = os.path.join(self._working_folders[-1], os.path.expanduser(_unquote(following)))
                if os.path.isdir(folder):
                    self._working_folders.append(os.path.realpath(folder))

    def accepts(self, word: str, spelled_part: str) -> bool:
        """Return whether all that the word may name is free to use, or lies in a folder that `spelled_part` names."""
        for start in _path_starts(word):
            path = _expand_home(word[start:])
            spelled_folder = _expand_home(os.path.dirname(spelled_part[start:]))
            for working_folder in self._working_folders:
                named_folder = os.path.realpath(os.path.join(working_folder, spelled_folder))
                for match in self._expand_glob(working_folder, path):
                    if not self._accepts_path(match, named_folder):
                        return False
        return True

    def _accepts_path(self, path: str, named_folder: str) -> bool:
        verdict = self._judge.judge(path)
        if self._judge.contains_hidden(verdict.real_path):
            return False  # As in `grep -r key ~`.
        if verdict.objection is None:
            return True
        if verdict.guarded_path and not within(named_folder, verdict.guarded_path):
            return False
        return within(verdict.real_path, named_folder)

    def _expand_glob(self, working_folder: str, pattern: str) -> list[str]:
        """Return the path as it is written, and at least all that a shell or a program could expand it to."""
        as_written = os.path.join(working_folder, pattern)
        # A deep or long path takes as much time as several others.
        self._count_paths(1 + pattern.count("/") // 4 + len(pattern) // 256)
        if not _GLOB_CHARACTER.search(pattern):
            return [as_written]
        paths = ["/" if os.path.isabs(pattern) else working_folder]
        # One level at a time, so that the walk is bounded even if nothing matches in the end.
        for depth, name_pattern in enumerate(pattern.split("/")):
            matches = []
            for folder in paths:
                names = self._matching_names(folder, name_pattern)
                if depth == 0 and any(name.startswith("-") and name != name_pattern for name in names):
                    raise _CannotTell  # The file's name would arrive as an option.
                matches += [os.path.join(folder, name) for name in names]
            paths = matches
        return [as_written, *paths]

    def _matching_names(self, folder: str, name_pattern: str) -> list[str]:
        names = [name_pattern]
        if _GLOB_CHARACTER.search(name_pattern):
            # Shells read brackets in more ways than Python does. A star in their place matches no less.
            wider_pattern = re.sub(r"\[.*", "*", name_pattern, flags=re.DOTALL)
            names = list(islice(glob.iglob(wider_pattern, root_dir=folder), self._paths_left + 1))
            if wider_pattern.startswith(".") and fnmatchcase("..", wider_pattern):
                names.append("..")  # Before version 5.2, bash matches this too.
        self._count_paths(len(names))
        return names

    def _count_paths(self, count: int) -> None:
        self._paths_left -= count
        if self._paths_left < 0:
            raise _CannotTell


def _path_starts(word: str) -> Iterator[int]:
    """Yield each index in the word at which a path may start."""
    starts = {0}
    starts.update(separator.end() for separator in _BEFORE_PATH.finditer(word))
    short_options = _SHORT_OPTIONS.match(word)
    if short_options:
        # In `-xvfPATH`, any of the letters may be the one that takes the rest.
        starts.update(range(2, short_options.end() + 1))
    return (start for start in sorted(starts) if start < len(word))


def _expand_home(path: str) -> str:
    if re.match(r"~[-+\d]", path):
        raise _CannotTell  # One of the shell's earlier folders.
    return os.path.expanduser(path)
