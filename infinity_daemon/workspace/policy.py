"""`Boundary`: which paths need the user's consent. A call's question comes from it, and so does its refusal."""

import glob
import os
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from infinity_daemon.workspace import sensitive
from infinity_daemon.workspace.programs import own_code_folders, program_folders

APPROVED_PATH = "approved_path"
"""The argument that carries the real path which the user allowed. No schema offers it, so no model can give it."""
APPROVED_TO = "approved_to"
"""The same for the destination of a move."""

MAX_JUDGED_ENTRIES = 10_000

OUTSIDE = "is outside the session's folder"
PRIVATE = "is private to the daemon"
SECRET = "may hold keys or credentials"
EXECUTABLE = "can make programs run, or steer other sessions"


def folded(path: str) -> str:
    """Return one spelling for all that a file system may take as the same.

    macOS ignores case, the way in which accents are composed, and some invisible characters.
    """
    if path.isascii():
        return path.lower()
    characters = unicodedata.normalize("NFD", path).casefold()
    return "".join(character for character in characters if unicodedata.category(character) != "Cf")


def as_glob(pattern: str) -> str:
    """Return the glob for a protected path, in which only `*` is special."""
    return "*".join(map(glob.escape, pattern.split("*")))


def within(path: str, folder: str) -> bool:
    """Return whether a path is that folder or lies below it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    """Return whether a path is within one of the folders, in any spelling. Use it to refuse, and never to allow."""
    return any(within(folded(path), folded(folder)) for folder in folders)


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a boundary says of one path."""

    real_path: str
    objection: str | None = None
    """Why the path needs consent, as the end of a sentence about it. None if it needs none."""
    guarded_path: str | None = None
    """The private, secret or executable path that `real_path` is, or lies in. A rule must spell this out."""


class _RealPaths(NamedTuple):
    folder: str
    private: list[str]
    executable: list[str]


class Boundary:
    """A session's folder, less the paths in it that need consent.

    `protected` names the files that configured commands run, with `*` for any name, and `hidden` the daemon's
    own. `readable` are real paths outside the folder that may be read all the same. The places that need consent in
    every session are listed in `sensitive`.

    Making one touches no file. Using one does, and so belongs off the event loop.
    """

    def __init__(
        self, folder: str, protected: Collection[str] = (), hidden: Collection[str] = (), readable: Collection[str] = ()
    ) -> None:
        self.readable = readable
        self._given_folder = folder
        self._protected = protected
        self._hidden = hidden
        self._real_paths: _RealPaths | None = None

    @property
    def folder(self) -> str:
        return self._resolve().folder

    @property
    def private(self) -> list[str]:
        return self._resolve().private

    @property
    def executable(self) -> list[str]:
        """The paths that make programs run, beside those that do so in every session."""
        return self._resolve().executable

    def _resolve(self) -> _RealPaths:
        # Not a cached_property: in Python 3.11 all instances share its lock, so one hung mount would block them all.
        if self._real_paths is None:
            folder = os.path.realpath(self._given_folder)
            executable = [os.path.abspath(path) for path in self._protected]
            executable += [os.path.join(folder, name) for name in sensitive.EXECUTABLE_NAMES]
            # A project's virtual environment may hold the code that runs unasked and outside any sandbox.
            executable += [path for path in own_code_folders() if within(path, folder) and path != folder]
            private = sorted(sensitive.locate(map(os.path.abspath, self._hidden)))
            self._real_paths = _RealPaths(folder, private, executable)
        return self._real_paths

    @property
    def hidden(self) -> set[str]:
        """The real paths that searches, watches and sandboxed commands must not see."""
        return {*self.private, *sensitive.locate(sensitive.SECRET_PATHS)}

    def shown(self, real_path: str) -> str:
        """Return a path as results name it: relative to the folder, if it is inside."""
        return os.path.relpath(real_path, self.folder) if within(real_path, self.folder) else real_path

    def check(self, path: str, *, writing: bool) -> tuple[str, str | None]:
        """Return the real path, and why it needs consent if it does. Raises ValueError if no file can have the name."""
        verdict = PathJudge(self, writing=writing).judge(path)
        return verdict.real_path, verdict.objection


