"""What a watched folder holds, and what differs between two looks at it."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from pathspec import GitIgnoreSpec

from infinity_daemon.tools.base import ToolError

MAX_FILES = 100_000
MAX_FOLDERS = 5_000
MAX_PATTERNS = 2_000
MAX_STARS = 3
IGNORED = (
    *(".git/", ".hg/", ".svn/", ".infinity/", "node_modules/", ".venv/", "__pycache__/", ".*_cache/", ".tox/"),
    *("*.swp", "*.swx", "*~", ".#*", "~$*", ".~lock.*", "*.tmp", "*.part", "*.crdownload", "*.download", ".DS_Store"),
)
Kind = Literal["added", "changed", "deleted"]


class Stamp(NamedTuple):
    size: int
    modified_ns: int
    inode: int


Files = dict[str, Stamp]


def _spec(lines: Sequence[str]) -> GitIgnoreSpec:
    """Without the lines that git skips, and those with so many stars that matching could take for ever."""
    usable = []
    for line in lines[:MAX_PATTERNS]:
        with suppress(ValueError, re.error):
            if len(re.findall(r"\*+", line)) <= MAX_STARS and GitIgnoreSpec.from_lines([line]) is not None:
                usable.append(line)
    return GitIgnoreSpec.from_lines(usable)


class Scanner:
    def __init__(self, path: str, glob: str | None, ignore: Sequence[str], hidden: Collection[str]) -> None:
        self._only = os.path.basename(path) if os.path.isfile(path) else None
        self.root = os.path.dirname(path) if self._only else path
        self._hidden, own = hidden, []
        with suppress(OSError):
            if os.path.isfile(rules := f"{self.root}/.gitignore"):
                with open(rules, encoding="utf-8-sig", errors="replace") as file:
                    own = file.read(2**20).splitlines()
        self._wanted = _spec([glob.removeprefix("./")]) if glob else None
        # Files that were asked for by name are wanted even if git ignores them.
        if self._wanted is not None and not self._wanted.patterns:
            raise ToolError(f"That glob is invalid, or has over {MAX_STARS} runs of stars. Give a simpler one.")
        self._ignored_files = _spec([*IGNORED, *(() if glob else own), *ignore])
        self._ignored_folders = _spec([*IGNORED, *own, *ignore])

    def scan(self) -> tuple[Files, list[str]]:
        """The files by relative path, and the folders that have to be watched. Links to folders are not followed."""
        if not os.path.isdir(self.root):
            raise ToolError(f"{self.root} is not there. Give a folder or a file that exists.")
        files, folders = Files(), [""]
        for folder in folders:
            with suppress(OSError), os.scandir(f"{self.root}/{folder}") as entries:
                for entry in entries:
                    name = folder + entry.name
                    with suppress(OSError):
                        if entry.path.replace("//", "/") in self._hidden or self._only not in (None, name):
                            continue
                        if entry.is_dir(follow_symlinks=False):
                            folders += [] if self._ignored_folders.match_file(f"{name}/") else [f"{name}/"]
                        elif self._only or self._wants(name):
                            found = entry.stat(follow_symlinks=False)
                            files[name] = Stamp(found.st_size, found.st_mtime_ns, found.st_ino)
            if len(files) > MAX_FILES or len(folders) > MAX_FOLDERS:
                raise ToolError(
                    f"{self.root} has over {MAX_FILES:,} files or {MAX_FOLDERS:,} folders. "
                    "Watch a smaller folder, or ignore parts of it."
                )
        return files, sorted(f"{self.root}/{folder}" for folder in folders)

    def _wants(self, name: str) -> bool:
        return (not self._wanted or self._wanted.match_file(name)) and not self._ignored_files.match_file(name)


def differences(before: Files, after: Files) -> dict[str, Kind]:
    changes: dict[str, Kind] = dict.fromkeys(before.keys() - after.keys(), "deleted")
    for name, stamp in after.items():
        if name not in before or before[name][:2] != stamp[:2]:
            changes[name] = "changed" if name in before else "added"
    return dict(sorted(changes.items()))
