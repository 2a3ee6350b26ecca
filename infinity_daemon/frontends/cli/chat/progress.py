"""What the session is doing now, in the lines above and below the input."""

import time

from infinity_daemon.client.types import Event, Session, Thread
from infinity_daemon.client.wire import HOW_TO_START
from infinity_daemon.frontends.cli.follow import outcome
from infinity_daemon.frontends.cli.sessions import call_progress, describe_waits, thread_tree
from infinity_daemon.frontends.cli.terminal import Line, clip
from infinity_daemon.frontends.cli.words import count, dollars, duration

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
SPIN_SECONDS = 0.12
TREE_LINES = 6
QUEUED_LINES = 3


class Progress:
    def __init__(self, session: Session | None = None, thread: str | None = None) -> None:
        self.session, self.thread = session, thread
        self.is_connected = True
        self.queued: dict[str, str] = {}
        """By id, the messages that the user has typed and the thread has not yet taken."""
        self._doing = "Working"
        self._reports: dict[str, str] = {}
        self._since: float | None = None

    def see(self, event: Event) -> None:
        self.is_connected = event[0] != "disconnected"
        match event:
            case ("thinking" | "delta" as name, _):
                self._doing = "Thinking" if name == "thinking" else "Writing"
            case ("message", message):
                self._doing = "Working"
                self.queued.pop(message.get("id", ""), None)
                self._reports.pop(message.get("call", ""), None)
            case ("view", view) if progress := call_progress(view):
                self._reports[progress[0]] = progress[1]
            case ("status", session):
                self.session = session
                self._since = (self._since or time.time()) if self.is_busy else None

    @property
    def own(self) -> Thread | None:
        threads = self.session["threads"] if self.session else []
        return next((thread for thread in threads if thread["id"] == self.thread), None)

    @property
    def is_busy(self) -> bool:
        return self.is_connected and self.session is not None and outcome(self.session, time.time()) is None

    @property
    def can_interrupt(self) -> bool:
        if (own := self.own) is None:
            return False
        return own["status"] == "running" or any(w["kind"] in ("call", "sleep", "prompt") for w in own["waits"])

    @property
    def refresh_seconds(self) -> float | None:
        """How soon these lines change by themselves."""
        return SPIN_SECONDS if self.is_busy else 1 if (own := self.own) and own["waits"] else None

    def lines(self, width: int) -> list[Line]:
        now = time.time()
        lines: list[Line] = []
        if headline := self._headline(now):
            lines.append(headline)
        if self.session and self.is_connected:
            calls = [wait["id"] for wait in self.own["waits"]] if self.own else []
            lines += ([(clip(f"  {self._reports[id]}", width - 1), "dim")] for id in calls if id in self._reports)
            threads = self.session["threads"]
            _, *tree = thread_tree([threads[0], *(t for t in threads[1:] if t["status"] != "closed")], now)
            if tree and not headline:
                lines.append([("Threads", "dim")])
            lines += (["  ", *line] for line in tree[:TREE_LINES])
            if more := tree[TREE_LINES:]:
                lines.append([(f"  and {count(len(more), 'more thread')}: see /threads", "dim")])
        queued = list(self.queued.values())[-QUEUED_LINES:]
        return [*lines, *([(clip(f"  queued: {text}", width - 1), "dim")] for text in queued)]

    def _headline(self, now: float) -> Line:
        if not self.is_connected:
            return [("Lost the daemon. Waiting for it… ", "yellow"), (HOW_TO_START, "dim")]
        if (own := self.own) is None or own["status"] not in ("running", "waiting"):
            return []
        waits = [wait for wait in own["waits"] if wait["kind"] != "child"]
        children = [count(len(own["waits"]) - len(waits), "thread")] if waits != own["waits"] else []
        awaited = ", ".join(filter(None, [describe_waits(waits, now), *children]))
        if not self.is_busy:
            return [(f"Waiting for {awaited}.", "dim")] if awaited else []
        doing = self._doing if own["status"] == "running" else f"Waiting for {awaited}"
        hint = " · Ctrl-C interrupts" if self.can_interrupt else ""
        spinner = SPINNER[int(now / SPIN_SECONDS) % len(SPINNER)]
        return [(f"{spinner} ", "cyan"), f"{doing}… ", (duration(now - (self._since or now)) + hint, "dim")]

    def facts(self) -> list[str]:
        if self.session is None:
            return []
        usage = self.session["usage"]
        tokens = usage["input_tokens"] + usage["output_tokens"]
        spent = [count(tokens, "token") if tokens else "", dollars(usage["cost"]) if usage["cost"] else ""]
        return list(filter(None, [self.thread, *spent]))
