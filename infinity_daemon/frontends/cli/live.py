"""Draws a thread's events as they come: answers on standard output, and all else on standard error."""

from collections.abc import Iterable

from infinity_daemon.client.types import Event, Message, Session
from infinity_daemon.frontends.cli.sessions import call_progress
from infinity_daemon.frontends.cli.terminal import Console, Line, clip, warning
from infinity_daemon.frontends.cli.transcript import Transcript

PIPE_WIDTH = 160


def is_answer(message: Message) -> bool:
    return message["role"] == "assistant" and not message.get("calls") and bool(message["text"].strip())


class LiveView:
    """On a terminal, text streams. A pipe cannot take text back, so it gets each answer once that is stored.

    With no `answers`, only the activity is drawn.
    """

    def __init__(self, answers: Console | None, notes: Console) -> None:
        self._answers, self._notes = answers, notes
        self._screen = answers if answers and answers.is_terminal else None
        self._transcript = Transcript(PIPE_WIDTH)
        self._warnings: set[str] = set()
        self._troubles: set[str] = set()
        self._streamed = 0
        """How many characters of the reply that is being written have come."""
        self._blanks = ""
        """White space that is held back until more text follows it."""
        self._in_reply = False
        self._has_hint = False

    def draw(self, event: Event) -> None:
        match event:
            case ("delta", piece):
                self._stream(piece["text"])
            case ("thinking", _):
                self.hint("Thinking…")
            case ("view", view) if progress := call_progress(view):
                self.hint(progress[1])
            case ("message", message):
                self._message(message)
            case ("status", session):
                self._status(session)
            case ("discard", _):
                if self._streamed:
                    self.note([[("That reply was cut off, and does not count.", "yellow")]])
                self._end_reply()
            case ("disconnected", _):
                self.note([[("Lost the daemon. Waiting for it to come back…", "yellow")]])
                self._end_reply()

    def note(self, lines: Iterable[Line]) -> None:
        if lines := list(lines):
            self.end_line()
            self._notes.lines(lines)

    def hint(self, text: str) -> None:
        """Say what is going on, on a line that the next output replaces."""
        if self._screen and self._notes.can_redraw and not self._in_reply:
            self.end_line()
            self._notes.write((clip(text, (self._notes.width or PIPE_WIDTH) - 3), "dim"))
            self._has_hint = True

    def end_line(self) -> None:
        """Leave the cursor at the start of an empty line."""
        if self._has_hint:
            self._notes.erase_line()
        if self._screen and self._in_reply:
            self._screen.line()
        self._has_hint = self._in_reply = False

    def _end_reply(self) -> None:
        self.end_line()
        self._streamed, self._blanks = 0, ""

    def _stream(self, text: str) -> None:
        if not self._screen:
            return
        self._streamed += len(text)
        text = self._blanks + text
        words = text.rstrip()
        self._blanks = text[len(words) :]
        if words and not self._in_reply:
            self.end_line()
            words, self._in_reply = words.lstrip("\r\n"), True
        self._screen.write(words)

    def _message(self, message: Message) -> None:
        if message["role"] == "assistant":
            if self._screen:
                self._stream(message["text"][self._streamed :])
                self._end_reply()
            elif self._answers and is_answer(message):
                self._answers.line(message["text"].strip("\r\n"))
        self._transcript.width = self._notes.width or PIPE_WIDTH
        self.note(self._transcript.activity(message))

    def _status(self, session: Session) -> None:
        self.note(warning(text) for text in session["warnings"] if text not in self._warnings)
        self._warnings.update(session["warnings"])
        # A thread that has an error and carries on is trying its provider again.
        troubles = {t["error"] for t in session["threads"] if t["error"] and t["status"] in ("running", "waiting")}
        self.note([("retrying: ", "yellow"), text] for text in sorted(troubles - self._troubles))
        self._troubles = troubles
