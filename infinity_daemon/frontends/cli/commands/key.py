"""`infinity key`: gives the daemon a provider's new key, with no restart."""

import sys

import click

from infinity_daemon.frontends.cli.connecting import connect_or_start
from infinity_daemon.frontends.cli.terminal import stderr, warn
from infinity_daemon.frontends.cli.text_input import message_text
from infinity_daemon.frontends.wording import count


@click.command()
@click.argument("provider")
def key(provider: str) -> None:
    """Give the daemon a provider's key, typed or piped in.

    It is saved in environment.toml, and what has failed for want of it tries again.
    """
    is_typed = sys.stdin is not None and sys.stdin.isatty()
    text = click.prompt("Key", hide_input=True, err=True) if is_typed else message_text(())
    result = connect_or_start().set_key(provider, text)
    stderr.line(f"Saved as {result['variable']}. Trying again: {count(len(result['resumed']), 'thread')}.")
    if result["is_also_in_shell"]:
        warn(f"The daemon was started with another {result['variable']}. Unset that, or it wins at the next start.")
