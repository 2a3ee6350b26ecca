"""`Conversation`: draws a thread's messages into the scrollback, each once."""

import io

from infinity_daemon.client.types import Event, Message
from infinity_daemon.frontends.cli.chat.markdown import wrap
from infinity_daemon.frontends.cli.chat.markdown_stream import MarkdownStream
from infinity_daemon.frontends.cli.chat.scrollback import Scrollback
from infinity_daemon.frontends.cli.live_view import REPLY_CUT_OFF, LiveView
from infinity_daemon.frontends.cli.terminal import Line, dim_line, split_lines
from infinity_daemon.frontends.cli.transcript import image_lines
from infinity_daemon.frontends.wording import count

SHOWN_USER_LINES = 12
USER_MARK = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT} "
USER_INDENT = " " * len(USER_MARK)


class _Reply:
    """The reply that is being written. After a lost connection it comes again, and is checked against what is drawn."""

    def __init__(self, number: int, has_color: bool) -> None:
        self.number = number
        self.markdown = MarkdownStream(has_color)
        self.drawn = io.StringIO(newline="")
        """All of its text so far. The position is how far the present stream has got."""


class Conversation:
    def __init__(self, scrollback: Scrollback) -> None:
        self._scrollback = scrollback
        self._activity = LiveView(replies=None, activity=scrollback)
        self._reply = _Reply(1, scrollback.has_color)

    def draw(self, event: Event) -> None:
        match event:
            case ("delta", piece):
                self._add_to_reply(piece["text"])
            case ("disconnected", _):
                self._reply.drawn.seek(0)  # The reply comes again from its start, unless the daemon has lost it.
            case ("discard", _):
                self._discard_reply()
            case ("message", message):
                self._draw_speech(message)
                self._scrollback.set_topic("activity")
                self._activity.draw(event)
            case ("status", _):
                self._scrollback.set_topic("remarks")
                self._activity.draw(event)

    def preview(self) -> list[Line]:
        """Write out what is final of the reply, and return the rest."""
        width = self._scrollback.width
        self._write_reply(self._reply.markdown.take_final_lines(width))
        lines = self._reply.markdown.preview(width)
        if lines and self._scrollback.is_new_topic:
            return [[], *lines]
        return lines

    def discard_lost_reply(self) -> None:
        """Give up a reply that has not started again since the connection was lost. Call it once no round is on."""
        if self._reply.drawn.tell() == 0:
            self._discard_reply()

    def end_reply(self) -> None:
        """Write out all of the reply as it stands, and be ready for the next."""
        width = self._scrollback.width
        self._write_reply(self._reply.markdown.take_final_lines(width))
        self._write_reply(self._reply.markdown.preview(width))
        self._reply = _Reply(self._reply.number + 1, self._scrollback.has_color)

    def _draw_speech(self, message: Message) -> None:
        if message["role"] == "user":
            self._scrollback.add_apart(_user_lines(message, self._scrollback.width))
        elif message["role"] == "assistant":
            # The stored message is the whole reply once more.
            self._reply.drawn.seek(0)
            if not message["text"].startswith(self._reply.drawn.getvalue()):
                self._discard_reply()
            self._add_to_reply(message["text"])
            self.end_reply()

    def _add_to_reply(self, piece: str) -> None:
        """Draw as much of a piece as is new. If it differs from what is drawn, the reply starts over."""
        drawn = self._reply.drawn
        position = drawn.tell()
        already_drawn = drawn.read(len(piece))
        if piece.startswith(already_drawn):
            new_text = piece.removeprefix(already_drawn)
        else:
            new_text = drawn.getvalue()[:position] + piece
            self._discard_reply()
        self._reply.drawn.write(new_text)
        self._reply.markdown.add(new_text)

    def _discard_reply(self) -> None:
        had_words = bool(self._reply.drawn.getvalue().strip())
        self.end_reply()
        if had_words:
            self._scrollback.add("remarks", [REPLY_CUT_OFF])

    def _write_reply(self, lines: list[Line]) -> None:
        self._scrollback.add(f"reply {self._reply.number}", lines)


def _user_lines(message: Message, screen_width: int) -> list[Line]:
    """Return the start of a message from the user, who knows the rest."""
    width = screen_width - len(USER_MARK)
    all_lines = split_lines(message["text"])
    shown = "\n".join(all_lines[:SHOWN_USER_LINES])[: 2 * SHOWN_USER_LINES * width]
    first_row, *other_rows = wrap(shown, width, "bold") or [[]]
    lines: list[Line] = [[(USER_MARK, "bold cyan"), *first_row]]
    lines += [[USER_INDENT, *row] for row in other_rows]
    if shown != "\n".join(all_lines):
        lines.append(dim_line(f"{USER_INDENT}… ({count(len(all_lines), 'line')} in all)"))
    lines += image_lines(message)
    return lines
