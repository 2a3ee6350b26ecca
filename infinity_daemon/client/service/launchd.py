"""The launchd job, and launchctl."""

import os
import re
import time
from typing import Any

from infinity_daemon.client.service.base import STOP_SECONDS, Launch, Service, run
from infinity_daemon.errors import InfinityError

LABEL = "infinity-daemon"
NOT_LOADED = "not loaded"
UNLOAD_SECONDS = STOP_SECONDS + 10
BOOTSTRAP_RETRY_SECONDS = 10
POLL_SECONDS = 0.2
LABEL_IS_BUSY = re.compile(r"Bootstrap failed: (5|37):")


class Launchd(Service):
    manager = "launchd"

    @property
    def file(self) -> str:
        folder = "/Library/LaunchDaemons" if self.system else os.path.expanduser("~/Library/LaunchAgents")
        return f"{folder}/{LABEL}.plist"

    @property
    def _domain(self) -> str:
        return "system" if self.system else f"gui/{os.getuid()}"

    @property
    def _target(self) -> str:
        return f"{self._domain}/{LABEL}"

    def render(self, launch: Launch) -> str:
        import plistlib  # Every command that starts the daemon imports this module, and needs no XML.

        job: dict[str, Any] = {"Label": LABEL}
        if self.system:
            job["UserName"] = launch.user
        job |= {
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
        text = plistlib.dumps(job, sort_keys=False).decode()
        return text.replace("<plist", f"<!-- {self.marker} -->\n<plist", 1)

    def enable(self) -> None:
        self._run_as_owner("launchctl", "enable", self._target)

    def disable(self) -> None:
        """Do nothing: removing its file is enough."""

    def start(self, *, may_ask_password: bool) -> None:
        if self._is_loaded():
            self._run_as_owner("launchctl", "kickstart", self._target, may_ask_password=may_ask_password)
            return
        # launchd can hold on to a label for some seconds after it has stopped listing the job.
        deadline = time.monotonic() + BOOTSTRAP_RETRY_SECONDS
        while True:
            try:
                self._run_as_owner("launchctl", "bootstrap", self._domain, self.file, may_ask_password=may_ask_password)
                return
            except InfinityError as error:
                if not LABEL_IS_BUSY.search(str(error)) or time.monotonic() > deadline:
                    raise
            time.sleep(POLL_SECONDS)

    def stop(self) -> None:
        if not self._is_loaded():
            return
        try:
            self._run_as_owner("launchctl", "bootout", self._target)
        except InfinityError as error:
            if "in progress" not in str(error) and self._is_loaded():
                raise
        # `bootout` returns while the job is still stopping, and until it has gone it cannot be loaded again.
        deadline = time.monotonic() + UNLOAD_SECONDS
        while self._is_loaded():
            if time.monotonic() > deadline:
                raise InfinityError(f"launchd has not unloaded {self._target} in {UNLOAD_SECONDS} seconds. Try again.")
            time.sleep(POLL_SECONDS)

    def state(self) -> tuple[str, int | None]:
        try:
            description = run("launchctl", "print", self._target)
        except InfinityError:
            return NOT_LOADED, None
        fields = dict(re.findall(r"^\t(state|pid) = (.*)", description, re.MULTILINE))
        return fields.get("state", "loaded"), int(fields.get("pid", 0)) or None

    def _is_loaded(self) -> bool:
        state, _ = self.state()
        return state != NOT_LOADED

    def advice(self, user: str) -> str | None:
        if self.system:
            return None
        return "It stops when you log out. To have it run from boot on, install with --system."
