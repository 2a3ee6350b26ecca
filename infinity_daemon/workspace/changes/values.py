"""What the record is made of: a `Step` makes `Change`s, each from one `Version` of a path to another."""

import hashlib
import os
import stat
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from infinity_daemon.workspace.policy import within

MAX_FILE_BYTES = 50 * 2**20

# The gaps: why the record has no copy of something.
IGNORED = "it is ignored"
KEPT_BY_PROGRAMS = "it belongs to another program"
GIT_HISTORY = "commits and checkouts are git's own. `git reflog` shows the way back"
CACHE = "a program makes it again"
TOO_LARGE = f"it is over {MAX_FILE_BYTES // 2**20} MiB"
NO_ROOM = "its folder holds more than the record takes"
UNREADABLE = "it cannot be read"

Kind = Literal["file", "link", "folder"]
StepKind = Literal["tool", "command", "merge", "undo", "redo"]


class Version(NamedTuple):
    """What is at a path at one time."""

    kind: Kind
    mode: int
    digest: str = ""
    """The name of a file's bytes, or of a link's target, in the store."""
    gap: str = ""
    """Why the record has no copy of it, if it has none."""

    @classmethod
    def of(cls, status: os.stat_result, content: bytes | None = None, gap: str = "") -> Self:
        kind: Kind = "file"
        if stat.S_ISDIR(status.st_mode):
            kind = "folder"
        elif stat.S_ISLNK(status.st_mode):
            kind = "link"
        return cls(kind, stat.S_IMODE(status.st_mode), "" if content is None else digest_of(content), gap)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def is_folder(version: Version | None) -> bool:
    return version is not None and version.kind == "folder"


def is_below(path: str, folder: str) -> bool:
    """Return whether a path of the record is that folder or lies in it. The record's own folder is "" or "."."""
    return within(path, folder) if folder not in ("", ".") else not os.path.isabs(path)


class Step(NamedTuple):
    """One call of a tool, one command, one child's merge, or one undo."""

    thread_id: str
    """The thread that made it. An undo has the thread that it was asked for, or none."""
    kind: StepKind
    action: str
    """The tool's name, the command, or an undo's `Selection` as JSON."""
    at: float
    id: int = 0


@dataclass(frozen=True, slots=True)
class Change:
    """What one step did to one path, which is relative to the folder if it lies inside. None stands for nothing."""

    path: str
    before: Version | None
    after: Version | None
    origin: str | None = None
    """The path that it was moved from. A move changes nothing else."""
    is_doubtful: bool = False
    """True if someone else may have made it while the command ran."""
    id: int = 0
    step: Step | None = None
    is_undone: bool = False

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if self.origin is None else (self.origin, self.path)

    @property
    def gap(self) -> str:
        """Why it cannot be undone, if it cannot. A move needs no copy."""
        if self.origin is not None:
            return ""
        return next((version.gap for version in (self.before, self.after) if version and version.gap), "")

    def inverted(self) -> Self:
        if self.origin is not None:
            return replace(self, path=self.origin, origin=self.path)
        return replace(self, before=self.after, after=self.before)


class Selection(NamedTuple):
    """Which changes are meant. Each part that is given narrows it."""

    thread_id: str = ""
    """A thread, with all below it."""
    paths: tuple[str, ...] = ()
    """Files, or folders with all that is in them."""
    since: float | None = None
    until: float | None = None
    takes_doubtful: bool = False
    """True if an undo is also to take the changes that someone else may have made."""
    step_id: int | None = None
    """The undo that a redo takes back."""

    def has_path_of(self, change: Change) -> bool:
        return not self.paths or any(is_below(path, wanted) for path in change.paths for wanted in self.paths)
