"""The commands that run, describe and end the daemon."""

import gc
import time
from contextlib import suppress

import click

from infinity_daemon.client import Client, NotRunning
from infinity_daemon.client.mismatches import mismatches
from infinity_daemon.client.types import DaemonStatus
from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.commands.options import json_option
from infinity_daemon.frontends.cli.layout import Field, field_lines, tall_field
from infinity_daemon.frontends.cli.terminal import stderr, stdout, warn, warning_line
from infinity_daemon.frontends.wording import count, duration, short_path
from infinity_daemon.paths import Paths

EXIT_SECONDS = 60
POLL_SECONDS = 0.02


preload_option = click.option(
    "--preload", is_flag=True, help="Load the default model's SDK at once, so that no request waits for it."
)


@click.command()
@preload_option
def serve(preload: bool) -> None:
    """Run the daemon in the foreground."""
    _run_daemon(as_worker=False, preloads=preload)


@click.command()
@preload_option
def worker(preload: bool) -> None:
    """Run sessions from the database of [store] url, in the foreground.

    Start any number, on any machines that have the same settings. A worker also takes callbacks, and has no socket.
    """
    _run_daemon(as_worker=True, preloads=preload)


def _run_daemon(*, as_worker: bool, preloads: bool) -> None:
    gc.disable()  # Imports make many objects and little garbage, so searching them is a tenth of their time wasted.
    from infinity_daemon.daemon import process

    gc.freeze()
    gc.enable()
    process.serve(Paths.find(), as_worker=as_worker, preloads=preloads)


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Print the daemon's state and where its files are."""
    daemon = Client().status()
    warn(*mismatches(daemon))
    if as_json:
        stdout.json(daemon)
    else:
        stdout.lines(field_lines(_status_fields(daemon)))
        stdout.lines(map(warning_line, daemon["warnings"]))


def _status_fields(daemon: DaemonStatus) -> list[Field]:
    uptime = duration(time.time() - daemon["started"])
    processes = [[f"{process['name']} (pid {process['pid']})"] for process in daemon["processes"]]
    fields: list[Field] = [
        ("Daemon", [("running", "green"), f" for {uptime}, pid {daemon['pid']}, version {daemon['version']}"]),
        ("Model", [daemon["default_model"] or "none"]),
        ("Keys", [", ".join(daemon["keys"]) or "none"]),
        ("At work", [count(daemon["running_threads"], "thread")]),
        *tall_field("Processes", processes or [["none"]]),
        ("Settings", [short_path(daemon["settings"])]),
    ]
    if daemon["node"]:
        fields.append(("Store", [f"{daemon['store']}, as the node {daemon['node']}"]))
    fields += [
        ("Data", [short_path(daemon["data"])]),
        ("Log", [short_path(daemon["log"])]),
        ("Socket", [short_path(daemon["socket"])]),
    ]
    return fields


@click.command()
@json_option
def shutdown(as_json: bool) -> None:
    """Stop the daemon, and wait until it is gone.

    Unfinished work resumes when it next starts.
    """
    pid = None
    with suppress(NotRunning):
        pid = Client().shutdown()
        _wait_for_exit(pid)
    if as_json:
        stdout.json({"pid": pid})
    elif pid:
        stderr.line("The daemon has stopped.")
    else:
        stderr.line("The daemon is not running.")


def _wait_for_exit(pid: int) -> None:
    import psutil

    deadline = time.monotonic() + EXIT_SECONDS
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.status() != psutil.STATUS_ZOMBIE:  # Its parent may be slow to collect it.
            if time.monotonic() > deadline:
                raise InfinityError(f"The daemon is still there after {EXIT_SECONDS} seconds. `kill -9 {pid}` is safe.")
            time.sleep(POLL_SECONDS)
