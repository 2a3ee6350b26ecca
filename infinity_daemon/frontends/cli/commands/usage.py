"""`infinity usage`: what the models have been asked for, and what that cost."""

from itertools import islice

import click

from infinity_daemon.client import Client
from infinity_daemon.client.types import Usage
from infinity_daemon.errors import NotFound
from infinity_daemon.frontends.cli.commands import json_option
from infinity_daemon.frontends.cli.layout import table
from infinity_daemon.frontends.cli.terminal import Span, Style, err, out
from infinity_daemon.frontends.cli.words import count, dollars

HEADS = ("TOKENS IN", "CACHE HITS", "TOKENS OUT", "COST", "TITLE")
LISTED_SESSIONS = 10


@click.command()
@click.option("--days", type=click.IntRange(1, 3660), default=30, metavar="N", help="Go back N days.  [default: 30]")
@json_option
def usage(days: int, as_json: bool) -> None:
    """Print tokens and cost by day, model and session."""
    client = Client()
    report = client.usage(days)
    if as_json:
        out.json(report)
        return
    if not report["days"]:
        err.line(f"No model was used in the last {count(days, 'day')}.")
        return
    dearest = islice(report["sessions"].items(), LISTED_SESSIONS)
    sections = {
        "DAY (UTC)": [*(_row(*day) for day in report["days"].items()), _row("total", report["total"], style="bold")],
        "MODEL": [_row(*model) for model in report["models"].items()],
        "SESSION": [_row(session, used, _title(client, session)) for session, used in dearest],
    }
    for index, (head, rows) in enumerate(sections.items()):
        out.lines([*([[]] if index else []), *table((head, *HEADS), rows, out.width, ("TITLE", "CACHE HITS"))])
    if (more := len(report["sessions"]) - LISTED_SESSIONS) > 0:
        err.line((f"--json has {count(more, 'more session')}.", "dim"))


def _row(name: str, used: Usage, title: str = "", style: Style = "") -> list[Span]:
    hits = used["cache_read_tokens"] / (used["input_tokens"] or 1)
    cost = "-" if used["cost"] is None else dollars(used["cost"])
    figures = (f"{used['input_tokens']:,}", f"{hits:.0%}", f"{used['output_tokens']:,}", cost)
    aligned = (figure.rjust(len(head)) for figure, head in zip(figures, HEADS, strict=False))
    return [(name, style), *((figure, style) for figure in aligned), (title, "dim")]


def _title(client: Client, session: str) -> str:
    try:
        return client.session(session)["title"]
    except NotFound:
        return "(deleted)"
