"""`running`: a command's process group, from its start until nothing of it is left."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from subprocess import Popen

import psutil

from infinity_daemon.core.values import clean, clip
from infinity_daemon.processes.groups import is_watchdog, signal_group, start_group
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.workspace.output import Output

SETTLE_SECONDS = 0.2
GRACE_SECONDS = 1
POLL_SECONDS = 0.02
MAX_LEFTOVERS_NAMED = 5


class ProcessGroup:
    """A running program, with all that it has started."""

    def __init__(self, leader: "Popen[bytes]", output: Output, notes: list[str]) -> None:
        self.output = output
        self.exit_status: asyncio.Task[int] = asyncio.create_task(call_without_blocking(leader.wait))
        self.notes = notes
        """Lines for the result, on what had to be done when the program ended."""
        self._leader = leader

    async def end(self) -> None:
        """End every process of the group, first with SIGTERM and then with SIGKILL."""
        try:
            if self.exit_status.done():
                # What is about to exit anyway, such as the `tee` of `> >(tee log)`, is not worth a report.
                leftovers = await self._wait_until_empty(SETTLE_SECONDS)
                if not leftovers:
                    return
                self.notes.append(_describe_leftovers(leftovers))
            signal_group(self._leader, signal.SIGTERM)
            await self._wait_until_empty(GRACE_SECONDS)
        finally:
            signal_group(self._leader, signal.SIGKILL)
        await asyncio.wait([self.exit_status], timeout=GRACE_SECONDS)
        await self._wait_until_empty(GRACE_SECONDS)

    async def _wait_until_empty(self, seconds: float) -> list[str]:
        """Wait for the group's processes to exit. Return the command lines of those that have not in time."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        while True:
            command_lines: list[str] = await call_without_blocking(self._command_lines)
            if not command_lines or clock() >= deadline:
                return command_lines
            await asyncio.sleep(POLL_SECONDS)

    def _command_lines(self) -> list[str]:
        command_lines = []
        for process in self._members():
            with suppress(psutil.Error):
                words = process.cmdline()
                if process.status() != psutil.STATUS_ZOMBIE and not is_watchdog(words):
                    command_lines.append(" ".join(words) or process.name())
        return command_lines

    def _members(self) -> list[psutil.Process]:
        members: list[psutil.Process] = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) != self._leader.pid:
                    continue
                process = psutil.Process(pid)
                if process.name() == "bwrap":
                    # All in a sandbox ends with its first process, also what has left the group.
                    members += process.children(recursive=True)
                else:
                    members.append(process)
        return list(dict.fromkeys(members))


def _describe_leftovers(command_lines: list[str]) -> str:
    names = [f"`{clip(clean(line), 200)}`" for line in command_lines[:MAX_LEFTOVERS_NAMED]]
    if len(command_lines) > MAX_LEFTOVERS_NAMED:
        names.append(f"{len(command_lines) - MAX_LEFTOVERS_NAMED} more")
    return (
        f"[Still running in the background, and so ended with the command: {', '.join(names)}. "
        "To keep a program running, give it a call of its own, without & or nohup.]"
    )


@asynccontextmanager
async def running(
    program: Sequence[str], folder: str, environment: Mapping[str, str], descriptors: Sequence[int], notes: list[str]
) -> AsyncIterator[ProcessGroup]:
    """Start a program with no input and no terminal. On leaving, all that is left of its group is ended."""
    output_pipe, childs_end = os.pipe()
    with Output(output_pipe) as output:
        try:
            leader = start_group(
                program,
                folder=folder,
                environment=environment,
                stdout=childs_end,
                stderr=childs_end,
                descriptors=descriptors,
                polite_signals=[signal.SIGTERM],
            )
        finally:
            os.close(childs_end)
        group = ProcessGroup(leader, output, notes)
        try:
            yield group
        finally:
            await group.end()
