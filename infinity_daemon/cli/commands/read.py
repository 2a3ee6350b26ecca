"""The commands that read sessions."""

import time

import click

from infinity_daemon.cli.commands import json_option
from infinity_daemon.cli.finding import find_thread, latest_here
from infinity_daemon.cli.listing import list_sessions
from infinity_daemon.cli.live import PIPE_WIDTH
from infinity_daemon.cli.sessions import open_prompts, overview
from infinity_daemon.cli.terminal import out
from infinity_daemon.cli.transcript import Transcript
from infinity_daemon.client import Client
from infinity_daemon.client.types import Message

PAGE_MESSAGES = 10_000


@click.command()
@click.option("--limit", "-n", type=click.IntRange(1, 1000), metavar="N", help="List this many.  [default: 50]")
@click.option("--all", "-a", "everything", is_flag=True, help="List every session.")
@json_option
def ls(limit: int | None, everything: bool, as_json: bool) -> None:
    """List sessions, and what each waits for."""
    list_sessions(as_json, limit, everything)


@click.command()
@click.argument("name", metavar="[SESSION]", required=False)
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
    messages, has_older = _newest(client, thread, None if everything else limit)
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


def _newest(client: Client, thread: str, limit: int | None) -> tuple[list[Message], bool]:
    """Also says whether there are older ones."""
    messages: list[Message] = []
    while limit is None or len(messages) <= limit:
        wanted = PAGE_MESSAGES if limit is None else min(limit + 1 - len(messages), PAGE_MESSAGES)
        page = client.history(thread, wanted, before=messages[0]["seq"] if messages else None)
        messages[:0] = page
        if len(page) < wanted:
            return messages, False
    return messages[1:], True
