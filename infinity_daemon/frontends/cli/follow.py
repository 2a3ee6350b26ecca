"""Stays with a session until it comes to rest, and says how it got there. Start at `Follower.follow`."""

import math
import time
from contextlib import closing, suppress

from infinity_daemon.client import Client, Disconnected
from infinity_daemon.client.types import Prompt, Session, Wait
from infinity_daemon.errors import NotFound, Unavailable
from infinity_daemon.frontends.cli.asking import Keyboard
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.live import LiveView, is_answer
from infinity_daemon.frontends.cli.sessions import describe_waits, open_prompts, own_waits, prompt_lines
from infinity_daemon.frontends.cli.terminal import Line, err, out

LONG_SLEEP_SECONDS = 60
PATIENCE_SECONDS = 30
_BY_STATUS = {
    "idle": Exit.OK,
    "needs_input": Exit.NEEDS_INPUT,
    "paused": Exit.PAUSED,
    "failed": Exit.FAILED,
    "stopped": Exit.STOPPED,
}


def outcome(session: Session, now: float) -> Exit | None:
    """Why there is no more to watch, or None while something is about to happen."""
    if session["status"] != "waiting":
        return _BY_STATUS.get(session["status"])
    waits = own_waits(session)
    if any(wait["kind"] == "provider" for wait in waits):
        return Exit.PROVIDER_DOWN
    return Exit.OK if waits and all(_is_long(wait, now) for wait in waits) else None


def _is_long(wait: Wait, now: float) -> bool:
    if wait["kind"] in ("sleep", "timer"):
        return wait["until"] is None or wait["until"] - now > LONG_SLEEP_SECONDS
    return wait["kind"] == "subscription"


def way_back(session: str) -> list[Line]:
    return [
        [("Come back:  ", "dim"), f"infinity run --session {session} --follow"],
        [("Stop it:    ", "dim"), f"infinity stop {session}"],
    ]


def explain(session: Session, code: Exit, now: float, stay: bool) -> list[Line]:
    resume: Line = [("Resume it:  ", "dim"), f"infinity run --session {session['id']} continue"]
    match code:
        case Exit.NEEDS_INPUT:
            return list(open_prompts(session))
        case Exit.FAILED:
            return [[("error: ", "red"), session["error"] or "The session failed."], resume]
        case Exit.PAUSED:
            return [[("paused: ", "yellow"), session["error"] or "The session reached a limit."], resume]
        case Exit.STOPPED:
            return [["The session was stopped."], resume]
    if session["status"] == "idle":
        return []
    waiting: Line = [(f"The session waits for {describe_waits(own_waits(session), now)}.", "dim")]
    return [waiting] if stay else [waiting, *way_back(session["id"])]


class Follower:
    """With `stay`, it leaves only a session that has failed, paused or been stopped."""

    def __init__(self, client: Client, as_json: bool, stay: bool) -> None:
        self._client, self._as_json, self._stay = client, as_json, stay
        self._view = LiveView(None if as_json else out, err)
        self._keyboard = Keyboard.find()
        self._asked: set[str] = set()
        self._answers: list[str] = []
        self._last_rest: object = None

    def follow(self, session: str, after: int) -> Exit:
        """Draw all that follows the record numbered `after`."""
        events = self._client.events(session, after, math.inf if self._stay else PATIENCE_SECONDS)
        try:
            with closing(events):
                while True:
                    self._view.draw(event := next(events))
                    if event[0] == "message" and self._as_json and is_answer(event[1]):
                        self._answers.append(event[1]["text"])
                    elif event[0] == "status" and (code := self._on_status(event[1])) is not None:
                        return code
        except KeyboardInterrupt:
            self._view.note([["The session carries on without you."], *way_back(session)])
            return Exit.INTERRUPTED
        finally:
            self._view.end_line()

    def _on_status(self, session: Session) -> Exit | None:
        now = time.time()
        code = outcome(session, now)
        if code is Exit.NEEDS_INPUT and self._keyboard:
            for prompt in session["prompts"]:
                if prompt["id"] not in self._asked and not self._ask(self._keyboard, session["id"], prompt):
                    self._keyboard = None
                    return self._on_status(self._client.session(session["id"]))
            return None
        if code is None:
            self._last_rest = None
            waits = describe_waits(own_waits(session), now) if session["status"] == "waiting" else ""
            self._view.hint(f"Waiting for {waits}…" if waits else "Working…")
            return None

        rest = (code, own_waits(session))
        if rest != self._last_rest or self._answers:
            self._view.note(explain(session, code, now, self._stay))
            if self._as_json:
                out.json({**session, "answers": self._answers}, one_line=self._stay)
            self._last_rest, self._answers = rest, []
        return None if self._stay and code not in (Exit.FAILED, Exit.PAUSED, Exit.STOPPED) else code

    def _ask(self, keyboard: Keyboard, session: str, prompt: Prompt) -> bool:
        """False if the user ends their input and leaves the prompt open."""
        self._asked.add(prompt["id"])
        if not self._is_open(session, prompt):
            return True
        self._view.note(prompt_lines(prompt))
        if prompt["kind"] == "oauth":
            return True
        try:
            self._client.answer(prompt["id"], keyboard.choose(prompt, lambda: self._is_open(session, prompt)))
        except EOFError:
            return False
        except NotFound:
            self._view.note([[("That was settled elsewhere.", "dim")]])
        except (Unavailable, Disconnected):
            self._asked.remove(prompt["id"])  # If it is still open once the daemon is back, it is asked again.
        return True

    def _is_open(self, session: str, prompt: Prompt) -> bool:
        with suppress(Unavailable, Disconnected):
            return any(other["id"] == prompt["id"] for other in self._client.session(session)["prompts"])
        return True  # Prompts outlive a restart.
