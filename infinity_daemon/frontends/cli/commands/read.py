"""The commands that read sessions."""

import time
from typing import get_args

import click

from infinity_daemon.client import Client
from infinity_daemon.client.types import Status
from infinity_daemon.frontends.cli.commands import json_option, session_argument
from infinity_daemon.frontends.cli.finding import find_thread, latest_here, newest_messages
from infinity_daemon.frontends.cli.listing import list_sessions
from infinity_daemon.frontends.cli.live import PIPE_WIDTH
from infinity_daemon.frontends.cli.sessions import open_prompts, overview
from infinity_daemon.frontends.cli.terminal import out
from infinity_daemon.frontends.cli.transcript import Transcript

STATUSES = [status for status in get_args(Status) if status != "closed"]


@click.command()
@click.option("--limit", "-n", type=click.IntRange(1, 1000), metavar="N", help="List this many.  [default: 50]")
@click.option("--all", "-a", "everything", is_flag=True, help="List every session.")
@click.option(
    "--status",
    type=click.Choice(STATUSES),
    multiple=True,
    metavar="STATUS",
    help=f"Only these; may be repeated: {', '.join(STATUSES)}.",
)
@click.option(
    "--folder", type=click.Path(file_okay=False), metavar="DIR", help="Only those in this folder or below it."
)
@click.option("--text", metavar="TEXT", help="Only those with this text in their title or a message.")
@json_option
def ls(
    limit: int | None, everything: bool, status: tuple[str, ...], folder: str | None, text: str | None, as_json: bool
) -> None:
    """List sessions, and what each waits for."""
    list_sessions(as_json, limit, everything, status, folder, text)


@click.command()
@session_argument(required=False)
@click.option("--limit", "-n", type=click.IntRange(0), default=500, metavar="N", help="Print the newest N messages.")
@click.option("--all", "-a", "everything", is_flag=True, help="Print every message, not only the newest 500.")
@click.option("--full", is_flag=True, help="Print whole arguments, results and reasoning.")
@json_option
def show(name: str | None, limit: int, everything: bool, full: bool, as_json: bool) -> None:
    """Print a session's history, state and threads.

    SESSION may be one of its threads. The default is this folder's newest session.
    """
    client = Client()
    session, thread = find_thread(client, latest_here(client)["id"] if name is None else name)
    messages, has_older = newest_messages(client, thread, None if everything else limit)
    if as_json:
        out.json({**session, "messages": messages})
        return

    now, width = time.time(), out.width or PIPE_WIDTH
    transcript = Transcript(None if full else width)
    history = [line for message in messages for line in transcript.entry(message, now)]
    if has_older and limit:
        history.insert(0, [("There are older messages. --all prints them too.", "dim")])
    if history:
        out.lines([*(history if history[0] else history[1:]), []])
    out.lines(overview(session, now, width))
    if session["prompts"]:
        out.lines([[], *open_prompts(session)])
