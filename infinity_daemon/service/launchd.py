"""The launchd job, and launchctl."""

import os
import re
from contextlib import suppress

from infinity_daemon.errors import InfinityError
from infinity_daemon.service.base import STOP_SECONDS, Launch, Service, run

LABEL = "infinity-daemon"
NOT_LOADED = "not loaded"


class Launchd(Service):
    manager = "launchd"

    @property
    def file(self) -> str:
        folder = "/Library/LaunchDaemons" if self.system else os.path.expanduser("~/Library/LaunchAgents")
        return f"{folder}/{LABEL}.plist"

    @property
    def _domain(self) -> str:
        return "system" if self.system else f"gui/{os.getuid()}"

    def render(self, launch: Launch) -> str:
        import plistlib

        job = {
            "Label": LABEL,
            **({"UserName": launch.user} if self.system else {}),
            "ProgramArguments": launch.command,
            "EnvironmentVariables": launch.environment,
            "WorkingDirectory": "/",
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": 5,
            "ExitTimeOut": STOP_SECONDS,
            "ProcessType": "Interactive",  # Otherwise launchd throttles it, and the builds that it runs.
            "StandardErrorPath": self.paths.log,
        }
        return plistlib.dumps(job, sort_keys=False).decode().replace("<plist", f"<!-- {self.note} -->\n<plist", 1)

    def enable(self) -> None:
        self._change("launchctl", "enable", f"{self._domain}/{LABEL}")

    def disable(self) -> None:
        """Removing its file is enough."""

    def start(self, *, ask: bool) -> None:
        if self.state()[0] == NOT_LOADED:
            self._change("launchctl", "bootstrap", self._domain, self.file, ask=ask)
        else:
            self._change("launchctl", "kickstart", f"{self._domain}/{LABEL}", ask=ask)

    def stop(self) -> None:
        if self.state()[0] != NOT_LOADED:
            self._change("launchctl", "bootout", f"{self._domain}/{LABEL}")

    def state(self) -> tuple[str, int | None]:
        with suppress(InfinityError):
            shown = run("launchctl", "print", f"{self._domain}/{LABEL}")
            found = dict(re.findall(r"^\t(state|pid) = (.*)", shown, re.MULTILINE))
            return found.get("state", "loaded"), int(found.get("pid", 0)) or None
        return NOT_LOADED, None

    def advice(self, user: str) -> str | None:
        return None if self.system else "It stops when you log out. To have it run from boot on, install with --system."
