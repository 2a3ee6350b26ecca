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

START_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "TZ")
"""The variables that count before the daemon has read environment.toml: its folders, and the C library's time zone."""
STOP_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Launch:
    """How the daemon is run. Every user can read a unit, so this holds no secret."""

    command: Sequence[str]
    environment: dict[str, str]
    user: str

    @classmethod
    def like_this_shell(cls, paths: Paths) -> "Launch":
        """Return a launch with this process's Python, user, PATH, folders and time zone."""
        # A relative entry would be looked up in each project, which could then supply any program.
        program_folders = dict.fromkeys(filter(os.path.isabs, os.get_exec_path()))
        environment = {"PATH": os.pathsep.join(program_folders)}
        environment |= {name: os.environ[name] for name in START_VARIABLES if os.environ.get(name)}
        if os.environ.get("INFINITY_HOME"):
            environment["INFINITY_HOME"] = paths.config
        environment["HOME"] = os.path.expanduser("~")
        for name, value in {**environment, "The path of Python": sys.executable}.items():
            if not value.isprintable():
                raise BadInput(f"{name} has a character that a service file cannot hold. Change it, and try again.")
        user = str(os.getuid())
        with suppress(KeyError):
            user = pwd.getpwuid(os.getuid()).pw_name
        return cls(list(SERVE_COMMAND), environment, user)


class Service(ABC):
    """The daemon's entry with a service manager.

    A `system` service starts at boot, and still runs as this user. Changing it takes root, or sudo.
    """

    manager: ClassVar[str]

    def __init__(self, paths: Paths, *, system: bool) -> None:
        self.paths = paths
        self.system = system
        data_folder_id = hashlib.sha256(os.fsencode(paths.data)).hexdigest()[:12]
        self.marker = f"Written by infinity, for the data folder {data_folder_id}."
        """The comment by which a service file is known to be ours."""

    @property
    @abstractmethod
    def file(self) -> str:
        """The path of the service file."""

    @abstractmethod
    def render(self, launch: Launch) -> str:
        """Return the service file's text, with `marker` in it."""

    @abstractmethod
    def enable(self) -> None:
        """Have it started at boot or login, but not now."""

    @abstractmethod
    def disable(self) -> None:
        """Undo `enable`."""

    @abstractmethod
    def start(self, *, may_ask_password: bool) -> None:
        """Have the manager start it. Without `may_ask_password`, fail if sudo wants one."""

    @abstractmethod
    def stop(self) -> None:
        """Stop it, and return once it can be started again."""

    @abstractmethod
    def state(self) -> tuple[str, int | None]:
        """Return its state in the manager's own words, and its process id if it is running."""

    @abstractmethod
    def advice(self, user: str) -> str | None:
        """Return what to do so that it runs while nobody is logged in, or None if it does."""

    @property
    def is_installed(self) -> bool:
        """Whether the service file is there, and is for these paths and not for another INFINITY_HOME or user."""
        try:
            with open(self.file, errors="replace") as file:
                return self.marker in file.read()
        except OSError:
            return False

    def install(self, launch: Launch) -> None:
        """Write the service file, and enable it. Raises Conflict if the file is someone else's."""
        was_there = os.path.lexists(self.file)
        if was_there and not self.is_installed:
            uninstall = "infinity service uninstall"
            if self.system:
                uninstall += " --system"
            raise Conflict(
                f"{self.file} is there already, for another INFINITY_HOME or written by hand. `{uninstall}` removes it."
            )
        if not self.system:
            os.makedirs(os.path.dirname(self.file), exist_ok=True)
        with tempfile.NamedTemporaryFile() as temporary:
            temporary.write(self.render(launch).encode())
            temporary.flush()
            self._run_as_owner("install", "-m", "644", temporary.name, self.file)
        try:
            self.enable()
        except InfinityError:
            if not was_there:  # Or every command would try to start a service that cannot run.
                self._run_as_owner("rm", "-f", self.file)
            raise

    def uninstall(self) -> str | None:
        """Stop and remove the service. Its file goes even if the manager fails, whose complaint is then returned."""
        complaint = None
        try:
            self.stop()
            self.disable()
        except InfinityError as error:
            complaint = str(error)
        self._run_as_owner("rm", "-f", self.file)
        return complaint

    def _run_as_owner(self, *command: str, may_ask_password: bool = True) -> None:
        """Run a command that changes the service, through sudo if that takes root."""
        if not self.system or os.geteuid() == 0:
            run(*command)
        elif may_ask_password:
            run("sudo", *command)
        else:
            run("sudo", "-n", *command)


def run(*command: str) -> str:
    """Run a command and return its output. Raises InfinityError, with the command's own words, if it fails."""
    # Under cron and su this is unset, and systemctl then cannot find the user's manager.
    environment = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=environment)
    except FileNotFoundError:
        raise InfinityError(f"{command[0]} is not on the PATH.") from None
    if done.returncode:
        complaint = done.stderr.strip().rstrip(".") or f"exit code {done.returncode}"
        raise InfinityError(f"`{shlex.join(command)}` failed: {complaint}.")
    return done.stdout
