"""`Follower`: what `infinity run` does after its message. It draws a session for as long as that is busy."""

import math
import time
from contextlib import closing

from infinity_daemon.client import Client, Disconnected
from infinity_daemon.client.activity import is_busy, part_below, session_waits, waits_for_provider
from infinity_daemon.client.resources.threads import PATIENCE_SECONDS
from infinity_daemon.client.types import Event, Prompt, Session, Status, Wait
from infinity_daemon.errors import NotFound, Unavailable
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.keyboard import Keyboard
from infinity_daemon.frontends.cli.live_view import LiveView, is_printed_reply
from infinity_daemon.frontends.cli.prompts import open_prompt_lines, prompt_lines, takes_answer
from infinity_daemon.frontends.cli.terminal import Line, dim_line, error_line, stderr, stdout
from infinity_daemon.frontends.job_messages import JOB_TOOLS
from infinity_daemon.frontends.wording import describe_waits

EXITS_BY_STATUS: dict[Status, Exit] = {
    "idle": Exit.OK,
    "waiting": Exit.OK,
    "needs_input": Exit.NEEDS_INPUT,
    "paused": Exit.PAUSED,
    "failed": Exit.FAILED,
    "stopped": Exit.STOPPED,
    "closed": Exit.OK,
}
FINAL_EXITS = (Exit.FAILED, Exit.PAUSED, Exit.STOPPED)
"""The exits that even `--follow` takes, since the session will not go on by itself."""


def exit_code_for(session: Session, now: float) -> Exit | None:
    """Return the exit code for a session's state, or None while it is busy."""
    if is_busy(session, now):
        return None
    if session["status"] == "waiting" and waits_for_provider(session):
        return Exit.PROVIDER_DOWN
    return EXITS_BY_STATUS.get(session["status"])


def way_back_lines(session_id: str) -> list[Line]:
    """Return the commands for a session that goes on after we leave."""
    return [
        [("Come back:  ", "dim"), f"infinity run --session {session_id} --follow"],
        [("Stop it:    ", "dim"), f"infinity stop {session_id}"],
    ]


