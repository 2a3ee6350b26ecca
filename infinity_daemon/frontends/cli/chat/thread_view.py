"""`ThreadView`: all that the chat shows of one thread."""

from typing import NamedTuple

from infinity_daemon.client.types import Event, Session, Status
from infinity_daemon.frontends.cli.chat.conversation import Conversation
from infinity_daemon.frontends.cli.chat.progress import Progress
from infinity_daemon.frontends.cli.chat.questions import Questions
from infinity_daemon.frontends.cli.chat.scrollback import Scrollback
from infinity_daemon.frontends.cli.terminal import Line, Span, dim_line


class _Announcement(NamedTuple):
    label: Span
    cure: str


ANNOUNCEMENTS_BY_STATUS: dict[Status, _Announcement] = {
    "failed": _Announcement(("error:", "red"), "Send a message to try again."),
    "paused": _Announcement(("paused:", "yellow"), "A message or /resume lets it go on."),
    "stopped": _Announcement(("The session is stopped.", "yellow"), "A message resumes it."),
    "closed": _Announcement(("This thread has closed.", "yellow"), "/threads lists the others."),
}


class ThreadView:
    """The view of a thread. With no session, it is that of a new one, which its first message will make."""

    def __init__(self, scrollback: Scrollback, session: Session | None = None, thread_id: str | None = None) -> None:
        self.conversation = Conversation(scrollback)
        self.progress = Progress(session, thread_id)
        self.questions = Questions(scrollback)
        self._scrollback = scrollback
        self._last_status_and_error: tuple[Status, str | None] | None = None
        self._ended_children: set[str] | None = None if session else set()

    @property
    def status(self) -> Status:
        """The thread's own status. One that its session no longer lists has closed."""
        thread = self.progress.thread
        return thread["status"] if thread else "closed"

    def draw(self, event: Event) -> None:
        self.progress.update(event)
        self.conversation.draw(event)
        if event[0] == "status":
            self.questions.update(event[1]["prompts"])
            if self.status != "running":
                self.conversation.discard_lost_reply()
            self._announce_status()

    def children_that_ended(self, event: Event) -> list[str]:
        """Return the thread's own children that this event shows to have ended since the last."""
        thread = self.progress.thread
        if event[0] != "status" or thread is None:
            return []
        ended = {it["id"] for it in event[1]["threads"] if it["parent"] == thread["id"] and it["status"] == "closed"}
        ended -= {wait["id"] for wait in thread["waits"]}
        news = [] if self._ended_children is None else sorted(ended - self._ended_children)
        self._ended_children = ended
        return news

    def lines(self, is_typing: bool) -> list[Line]:
        """Return the lines above the input: the end of the reply, any choices, and the session's state."""
        lines = [*self.conversation.preview(), *self.questions.lines(is_typing)]
        state = self.progress.lines(self._scrollback.width)
        if state:
            lines += [[], *state]
        return [*lines, []]

    def _announce_status(self) -> None:
        """Say once that the thread will not go on by itself, and what to do about it."""
        thread = self.progress.thread
        error = thread["error"] if thread else None
        if (self.status, error) == self._last_status_and_error:
            return
        self._last_status_and_error = (self.status, error)
        announcement = ANNOUNCEMENTS_BY_STATUS.get(self.status)
        if announcement:
            headline: Line = [announcement.label, f" {error}" if error else ""]
            self._scrollback.add_apart([headline, dim_line(announcement.cure)])
