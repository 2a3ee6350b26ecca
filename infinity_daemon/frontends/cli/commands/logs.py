"""`infinity logs`."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import BinaryIO

import click

from infinity_daemon.errors import NotFound
from infinity_daemon.frontends.cli.terminal import err, out
from infinity_daemon.paths import Paths

POLL_SECONDS = 0.1


@click.command()
@click.argument("server", required=False)
@click.option("--follow", "-f", is_flag=True, help="Keep printing new lines.")
@click.option("--lines", "-n", type=click.IntRange(0, 10**9), default=200, help="How many of the last lines (200).")
def logs(server: str | None, follow: bool, lines: int) -> None:
    """Print the daemon's log, or what a tool server has printed.

    SERVER is its name in rap.json, or a part of the name that fits only one.
    """
    paths = Paths.find()
    path = paths.log if server is None else _server_log(paths, server)
    with ExitStack() as files:
        newer, older = _open(path, files), _open(f"{path}.1", files)
        if not (newer or older):
            err.line(f"Nothing has been logged yet in {path}.")
        last = deque((line for file in (older, newer) if file for line in file), lines)
        unfinished = last.pop() if follow and last and not last[-1].endswith(b"\n") else b""
        _print(last)
        for piece in _appended(path, newer, files) if follow else ():
            *whole, unfinished = (unfinished + piece).split(b"\n")
            _print(line + b"\n" for line in whole)


def _print(lines: Iterable[bytes]) -> None:
    if text := b"".join(lines).decode(errors="replace"):
        out.write(text if text.endswith("\n") else f"{text}\n")


def _open(path: str, files: ExitStack) -> BinaryIO | None:
    with suppress(FileNotFoundError):
        return files.enter_context(open(path, "rb"))
    return None


def _appended(path: str, file: BinaryIO | None, files: ExitStack) -> Iterator[bytes]:
    """What is written from now on. A file that has been rotated is read to its end before its successor."""
    while True:
        replaced = False
        with suppress(FileNotFoundError):
            found = os.stat(path)
            replaced = not file or not os.path.samestat(found, os.fstat(file.fileno())) or found.st_size < file.tell()
        if file:
            yield file.read()
        if replaced:
            files.close()
            file = _open(path, files)
        else:
            time.sleep(POLL_SECONDS)


def _server_log(paths: Paths, server: str) -> str:
    from infinity_daemon.processes.supervisor import Supervisor

    wanted = os.path.basename(Supervisor(paths.server_logs).log_of(server) or "").removesuffix(".log")
    files = os.listdir(paths.server_logs) if os.path.isdir(paths.server_logs) else []
    names = sorted({file.partition(".")[0] for file in files})
    found = [wanted] if wanted in names else [name for name in names if wanted and wanted in name]
    if len(found) != 1:
        choice = f"Name one of: {', '.join(found or names)}." if names else "No server has printed anything yet."
        raise NotFound(f"{'Several servers fit' if found else 'There is no log for'} {server[:100]}. {choice}")
    return f"{paths.server_logs}/{found[0]}.log"
