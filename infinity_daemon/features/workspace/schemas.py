"""What `Changes` takes and gives, in the library and over the API."""

from typing import Annotated

from pydantic import Field, FiniteFloat

from infinity_daemon.core.values import Frozen
from infinity_daemon.workspace.changes.reading import What

Path = Annotated[str, Field(min_length=1, max_length=4096, pattern="^[^\0]*$")]


class Scope(Frozen):
    """Which changes are meant: those of a thread and all below it, or those of every session in a folder."""

    id: str | None = None
    folder: str | None = None
    since: FiniteFloat | None = None
    until: FiniteFloat | None = None


class ChangesQuery(Scope):
    path: Path | None = None
    diffs: bool = False
    limit: Annotated[int, Field(ge=1, le=10_000)] = 1_000
    cursor: Annotated[int, Field(ge=0, le=2**62)] | None = None


class UndoRequest(Scope):
    paths: tuple[Path, ...] = ()
    doubtful: bool = False
    """True to also undo the changes that someone else may have made."""
    redo: bool = False
    """True to take back the latest undo instead."""


class FileChange(Frozen):
    """What has become of one file, through one or more calls."""

    path: str
    """Relative to the folder, and with a slash at its end if it is one itself."""
    what: What
    origin: str | None
    """Where it was moved from."""
    threads: list[str]
    at: float
    action: str
    """The tool or the command that changed it last."""
    undone: bool
    doubtful: bool
    gap: str | None
    """Why it cannot be undone."""
    modes: str | None
    """The file's permission bits before and after, or None if they have not changed."""
    patch: str | None


class ChangeList(Frozen):
    folder: str
    changes: list[FileChange]
    """Newest first."""
    unwatched: list[str]
    """The ignored folders at the top, in which the changes of commands are not seen."""
    kept_since: float | None
    """Set if changes up to this time have been forgotten."""
    next: int | None


class UndoneFile(Frozen):
    """What an undo has done to one file, or has not been able to."""

    path: str
    what: What
    origin: str | None
    merged: bool
    """True if the file keeps someone else's edits."""
    reason: str | None
    """Why it was left as it is."""


class UndoResult(Frozen):
    folder: str
    made: list[UndoneFile]
    conflicts: list[UndoneFile]
    uncovered: list[UndoneFile]
    """The files of which the record has no copy."""
