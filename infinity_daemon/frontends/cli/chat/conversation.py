"""Draws a thread's messages into the scrollback, each once. Start at `Conversation.draw`."""

import io

from infinity_daemon.client.types import Event, Message
from infinity_daemon.frontends.cli.chat.draft import Draft
from infinity_daemon.frontends.cli.chat.markdown import wrap
from infinity_daemon.frontends.cli.chat.scrollback import Scrollback
from infinity_daemon.frontends.cli.live import LiveView
from infinity_daemon.frontends.cli.terminal import Line, split_lines
from infinity_daemon.frontends.cli.transcript import image_lines
from infinity_daemon.frontends.cli.words import count

USER_LINES = 12
USER_MARK = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT} "


class Conversation:
    def __init__(self, scrollback: Scrollback) -> None:
        self._scrollback = scrollback
        self._activity = LiveView(None, scrollback)
        self._replies = 0
        self._start_reply()

    def draw(self, event: Event) -> None:
        match event:
            case ("delta", piece):
                self._add(piece["text"])
            case ("disconnected", _):
                self._written.seek(0)  # The reply comes again from its start, unless the daemon has lost it.
            case ("discard", _):
                self._drop_reply()
            case ("message", message):
                self._message(message)
                self._scrollback.about("activity")
                self._activity.draw(event)
            case ("status", _):
                self._scrollback.about("note")
                self._activity.draw(event)

    def preview(self) -> list[Line]:
        """Write out what is final of the reply, and return the rest."""
        self._write(self._draft.settle(self._scrollback.columns))
        lines = self._draft.preview(self._scrollback.columns)
        return [[], *lines] if lines and self._scrollback.is_new_topic else lines

    def give_up(self) -> None:
        """No round is under way, so a reply that was to come again will not."""
        if not self._written.tell():
            self._drop_reply()

    def _message(self, message: Message) -> None:
        if message["role"] == "assistant":
            self._written.seek(0)
            if not message["text"].startswith(self._written.getvalue()):
                self._drop_reply()
            self._add(message["text"])
            self.end_reply()
        elif message["role"] == "user":
            self._scrollback.about(f"user {message['seq']}").lines(self._user_lines(message))

    def _user_lines(self, message: Message) -> list[Line]:
        width = self._scrollback.columns - 2
        text = split_lines(message["text"])
        shown = "\n".join(text[:USER_LINES])
        rows = wrap(shown[: 2 * USER_LINES * width], width, "bold") or [[]]
        lines: list[Line] = [[("  " if index else USER_MARK, "bold cyan"), *row] for index, row in enumerate(rows)]
        if len(shown) > 2 * USER_LINES * width or text[USER_LINES:]:
            lines.append([(f"  … ({count(len(text), 'line')} in all)", "dim")])
        return [*lines, *image_lines(message)]

    def _add(self, text: str) -> None:
        """Text that was drawn before the connection was lost is passed over."""
        start = self._written.tell()
        drawn = self._written.read(len(text))
        if not text.startswith(drawn):
            text, drawn = self._written.getvalue()[:start] + text, ""
            self._drop_reply()
        self._written.write(new := text[len(drawn) :])
        self._draft.add(new)

    def _drop_reply(self) -> None:
        had_words = bool(self._written.getvalue().strip())
        self.end_reply()
        if had_words:
            self._scrollback.about("note").line(("That reply was cut off, and does not count.", "yellow"))

    def end_reply(self) -> None:
        width = self._scrollback.columns
        self._write([*self._draft.settle(width), *self._draft.preview(width)])
        self._start_reply()

    def _start_reply(self) -> None:
        self._written, self._draft = io.StringIO(newline=""), Draft(self._scrollback.has_color)
        self._replies += 1

    def _write(self, lines: list[Line]) -> None:
        self._scrollback.about(f"reply {self._replies}").lines(lines)
