"""`LiveView`: draws a thread's events as they come. Replies go to one stream, and all else to another."""

from collections.abc import Iterable

from infinity_daemon.client.asking import is_final_reply
from infinity_daemon.client.types import Event, Message, Session, Thread
from infinity_daemon.frontends.cli.terminal import PIPE_WIDTH, Line, OutputStream, clip, warning_line
from infinity_daemon.frontends.cli.tool_output import call_progress
from infinity_daemon.frontends.cli.transcript import Transcript

REPLY_CUT_OFF: Line = [("That reply was cut off, and does not count.", "yellow")]
HINT_MARGIN = 3
"""The columns that a hint leaves free. One that wrapped could not be erased."""


def is_printed_reply(message: Message) -> bool:
    """Return whether a message is one that `run` gives a pipe: a final reply that is not blank."""
    return is_final_reply(message) and bool(message["text"].strip())


def _is_retrying(thread: Thread) -> bool:
    """Return whether a thread that has an error is trying its provider again. The error may be only its job's."""
    return thread["status"] == "running" or any(wait["kind"] == "provider" for wait in thread["waits"])


class LiveView:
    """A terminal gets replies as they are written. A pipe cannot take text back, so it gets them once they are stored.

    With no stream for `replies`, only the activity is drawn.
    """

    def __init__(self, replies: OutputStream | None, activity: OutputStream) -> None:
        self._replies = replies
        self._activity = activity
        self._reply_terminal = replies if replies and replies.is_terminal else None
        self._transcript = Transcript(PIPE_WIDTH)
        self._shown_warnings: set[str] = set()
        self._retried_errors: set[str] = set()
        """The errors after which some thread was trying its provider again, as of the last status."""
        self._streamed_characters = 0
        """How much of the reply that is being written has come."""
        self._held_white_space = ""
        """The white space at the end of that, which is written only once more text follows it."""
        self._is_inside_reply = False
        self._is_showing_hint = False

    def draw(self, event: Event) -> None:
        match event:
            case ("delta", piece):
                self._stream(piece["text"])
            case ("thinking", _):
                self.hint("Thinking…")
            case ("view", view):
                progress = call_progress(view)
                if progress:
                    self.hint(progress.text)
            case ("message", message):
                self._draw_message(message)
            case ("status", session):
                self._draw_status(session)
            case ("discard", _):
                if self._streamed_characters:
                    self.remark([REPLY_CUT_OFF])
                self._end_reply()
            case ("disconnected", _):
                self.remark([[("Lost the daemon. Waiting for it to come back…", "yellow")]])
                self._end_reply()

    def remark(self, lines: Iterable[Line]) -> None:
        """Write lines of our own among the activity."""
        lines = list(lines)
        if lines:
            self.end_line()
            self._activity.lines(lines)

    def hint(self, text: str) -> None:
        """Say what is going on, on a line that the next output replaces."""
        if self._reply_terminal and self._activity.can_redraw and not self._is_inside_reply:
            self.end_line()
            self._activity.write((clip(text, self._activity_width - HINT_MARGIN), "dim"))
            self._is_showing_hint = True

    def end_line(self) -> None:
        """Leave the cursor at the start of an empty line."""
        if self._is_showing_hint:
            self._activity.erase_line()
        if self._reply_terminal and self._is_inside_reply:
            self._reply_terminal.line()
        self._is_showing_hint = False
        self._is_inside_reply = False

    @property
    def _activity_width(self) -> int:
        return self._activity.terminal_width or PIPE_WIDTH

    def _stream(self, piece: str) -> None:
        if not self._reply_terminal:
            return
        self._streamed_characters += len(piece)
        unwritten = self._held_white_space + piece
        text = unwritten.rstrip()
        self._held_white_space = unwritten[len(text) :]
        if text and not self._is_inside_reply:
            self.end_line()
            text = text.lstrip("\r\n")
            self._is_inside_reply = True
        self._reply_terminal.write(text)

    def _end_reply(self) -> None:
        self.end_line()
        self._streamed_characters = 0
        self._held_white_space = ""

    def _draw_message(self, message: Message) -> None:
        if self._reply_terminal and message["role"] == "assistant":
            self._stream(message["text"][self._streamed_characters :])
            self._end_reply()
        elif self._replies and is_printed_reply(message):
            self._replies.line(message["text"].strip("\r\n"))
        self._transcript.width = self._activity_width  # The window may have been resized.
        self.remark(self._transcript.activity_lines(message))

    def _draw_status(self, session: Session) -> None:
        self.remark(warning_line(warning) for warning in session["warnings"] if warning not in self._shown_warnings)
        self._shown_warnings.update(session["warnings"])
        retried_errors = {thread["error"] for thread in session["threads"] if thread["error"] and _is_retrying(thread)}
        self.remark([("retrying: ", "yellow"), error] for error in sorted(retried_errors - self._retried_errors))
        self._retried_errors = retried_errors
