"""`ensure_daemon`: starts the daemon for a front end that needs it, unless it is running."""

import fcntl
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from infinity_daemon.client.api import Client
from infinity_daemon.client.types import DaemonStatus
from infinity_daemon.client.wire import Disconnected
from infinity_daemon.errors import InfinityError, Unavailable
from infinity_daemon.paths import SERVE_COMMAND, Paths

START_SECONDS = 60
POLL_SECONDS = 0.02
QUOTED_LOG_LINES = 20


class RunningDaemon(NamedTuple):
    status: DaemonStatus
    was_spawned: bool = False
    """True if this process has just started it in the background, with no service to look after it."""


def ensure_daemon(paths: Paths) -> RunningDaemon:
    """Return once the daemon answers. It is started through its service if one is installed."""
    client = Client(paths.socket)
    status = _status_if_running(client)
    if status:
        return RunningDaemon(status)

    from infinity_daemon.client.service.control import installed_service, start_service

    os.makedirs(paths.runtime, mode=0o700, exist_ok=True)
    os.makedirs(paths.logs, mode=0o700, exist_ok=True)
    # Of several commands at once, the first starts the daemon and the others wait.
    with _locked(paths.logs):
        status = _status_if_running(client)
        if status:
            return RunningDaemon(status)
        service = installed_service(paths)
        if service:
            start_service(service, may_ask_password=False)
            return RunningDaemon(client.status())
        return RunningDaemon(_spawn_and_wait(paths, client), was_spawned=True)


def _status_if_running(client: Client) -> DaemonStatus | None:
    try:
        return client.status()
    except (Unavailable, Disconnected):
        return None


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _spawn_and_wait(paths: Paths, client: Client) -> DaemonStatus:
    deadline = time.monotonic() + START_SECONDS
    process = _DaemonProcess(paths)
    while True:
        status = _status_if_running(client)
        if status:
            return status
        if time.monotonic() > deadline:
            raise InfinityError(f"The daemon has not answered in {START_SECONDS} seconds. See {paths.log}.")
        reason = process.exit_reason()
        if reason is not None:
            if "already running" not in reason:
                raise InfinityError(f"The daemon did not start. {reason}")
            process = _DaemonProcess(paths)  # Another holds the lock, on its way up or on its way down.
        time.sleep(POLL_SECONDS)


class _DaemonProcess:
    """A new `infinity serve` that outlives this process, with its output appended to the log."""

    def __init__(self, paths: Paths) -> None:
        environment = dict(os.environ)
        if environment.get("INFINITY_HOME"):
            environment["INFINITY_HOME"] = paths.config  # Ours may be relative.
        self._log_path = paths.log
        with open(paths.log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
            self._log_offset = log.tell()
            self._process = subprocess.Popen(
                SERVE_COMMAND,
                cwd="/",
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def exit_reason(self) -> str | None:
        """Return why it has exited, from what it has logged, or None while it runs."""
        exit_code = self._process.poll()
        if exit_code is None:
            return None
        with open(self._log_path, "rb") as log:
            log.seek(self._log_offset)
            output = log.read().decode(errors="replace")
        # `serve` ends with one message of its own, unless it has crashed.
        _, has_message, message = f"\n{output}".rpartition("\nerror: ")
        if has_message:
            return message.strip()
        last_lines = output.strip().split("\n")[-QUOTED_LOG_LINES:]
        return "\n".join(last_lines) or f"It exited with code {exit_code}."
