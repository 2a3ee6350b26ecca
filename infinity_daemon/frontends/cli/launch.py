"""Starts the daemon in the background for a command that needs it. Start at `started_client`."""

import fcntl
import os
import subprocess
import time

from infinity_daemon.client import Client, Disconnected
from infinity_daemon.client.types import DaemonStatus
from infinity_daemon.errors import InfinityError, Unavailable
from infinity_daemon.frontends.cli.notices import mismatches
from infinity_daemon.frontends.cli.terminal import err
from infinity_daemon.paths import SERVE_COMMAND, Paths

START_SECONDS = 60
POLL_SECONDS = 0.02
REASON_LINES = 20


def started_client() -> Client:
    paths = Paths.find()
    client = Client(paths.socket)
    err.lines(mismatches(_status(client) or _start(paths, client)))
    return client


def _status(client: Client) -> DaemonStatus | None:
    try:
        return client.status()
    except (Unavailable, Disconnected):
        return None


def _start(paths: Paths, client: Client) -> DaemonStatus:
    from infinity_daemon.frontends.service.control import start_installed

    os.makedirs(paths.runtime, mode=0o700, exist_ok=True)
    os.makedirs(paths.logs, mode=0o700, exist_ok=True)
    folder = os.open(paths.logs, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # Of several commands at once, the first starts it and the others wait.
        return _status(client) or (client.status() if start_installed(paths) else _start_alone(paths, client))
    finally:
        os.close(folder)


def _start_alone(paths: Paths, client: Client) -> DaemonStatus:
    deadline = time.monotonic() + START_SECONDS
    daemon, log_start = _spawn(paths)
    while (status := _status(client)) is None:
        if time.monotonic() > deadline:
            raise InfinityError(f"The daemon has not answered in {START_SECONDS} seconds. See {paths.log}.")
        if daemon.poll() is not None:
            reason = _log_since(paths, log_start) or f"It exited with code {daemon.returncode}."
            if "already running" not in reason:
                raise InfinityError(f"The daemon did not start. {reason}")
            daemon, log_start = _spawn(paths)  # Another holds the lock, on its way up or on its way down.
        time.sleep(POLL_SECONDS)
    if err.is_terminal:
        err.line(("Started the daemon. `infinity shutdown` stops it.", "dim"))
    return status


def _spawn(paths: Paths) -> tuple[subprocess.Popen[bytes], int]:
    """Also returns where its output starts in the log."""
    home = {"INFINITY_HOME": paths.config} if os.environ.get("INFINITY_HOME") else {}  # Ours may be relative.
    with open(paths.log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
        start = log.tell()
        daemon = subprocess.Popen(
            SERVE_COMMAND,
            cwd="/",
            env=os.environ | home,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    return daemon, start


def _log_since(paths: Paths, start: int) -> str:
    with open(paths.log, "rb") as log:
        log.seek(start)
        text = f"\n{log.read().decode(errors='replace')}"
    # `serve` ends with one message of its own, unless it has crashed.
    _, found, message = text.rpartition("\nerror: ")
    return message.strip() if found else "\n".join(text.strip().split("\n")[-REASON_LINES:])
