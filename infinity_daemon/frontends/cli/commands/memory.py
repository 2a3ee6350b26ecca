"""`infinity memory`, and its commands, which read and change what agents remember."""

import os

import click

from infinity_daemon.client.types import MemoryEntry, MemoryStatus
from infinity_daemon.content.plain_text import decode_text
from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.commands.options import json_option
from infinity_daemon.frontends.cli.connecting import connect_or_start
from infinity_daemon.frontends.cli.editor import open_editor
from infinity_daemon.frontends.cli.terminal import Line, dim_line, stderr, stdout, warn
from infinity_daemon.frontends.cli.text_input import message_text, typed_text
from infinity_daemon.frontends.wording import short_path


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def memory(context: click.Context, as_json: bool) -> None:
    """List what agents remember, and change it.

    Every session sees these entries. They are Markdown, in memory/MEMORY.md beside config.toml.
    """
    if context.invoked_subcommand is not None:
        if as_json:
            raise click.UsageError(f"Put the options after `{context.invoked_subcommand}`.")
        return
    status = connect_or_start().memory()
    if as_json:
        stdout.json(status)
        return
    stdout.lines(map(_entry_line, status["entries"]))
    if status["files"]:
        stdout.line(("Other files: ", "dim"), ", ".join(status["files"]))
    _report_on(status)


@memory.command()
@click.argument("words", metavar="TEXT", nargs=-1)
@json_option
def add(words: tuple[str, ...], as_json: bool) -> None:
    """Remember a text, or with none what is piped in."""
    text = typed_text(" ".join(words)) if words else message_text(())
    _print_entry("Remembered", connect_or_start().remember(text), as_json)


@memory.command()
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@json_option
def forget(words: tuple[str, ...], as_json: bool) -> None:
    """Remove the one entry that holds a text."""
    _print_entry("Forgot", connect_or_start().forget(typed_text(" ".join(words))), as_json)


@memory.command()
@json_option
def edit(as_json: bool) -> None:
    """Open the entries in your editor.

    What sessions remember or forget meanwhile is kept.
    """
    import tempfile  # It is slow to import, and the help imports every command.
    from pathlib import Path

    client = connect_or_start()
    status = client.memory()
    original = status["index"]
    # The editor gets a copy, since saving the file itself would undo what sessions have written meanwhile.
    descriptor, name = tempfile.mkstemp(prefix="MEMORY-", suffix=".md")
    os.close(descriptor)
    copy = Path(name)
    copy.write_bytes(original.encode())
    try:
        open_editor(name, f"The memory's file is {status['path']}.")
        edited = decode_text(copy.read_bytes(), "The edited text", "Save it as UTF-8.")
        if edited != original:
            status = client.edit_memory(original, edited)
    except InfinityError:
        if copy.read_bytes() == original.encode():
            copy.unlink()
        else:
            warn(f"Nothing was saved. Your text is in {name}.")
        raise
    copy.unlink()
    if as_json:
        stdout.json(status)
    else:
        _report_on(status)


def _entry_line(entry: MemoryEntry) -> Line:
    # The date and the source come first, so that no text can pass for them.
    return [(f"{entry['date'] or 'no date':10}  {entry['source'] or 'by hand'}: ", "dim"), entry["text"]]


def _print_entry(verb: str, entry: MemoryEntry, as_json: bool) -> None:
    if as_json:
        stdout.json(entry)
    else:
        stderr.line(f"{verb}: {entry['text']}")


def _report_on(status: MemoryStatus) -> None:
    warn(*status["problems"])
    if status["entries"]:
        size = f"{len(status['index']):,} of {status['limit']:,} characters"
        stderr.line(*dim_line(f"{short_path(status['path'])} has {size}."))
    elif not status["problems"]:
        stderr.line(
            *dim_line("There are no entries. Ask an agent to remember something, or use `infinity memory add`.")
        )
