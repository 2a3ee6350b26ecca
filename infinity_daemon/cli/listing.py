"""`infinity ls`. It imports nothing that is slow to load, click included."""

import time

from infinity_daemon.cli.layout import table
from infinity_daemon.cli.sessions import describe_waits, own_waits, status_span
from infinity_daemon.cli.terminal import Span, err, out
from infinity_daemon.cli.words import duration, short_path
from infinity_daemon.client import Client
from infinity_daemon.client.types import Session, SessionPage

HEADS = ("ID", "STATUS", "UPDATED", "FOLDER", "TITLE", "WAITS FOR")


def list_sessions(as_json: bool, limit: int | None = None, everything: bool = False) -> None:
    client = Client()
    page = SessionPage(sessions=list(client.all_sessions()), next=None) if everything else client.sessions(limit)
    if as_json:
        out.json(page)
    elif not page["sessions"]:
        err.line(('No sessions yet. Start one with `infinity run "your question"`.', "dim"))
    else:
        now = time.time()
        rows = [_row(session, now) for session in page["sessions"]]
        out.lines(table(HEADS, rows, out.width, spare=("FOLDER", "UPDATED", "WAITS FOR", "TITLE")))
        if page["next"]:
            err.line(("There are older sessions. `infinity ls --all` lists them too.", "dim"))


def _row(session: Session, now: float) -> list[Span]:
    return [
        (session["id"], ""),
        status_span(session["status"]),
        (f"{duration(now - session['updated'])} ago", "dim"),
        (short_path(session["cwd"]), "dim"),
        (session["title"] or "", ""),
        (describe_waits(own_waits(session), now), "cyan"),
    ]
