"""`Shelf`: a folder that holds skills. It is read again only when something in it has changed."""

import os
import threading
import time
from collections import deque
from typing import NamedTuple

from infinity_daemon.errors import BadInput
from infinity_daemon.features.skills.skill import Skill, read_skill
from infinity_daemon.user_files.reading import Unreadable, file_version
from infinity_daemon.workspace.policy import within

SHARED_SHELVES = (".agents/skills", ".claude/skills")
"""Where the skills are that other agents use too, in the home folder and in a project."""
SKILL_FILE = "SKILL.md"
MOST_FOLDERS = 2_000
DEEPEST_SKILL = 4
"""How many folders down a skill is found, so that a repository of them can be cloned onto a shelf."""
PATHS_CHECKED_EACH_TIME = 20
PAUSE_SECONDS = 1.0
"""A shelf with more paths than that is checked for changes only this often."""


class Contents(NamedTuple):
    skills: list[Skill]
    problems: list[str]


class Shelf:
    def __init__(self, path: str, project: str | None = None) -> None:
        """`project` is the real path of the project that it came with, if any. No link may then lead out of that."""
        self.path = path
        self._project = project
        self._lock = threading.Lock()
        self._contents = Contents([], [])
        self._versions: dict[str, object] = {path: None}
        """The version of each path that `_contents` depends on. None stands for one that must be read again."""
        self._checked_at = 0.0

    def read(self, *, may_lag: bool = False) -> Contents:
        """Return what is there, as the same object until that changes. This blocks."""
        with self._lock:
            now = time.monotonic()
            is_large = len(self._versions) > PATHS_CHECKED_EACH_TIME
            if may_lag and is_large and now - self._checked_at < PAUSE_SECONDS:
                return self._contents
            self._checked_at = now
            if any(file_version(path) != version for path, version in self._versions.items()):
                self._scan()
            return self._contents

    def _scan(self) -> None:
        self._contents = Contents([], [])
        self._versions = {}
        folders = deque([(self.path, 0)])
        for _ in range(MOST_FOLDERS):
            folder, depth = folders.popleft()
            try:
                folders.extend((inner, depth + 1) for inner in self._scan_folder(folder, depth))
            except BadInput as error:
                self._contents.problems.append(str(error))
                if isinstance(error, Unreadable):
                    self._versions[folder] = None
            if not folders:
                return
        self._contents.problems.append(f"{self.path} has over {MOST_FOLDERS:,} folders. The rest are left out.")

    def _scan_folder(self, folder: str, depth: int) -> list[str]:
        """Read the skill that a folder is, or else return the folders in it. Raises BadInput."""
        self._versions[folder] = file_version(folder)
        names = self._names_in(folder)
        for name in names:
            path = f"{folder}/{name}"
            if name.lower() == SKILL_FILE.lower() and depth > 0:
                self._versions[path] = file_version(path)
                self._check_link(path)
                self._contents.skills.append(read_skill(path))
                del self._versions[folder]  # Its other files make no difference.
                return []
        for name in names:
            if name.lower() in (SKILL_FILE.lower(), f"{SKILL_FILE.lower()}.txt"):
                self._contents.problems.append(
                    f"{folder}/{name} is not read. Save it as {self.path}/NAME/{SKILL_FILE}."
                )
        if depth == DEEPEST_SKILL:
            return []
        paths = [f"{folder}/{name}" for name in names if not name.startswith(".") and name != "node_modules"]
        return [path for path in paths if os.path.isdir(path)]

    def _names_in(self, folder: str) -> list[str]:
        try:
            self._check_link(folder)
            return sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise Unreadable(f"{folder} cannot be read: {error.strerror}.") from None

    def _check_link(self, path: str) -> None:
        if self._project and os.path.exists(path) and not within(os.path.realpath(path), self._project):
            raise BadInput(f"{path} is left out: it links to a place outside the project.")


def project_shelves(project: str) -> list[Shelf]:
    real_path = os.path.realpath(project)
    return [Shelf(f"{project}/{name}", real_path) for name in SHARED_SHELVES]


def user_shelves(first: str) -> list[str]:
    """Return the paths of a user's shelves: that one, and then those in their home folder."""
    home = os.path.realpath(os.path.expanduser("~"))
    return [first, *(f"{home}/{name}" for name in SHARED_SHELVES)]
