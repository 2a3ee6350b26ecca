"""Where the daemon keeps its files. Clients work out the same places, so this imports next to nothing."""

import os
import stat
import sys
from collections import namedtuple

from infinity_daemon.errors import InfinityError

LONGEST_SOCKET_PATH_BYTES = 100
SERVE_COMMAND = (sys.executable, "-P", "-m", "infinity_daemon", "serve")


class Paths(namedtuple("Paths", "config data logs runtime")):
    config: str
    data: str
    logs: str
    runtime: str

    @classmethod
    def under(cls, home: str | os.PathLike[str]) -> "Paths":
        home = os.path.realpath(os.path.expanduser(home))
        return cls(config=home, data=f"{home}/data", logs=f"{home}/logs", runtime=home)

    @classmethod
    def find(cls) -> "Paths":
        """All under `INFINITY_HOME` if that is set, and otherwise the platform's folders."""
        if home := os.environ.get("INFINITY_HOME"):
            return cls.under(home)
        from platformdirs import PlatformDirs

        dirs = PlatformDirs("infinity")
        # Not the runtime folder: it differs between a login shell, cron and a service, and goes away at logout.
        return cls(dirs.user_config_dir, f"{dirs.user_data_dir}/data", dirs.user_log_dir, dirs.user_state_dir)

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
    def trusted(self) -> str:
        return f"{self.config}/trusted"

    @property
    def log(self) -> str:
        return f"{self.logs}/daemon.log"

    @property
    def server_logs(self) -> str:
        return f"{self.logs}/servers"

    @property
    def lock(self) -> str:
        return f"{self.runtime}/daemon.lock"

    @property
    def private(self) -> tuple[str, ...]:
        """What an agent must not read or write without consent."""
        settings = self.settings, self.tool_servers, self.environment, self.trusted
        return self.data, self.logs, self.socket, self.lock, *settings

    @property
    def socket(self) -> str:
        path = os.fsencode(f"{self.runtime}/daemon.sock")
        if len(path) <= LONGEST_SOCKET_PATH_BYTES:
            return os.fsdecode(path)
        from hashlib import sha256

        return f"{_private_folder(f'/tmp/infinity-{os.getuid()}')}/{sha256(path).hexdigest()[:24]}.sock"


def _private_folder(path: str) -> str:
    os.makedirs(path, mode=0o700, exist_ok=True)
    found = os.lstat(path)
    if found.st_uid != os.getuid() or found.st_mode & 0o077 or not stat.S_ISDIR(found.st_mode):
        raise InfinityError(f"{path} is not your private folder. Remove it, or set a shorter INFINITY_HOME.")
    return path
