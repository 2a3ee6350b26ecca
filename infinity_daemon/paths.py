"""`Paths`: where the daemon keeps its files. Every command needs this, so it imports nothing that is slow to load."""

import os
import stat
import sys
from typing import NamedTuple, Self

from infinity_daemon.errors import InfinityError

LONGEST_SOCKET_PATH_BYTES = 100
"""The system's own limit is 104 bytes on macOS, and 108 on Linux."""
SERVE_COMMAND = (sys.executable, "-P", "-m", "infinity_daemon", "serve", "--preload")


class Paths(NamedTuple):
    """The daemon's four folders, and the files in them."""

    config: str
    """The folder of the files that the user writes."""
    data: str
    logs: str
    runtime: str
    """The folder of the socket and the lock."""

    @classmethod
    def under(cls, home: str | os.PathLike[str]) -> Self:
        """Return the paths of a daemon that keeps everything in one folder."""
        home = os.path.realpath(os.path.expanduser(home))
        return cls(config=home, data=f"{home}/data", logs=f"{home}/logs", runtime=home)

    @classmethod
    def find(cls) -> Self:
        """Return this user's paths: under `INFINITY_HOME` if that is set, and otherwise in the platform's folders."""
        home = os.environ.get("INFINITY_HOME")
        if home:
            return cls.under(home)
        from platformdirs import PlatformDirs

        platform = PlatformDirs("infinity")
        return cls(
            config=platform.user_config_dir,
            data=f"{platform.user_data_dir}/data",
            logs=platform.user_log_dir,
            # The platform's own runtime folder differs between a login shell, cron and a service, and goes at logout.
            runtime=platform.user_state_dir,
        )

    @property
    def settings(self) -> str:
        return f"{self.config}/config.toml"

    @property
    def tool_servers(self) -> str:
        return f"{self.config}/rap.json"

    @property
    def environment(self) -> str:
        return f"{self.config}/environment.toml"

    @property
    def jobs(self) -> str:
        """The folder that has a file for each job."""
        return f"{self.config}/jobs"

    @property
    def instructions(self) -> str:
        """The user's instructions for every session."""
        return f"{self.config}/AGENTS.md"

    @property
    def memory(self) -> str:
        """The folder of what agents remember."""
        return f"{self.config}/memory"

    @property
    def skills(self) -> str:
        """The folder that has a folder for each skill."""
        return f"{self.config}/skills"

    @property
    def trusted(self) -> str:
        """The folder that has a file for each trusted project."""
        return f"{self.config}/trusted"

    @property
    def changes(self) -> str:
        """The folder of the record of changes. It lies beside the data, since it holds copies of other folders."""
        return f"{os.path.dirname(self.data)}/changes"

    @property
    def log(self) -> str:
        return f"{self.logs}/daemon.log"

    @property
    def server_logs(self) -> str:
        """The folder that has a log for each tool server."""
        return f"{self.logs}/servers"

    @property
    def lock(self) -> str:
        return f"{self.runtime}/daemon.lock"

    @property
    def private(self) -> tuple[str, ...]:
        """The files and folders that an agent must not read or write without consent."""
        return (
            self.data,
            self.changes,
            self.logs,
            self.socket,
            self.lock,
            self.settings,
            self.tool_servers,
            self.environment,
            self.trusted,
            self.jobs,
        )

    @property
    def socket(self) -> str:
        """The path of the API's socket. It is in `runtime`, or under /tmp if that would make it too long."""
        path = f"{self.runtime}/daemon.sock"
        encoded = os.fsencode(path)
        if len(encoded) <= LONGEST_SOCKET_PATH_BYTES:
            return path
        from hashlib import sha256

        folder = f"/tmp/infinity-{os.getuid()}"
        _make_private_folder(folder)
        return f"{folder}/{sha256(encoded).hexdigest()[:24]}.sock"


def _make_private_folder(path: str) -> None:
    """Make a folder that only this user can open. Raises InfinityError if something else has its name."""
    os.makedirs(path, mode=0o700, exist_ok=True)
    status = os.lstat(path)
    is_own_folder = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    is_open_to_others = status.st_mode & 0o077
    if not is_own_folder or is_open_to_others:
        raise InfinityError(f"{path} is not your private folder. Remove it, or set a shorter INFINITY_HOME.")
