"""`Progress`: what the session is doing now, in the lines above and below the input."""

import time

from infinity_daemon.client.activity import is_busy
from infinity_daemon.client.asking import thread_in
from infinity_daemon.client.types import Event, Session, Thread
from infinity_daemon.client.wire import HOW_TO_START
from infinity_daemon.frontends.cli.session_lines import thread_tree
from infinity_daemon.frontends.cli.terminal import Line, clip, dim_line
from infinity_daemon.frontends.cli.tool_output import call_progress
from infinity_daemon.frontends.wording import count, describe_waits, dollars, duration

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
SPIN_SECONDS = 0.12
COUNTDOWN_SECONDS = 1
SHOWN_THREADS = 6
SHOWN_QUEUED_MESSAGES = 3


class Progress:
    """The state of one thread and its session. A new session has neither until its first message has been sent."""

    def __init__(self, session: Session | None, thread_id: str | None) -> None:
        self.session = session
        self.thread_id = thread_id
        self.is_connected = True
        self.queued_messages: dict[str, str] = {}
        """The texts that the user has entered and the thread has not yet taken, by message id."""
        self._verb = "Working"
        self._progress_by_call: dict[str, str] = {}
        self._busy_since: float | None = None

    def update(self, event: Event) -> None:
        self.is_connected = event[0] != "disconnected"
        match event:
            case ("thinking", _):
                self._verb = "Thinking"
            case ("delta", _):
                self._verb = "Writing"
            case ("message", message):
                self._verb = "Working"
                self.queued_messages.pop(message.get("id", ""), None)
                self._progress_by_call.pop(message.get("call", ""), None)
            case ("view", view):
                progress = call_progress(view)
                if progress:
                    self._progress_by_call[progress.call_id] = progress.text
            case ("status", session):
                self.session = session
                if not self.is_busy:
                    self._busy_since = None
                elif self._busy_since is None:
                    self._busy_since = time.time()

    @property
    def thread(self) -> Thread | None:
        """The thread's state, unless there is none yet or it closed long ago."""
        if self.session is None or self.thread_id is None:
            return None
        return thread_in(self.session, self.thread_id)

    @property
    def is_busy(self) -> bool:
        return self.is_connected and self.session is not None and is_busy(self.session, time.time())

    @property
    def can_interrupt(self) -> bool:
        """True if the thread has a round or a call that an interrupt would cancel."""
        thread = self.thread
        if thread is None:
            return False
        has_call = any(wait["kind"] in ("call", "sleep", "prompt") for wait in thread["waits"])
        return thread["status"] == "running" or has_call

    @property
    def refresh_seconds(self) -> float | None:
        """How soon the lines change by themselves, or None if they do not."""
        if self.is_busy:
            return SPIN_SECONDS
        if self.thread and self.thread["waits"]:
            return COUNTDOWN_SECONDS
        return None

    def lines(self, width: int) -> list[Line]:
        """Return the lines above the input."""
        now = time.time()
        headline = self._headline(now)
        lines = [headline] if headline else []
        if self.session and self.is_connected:
            lines += [_detail_line(text, width) for text in self._call_progress_texts()]
            children = _open_children_lines(self.session, now)
            if children and not headline:
                lines.append(dim_line("Threads"))
            lines += children
        for text in list(self.queued_messages.values())[-SHOWN_QUEUED_MESSAGES:]:
            lines.append(_detail_line(f"queued: {text}", width))
        return lines

    def footer_facts(self) -> list[str]:
        """Return what the footer says of the session: the thread's id, and the tokens and cost so far."""
        if self.session is None or self.thread_id is None:
            return []
        facts = [self.thread_id]
        usage = self.session["usage"]
        tokens = usage["input_tokens"] + usage["output_tokens"]
        if tokens:
            facts.append(count(tokens, "token"))
        if usage["cost"]:
            facts.append(dollars(usage["cost"]))
        return facts

    def _headline(self, now: float) -> Line | None:
        if not self.is_connected:
            return [("Lost the daemon. Waiting for it… ", "yellow"), (HOW_TO_START, "dim")]
        thread = self.thread
        if thread is None or thread["status"] not in ("running", "waiting"):
            return None
        awaited = _describe_awaited(thread, now)
        if not self.is_busy:
            return dim_line(f"Waiting for {awaited}.") if awaited else None
        doing = self._verb if thread["status"] == "running" else f"Waiting for {awaited}"
        aside = duration(now - (self._busy_since or now))
        if self.can_interrupt:
            aside += " · Ctrl-C interrupts"
        spinner = SPINNER[int(now / SPIN_SECONDS) % len(SPINNER)]
        return [(f"{spinner} ", "cyan"), f"{doing}… ", (aside, "dim")]

    def _call_progress_texts(self) -> list[str]:
        waits = self.thread["waits"] if self.thread else []
        return [self._progress_by_call[wait["id"]] for wait in waits if wait["id"] in self._progress_by_call]


def _detail_line(text: str, width: int) -> Line:
    return dim_line(clip(f"  {text}", width - 1))


def _describe_awaited(thread: Thread, now: float) -> str:
    """Return what a thread waits for. Its children are only counted, since the tree below names them."""
    child_waits = [wait for wait in thread["waits"] if wait["kind"] == "child"]
    other_waits = [wait for wait in thread["waits"] if wait["kind"] != "child"]
    phrases = []
    if other_waits:
        phrases.append(describe_waits(other_waits, now))
    if child_waits:
        phrases.append(count(len(child_waits), "thread"))
    return ", ".join(phrases)


def _open_children_lines(session: Session, now: float) -> list[Line]:
    """Return the tree of the open threads, without its root."""
    root, *descendants = session["threads"]
    open_descendants = [thread for thread in descendants if thread["status"] != "closed"]
    _, *tree = thread_tree([root, *open_descendants], now)
    lines: list[Line] = [["  ", *line] for line in tree[:SHOWN_THREADS]]
    if len(tree) > SHOWN_THREADS:
        lines.append(dim_line(f"  and {count(len(tree) - SHOWN_THREADS, 'more thread')}: see /threads"))
    return lines
