"""`InstructionFiles`: finds and reads the AGENTS.md files that apply to a folder, within one bound for them all."""

import os
import stat
import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from infinity_daemon.core.values import shorten
from infinity_daemon.errors import BadInput
from infinity_daemon.user_files.reading import UserFile, refuse_binary
from infinity_daemon.workspace.policy import within

FILE_NAMES = ("AGENTS.md", "CLAUDE.md")
"""Of these, the first that a folder has is read."""
MAX_INSTRUCTIONS_CHARACTERS = 64_000


class Reading(NamedTuple):
    prompt: str
    paths: tuple[str, ...]
    """The files that are in the prompt."""
    warnings: tuple[str, ...]


class _Section(NamedTuple):
    """What one file gives to the prompt."""

    path: str
    heading: str
    text: str
    problem: str | None


class InstructionFiles:
    """The user's own file, and those from a repository's root down to a folder. A broken one keeps its last text."""

    def __init__(self, own_path: str | None, folder: str | None) -> None:
        self._own_file = UserFile(own_path, _parse) if own_path else None
        self._folder = folder
        self._project_files: dict[tuple[str, str], UserFile[str]] = {}
        """Each file that has been found, by its repository's root and its path."""
        self._compose = lru_cache(1)(_compose)
        self._lock = threading.Lock()

    def read(self) -> Reading:
        """Look at the files, and read those that have changed. This blocks."""
        with self._lock:
            sections = []
            if self._own_file:
                sections.append(_section_of(self._own_file, "The user's instructions for every session"))
            if self._folder:
                sections += self._project_sections(os.path.realpath(self._folder))
            return self._compose(tuple(sections))

    def _project_sections(self, real_folder: str) -> list[_Section]:
        folders = _folders_from_root(real_folder)
        root = folders[0]
        sections = []
        for path in filter(None, map(_file_in, folders)):
            if (root, path) not in self._project_files:
                self._project_files[root, path] = UserFile(path, partial(_parse_in_project, root))
            heading = f"The project's instructions, from {_from_folder(path, real_folder)}"
            sections.append(_section_of(self._project_files[root, path], heading))
        return sections


def _section_of(file: UserFile[str], heading: str) -> _Section:
    text = file.get()
    return _Section(file.path, heading, text, file.problem)


# Finding


def _folders_from_root(folder: str) -> list[str]:
    """Return the folders from the repository's root down to this one. Outside a repository, that is only itself."""
    folders = [folder]
    while not _exists(f"{folders[0]}/.git"):  # It is a file in a worktree or a submodule.
        parent = folders[0].rpartition("/")[0]
        if not parent:
            return [folder]
        folders.insert(0, parent)
    if len(folders) > 1 and os.stat(folders[0]).st_mode & stat.S_ISVTX:
        return [folder]  # In a folder such as /tmp, any other user could have put the files there.
    return folders


def _file_in(folder: str) -> str | None:
    for name in FILE_NAMES:
        if _exists(f"{folder}/{name}"):
            return f"{folder}/{name}"
    return None


def _exists(path: str) -> bool:
    # This runs for each round, and `os.path.lexists` takes several times as long to raise and catch an error.
    return os.access(path, os.F_OK, follow_symlinks=False)


def _from_folder(path: str, folder: str) -> str:
    """Return the relative path of a file that is in a folder or above it."""
    parent, _, name = path.rpartition("/")
    return "../" * (folder.count("/") - parent.count("/")) + name


# Reading


def _parse(text: str, path: str) -> str:
    refuse_binary(text, path)
    return text.strip()


def _parse_in_project(root: str, text: str, path: str) -> str:
    if not text:
        return ""
    target = os.path.realpath(path)
    if not within(target, root):
        raise BadInput(f"{path} is left out: it links to a file outside the project.")
    # The repository may be a home folder that is kept in git, with keys in it.
    if not within(target, os.path.dirname(path)) and not target.endswith(".md"):
        raise BadInput(f"{path} is left out: it links out of its folder, to a file that is not Markdown.")
    return _parse(text, path)


def _compose(sections: tuple[_Section, ...]) -> Reading:
    warnings = [section.problem for section in sections if section.problem]
    first_with_text: dict[str, _Section] = {}  # A link can make one file appear twice.
    for section in sections:
        if section.text:
            first_with_text.setdefault(section.text, section)

    share = _fair_share([len(text) for text in first_with_text])
    parts = []
    for text, section in first_with_text.items():
        parts.append(f"{section.heading}:\n\n{shorten(text, share, f' They are in {section.path}.')}")
        if len(text) > share:
            warnings.append(
                f"The middle of {section.path} is left out: all instructions together may have "
                f"{MAX_INSTRUCTIONS_CHARACTERS:,} characters. Shorten it to {share:,}."
            )
    paths = tuple(section.path for section in first_with_text.values())
    return Reading("\n\n".join(parts), paths, tuple(warnings))


def _fair_share(lengths: Sequence[int]) -> int:
    """Return the length to which the longest texts must be cut for all to fit. Shorter ones stay whole."""
    room = MAX_INSTRUCTIONS_CHARACTERS
    for count_of_shorter, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - count_of_shorter)
        if length > share:
            return share
        room -= length
    return MAX_INSTRUCTIONS_CHARACTERS
