"""`Output`: what a command prints, collected from its pipe into a bounded buffer."""

import asyncio
import codecs
import os
from typing import Self

MAX_OUTPUT_CHARACTERS = 24_000
"""The length of the longest text that any workspace tool returns, apart from its closing note."""
READ_BYTES = 2**20
PAUSE_SECONDS = 0.001
"""The pause after each read, so that a command which prints without end cannot keep the event loop busy."""


class BoundedText:
    """The text that has been added and not yet taken. Only its start and its end are kept."""

    def __init__(self) -> None:
        self.has_text = asyncio.Event()
        self._kept = ""
        self._added_characters = 0

    def add(self, text: str) -> None:
        if not text:
            return
        self._added_characters += len(text)
        self._kept += text
        if len(self._kept) > 2 * MAX_OUTPUT_CHARACTERS:
            self._kept = self._kept[:MAX_OUTPUT_CHARACTERS] + self._kept[-MAX_OUTPUT_CHARACTERS:]
        self.has_text.set()

    def take(self, max_characters: int) -> str:
        """Return the collected text and empty the buffer. A text that is too long loses its middle."""
        text = self._kept
        left_out = self._added_characters - max_characters
        self._kept = ""
        self._added_characters = 0
        self.has_text.clear()
        if left_out <= 0:
            return text
        head_length = max_characters // 4  # The end is where a failure is explained, so it gets more room.
        tail_length = max_characters - head_length
        return f"{text[:head_length]}\n[{left_out} characters left out]\n{text[-tail_length:]}"


class Output(BoundedText):
    """What a command has printed. The pipe is read for the length of a `with`, and is then closed."""

    def __init__(self, pipe: int) -> None:
        super().__init__()
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        self._has_ended = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def __enter__(self) -> Self:
        os.set_blocking(self._pipe, False)
        self._listen()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.remove_reader(self._pipe)
        if self._pause:
            self._pause.cancel()
        self._collect()
        os.close(self._pipe)

    def _listen(self) -> None:
        self._loop.add_reader(self._pipe, self._on_readable)

    def _on_readable(self) -> None:
        self._loop.remove_reader(self._pipe)
        self._collect()
        if not self._has_ended:
            self._pause = self._loop.call_later(PAUSE_SECONDS, self._listen)

    def _collect(self) -> None:
        """Read what is in the pipe now, without waiting for more."""
        try:
            data = os.read(self._pipe, READ_BYTES)
        except BlockingIOError:
            return
        self._has_ended = not data
        self.add(self._decoder.decode(data, final=self._has_ended))
