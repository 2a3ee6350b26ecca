"""`Supervisor`: runs each child process in a group of its own, without our keys, and never for longer than we run."""

import asyncio
import os
import re
import signal
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from subprocess import PIPE, Popen
from typing import BinaryIO

from infinity_daemon.errors import InfinityError
from infinity_daemon.models.known import SECRET_VARIABLES
from infinity_daemon.processes.groups import signal_group, start_group
from infinity_daemon.processes.output import LineReader, OutputLog
from infinity_daemon.processes.pipes import PipeReader, PipeWriter
from infinity_daemon.tools.function import call_without_blocking

STOP_SECONDS = 2
POLITE_SIGNALS = (signal.SIGINT, signal.SIGTERM)
LAST_OUTPUT_SECONDS = 0.2
SERVICE_MANAGER_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
"""With these, a child could speak to systemd in the daemon's name."""


class BootFailed(InfinityError):
    """A server did not start, or could not be reached."""


class Child:
    """A running process, with its group. Both of its output pipes are always drained."""

    def __init__(
        self,
        name: str,
        process: "Popen[bytes]",
        stdin: BinaryIO,
        output_log: OutputLog,
        on_line: Callable[[bytes], bool],
    ) -> None:
        """`on_line` gets each line of standard output, and returns False to have it logged."""

        def on_stdout(lines: list[bytes]) -> None:
            output_log.add([line for line in lines if not on_line(line)])

        self.name = name
        self.pid = process.pid
        self._process = process
        self._output_log = output_log
        self._stdin = PipeWriter(stdin)
        self._readers = [LineReader(on_stdout), LineReader(output_log.add)]
        self._output_pipes = list(map(PipeReader, (process.stdout, process.stderr), self._readers))
        self._exit = asyncio.ensure_future(call_without_blocking(process.wait))

    def write(self, data: bytes, *, last: bool = False) -> None:
        """Write to its standard input, unless that is closed. With `last`, close it afterwards."""
        self._stdin.write(data, last=last)

    @property
    def status(self) -> int | None:
        """Its exit status, or None while it runs."""
        return self._process.returncode

    def last_words(self) -> str:
        """Return the end of its output as a sentence to append to an error, or "" if it has printed nothing."""
        tail = self._output_log.tail([reader.unfinished_line for reader in self._readers])
        if not tail:
            return ""
        return f" Its output ends with:\n{tail}"

    async def ending(self) -> str:
        """Wait until it has exited, and return a sentence on how."""
        status = await asyncio.shield(self._exit)
        await self._is_gone_within(LAST_OUTPUT_SECONDS)
        if status < 0:
            return f"{self.name} was ended by signal {-status}.{self.last_words()}"
        return f"{self.name} exited with status {status}.{self.last_words()}"

    async def stop(self) -> None:
        """Close its input, and send its group SIGINT, then SIGTERM, then SIGKILL."""
        try:
            self._stdin.write(b"", last=True)
            for polite_signal in POLITE_SIGNALS:
                signal_group(self._process, polite_signal)
                if await self._is_gone_within(STOP_SECONDS):
                    break
        finally:
            signal_group(self._process, signal.SIGKILL)
            self._stdin.close()
            for pipe in self._output_pipes:
                pipe.close()
            await asyncio.wait([self._exit], timeout=STOP_SECONDS)

    async def _is_gone_within(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await asyncio.shield(self._exit)
                # Once nothing holds its pipes, what ran behind `sh -c` or `npx` has gone too.
                for reader in self._readers:
                    await reader.closed.wait()
        except TimeoutError:
            return False
        return True


class Supervisor:
    """Starts child processes, and lists those that are running. `logs` is a folder for their output."""

    def __init__(self, logs: str | None = None) -> None:
        self.logs = logs
        self.secret_variables: Collection[str] = ()
        """The variables that children do not get, beside those of the known providers."""
        self.children: list[Child] = []

    def hide(self, variables: Iterable[str]) -> None:
        """Keep these from all later children. A variable that was a secret stays one, whatever a file says later."""
        self.secret_variables = {*self.secret_variables, *variables}

    def child_environment(self) -> dict[str, str]:
        """Return this process's environment, less what no child may inherit."""
        hidden = {*SECRET_VARIABLES, *self.secret_variables, *SERVICE_MANAGER_VARIABLES}
        return {variable: value for variable, value in os.environ.items() if variable not in hidden}

    def log_of(self, name: str) -> str | None:
        """Return the path of the log of the child with this name, if logs are kept."""
        if not self.logs:
            return None
        file_name = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_")[-80:]
        return f"{self.logs}/{file_name}.log"

    @asynccontextmanager
    async def run(
        self,
        name: str,
        command: Sequence[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        on_line: Callable[[bytes], bool] = lambda _: False,
    ) -> AsyncIterator[Child]:
        """Start a program, and stop its whole group on leaving. Raises BootFailed if it cannot be started."""
        given = env or {}
        try:
            process, stdin = _start_with_pipes(command, cwd or ".", {**self.child_environment(), **given})
        except (OSError, ValueError) as error:
            raise BootFailed(f"{name} could not be started: {error}") from None
        # Any value that the user gave this child may be a secret, unless it is a path.
        secrets = [value for value in given.values() if not value.startswith("/")]
        child = Child(name, process, stdin, OutputLog(self.log_of(name), secrets), on_line)
        self.children.append(child)
        try:
            yield child
        finally:
            try:
                await child.stop()
            finally:
                self.children.remove(child)


def _start_with_pipes(
    command: Sequence[str], folder: str, environment: Mapping[str, str]
) -> tuple["Popen[bytes]", BinaryIO]:
    """Start a server, and return it with our end of its standard input."""
    reading_end, writing_end = os.pipe()
    try:
        process = start_group(
            command,
            folder=folder,
            environment=environment,
            stdin=reading_end,
            stdout=PIPE,
            stderr=PIPE,
            polite_signals=POLITE_SIGNALS,
        )
    except BaseException:
        os.close(writing_end)
        raise
    finally:
        os.close(reading_end)
    return process, open(writing_end, "wb", buffering=0)
