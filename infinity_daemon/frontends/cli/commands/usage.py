"""`infinity usage`: what the models have been asked for, and what that cost."""

import click

from infinity_daemon.client import Client
from infinity_daemon.client.types import Usage
from infinity_daemon.errors import NotFound
from infinity_daemon.frontends.cli.commands.options import json_option
from infinity_daemon.frontends.cli.layout import Row, table
from infinity_daemon.frontends.cli.terminal import Style, stderr, stdout
from infinity_daemon.frontends.wording import count, dollars

FIGURE_HEADINGS = ("TOKENS IN", "CACHE HITS", "TOKENS OUT", "COST")
SPARE_HEADINGS = ("TITLE", "CACHE HITS")
LISTED_SESSIONS = 10


@click.command()
@click.option("--days", type=click.IntRange(1, 3660), default=30, metavar="N", help="Go back N days.  [default: 30]")
@json_option
def usage(days: int, as_json: bool) -> None:
    """Print tokens and cost by day, model and session."""
    client = Client()
    report = client.usage(days)
    if as_json:
        stdout.json(report)
        return
    if not report["days"]:
        stderr.line(f"No model was used in the last {count(days, 'day')}.")
        return

    day_rows = [_row(day, used) for day, used in report["days"].items()]
    day_rows.append(_row("total", report["total"], style="bold"))
    model_rows = [_row(model, used) for model, used in report["models"].items()]
    dearest_sessions = list(report["sessions"].items())[:LISTED_SESSIONS]  # The report has the dearest first.
    session_rows = [_row(session_id, used, _title_of(client, session_id)) for session_id, used in dearest_sessions]
    _print_table("DAY (UTC)", day_rows)
    stdout.line()
    _print_table("MODEL", model_rows)
    stdout.line()
    _print_table("SESSION", session_rows)
    unlisted_sessions = len(report["sessions"]) - len(dearest_sessions)
    if unlisted_sessions:
        stderr.line((f"--json has {count(unlisted_sessions, 'more session')}.", "dim"))


def _print_table(first_heading: str, rows: list[Row]) -> None:
    headings = (first_heading, *FIGURE_HEADINGS, "TITLE")
    stdout.lines(table(headings, rows, stdout.terminal_width, SPARE_HEADINGS))


def _row(name: str, used: Usage, title: str = "", style: Style = "") -> Row:
    cache_hit_rate = used["cache_read_tokens"] / (used["input_tokens"] or 1)
    figures = (
        f"{used['input_tokens']:,}",
        f"{cache_hit_rate:.0%}",
        f"{used['output_tokens']:,}",
        "-" if used["cost"] is None else dollars(used["cost"]),
    )
    row = [(name, style)]
    for figure, heading in zip(figures, FIGURE_HEADINGS, strict=True):
        row.append((figure.rjust(len(heading)), style))
    row.append((title, "dim"))
    return row


def _title_of(client: Client, session_id: str) -> str:
    try:
        return client.session(session_id)["title"]
    except NotFound:
        return "(deleted)"
