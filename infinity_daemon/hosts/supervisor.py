"""Runs every child process: in a group of its own, without provider keys, and never for longer than we run."""

import asyncio
import os
import re
import signal
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from subprocess import PIPE, Popen

from infinity_daemon.core.values import without_tokens
from infinity_daemon.errors import InfinityError
from infinity_daemon.models.known import SECRET_VARIABLES
from infinity_daemon.tools.function import call_without_blocking

STOP_SECONDS = 2
LOG_BYTES = 2**20
TAIL_BYTES = 1_500
LONGEST_LINE_BYTES = 48 * 2**20

# A small watcher stays in each group, reading a pipe that only we could write to. However we die, even by SIGKILL,
# that pipe closes and the watcher ends the group. It also keeps the group's id from being given to a stranger.
_LAUNCHER = """(
    trap '' INT TERM HUP; read -r _ </dev/fd/%d
    kill -s INT 0; sleep 1; kill -s TERM 0; sleep 1; kill -s KILL 0
) </dev/null >/dev/null 2>&1 &
exec "$@" """


class BootFailed(InfinityError):
    """A server did not start, or could not be reached."""


@cache
def _lifeline() -> int:
    return os.pipe()[0]


class _Lines(asyncio.Protocol):
    def __init__(self, take: Callable[[list[bytes]], None]) -> None:
        self._take, self.partial, self.closed = take, bytearray(), asyncio.Event()

    def itself(self) -> "_Lines":
        return self

    def data_received(self, data: bytes) -> None:
        self.partial += data
        if b"\n" in data or len(self.partial) > LONGEST_LINE_BYTES:
            end = self.partial.rfind(b"\n") + 1 or len(self.partial)
            lines = bytes(self.partial[:end]).removesuffix(b"\n").split(b"\n")
            del self.partial[:end]
            self._take(lines)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.partial:
            self.data_received(b"\n")
        self.closed.set()


class Child:
    """Both of its pipes are always drained. Lines that `on_line` does not take go to a capped log."""

    def __init__(self, name: str, process: "Popen[bytes]", log: str | None, secrets: Collection[str]) -> None:
        self.name, self.pid, self._process, self._log = name, process.pid, process, log
        self._secrets = [os.fsencode(secret) for secret in secrets if len(secret) >= 12]
        self._tail = b""
        self._outputs: list[_Lines] = []
        self._pipes: list[asyncio.BaseTransport] = []
        self._exit = asyncio.ensure_future(call_without_blocking(process.wait))

    async def connect(self, on_line: Callable[[bytes], bool]) -> None:
        loop, process = asyncio.get_running_loop(), self._process
        self._outputs = [_Lines(lambda lines: self._keep([x for x in lines if not on_line(x)])), _Lines(self._keep)]
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        self._pipes.append(self._input)
        for pipe, lines in zip((process.stdout, process.stderr), self._outputs, strict=True):
            self._pipes.append((await loop.connect_read_pipe(lines.itself, pipe))[0])

    def write(self, data: bytes, *, last: bool = False) -> None:
        """To its standard input, unless that is closed."""
        if not self._input.is_closing():
            self._input.write(data)
            if last:
                self._input.close()

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def last_words(self) -> str:
        tail = self._redact(self._tail + b"".join(lines.partial[-TAIL_BYTES:] for lines in self._outputs))
        text = tail[-TAIL_BYTES:].decode(errors="replace").strip()
        return text and f" Its output ends with:\n{text}"

    async def ending(self) -> str:
        """Wait until it has exited, and say how."""
        code = await asyncio.shield(self._exit)
        await self._gone_within(0.2)
        how = f"exited with status {code}" if code >= 0 else f"was ended by signal {-code}"
        return f"{self.name} {how}.{self.last_words()}"

    async def stop(self) -> None:
        try:
            for pipe in self._pipes[:1]:
                pipe.close()
            for polite in (signal.SIGINT, signal.SIGTERM):
                self._signal(polite)
                if await self._gone_within(STOP_SECONDS):
                    break
        finally:
            self._signal(signal.SIGKILL)
            for pipe in self._pipes:
                pipe.close()
            await asyncio.wait([self._exit], timeout=STOP_SECONDS)

    async def _gone_within(self, seconds: float) -> bool:
        """Once nothing holds its pipes, what ran behind `sh -c` or `npx` has gone too."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.shield(self._exit)
                for lines in self._outputs:
                    await lines.closed.wait()
            return True
        return False

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _redact(self, output: bytes) -> bytes:
        for secret in self._secrets:
            output = output.replace(secret, b"[secret]")
        return without_tokens(output)

    def _keep(self, lines: list[bytes]) -> None:
        output = self._redact(b"".join(line + b"\n" for line in lines)[-LOG_BYTES:])
        self._tail = (self._tail + output)[-TAIL_BYTES:]
        if output and self._log:
            with suppress(OSError), open(self._log, "ab") as file:
                file.write(output)
                if file.tell() > LOG_BYTES:
                    os.replace(self._log, f"{self._log}.1")


class Supervisor:
    def __init__(self, logs: str | None = None) -> None:
        self.logs = logs
        self.secret_variables: Collection[str] = ()
        """Kept from children, beside the variables of the known providers."""
        self.children: list[Child] = []

    def log_of(self, name: str) -> str | None:
        return self.logs and f"{self.logs}/{re.sub(r'[^A-Za-z0-9_-]+', '_', name).strip('_')[-80:]}.log"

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
        """Start a program. On leaving, its whole group gets SIGINT, then SIGTERM, then SIGKILL."""
        hidden = {*SECRET_VARIABLES, *self.secret_variables, "NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"}
        given = env or {}
        try:
            # Not the event loop's own way: uvloop copies our whole address space, and leaks the pipes to the watcher.
            process = Popen(
                ["/bin/sh", "-c", _LAUNCHER % _lifeline(), "sh", *command],
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=cwd,
                env={**{key: value for key, value in os.environ.items() if key not in hidden}, **given},
                pass_fds=[_lifeline()],
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise BootFailed(f"{name} could not be started: {error}") from None
        child = Child(name, process, self.log_of(name), [value for value in given.values() if value[:1] != "/"])
        self.children.append(child)
        try:
            await child.connect(on_line)
            yield child
        finally:
            try:
                await child.stop()
            finally:
                self.children.remove(child)
