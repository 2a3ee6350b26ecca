import sys

from infinity_daemon.frontends.cli.terminal import Console


class Scrollback(Console):
    """Final output. It is held until the screen has moved the input out of its way."""

    def __init__(self) -> None:
        super().__init__(sys.stdout)
        self.held: list[str] = []
        self.writes = 0
        self._topic = self._next_topic = ""

    @property
    def columns(self) -> int:
        return self.width or 80

    @property
    def is_new_topic(self) -> bool:
        return self._topic not in ("", self._next_topic)

    def about(self, topic: str) -> "Scrollback":
        """A blank line goes between output on different topics."""
        self._next_topic = topic
        return self

    def release(self) -> None:
        super()._emit("".join(self.held))
        self.held.clear()

    def _emit(self, text: str | bytes) -> None:
        if text and isinstance(text, str):
            self.held.append("\n" * self.is_new_topic + text)
            self._topic = self._next_topic
            self.writes += 1