class PathJudge:
    """Judges paths for one call. It looks up where links lead only once, so it must not be kept for longer."""

    def __init__(self, boundary: Boundary, *, writing: bool) -> None:
        self._boundary = boundary
        self._is_writing = writing
        self._home = os.path.realpath(os.path.expanduser("~"))
        folder = boundary.folder
        # A private path that holds the session's folder is left out, or nothing there could be used.
        self._private = {folded(path) for path in boundary.private if path == folder or not within(folder, path)}
        self._secret = set(map(folded, sensitive.locate(sensitive.SECRET_PATHS)))
        self._executable: set[str] = set()
        self._executable_patterns: list[str] = []
        self._program_folders: set[str] = set()
        if writing:
            self._executable.update(map(folded, sensitive.locate([*sensitive.EXECUTABLE_PATHS, *boundary.executable])))
            self._executable_patterns = [path for path in self._executable if "*" in path]
            self._program_folders.update(map(folded, program_folders()))

    def judge(self, path: str, *, follows_last_link: bool = True) -> Verdict:
        """Judge a path as a model gave it. Raises ValueError if no file can have that name."""
        given_path = os.path.join(self._boundary.folder, os.path.expanduser(path))
        parent, name = os.path.split(given_path.rstrip("/"))
        if follows_last_link or name in ("", ".", ".."):
            real_path = os.path.realpath(given_path)
        else:
            real_path = os.path.join(os.path.realpath(parent), name)
        verdict = self._find_guard(real_path)
        if verdict is None and os.path.normpath(given_path) != real_path:
            # A link such as `.git/config` or `.env` is as sensitive as its name says, wherever it leads.
            by_name = self._find_guard(os.path.normpath(given_path))
            if by_name:
                verdict = Verdict(real_path, by_name.objection, guarded_path=real_path)
        if not self._is_in_bounds(real_path):
            guarded_path = verdict.guarded_path if verdict else None
            return Verdict(real_path, OUTSIDE, guarded_path)
        return verdict or Verdict(real_path)

    def judge_below(self, origin: str, real_path: str) -> Verdict:
        """Judge all that is in the folder `origin`, or behind that link, as if it lay at `real_path`."""
        count = 0
        for parent, folders, files in os.walk(origin):
            count += len(folders) + len(files)
            if count > MAX_JUDGED_ENTRIES:
                return Verdict(real_path, f"holds over {MAX_JUDGED_ENTRIES:,} files")
            for name in (*folders, *files):
                if verdict := self._find_guard(real_path + os.path.join(parent, name).removeprefix(origin)):
                    return verdict
        return Verdict(real_path)

    def contains_protected(self, real_path: str) -> bool:
        """Return whether a path that makes programs run is named below this one."""
        return any(within(path, folded(real_path)) for path in self._executable)

    def _is_in_bounds(self, real_path: str) -> bool:
        if within(real_path, self._boundary.folder):
            return True
        return not self._is_writing and any(within(real_path, path) for path in self._boundary.readable)

    def contains_hidden(self, real_path: str) -> bool:
        """Return whether a private or secret path lies below this one, so that a walk from here could reach it."""
        folder = folded(real_path)
        return any(within(path, folder) and path != folder for path in self._private | self._secret)

    def _find_guard(self, path: str) -> Verdict | None:
        """Look for the innermost guarded path that this one is, or lies in."""
        verdict = None
        candidate = path
        while candidate != os.path.dirname(candidate):
            objection = self._objection_to(candidate)
            # Among secrets the outermost counts instead, since a rule for all of `.ssh` is meant for its keys too.
            if objection and (verdict is None or objection == verdict.objection == SECRET):
                verdict = Verdict(path, objection, guarded_path=candidate)
            candidate = os.path.dirname(candidate)
        if verdict is None and folded(os.path.dirname(path)) in self._program_folders:
            return Verdict(path, EXECUTABLE, guarded_path=os.path.dirname(path))
        return verdict

    def _objection_to(self, path: str) -> str | None:
        """Say why exactly this path is guarded, without regard to the folders above it."""
        spelling = folded(path)
        parent, name = os.path.split(spelling)
        if spelling in self._private:
            return PRIVATE
        if spelling in self._secret or name in sensitive.SECRET_NAMES:
            return SECRET
        if name in sensitive.SECRET_FILE_NAMES and not os.path.isdir(path):
            return SECRET
        if not self._is_writing:
            return None
        if spelling in self._executable or name in sensitive.EXECUTABLE_NAMES:
            return EXECUTABLE
        if any(PurePath(spelling).match(as_glob(pattern)) for pattern in self._executable_patterns):
            return EXECUTABLE
        # Projects are also kept in places such as ~/.cache, and must not have to ask for every file.
        is_home_settings = parent == folded(self._home) and sensitive.is_home_settings_name(name)
        if is_home_settings and not within(self._boundary.folder, path):
            return EXECUTABLE
        return None
