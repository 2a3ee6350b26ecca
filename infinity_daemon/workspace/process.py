"""`running`: a program in a process group of its own, which cannot outlive this process."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress

import psutil

from infinity_daemon.workspace.output import Output

SETTLE_SECONDS = 0.2
GRACE_SECONDS = 1
POLL_SECONDS = 0.02

# Standard input is a pipe that only we can write to, so it closes however we end. A watcher in the group waits for
# that. It is an orphan, so that a program which waits for all its children does not wait for it.
_START_WITH_WATCHER = """
(trap '' HUP INT TERM; exec 3<&0; { read -r _ <&3; kill -s KILL 0; } &) >/dev/null 2>&1
exec "$@" </dev/null
"""


class ProcessGroup:
    """A running program, with all that it has started."""

    def __init__(self, leader: asyncio.subprocess.Process, output: Output) -> None:
        self.output = output
        self.exit_status = asyncio.create_task(leader.wait())
        self.leftovers: list[str] = []
        """The command lines of the processes that outlived the program, and were ended by `end`."""
        self._group_id = leader.pid

    async def end(self) -> None:
        """End every process of the group, first with SIGTERM and then with SIGKILL."""
        try:
            if self.exit_status.done():
                # What is about to exit anyway, such as the `tee` of `> >(tee log)`, is not worth a report.
                self.leftovers = await self._wait_until_empty(SETTLE_SECONDS)
                if not self.leftovers:
                    return
            self._send(signal.SIGTERM)
            await self._wait_until_empty(GRACE_SECONDS)
        finally:
            self._send(signal.SIGKILL)  # This also ends the watcher.
        await asyncio.wait([self.exit_status], timeout=GRACE_SECONDS)
        await self._wait_until_empty(GRACE_SECONDS)

    def _send(self, signal_number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
            os.killpg(self._group_id, signal_number)

    async def _wait_until_empty(self, seconds: float) -> list[str]:
        """Wait for the group's processes to exit. Return the command lines of those that have not in time."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        while True:
            command_lines = self._command_lines()
            if not command_lines or clock() >= deadline:
                return command_lines
            await asyncio.sleep(POLL_SECONDS)

    def _command_lines(self) -> list[str]:
        command_lines = []
        for process in self._members():
            with suppress(psutil.Error):
                words = process.cmdline()
                if process.status() != psutil.STATUS_ZOMBIE and _START_WITH_WATCHER not in words:
                    command_lines.append(" ".join(words) or process.name())
        return command_lines

    def _members(self) -> list[psutil.Process]:
        members: list[psutil.Process] = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) != self._group_id:
                    continue
                process = psutil.Process(pid)
                if process.name() == "bwrap":
                    # All in a sandbox ends with its first process, also what has left the group.
                    members += process.children(recursive=True)
                else:
                    members.append(process)
        return list(dict.fromkeys(members))


@asynccontextmanager
async def running(
    program: Sequence[str],
    folder: str,
    environment: Mapping[str, str],
    descriptors: Sequence[int] = (),
) -> AsyncIterator[ProcessGroup]:
    """Start a program with no input and no terminal. On leaving, all that is left of its group is ended."""
    loop = asyncio.get_running_loop()
    with ExitStack() as our_ends:
        with ExitStack() as child_ends:
            child_input, lifeline = os.pipe()
            child_ends.callback(os.close, child_input)
            our_ends.callback(os.close, lifeline)
            output_pipe, child_output = os.pipe()
            child_ends.callback(os.close, child_output)
            our_ends.callback(os.close, output_pipe)
            leader = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _START_WITH_WATCHER, "sh", *program),
                cwd=folder,
                env=environment,
                stdin=child_input,
                stdout=child_output,
                stderr=child_output,
                pass_fds=descriptors,
                start_new_session=True,
            )
        group = ProcessGroup(leader, Output(output_pipe))
        os.set_blocking(output_pipe, False)
        loop.add_reader(output_pipe, group.output.collect)
        our_ends.callback(loop.remove_reader, output_pipe)
        try:
            yield group
        finally:
            await group.end()
            group.output.collect()
