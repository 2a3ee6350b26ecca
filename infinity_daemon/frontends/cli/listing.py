"""`list_sessions`, which is `infinity ls`. It imports nothing that is slow to load, click included."""

import time
from collections.abc import Sequence

from infinity_daemon.client import Client
from infinity_daemon.client.activity import session_waits
from infinity_daemon.client.types import Session, SessionPage
from infinity_daemon.frontends.cli.layout import Row, table
from infinity_daemon.frontends.cli.session_lines import describe_backlogs, status_span
from infinity_daemon.frontends.cli.terminal import Line, Span, clip, stderr, stdout
from infinity_daemon.frontends.wording import describe_waits, duration, short_path

HEADINGS = ("ID", "STATUS", "UPDATED", "FOLDER", "TITLE", "WAITS FOR")
SPARE_HEADINGS = ("FOLDER", "UPDATED", "WAITS FOR", "TITLE")
ERROR_WIDTH = 80


def list_sessions(
    *,
    as_json: bool,
    limit: int | None = None,
    list_all: bool = False,
    statuses: Sequence[str] = (),
    folder: str | None = None,
    text: str | None = None,
) -> None:
    """Print the newest sessions that pass the filters."""
    client = Client()
    if list_all:
        sessions = list(client.all_sessions(status=statuses, cwd=folder, text=text))
        page = SessionPage(sessions=sessions, next=None)
    else:
        page = client.sessions(limit, status=statuses, cwd=folder, text=text)

    if as_json:
        stdout.json(page)
    elif page["sessions"]:
        stdout.lines(session_table(page["sessions"], stdout.terminal_width))
        if page["next"]:
            stderr.line(("There are older sessions. `infinity ls --all` lists them too.", "dim"))
    elif statuses or folder or text:
        stderr.line(("No session matches.", "dim"))
    else:
        stderr.line(('No sessions yet. Start one with `infinity run "your question"`.', "dim"))


def session_table(sessions: list[Session], width: int | None) -> list[Line]:
    now = time.time()
    rows = [_row(session, now) for session in sessions]
    return table(HEADINGS, rows, width, SPARE_HEADINGS)


def _row(session: Session, now: float) -> Row:
    return [
        (session["id"], ""),
        status_span(session["status"]),
        (f"{duration(now - session['updated'])} ago", "dim"),
        (short_path(session["cwd"]), "dim"),
        (session["title"], ""),
        _waits_cell(session, now),
    ]


def _waits_cell(session: Session, now: float) -> Span:
    """Return what a session waits for, or the error that keeps it from going on."""
    if session["error"] and session["status"] in ("paused", "failed"):
        return clip(" ".join(session["error"].split()), ERROR_WIDTH), "yellow"
    waits = describe_waits(session_waits(session), now)
    backlogs = describe_backlogs(session["threads"])
    if backlogs:
        return "; ".join(filter(None, [backlogs, waits])), "yellow"
    return waits, "cyan"
