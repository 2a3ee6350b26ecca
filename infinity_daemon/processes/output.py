"""What a child process prints: `LineReader` splits it into lines, and `OutputLog` keeps those that nobody takes."""

import asyncio
import os
from collections.abc import Callable, Collection
from contextlib import suppress

from infinity_daemon.net.tokens import without_tokens

LOG_BYTES = 2**20
TAIL_BYTES = 1_500
LONGEST_LINE_BYTES = 48 * 2**20
SHORTEST_SECRET = 12
"""A shorter value, such as "true" or "info", is taken for a plain setting."""


class LineReader(asyncio.Protocol):
    """Reads a pipe without pause, so that the child never blocks on it. A line that is too long comes in parts."""

    def __init__(self, on_lines: Callable[[list[bytes]], None]) -> None:
        self._on_lines = on_lines
        self.unfinished_line = bytearray()
        self.closed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.unfinished_line += data
        if b"\n" in data:
            end = self.unfinished_line.rfind(b"\n") + 1
        elif len(self.unfinished_line) > LONGEST_LINE_BYTES:
            end = len(self.unfinished_line)
        else:
            return
        lines = bytes(self.unfinished_line[:end]).removesuffix(b"\n").split(b"\n")
        del self.unfinished_line[:end]
        self._on_lines(lines)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.unfinished_line:
            self.data_received(b"\n")
        self.closed.set()


class OutputLog:
    """A child's output without its secrets: the end of it in memory, and more in a capped file if there is a path."""

    def __init__(self, path: str | None, secrets: Collection[str]) -> None:
        self._path = path
        self._secrets = [os.fsencode(secret) for secret in secrets if len(secret) >= SHORTEST_SECRET]
        self._tail = b""

    def add(self, lines: list[bytes]) -> None:
        output = b"".join(line + b"\n" for line in lines)
        output = self._redact(output[-LOG_BYTES:])
        self._tail = (self._tail + output)[-TAIL_BYTES:]
        if output and self._path:
            with suppress(OSError), open(self._path, "ab") as file:
                file.write(output)
                if file.tell() > LOG_BYTES:
                    os.replace(self._path, f"{self._path}.1")

    def tail(self, unfinished_lines: list[bytearray]) -> str:
        """Return the end of the output, followed by what has been printed without a line break so far."""
        output = self._tail + b"".join(line[-TAIL_BYTES:] for line in unfinished_lines)
        return self._redact(output)[-TAIL_BYTES:].decode(errors="replace").strip()

    def _redact(self, output: bytes) -> bytes:
        for secret in self._secrets:
            output = output.replace(secret, b"[secret]")
        return without_tokens(output)
