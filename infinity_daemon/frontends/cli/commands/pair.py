"""`infinity pair`: lets someone talk through Telegram or Slack."""

import time

import click

from infinity_daemon.client.types import Admitted
from infinity_daemon.frontends.cli.commands.options import json_option
from infinity_daemon.frontends.cli.connecting import connect_or_start
from infinity_daemon.frontends.cli.terminal import Line, clip, stderr, stdout
from infinity_daemon.frontends.wording import local_time


@click.command()
@click.option("--list", "is_listing", is_flag=True, help="List who may talk.")
@click.option("--revoke", "revoked", metavar="USER", help="Shut this user out, by the id in the list.")
@json_option
def pair(is_listing: bool, revoked: str | None, as_json: bool) -> None:
    """Print a code that lets you talk from Telegram or Slack.

    Whoever first sends it to the bot is let in, and can then do all that you can in a chat.
    """
    if is_listing and revoked is not None:
        raise click.UsageError("Give --list or --revoke, not both.")
    client = connect_or_start()
    if revoked is not None:
        client.revoke_pairing(revoked)
        stderr.line(f"{revoked} is shut out.")
    elif is_listing:
        people = client.pairings()
        if as_json:
            stdout.json({"people": people})
        else:
            stdout.lines(map(_line_of, people))
    elif as_json:
        stdout.json(client.pairing_code())
    else:
        stdout.line(client.pairing_code()["code"])
        stderr.line("Send this to the bot, in a direct message. It works once, for ten minutes.")


def _line_of(person: Admitted) -> Line:
    how = f"paired {local_time(person['paired'], time.time())}" if person["paired"] else "in config.toml"
    return [f"{person['channel']:9}{person['user']:14}", (how, "dim"), f"  {clip(person['name'], 40)}"]
