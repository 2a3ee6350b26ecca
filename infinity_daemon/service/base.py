"""`Service`: what systemd and launchd have in common."""

import hashlib
import os
import pwd
import shlex
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from infinity_daemon.errors import BadInput, Conflict, InfinityError
from infinity_daemon.paths import SERVE_COMMAND, Paths

FOLDER_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
STOP_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Launch:
    """How the daemon is run. Every user can read a unit, so this holds no secret."""

    command: Sequence[str]
    environment: dict[str, str]
    user: str

    @classmethod
    def like_this_shell(cls, paths: Paths) -> "Launch":
        # A relative entry would be looked up in each project, which could then supply any program.
        environment = {"PATH": os.pathsep.join(dict.fromkeys(filter(os.path.isabs, os.get_exec_path())))}
        environment |= {name: os.environ[name] for name in FOLDER_VARIABLES if os.environ.get(name)}
        environment |= {"INFINITY_HOME": paths.config} if os.environ.get("INFINITY_HOME") else {}
        environment["HOME"] = os.path.expanduser("~")
        for name, value in {**environment, "The path of Python": sys.executable}.items():
            if not value.isprintable():
                raise BadInput(f"{name} has a character that a service file cannot hold. Change it, and try again.")
        user = str(os.getuid())
        with suppress(KeyError):
            user = pwd.getpwuid(os.getuid()).pw_name
        return cls(list(SERVE_COMMAND), environment, user)


class Service(ABC):
    """A `system` one starts at boot, and still runs as this user. Changing it takes root, or sudo."""

    manager: ClassVar[str]

    def __init__(self, paths: Paths, *, system: bool) -> None:
        self.paths, self.system = paths, system
        self.note = (
            f"Written by infinity, for the data folder {hashlib.sha256(os.fsencode(paths.data)).hexdigest()[:12]}."
        )

    @property
    @abstractmethod
    def file(self) -> str: ...

    @abstractmethod
    def render(self, launch: Launch) -> str:
        """The file's text, with `note` in it."""

    @abstractmethod
    def enable(self) -> None:
        """Have it started at boot or login, but not now."""

    @abstractmethod
    def disable(self) -> None: ...

    @abstractmethod
    def start(self, *, ask: bool) -> None:
        """Without `ask`, fail rather than ask for a password."""

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def state(self) -> tuple[str, int | None]:
        """In the manager's own words, and the process id if it is running."""

    @abstractmethod
    def advice(self, user: str) -> str | None:
        """What to do so that it runs while nobody is logged in, if it would not."""

    @property
    def is_installed(self) -> bool:
        """For these paths, and not for another INFINITY_HOME or user."""
        with suppress(OSError), open(self.file, errors="replace") as file:
            return self.note in file.read()
        return False

    def install(self, launch: Launch) -> None:
        was_there = os.path.lexists(self.file)
        if was_there and not self.is_installed:
            raise Conflict(
                f"{self.file} is there already, for another INFINITY_HOME or written by hand. "
                f"`infinity service uninstall{' --system' * self.system}` removes it."
            )
        if not self.system:
            os.makedirs(os.path.dirname(self.file), exist_ok=True)
        with tempfile.NamedTemporaryFile() as draft:
            draft.write(self.render(launch).encode())
            draft.flush()
            self._change("install", "-m", "644", draft.name, self.file)
        try:
            self.enable()
        except InfinityError:
            if not was_there:  # Or every command would try to start a service that cannot run.
                self._change("rm", "-f", self.file)
            raise

    def uninstall(self) -> str | None:
        """The file goes even if the manager cannot be reached. Returns its complaint."""
        complaint = None
        try:
            self.stop()
            self.disable()
        except InfinityError as error:
            complaint = str(error)
        self._change("rm", "-f", self.file)
        return complaint

    def _change(self, *command: str, ask: bool = True) -> None:
        sudo = ["sudo", *["-n"] * (not ask)] if self.system and os.geteuid() else []
        run(*sudo, *command)


def run(*command: str) -> str:
    """Its output. Raises InfinityError with its own words if it fails."""
    # Under cron and su this is unset, and systemctl then cannot find the user's manager.
    environment = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=environment)
    except FileNotFoundError:
        raise InfinityError(f"{command[0]} is not on the PATH.") from None
    if done.returncode:
        said = done.stderr.strip().rstrip(".") or f"exit code {done.returncode}"
        raise InfinityError(f"`{shlex.join(command)}` failed: {said}.")
    return done.stdout
