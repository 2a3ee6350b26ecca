"""`infinity ls`. It imports nothing that is slow to load, click included."""

import time
from collections.abc import Sequence

from infinity_daemon.client import Client
from infinity_daemon.client.types import Session, SessionPage
from infinity_daemon.frontends.cli.layout import table
from infinity_daemon.frontends.cli.sessions import describe_backlogs, describe_waits, own_waits, status_span
from infinity_daemon.frontends.cli.terminal import Line, Span, clip, err, out
from infinity_daemon.frontends.cli.words import duration, short_path

HEADS = ("ID", "STATUS", "UPDATED", "FOLDER", "TITLE", "WAITS FOR")


def list_sessions(
    as_json: bool,
    limit: int | None = None,
    everything: bool = False,
    status: Sequence[str] = (),
    folder: str | None = None,
    text: str | None = None,
) -> None:
    client = Client()
    if everything:
        page = SessionPage(sessions=list(client.all_sessions(status=status, cwd=folder, text=text)), next=None)
    else:
        page = client.sessions(limit, status=status, cwd=folder, text=text)
    if as_json:
        out.json(page)
    elif not page["sessions"] and (status or folder or text):
        err.line(("No session matches.", "dim"))
    elif not page["sessions"]:
        err.line(('No sessions yet. Start one with `infinity run "your question"`.', "dim"))
    else:
        out.lines(session_table(page["sessions"], out.width))
        if page["next"]:
            err.line(("There are older sessions. `infinity ls --all` lists them too.", "dim"))


def session_table(sessions: list[Session], width: int | None) -> list[Line]:
    now = time.time()
    rows = [_row(session, now) for session in sessions]
    return table(HEADS, rows, width, spare=("FOLDER", "UPDATED", "WAITS FOR", "TITLE"))


def _row(session: Session, now: float) -> list[Span]:
    return [
        (session["id"], ""),
        status_span(session["status"]),
        (f"{duration(now - session['updated'])} ago", "dim"),
        (short_path(session["cwd"]), "dim"),
        (session["title"] or "", ""),
        _waits_for(session, now),
    ]


def _waits_for(session: Session, now: float) -> Span:
    if session["error"] and session["status"] in ("paused", "failed"):
        return clip(" ".join(session["error"].split()), 80), "yellow"
    waits = describe_waits(own_waits(session), now)
    if backlogs := describe_backlogs(session["threads"]):
        return f"{backlogs}; {waits}".removesuffix("; "), "yellow"
    return waits, "cyan"
