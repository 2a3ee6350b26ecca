"""The systemd unit, and systemctl."""

import os
import re
import shlex
from contextlib import suppress

from infinity_daemon.errors import InfinityError
from infinity_daemon.service.base import STOP_SECONDS, Launch, Service, run

NAME = "infinity.service"
UNIT = """\
# {note}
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


class Systemd(Service):
    manager = "systemd"
    system_folder = "/etc/systemd/system"

    @property
    def file(self) -> str:
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return f"{self.system_folder if self.system else f'{config}/systemd/user'}/{NAME}"

    def render(self, launch: Launch) -> str:
        command = list(launch.command)
        if re.search(r"""["'\\$]""", command[0]):  # systemd refuses or expands these in a program's own path.
            command = ["/bin/sh", "-c", 'exec "$@"', "sh", *command]
        writable = " ".join(_quote(f"-{folder}") for folder in dict.fromkeys(self.paths))
        return UNIT.format(
            note=self.note,
            flag="" if self.system else " --user",
            order="Wants=network-online.target\nAfter=network-online.target\n" * self.system,
            command=" ".join(_quote(word.replace("$", "$$")) for word in command),
            environment="\n".join(f"Environment={_quote(f'{n}={value}')}" for n, value in launch.environment.items()),
            stop_seconds=STOP_SECONDS,
            confinement=SYSTEM_ONLY.format(user=launch.user, writable=writable) * self.system,
            target="multi-user.target" if self.system else "default.target",
        )

    @property
    def _systemctl(self) -> list[str]:
        return ["systemctl"] if self.system else ["systemctl", "--user"]

    def enable(self) -> None:
        self._change(*self._systemctl, "daemon-reload")
        self._change(*self._systemctl, "enable", NAME)

    def disable(self) -> None:
        self._change(*self._systemctl, "disable", NAME)

    def uninstall(self) -> str | None:
        complaint = super().uninstall()
        with suppress(InfinityError):
            self._change(*self._systemctl, "daemon-reload")
        return complaint

    def start(self, *, ask: bool) -> None:
        self._change(*self._systemctl, "start", NAME, ask=ask)

    def stop(self) -> None:
        self._change(*self._systemctl, "stop", NAME)

    def state(self) -> tuple[str, int | None]:
        shown = run(*self._systemctl, "show", "--property=ActiveState,SubState,MainPID", NAME)
        found = dict(re.findall(r"^(\w+)=(.*)", shown, re.MULTILINE))
        return f"{found.get('ActiveState')} ({found.get('SubState')})", int(found.get("MainPID", 0)) or None

    def advice(self, user: str) -> str | None:
        with suppress(InfinityError):
            if self.system or "Linger=yes" in run("loginctl", "show-user", user, "--property=Linger"):
                return None
        return f"It stops when you log out. To have it run from boot on: loginctl enable-linger {shlex.quote(user)}"


def _quote(word: str) -> str:
    word = word.replace("%", "%%")
    return word if re.fullmatch(r"[\w/.:=-]+", word) else '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'
