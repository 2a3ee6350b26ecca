"""Runs every child process: in a group of its own, without provider keys, and never for longer than we run."""

import asyncio
import os
import re
import signal
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache

from infinity_daemon.errors import InfinityError
from infinity_daemon.models.known import SECRET_VARIABLES

STOP_SECONDS = 2
LOG_BYTES = 2**20
TAIL_BYTES = 1_500
LONGEST_LINE_BYTES = 48 * 2**20
_CALLBACK_TOKEN = re.compile(rb"(call_[0-9a-f]{16}\\?/)[0-9a-f]{32}")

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


class Child(asyncio.SubprocessProtocol):
    """Both of its pipes are always drained. Lines that `on_line` does not take go to a capped log."""

    def __init__(self, name: str, log: str | None, secrets: Collection[str], on_line: Callable[[bytes], bool]) -> None:
        self.name, self._log, self._on_line = name, log, on_line
        self._secrets = [os.fsencode(secret) for secret in secrets if len(secret) >= 12]
        self._partial = {1: bytearray(), 2: bytearray()}
        self._tail = b""
        self.exited, self.silent = asyncio.Event(), asyncio.Event()
        self.transport: asyncio.SubprocessTransport

    @property
    def pid(self) -> int:
        return self.transport.get_pid()

    def write(self, data: bytes) -> None:
        pipe: asyncio.WriteTransport = self.transport.get_pipe_transport(0)  # type: ignore[assignment]
        pipe.write(data)

    def last_words(self) -> str:
        tail = self._redact(self._tail + b"".join(part[-TAIL_BYTES:] for part in self._partial.values()))
        return (
            f" Its output ends with:\n{text}" if (text := tail[-TAIL_BYTES:].decode(errors="replace").strip()) else ""
        )

    async def ending(self) -> str:
        """Wait until it has exited, and say how."""
        await self.exited.wait()
        await _within(self.silent, 0.2)
        code = self.transport.get_returncode() or 0
        return f"{self.name} {f'exited with status {code}' if code >= 0 else f'got signal {-code}'}.{self.last_words()}"

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        partial = self._partial[fd]
        partial += data
        if b"\n" in data or len(partial) > LONGEST_LINE_BYTES:
            end = partial.rfind(b"\n") + 1 or len(partial)
            lines = bytes(partial[:end]).removesuffix(b"\n").split(b"\n")
            del partial[:end]
            self._keep(b"".join(line + b"\n" for line in lines if fd == 2 or not self._on_line(line)))

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd in self._partial:
            if self._partial[fd]:
                self.pipe_data_received(fd, b"\n")
            del self._partial[fd]
            if not self._partial:
                self.silent.set()

    def process_exited(self) -> None:
        self.exited.set()

    def _redact(self, output: bytes) -> bytes:
        for secret in self._secrets:
            output = output.replace(secret, b"[secret]")
        return _CALLBACK_TOKEN.sub(rb"\1[token]", output)

    def _keep(self, output: bytes) -> None:
        output = self._redact(output[-LOG_BYTES:])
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
        inherited = {key: value for key, value in os.environ.items() if key not in hidden}
        secrets = [value for key, value in (env or {}).items() if not value.startswith("/")]
        child = Child(name, self.log_of(name), secrets, on_line)
        launcher = ["/bin/sh", "-c", _LAUNCHER % _lifeline(), "sh", *command]
        options = {
            "cwd": cwd,
            "env": {**inherited, **(env or {})},
            "pass_fds": [_lifeline()],
            "start_new_session": True,
        }
        try:
            child.transport, _ = await asyncio.get_running_loop().subprocess_exec(lambda: child, *launcher, **options)  # type: ignore[arg-type]
        except (OSError, ValueError) as error:
            raise BootFailed(f"{name} could not be started in {cwd or 'this folder'}: {error}") from None
        self.children.append(child)
        try:
            yield child
        finally:
            try:
                if stdin := child.transport.get_pipe_transport(0):
                    stdin.close()
                for polite in (signal.SIGINT, signal.SIGTERM):
                    _signal(child, polite)
                    # Once nothing holds its pipes, what ran behind `sh -c` or `npx` has gone too.
                    if await _within(child.exited, STOP_SECONDS) and await _within(child.silent, STOP_SECONDS):
                        break
            finally:
                _signal(child, signal.SIGKILL)
                self.children.remove(child)
                await _within(child.exited, STOP_SECONDS)
                child.transport.close()


def _signal(child: Child, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


async def _within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
