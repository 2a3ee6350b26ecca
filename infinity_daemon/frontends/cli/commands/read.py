"""The commands that read sessions."""

import time
from typing import get_args

import click

from infinity_daemon.client import Client
from infinity_daemon.client.types import Status
from infinity_daemon.frontends.cli.commands.options import json_option, optional_session_argument
from infinity_daemon.frontends.cli.finding import newest_messages, newest_session_here
from infinity_daemon.frontends.cli.listing import list_sessions
from infinity_daemon.frontends.cli.prompts import open_prompt_lines
from infinity_daemon.frontends.cli.session_lines import overview
from infinity_daemon.frontends.cli.terminal import PIPE_WIDTH, dim_line, stdout
from infinity_daemon.frontends.cli.transcript import Transcript

SESSION_STATUSES = [status for status in get_args(Status) if status != "closed"]  # Only a child thread closes.


@click.command()
@click.option("--limit", "-n", type=click.IntRange(1, 1000), metavar="N", help="List this many.  [default: 50]")
@click.option("--all", "-a", "list_all", is_flag=True, help="List every session.")
@click.option(
    "--status",
    "statuses",
    type=click.Choice(SESSION_STATUSES),
    multiple=True,
    metavar="STATUS",
    help=f"Only these; may be repeated: {', '.join(SESSION_STATUSES)}.",
)
@click.option(
    "--folder", type=click.Path(file_okay=False), metavar="DIR", help="Only those in this folder or below it."
)
@click.option("--text", metavar="TEXT", help="Only those with this text in their title or a message.")
@json_option
def ls(
    limit: int | None, list_all: bool, statuses: tuple[str, ...], folder: str | None, text: str | None, as_json: bool
) -> None:
    """List sessions, and what each waits for."""
    list_sessions(as_json=as_json, limit=limit, list_all=list_all, statuses=statuses, folder=folder, text=text)


@click.command()
@optional_session_argument
@click.option("--limit", "-n", type=click.IntRange(0), default=500, metavar="N", help="Print the newest N messages.")
@click.option("--all", "-a", "show_all", is_flag=True, help="Print every message, not only the newest 500.")
@click.option("--full", is_flag=True, help="Print whole arguments, results and reasoning.")
@json_option
def show(name: str | None, limit: int, show_all: bool, full: bool, as_json: bool) -> None:
    """Print a session's history, state and threads.

    SESSION may be one of its threads. The default is this folder's newest session.
    """
    client = Client()
    if name is None:
        name = newest_session_here(client)["id"]
    session, thread_id = client.find_thread(name)
    messages, has_older = newest_messages(client, thread_id, None if show_all else limit)
    if as_json:
        stdout.json({**session, "messages": messages})
        return

    now = time.time()
    width = stdout.terminal_width or PIPE_WIDTH
    transcript = Transcript(None if full else width)
    history = [line for message in messages for line in transcript.history_lines(message, now)]
    if has_older and messages:
        history.insert(0, dim_line("There are older messages. --all prints them too."))
    if history:
        if not history[0]:
            del history[0]  # It is the blank line above the first speaker.
        stdout.lines(history)
        stdout.line()
    stdout.lines(overview(session, now, width))
    if session["prompts"]:
        stdout.line()
        stdout.lines(open_prompt_lines(session))
