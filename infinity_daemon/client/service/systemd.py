"""The systemd unit, and systemctl."""

import os
import re
import shlex
from contextlib import suppress

from infinity_daemon.client.service.base import STOP_SECONDS, Launch, Service, run
from infinity_daemon.errors import InfinityError

NAME = "infinity.service"
UNIT = """\
# {marker}
# To change it, use `systemctl{flag} edit infinity`. Keys belong in environment.toml, beside config.toml.

[Unit]
Description=infinity agent daemon
StartLimitIntervalSec=0
{order}
[Service]
Type=notify
ExecStart={command}
ExecReload=/bin/sh -c "kill -s HUP ${{MAINPID}}"
WorkingDirectory=/
{environment}
Restart=on-failure
RestartSec=5
WatchdogSec=60
# Only the daemon gets SIGTERM. It lets rounds finish, and then stops its tool servers.
KillMode=mixed
TimeoutStopSec={stop_seconds}
# A tool that runs out of memory does not take the daemon with it.
OOMPolicy=continue

# Tools inherit all of this. bubblewrap needs namespaces, mounts and an uncovered /proc, and clients may need /tmp.
NoNewPrivileges=yes
LimitCORE=0
RestrictRealtime=yes
SystemCallFilter=~@clock @module @raw-io @reboot @swap
SystemCallErrorNumber=EPERM
{confinement}
[Install]
WantedBy={target}
"""
# A user's manager could apply these only inside a user namespace, where every other user's files look like nobody's.
SYSTEM_ONLY = """\
User={user}
ProtectSystem=full
ProtectKernelModules=yes
ProtectControlGroups=yes
ReadWritePaths={writable}
"""
AFTER_NETWORK = "Wants=network-online.target\nAfter=network-online.target\n"


class Systemd(Service):
    manager = "systemd"
    system_folder = "/etc/systemd/system"

    @property
    def file(self) -> str:
        if self.system:
            return f"{self.system_folder}/{NAME}"
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return f"{config}/systemd/user/{NAME}"

    def render(self, launch: Launch) -> str:
        command = list(launch.command)
        if re.search(r"""["'\\$]""", command[0]):  # systemd refuses or expands these in a program's own path.
            command = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]
        assignments = [_quote(f"{name}={value}") for name, value in launch.environment.items()]
        if self.system:
            writable = " ".join(_quote(f"-{folder}") for folder in dict.fromkeys(self.paths))
            confinement = SYSTEM_ONLY.format(user=launch.user, writable=writable)
            scope = {"flag": "", "order": AFTER_NETWORK, "confinement": confinement, "target": "multi-user.target"}
        else:
            scope = {"flag": " --user", "order": "", "confinement": "", "target": "default.target"}
        return UNIT.format(
            marker=self.marker,
            command=" ".join(_quote(word.replace("$", "$$")) for word in command),
            environment="\n".join(f"Environment={assignment}" for assignment in assignments),
            stop_seconds=STOP_SECONDS,
            **scope,
        )

    @property
    def _systemctl(self) -> list[str]:
        return ["systemctl"] if self.system else ["systemctl", "--user"]

    def enable(self) -> None:
        self._run_as_owner(*self._systemctl, "daemon-reload")
        self._run_as_owner(*self._systemctl, "enable", NAME)

    def disable(self) -> None:
        self._run_as_owner(*self._systemctl, "disable", NAME)

    def uninstall(self) -> str | None:
        complaint = super().uninstall()
        with suppress(InfinityError):
            self._run_as_owner(*self._systemctl, "daemon-reload")
        return complaint

    def start(self, *, may_ask_password: bool) -> None:
        self._run_as_owner(*self._systemctl, "start", NAME, may_ask_password=may_ask_password)

    def stop(self) -> None:
        self._run_as_owner(*self._systemctl, "stop", NAME)

    def state(self) -> tuple[str, int | None]:
        description = run(*self._systemctl, "show", "--property=ActiveState,SubState,MainPID", NAME)
        fields = dict(re.findall(r"^(\w+)=(.*)", description, re.MULTILINE))
        state = f"{fields.get('ActiveState')} ({fields.get('SubState')})"
        return state, int(fields.get("MainPID", 0)) or None

    def advice(self, user: str) -> str | None:
        if self.system:
            return None
        with suppress(InfinityError):
            if "Linger=yes" in run("loginctl", "show-user", user, "--property=Linger"):
                return None
        return f"It stops when you log out. To have it run from boot on: loginctl enable-linger {shlex.quote(user)}"


def _quote(word: str) -> str:
    """Write a word so that systemd reads it as plain text."""
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w/.:=-]+", word):
        return word
    escaped = word.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'
