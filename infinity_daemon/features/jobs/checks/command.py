"""`output_of`: runs a check's command, within bounds of time and size, and leaves nothing of it running."""

import asyncio
import os
import signal
from collections.abc import Mapping
from contextlib import AsyncExitStack, closing
from subprocess import PIPE, Popen

from infinity_daemon.features.jobs.checks.observation import CheckFailed
from infinity_daemon.processes.groups import signal_group, start_group
from infinity_daemon.processes.output import OutputLog
from infinity_daemon.processes.pipes import PipeReader
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace.programs import shell_command

COMMAND_SECONDS = 60
MAX_OUTPUT_BYTES = 10 * 2**20
LAST_OUTPUT_SECONDS = 1
GRACE_SECONDS = 1
NOTHING_FOUND = 1
"""The exit code of grep, pgrep and their like when they have found nothing."""


class _Pipe(asyncio.Protocol):
    """Reads a pipe without pause, and keeps the end of what has come."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.data = bytearray()
        self.overflowed: asyncio.Future[None] = loop.create_future()
        self.closed: asyncio.Future[None] = loop.create_future()

    def data_received(self, data: bytes) -> None:
        self.data += data
        if len(self.data) > MAX_OUTPUT_BYTES:
            del self.data[:-MAX_OUTPUT_BYTES]
            if not self.overflowed.done():
                self.overflowed.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)


async def output_of(command: str, folder: str, environment: Mapping[str, str]) -> bytes:
    """Return what a shell command prints on its standard output. It gets no input. Raises CheckFailed."""
    stdout = _Pipe()
    stderr = _Pipe()
    status = await _run(_start(command, folder, environment), stdout, stderr)
    if stdout.overflowed.done():
        raise CheckFailed(
            f"Its command prints over {MAX_OUTPUT_BYTES // 2**20} MiB. Narrow that, as with grep or tail."
        )
    if status == 0 or (status == NOTHING_FOUND and not stdout.data and not stderr.data):
        return bytes(stdout.data)

    # Some programs, such as test runners, say what is wrong on their standard output.
    last_words = _last_words(stderr.data or stdout.data)
    if status is None:
        raise CheckFailed(f"Its command takes over {COMMAND_SECONDS:g} seconds.{last_words}")
    if status < 0:
        raise CheckFailed(f"Its command was ended by signal {-status}.{last_words}")
    if not await call_without_blocking(os.path.isdir, folder):
        raise CheckFailed(f"Its folder {folder} does not exist.")
    raise CheckFailed(f"Its command ended with exit code {status}.{last_words}")


def _start(command: str, folder: str, environment: Mapping[str, str]) -> "Popen[bytes]":
    try:
        return start_group(
            shell_command(command),
            folder=folder,
            environment=environment,
            stdout=PIPE,
            stderr=PIPE,
            polite_signals=[signal.SIGTERM],
        )
    except (OSError, ValueError) as error:
        raise CheckFailed(f"Its command cannot be started: {error}.") from None


async def _run(leader: "Popen[bytes]", stdout: _Pipe, stderr: _Pipe) -> int | None:
    """Read a command's output and end its group. Return its exit status, or None if it has met a limit."""
    exited = asyncio.ensure_future(call_without_blocking(leader.wait))
    async with AsyncExitStack() as exits:
        exits.callback(signal_group, leader, signal.SIGKILL)
        exits.enter_context(closing(PipeReader(leader.stdout, stdout)))
        exits.enter_context(closing(PipeReader(leader.stderr, stderr)))
        exits.push_async_callback(_ask_to_end, leader, exited)
        await asyncio.wait([exited, stdout.overflowed], timeout=COMMAND_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not exited.done():
            return None
        # What it has left in the background may hold the pipes open for ever.
        await asyncio.wait([stdout.closed, stderr.closed], timeout=LAST_OUTPUT_SECONDS)
        return int(exited.result())


async def _ask_to_end(leader: "Popen[bytes]", exited: "asyncio.Future[int]") -> None:
    """Give a group the chance to remove its lock files."""
    signal_group(leader, signal.SIGTERM)
    await asyncio.wait([exited], timeout=GRACE_SECONDS)


def _last_words(output: bytearray) -> str:
    tail = OutputLog(path=None, secrets=()).tail([output])
    if not tail:
        return ""
    return f" Its output ends with:\n{tail}"
