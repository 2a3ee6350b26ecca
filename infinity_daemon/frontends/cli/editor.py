"""`open_editor`: lets the user edit a file."""

import os

import click

from infinity_daemon.errors import BadInput


def open_editor(path: str, without_terminal: str) -> None:
    """Return once the user's editor has ended. `without_terminal` says what to do if none can be opened."""
    if not (os.isatty(0) or os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        raise BadInput(f"There is no terminal for an editor. {without_terminal}")
    try:
        click.edit(filename=path)
    except click.ClickException as error:
        raise BadInput(f"{error.format_message()}. Set EDITOR to an editor that works.") from None
