"""`IgnoreRules`: what a snapshot leaves out. That is what .gitignore names, and what a program can make again."""

import os
import zlib
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from infinity_daemon.workspace import gitignore, sensitive
from infinity_daemon.workspace.changes.values import (
    CACHE,
    GIT_HISTORY,
    IGNORED,
    KEPT_BY_PROGRAMS,
    MAX_FILE_BYTES,
    TOO_LARGE,
)
from infinity_daemon.workspace.policy import folded, within

MAX_VISITED_FOLDERS = 10_000
HISTORY_FOLDERS = frozenset({".hg", ".svn", ".jj"})


def is_dependency_folder(path: str) -> bool:
    """Return whether a folder holds installed packages."""
    return os.path.basename(path) == "node_modules" or os.path.lexists(f"{path}/pyvenv.cfg")


def is_cache_folder(path: str) -> bool:
    """Return whether a folder says of itself that it is a cache, as those of pytest, mypy, ruff and cargo do."""
    return os.path.basename(path) == "__pycache__" or os.path.lexists(f"{path}/CACHEDIR.TAG")


class IgnoreRules(NamedTuple):
    """The rules in force in one folder. All paths are real and whole."""

    hidden: Collection[str]
    files: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The folder and the lines of each .gitignore from here upwards, innermost first."""
    fingerprint: int = 0

    def entering(self, folder: str) -> "IgnoreRules":
        """Return the rules with that folder's own .gitignore."""
        path = f"{folder}/.gitignore"
        if not os.path.isfile(path):
            return self
        lines = tuple(gitignore.read_lines(path))
        fingerprint = zlib.crc32(os.fsencode("\n".join(lines)), self.fingerprint)
        return IgnoreRules(self.hidden, ((folder, lines), *self.files), fingerprint)

    def gap_for(self, path: str, *, is_folder: bool) -> str:
        """Return why a path is left out, or nothing if it is not."""
        if is_folder and os.path.basename(path) == ".git":
            return GIT_HISTORY
        if path in self.hidden or (is_folder and _is_kept_by_programs(path)):
            return KEPT_BY_PROGRAMS
        if is_folder and is_cache_folder(path):
            return CACHE
        if is_folder and is_dependency_folder(path):
            return IGNORED
        for folder, lines in self.files:
            name = path.removeprefix(folder).lstrip("/")
            is_ignored = _compiled(lines).check_file(f"{name}/" if is_folder else name).include
            if is_ignored is not None:
                return IGNORED if is_ignored else ""
        return ""


def find_uncovered(root: str, path: str) -> tuple[str, str] | None:
    """Return something at or below a path that a snapshot of `root` leaves out, and why. Caches do not count."""
    unvisited = [(root, IgnoreRules(()))]
    for _ in range(MAX_VISITED_FOLDERS):
        if not unvisited:
            break
        folder, rules = unvisited.pop()
        rules = rules.entering(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not (within(entry.path, path) or within(path, entry.path)):
                    continue
                is_folder = entry.is_dir(follow_symlinks=False)
                gap = rules.gap_for(entry.path, is_folder=is_folder)
                if gap == CACHE or (is_folder and is_dependency_folder(entry.path)):
                    continue
                if not gap and entry.stat(follow_symlinks=False).st_size > MAX_FILE_BYTES:
                    gap = TOO_LARGE
                if gap and os.path.lexists(path):
                    return max(entry.path, path, key=len), gap
                if is_folder:
                    unvisited.append((entry.path, rules))
    return None


def _is_kept_by_programs(folder: str) -> bool:
    """Return whether other programs write in a folder all the time, for which a command would be blamed."""
    parent, name = os.path.split(folder)
    if name in HISTORY_FOLDERS:
        return True
    return sensitive.is_home_settings_name(folded(name)) and parent == os.path.realpath(os.path.expanduser("~"))


@lru_cache(256)
def _compiled(lines: tuple[str, ...]) -> GitIgnoreSpec:
    return gitignore.compile_patterns(gitignore.usable_patterns(lines))
