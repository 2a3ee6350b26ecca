"""What needs the user's consent. The daemon asks by `approval`, and the server refuses by the same `Boundary`."""

import os
import shutil
import subprocess
import sys
import unicodedata
from collections.abc import Collection
from functools import cache
from typing import Any

from infinity_daemon.tools.base import Approval

READING_TOOLS = ("read_file", "list_files", "grep")
WRITING_TOOLS = ("write_file", "edit_file")
PROTECTED_NAMES = (".git", ".infinity", ".mcp.json")
APPROVED_PATH = "approved_path"
"""The argument that carries the real path which the user allowed. No schema offers it, so no model can give it."""

ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--ro-bind", "/", "/")
OWN_DEVICES_AND_PROCESSES = ("--dev", "/dev", "--proc", "/proc")


def folded(path: str) -> str:
    """One spelling for all that a file system may take as the same: macOS ignores case and some invisible marks."""
    if path.isascii():
        return path.lower()
    return "".join(c for c in unicodedata.normalize("NFD", path).casefold() if unicodedata.category(c) != "Cf")


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def within_any(path: str, folders: Collection[str]) -> bool:
    """In any spelling, so this is for refusing and never for allowing."""
    return any(within(folded(path), folded(folder)) for folder in folders)


@cache
def _program_folders() -> list[str]:
    return [os.path.realpath(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]


@cache
def find_program(name: str) -> str | None:
    """Looked up once, and never in the working folder."""
    return shutil.which(name, path=os.pathsep.join(_program_folders()))


@cache
def _own_programs() -> list[str]:
    """What the server runs unasked and outside any sandbox. A project's virtual environment may hold all of it."""
    found_first = [os.path.join(folder, name) for folder in _program_folders() for name in ("bwrap", "rg")]
    return [os.path.realpath(sys.prefix), os.path.realpath(f"{__file__}/../.."), *found_first]


class Boundary:
    """A folder, without its `hidden` paths, and with its `protected` ones for reading only."""

    def __init__(self, folder: str, protected: Collection[str] = (), hidden: Collection[str] = ()) -> None:
        self.folder = os.path.realpath(folder)
        self.protected = [*map(os.path.abspath, protected), *(os.path.join(self.folder, n) for n in PROTECTED_NAMES)]
        self.protected += [path for path in _own_programs() if within(path, self.folder) and path != self.folder]
        self.hidden = [os.path.realpath(path) for path in hidden]
        self.hidden_inside = [path for path in self.hidden if within_any(path, [self.folder])]

    def check(self, path: str, *, writing: bool) -> tuple[str, str | None]:
        """The real path, and why it needs consent if it does. Raises ValueError if no file can have that name."""
        given = os.path.join(self.folder, os.path.expanduser(path))
        real = os.path.realpath(given)
        if not within(real, self.folder):
            return real, "is outside the session's folder"
        if within_any(real, self.hidden_inside):
            return real, "is private to the daemon"
        if writing and (self._makes_programs_run(real) or self._makes_programs_run(os.path.normpath(given))):
            return real, "can make programs run"
        return real, None

    def _makes_programs_run(self, path: str) -> bool:
        named = any(name in PROTECTED_NAMES for name in folded(path).split("/"))
        return named or within_any(path, [os.path.realpath(protected) for protected in self.protected])


def approval(
    folder: str,
    tool: str,
    args: dict[str, Any],
    *,
    protected: Collection[str],
    sandboxed: bool,
    hidden: Collection[str] = (),
) -> Approval | None:
    """What to ask before this call, if anything. `protected` and `hidden` are the server's --protect and --hide."""
    if tool == "run_command":
        return None if sandboxed else Approval(subject=str(args.get("command", "")), is_command=True)
    if tool not in READING_TOOLS + WRITING_TOOLS:
        return None
    path = str(args.get("path", "."))
    try:
        real, objection = Boundary(folder, protected, hidden).check(path, writing=tool in WRITING_TOOLS)
    except ValueError:
        real, objection = path, None  # The server refuses it, and says why.
    if objection is None and APPROVED_PATH not in args:
        return None
    reason = f"{real} {objection}." if objection else ""
    return Approval(subject=real, reason=reason, arguments=args | {APPROVED_PATH: real})


@cache
def sandbox_works() -> bool:
    """Whether bubblewrap is installed, new enough, and allowed to make namespaces. The first call runs it."""
    if not (bubblewrap := find_program("bwrap")):
        return False
    try:
        root = os.open("/", os.O_RDONLY)
        try:
            probe = [
                bubblewrap,
                *ISOLATION,
                "--ro-bind-fd",
                str(root),
                "/",
                *OWN_DEVICES_AND_PROCESSES,
                "/bin/sh",
                "-c",
                "",
            ]
            return subprocess.run(probe, capture_output=True, pass_fds=[root], timeout=10).returncode == 0
        finally:
            os.close(root)
    except (OSError, subprocess.TimeoutExpired):
        return False
