"""A child's pipes on the event loop: `PipeReader` and `PipeWriter`.

They stand in for the loop's `connect_read_pipe` and `connect_write_pipe`. On uvloop those close a descriptor twice, and
by the second time its number may be that of a log which another thread has just opened.
"""

import asyncio
import os
from typing import IO

READ_BYTES = 2**18


class PipeReader:
    """Hands all that comes through a pipe to a protocol, until the pipe ends or is closed."""

    def __init__(self, pipe: IO[bytes] | None, protocol: asyncio.Protocol) -> None:
        assert pipe is not None
        self._pipe = pipe
        self._protocol = protocol
        self._loop = asyncio.get_running_loop()
        os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(pipe.fileno(), self._read)

    def _read(self) -> None:
        try:
            data = os.read(self._pipe.fileno(), READ_BYTES)
        except BlockingIOError:
            return
        if data:
            self._protocol.data_received(data)
        else:
            self.close()

    def close(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_reader(self._pipe.fileno())
            self._pipe.close()
            self._protocol.connection_lost(None)


class PipeWriter:
    """Writes to a pipe without ever blocking. What nobody reads any longer is dropped."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()
        self._unwritten = bytearray()
        self._is_ending = False
        os.set_blocking(pipe.fileno(), False)

    def write(self, data: bytes, *, last: bool = False) -> None:
        """With `last`, close the pipe once all has been written."""
        if not self._is_ending:
            self._unwritten += data
            self._is_ending = last
            self._flush()

    def _flush(self) -> None:
        try:
            del self._unwritten[: os.write(self._pipe.fileno(), self._unwritten)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self.close()
            return
        if self._unwritten:
            self._loop.add_writer(self._pipe.fileno(), self._flush)
        elif self._is_ending:
            self.close()
        else:
            self._loop.remove_writer(self._pipe.fileno())

    def close(self) -> None:
        """Close the pipe now, whatever has yet to be written."""
        self._is_ending = True
        if not self._pipe.closed:
            self._loop.remove_writer(self._pipe.fileno())
            self._pipe.close()
