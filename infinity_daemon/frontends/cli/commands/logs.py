"""`infinity logs`: prints a log file, and follows it across rotations."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import BinaryIO

import click

from infinity_daemon.errors import NotFound
from infinity_daemon.frontends.cli.terminal import stderr, stdout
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
    path = paths.log if server is None else _find_server_log(paths, server)
    with closing(RotatingLog(path)) as log:
        if not log.exists:
            stderr.line(f"Nothing has been logged yet in {path}.")
        unprinted = log.read_last_lines(lines)
        if not follow:
            _print(unprinted)
            return
        unprinted = _print_whole_lines(unprinted)
        for piece in log.follow():
            unprinted = _print_whole_lines(unprinted + piece)


def _print_whole_lines(data: bytes) -> bytes:
    """Print up to the last line end, and return what follows it."""
    whole_lines, line_end, unfinished_line = data.rpartition(b"\n")
    _print(whole_lines + line_end)
    return unfinished_line


def _print(data: bytes) -> None:
    text = data.decode(errors="replace")
    if text and not text.endswith("\n"):
        text += "\n"
    stdout.write(text)


class RotatingLog:
    """A reader of a log that is moved to `PATH.1`, and begun afresh, whenever it is full."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file = _open_if_there(path)

    @property
    def exists(self) -> bool:
        return self._file is not None or os.path.exists(f"{self._path}.1")

    def read_last_lines(self, limit: int) -> bytes:
        """Read all that has been logged, and return its last lines."""
        lines = deque[bytes](maxlen=limit)
        with suppress(FileNotFoundError), open(f"{self._path}.1", "rb") as older:
            lines.extend(older)
        if self._file:
            lines.extend(self._file)
        return b"".join(lines)

    def follow(self) -> Iterator[bytes]:
        """Yield what is written from now on. A file that has been rotated is read to its end before its successor."""
        while True:
            was_rotated = self._was_rotated()
            if self._file:
                yield self._file.read()
            if was_rotated:
                self.close()
                self._file = _open_if_there(self._path)
            else:
                time.sleep(POLL_SECONDS)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _was_rotated(self) -> bool:
        """Return whether the path now leads to another file, or the file has been emptied."""
        try:
            at_path = os.stat(self._path)
        except FileNotFoundError:
            return False
        if self._file is None:
            return True
        is_same_file = os.path.samestat(at_path, os.fstat(self._file.fileno()))
        return not is_same_file or at_path.st_size < self._file.tell()


def _open_if_there(path: str) -> BinaryIO | None:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        return None


def _find_server_log(paths: Paths, server: str) -> str:
    """Return the path of the one log whose name is `server`, or has that in it."""
    from infinity_daemon.processes.supervisor import Supervisor

    exact_path = Supervisor(paths.server_logs).log_of(server) or ""
    wanted = os.path.basename(exact_path).removesuffix(".log")
    files = os.listdir(paths.server_logs) if os.path.isdir(paths.server_logs) else []
    names = sorted({file.partition(".")[0] for file in files})
    if wanted in names:
        return exact_path
    matches = [name for name in names if wanted and wanted in name]
    if len(matches) == 1:
        return f"{paths.server_logs}/{matches[0]}.log"
    if matches:
        raise NotFound(f"Several servers fit {server[:100]}. Name one of: {', '.join(matches)}.")
    if names:
        raise NotFound(f"There is no log for {server[:100]}. Name one of: {', '.join(names)}.")
    raise NotFound(f"There is no log for {server[:100]}. No server has printed anything yet.")