class Follower:
    """Draws a session, or one run of a job, and asks its prompts.

    If it `stays`, it leaves only with one of `FINAL_EXITS`. With `as_json` it draws no reply, and prints a session as
    JSON when that comes to rest.
    """

    def __init__(self, client: Client, thread_id: str, *, as_json: bool, stays: bool) -> None:
        self._client = client
        self._thread_id = thread_id
        self._session_id = thread_id.partition(".")[0]
        self._is_run = thread_id != self._session_id
        self._subject = "The run" if self._is_run else "The session"
        self._as_json = as_json
        self._stays = stays
        self._view = LiveView(None if as_json else stdout, stderr)
        self._keyboard = Keyboard.find()
        self._asked_prompt_ids: set[str] = set()
        self._unreported_replies: list[str] = []
        """The replies for the next line of JSON."""
        self._reported_state: tuple[Exit, list[Wait]] | None = None
        """The state that was last reported, unless the session has been busy since."""

    def follow(self, after: int) -> Exit:
        """Draw all that follows the record numbered `after`, and return the exit code."""
        patience_seconds = math.inf if self._stays else PATIENCE_SECONDS
        try:
            with closing(self._client.events(self._thread_id, after, patience_seconds)) as events:
                while True:
                    exit_code = self._on_event(next(events))
                    if exit_code is not None:
                        return exit_code
        except KeyboardInterrupt:
            self._view.remark([[f"{self._subject} carries on without you."], *self._way_back_lines()])
            return Exit.INTERRUPTED
        finally:
            self._view.end_line()

    def _on_event(self, event: Event) -> Exit | None:
        """Draw an event, and return the exit code if it is time to leave."""
        self._view.draw(event)
        match event:
            case ("message", message) if self._as_json and is_printed_reply(message):
                self._unreported_replies.append(message["text"])
            case ("status", session):
                return self._on_status(session)
        return None

    def _on_status(self, session: Session) -> Exit | None:
        if self._is_run:
            session = part_below(session, self._thread_id)
        now = time.time()
        exit_code = exit_code_for(session, now)
        if exit_code is None:
            self._reported_state = None
            self._view.hint(_describe_work(session, now))
            return None
        if exit_code is Exit.NEEDS_INPUT and self._keyboard:
            try:
                for prompt in session["prompts"]:
                    self._ask_once(self._keyboard, prompt)
            except EOFError:
                # The user has ended their input, so go on as if there were no keyboard.
                self._keyboard = None
                return self._on_status(self._client.session(self._session_id))
            return None
        self._report(session, exit_code, now)
        if self._stays and exit_code not in FINAL_EXITS:
            return None
        return exit_code

    def _report(self, session: Session, exit_code: Exit, now: float) -> None:
        """Say why the session is no longer busy, unless that has been said."""
        state = (exit_code, session_waits(session))
        if state == self._reported_state and not self._unreported_replies:
            return
        self._view.remark(self._explanation(session, now))
        if self._as_json and not self._is_run:
            stdout.json({**session, "answers": self._unreported_replies}, one_line=self._stays)
        self._reported_state = state
        self._unreported_replies = []

    def _explanation(self, session: Session, now: float) -> list[Line]:
        how_to_resume: Line = [("Resume it:  ", "dim"), f"infinity run --session {session['id']} continue"]
        match session["status"]:
            case "needs_input":
                return list(open_prompt_lines(session))
            case "paused" if self._is_run:
                return [[("paused: ", "yellow"), session["error"] or "The run reached a limit."]]
            case "failed":
                return [error_line(session["error"] or "The session failed."), how_to_resume]
            case "paused":
                return [[("paused: ", "yellow"), session["error"] or "The session reached a limit."], how_to_resume]
            case "stopped":
                return [["The session was stopped."], how_to_resume]
            case "waiting":
                lines = [dim_line(f"{self._subject} waits for {describe_waits(session_waits(session), now)}.")]
                if any(wait["name"] in JOB_TOOLS for wait in session_waits(session)):
                    lines.append([("Its jobs:   ", "dim"), "infinity jobs"])
                if not self._stays:
                    lines += self._way_back_lines()
                return lines
        return []

    def _way_back_lines(self) -> list[Line]:
        if self._is_run:
            return [[("Come back:  ", "dim"), f"infinity show {self._thread_id}"]]
        return way_back_lines(self._session_id)

    def _ask_once(self, keyboard: Keyboard, prompt: Prompt) -> None:
        """Ask a prompt, and send its answer. Raises EOFError if the user ends their input and leaves it open."""
        if prompt["id"] in self._asked_prompt_ids:
            return
        self._asked_prompt_ids.add(prompt["id"])
        if not self._is_open(prompt):
            return
        self._view.remark(prompt_lines(prompt))
        if not takes_answer(prompt):
            return
        try:
            answer = keyboard.read_answer(prompt, is_open=lambda: self._is_open(prompt))
            self._client.answer(prompt["id"], answer.selected, reason=answer.reason)
        except NotFound:
            self._view.remark([dim_line("That was settled elsewhere.")])
        except (Unavailable, Disconnected):
            # If it is still open once the daemon is back, it is asked again.
            self._asked_prompt_ids.remove(prompt["id"])

    def _is_open(self, prompt: Prompt) -> bool:
        try:
            session = self._client.session(self._session_id)
        except (Unavailable, Disconnected):
            return True  # Prompts outlive a restart.
        return any(open_prompt["id"] == prompt["id"] for open_prompt in session["prompts"])


def _describe_work(session: Session, now: float) -> str:
    waits = session_waits(session)
    if session["status"] == "waiting" and waits:
        return f"Waiting for {describe_waits(waits, now)}…"
    return "Working…"
