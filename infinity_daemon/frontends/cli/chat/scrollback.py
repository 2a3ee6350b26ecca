"""`Scrollback`: the chat's final output, which goes above the input."""

import sys
from collections.abc import Iterable

from infinity_daemon.frontends.cli.terminal import DEFAULT_WIDTH, Line, OutputStream


class Scrollback(OutputStream):
    """Standard output, held back until the screen has moved the input out of its way.

    Output belongs to a topic, such as one reply, and a blank line goes between topics.
    """

    def __init__(self) -> None:
        super().__init__(sys.stdout)
        self.held: list[str] = []
        self.write_count = 0
        self._written_topic: str | None = None
        self._next_topic: str | None = None

    @property
    def width(self) -> int:
        return self.terminal_width or DEFAULT_WIDTH

    @property
    def is_new_topic(self) -> bool:
        """True if the next output will have a blank line before it."""
        return self._written_topic is not None and self._written_topic != self._next_topic

    def set_topic(self, topic: str) -> None:
        self._next_topic = topic

    def add(self, topic: str, lines: Iterable[Line]) -> None:
        """Write lines on a topic."""
        self.set_topic(topic)
        self.lines(lines)

    def add_apart(self, lines: Iterable[Line]) -> None:
        """Write lines that are a topic of their own."""
        self.add(f"write {self.write_count}", lines)

    def release(self) -> None:
        """Write out all that is held."""
        self._write_and_flush("".join(self.held))
        self.held.clear()

    def _write_text(self, rendered: str) -> None:
        if not rendered:
            return
        if self.is_new_topic:
            self.held.append("\n")
        self.held.append(rendered)
        self._written_topic = self._next_topic
        self.write_count += 1
