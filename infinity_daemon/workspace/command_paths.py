"""`stars_stay_in_bounds`: whether the part of a command that a rule's stars matched leads to a path that asks.

Only a program knows which of its arguments are paths. So every word is taken for one, in each way that programs
commonly read it. A wrong guess costs a question, and never allows anything.
"""

import glob
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice, pairwise

from infinity_daemon.tools.base import Span
from infinity_daemon.tools.shell import Command, read_line
from infinity_daemon.tools.shell_words import Word
from infinity_daemon.workspace.policy import Boundary, PathJudge, within

MAX_PATHS = 2_000
"""The most paths that are looked at for one command. One that names more asks."""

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
    if not stars:
        return True
    checker = _WordChecker(boundary)
    try:
        for part in read_line(command).commands:
            checker.note_folders(part.words)
            for word in part.words_and_targets:
                spelled_part = _part_before_first_star(word, stars)
                if spelled_part is not None and not checker.accepts(word.value, spelled_part):
                    return False
            checker.note_cd(part)
    except (_CannotTell, ValueError):  # A name is one that no file can have.
        return False
    return True


def _part_before_first_star(word: Word, stars: list[Span]) -> str | None:
    """Return the start of the word that the rule spells out, or None if it spells out the whole word."""
    for star in stars:
        starts_in_word = word.start <= star.start < word.end
        runs_into_word = star.start < word.start < star.end
        if starts_in_word or runs_into_word:
            return word.value_before(star.start)
    return None


class _WordChecker:
    """Checks the words of one line, in order."""

    def __init__(self, boundary: Boundary) -> None:
        self._judge = PathJudge(boundary, writing=True)  # A command may do either.
        self._paths_left = MAX_PATHS
        self._working_folders = {boundary.folder}
        """The folders that a relative path may start from. A `cd` may fail or be skipped, so none is ever dropped."""

    def note_folders(self, words: list[Word]) -> None:
        """Take note of the folders that a program is told to work in, as by `git -C app`."""
        for word, following in pairwise(words):
            if word.text == "-C":
                self._working_folders.update(filter(os.path.isdir, self._folders_meant_by(following)))

    def note_cd(self, part: Command) -> None:
        if part.arguments[:1] in (["cd"], ["pushd"]):
            self._working_folders.update(self._folders_meant_by(part.words[-1]))

    def _folders_meant_by(self, word: Word) -> list[str]:
        self._count_paths(len(self._working_folders))
        paths = [os.path.join(folder, os.path.expanduser(word.value)) for folder in self._working_folders]
        # The shell takes `link/..` for the folder that has the link, and a program for the one above its target.
        return [os.path.realpath(spelling) for path in paths for spelling in (path, os.path.normpath(path))]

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
