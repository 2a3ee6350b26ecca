"""`running`: a program in a process group of its own that cannot outlive this process, with its output in bounds."""

import asyncio
import codecs
import os
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress

from infinity_daemon.workspace.access import MAX_OUTPUT_CHARACTERS

GRACE_SECONDS = 1
READ_BYTES = 2**20

# Standard input is a pipe that only we can write to, so it closes however we end. A watcher in the group waits for
# that. It is an orphan, so that a program which waits for all its children does not wait for it.
_WITH_WATCHER = """
(trap '' HUP INT TERM; exec 3<&0; { read -r _ <&3; kill -s KILL 0; } &) >/dev/null 2>&1
exec "$@" </dev/null
"""


class Output:
    """What has been printed and not yet taken. Only its start and its end are kept."""

    def __init__(self, pipe: int) -> None:
        self.waiting = asyncio.Event()
        self._pipe = pipe
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._kept, self._length = "", 0

    def collect(self) -> None:
        try:
            data = os.read(self._pipe, READ_BYTES)
        except BlockingIOError:
            return
        if not data:
            asyncio.get_running_loop().remove_reader(self._pipe)
        if text := self._decoder.decode(data, final=not data):
            self._length += len(text)
            self._kept += text
            if len(self._kept) > 2 * MAX_OUTPUT_CHARACTERS:
                self._kept = self._kept[:MAX_OUTPUT_CHARACTERS] + self._kept[-MAX_OUTPUT_CHARACTERS:]
            self.waiting.set()

    def take(self, most: int) -> str:
        kept, length, self._kept, self._length = self._kept, self._length, "", 0
        self.waiting.clear()
        if length <= most:
            return kept
        head = most // 4  # The end is where a failure is explained.
        return f"{kept[:head]}\n[{length - most} characters left out]\n{kept[head - most :]}"


@asynccontextmanager
async def running(
    program: Sequence[str], folder: str, descriptors: Sequence[int] = ()
) -> AsyncIterator[tuple["asyncio.Task[int]", Output]]:
    """Yields its exit status to come, and its output. On leaving, all that is left of its group is ended."""
    loop = asyncio.get_running_loop()
    with ExitStack() as ours:
        with ExitStack() as theirs:
            stdin, lifeline = os.pipe()
            theirs.callback(os.close, stdin)
            ours.callback(os.close, lifeline)
            pipe, stdout = os.pipe()
            theirs.callback(os.close, stdout)
            ours.callback(os.close, pipe)
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _WITH_WATCHER, "sh", *program),
                cwd=folder,
                stdin=stdin,
                stdout=stdout,
                stderr=stdout,
                pass_fds=descriptors,
                start_new_session=True,
            )
        output, exited = Output(pipe), asyncio.create_task(process.wait())
        os.set_blocking(pipe, False)
        loop.add_reader(pipe, output.collect)
        ours.callback(loop.remove_reader, pipe)
        try:
            yield exited, output
        finally:
            for number in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
                    os.killpg(process.pid, number)
                await asyncio.wait([exited], timeout=GRACE_SECONDS)
            output.collect()
