"""`Output`: what a command prints, collected from its pipe into a bounded buffer."""

import asyncio
import codecs
import os

MAX_OUTPUT_CHARACTERS = 24_000
"""The length of the longest text that any workspace tool returns, apart from its closing note."""
READ_BYTES = 2**20


class Output:
    """The text that has been printed and not yet taken. Only its start and its end are kept."""

    def __init__(self, pipe: int) -> None:
        self.has_text = asyncio.Event()
        self._pipe = pipe
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._kept = ""
        self._printed_characters = 0

    def collect(self) -> None:
        """Read what is in the pipe now, without waiting for more."""
        try:
            data = os.read(self._pipe, READ_BYTES)
        except BlockingIOError:
            return
        if not data:
            asyncio.get_running_loop().remove_reader(self._pipe)
        text = self._decoder.decode(data, final=not data)
        if not text:
            return
        self._printed_characters += len(text)
        self._kept += text
        if len(self._kept) > 2 * MAX_OUTPUT_CHARACTERS:
            self._kept = self._kept[:MAX_OUTPUT_CHARACTERS] + self._kept[-MAX_OUTPUT_CHARACTERS:]
        self.has_text.set()

    def take(self, max_characters: int) -> str:
        """Return the collected text and empty the buffer. A text that is too long loses its middle."""
        text = self._kept
        left_out = self._printed_characters - max_characters
        self._kept = ""
        self._printed_characters = 0
        self.has_text.clear()
        if left_out <= 0:
            return text
        head_length = max_characters // 4  # The end is where a failure is explained, so it gets more room.
        tail_length = max_characters - head_length
        return f"{text[:head_length]}\n[{left_out} characters left out]\n{text[-tail_length:]}"
