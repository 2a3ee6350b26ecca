"""The commands that run, describe and end the daemon."""

import time
from contextlib import suppress

import click

from infinity_daemon.client import Client, NotRunning
from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.commands import json_option
from infinity_daemon.frontends.cli.layout import fields
from infinity_daemon.frontends.cli.notices import mismatches
from infinity_daemon.frontends.cli.terminal import err, out, warning
from infinity_daemon.frontends.cli.words import count, duration, short_path
from infinity_daemon.paths import Paths

EXIT_SECONDS = 60


@click.command()
def serve() -> None:
    """Run the daemon in the foreground."""
    from infinity_daemon.daemon.process import serve as serve_forever

    serve_forever(Paths.find())


@click.command()
def worker() -> None:
    """Run sessions from the database of [store] url, in the foreground.

    Start any number, on any machines that have the same settings. A worker also takes callbacks, and has no socket.
    """
    from infinity_daemon.daemon.process import serve as serve_forever

    serve_forever(Paths.find(), as_worker=True)


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Print the daemon's state and where its files are."""
    found = Client().status()
    err.lines(mismatches(found))
    if as_json:
        out.json(found)
        return
    about = f" for {duration(time.time() - found['started'])}, pid {found['pid']}, version {found['version']}"
    processes = [f"{process['name']} (pid {process['pid']})" for process in found["processes"]] or ["none"]
    out.lines(
        fields(
            [
                ("Daemon", [("running", "green"), about]),
                ("Model", [found["default_model"] or "none"]),
                ("Keys", [", ".join(found["keys"]) or "none"]),
                ("At work", [count(found["running_threads"], "thread")]),
                *(("" if row else "Processes", [process]) for row, process in enumerate(processes)),
                ("Settings", [short_path(found["settings"])]),
                *([("Store", [f"{found['store']}, as the node {found['node']}"])] if found.get("node") else []),
                ("Data", [short_path(found["data"])]),
                ("Log", [short_path(found["log"])]),
                ("Socket", [short_path(found["socket"])]),
            ]
        )
    )
    out.lines(map(warning, found["warnings"]))


@click.command()
@json_option
def shutdown(as_json: bool) -> None:
    """Stop the daemon, and wait until it is gone.

    Unfinished work resumes when it next starts.
    """
    pid = None
    with suppress(NotRunning):
        pid = Client().shutdown()
        _await_exit(pid)
    if as_json:
        out.json({"pid": pid})
    else:
        err.line("The daemon has stopped." if pid else "The daemon is not running.")


def _await_exit(pid: int) -> None:
    import psutil

    deadline = time.monotonic() + EXIT_SECONDS
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.status() != psutil.STATUS_ZOMBIE:  # Its parent may be slow to collect it.
            if time.monotonic() > deadline:
                raise InfinityError(f"The daemon is still there after {EXIT_SECONDS} seconds. `kill -9 {pid}` is safe.")
            time.sleep(0.02)
