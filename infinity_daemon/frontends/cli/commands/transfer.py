"""The commands that copy a session: to a new one, to a file, and from a file."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import click

from infinity_daemon.client import Client
from infinity_daemon.client.types import Session
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.frontends.cli.commands.options import json_option, session_argument
from infinity_daemon.frontends.cli.connecting import connect_or_start
from infinity_daemon.frontends.cli.finding import current_folder, find_session
from infinity_daemon.frontends.cli.keyboard import confirm
from infinity_daemon.frontends.cli.markdown_export import markdown_export
from infinity_daemon.frontends.cli.terminal import stderr, stdout, warn

MAX_HEADER_BYTES = 2**20

folder_option = click.option(
    "--folder", type=click.Path(exists=True, file_okay=False), metavar="DIR", help="Give it this folder to work in."
)


@click.command()
@session_argument
@click.option("--at", "seq", type=click.IntRange(1), metavar="SEQ", help="End with this message. `show` numbers them.")
@folder_option
@json_option
def fork(name: str, seq: int | None, folder: str | None, as_json: bool) -> None:
    """Start a new session from a copy of one's history."""
    client = Client()
    source = find_session(client, name)
    _print_new_session(client.fork(source["id"], seq, folder), as_json)


@click.command()
@session_argument
@click.option("--output", "-o", type=click.Path(), default="-", metavar="FILE", help="Write this file.")
@click.option(
    "--format", "file_format", type=click.Choice(["jsonl", "markdown"]), default="jsonl", help="[default: jsonl]"
)
@json_option
def export(name: str, output: str, file_format: str, as_json: bool) -> None:
    """Write out a session, to import or to read.

    `infinity import` takes jsonl, which has the whole session. Without --output, it goes to standard output.
    """
    if as_json and output == "-":
        raise click.UsageError("--json reports on a file. Add --output FILE.")
    client = Client()
    session = find_session(client, name)
    if file_format == "jsonl":
        pieces = _warn_of_server_state(client.export_session(session["id"]))
    else:
        pieces = markdown_export(client, session)
    if output == "-":
        stdout.data(pieces)
        return
    _save(pieces, output)
    if as_json:
        stdout.json({"id": session["id"], "file": os.path.abspath(output)})
    else:
        stderr.line(f"Exported {session['id']} to {output}.")


def _warn_of_server_state(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Pass on an export's pieces, and warn of each server that its header names as having state of its own."""
    start = b""
    while b"\n" not in start:
        start += next(pieces)
    header_line, _, _ = start.partition(b"\n")
    for server in json.loads(header_line).get("needs_migration", ()):
        warn(f"The RAP server {server} keeps state of its own for this session. That is not in the export.")
    yield start
    yield from pieces


def _save(pieces: Iterable[bytes], path: str) -> None:
    """Write a file that only its owner can read, and that appears only once it is whole."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise BadInput(f"{path} is not a regular file. Name one, or leave out --output to print the export.")
    real_path = os.path.realpath(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".infinity-", dir=os.path.dirname(real_path)) as folder:
            with open(f"{folder}/export", "wb") as temporary:
                os.fchmod(temporary.fileno(), 0o600)
                temporary.writelines(pieces)
                temporary.flush()
                os.fsync(temporary.fileno())
            os.replace(temporary.name, real_path)
    except OSError as error:
        raise InfinityError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from None


@click.command("import")
@click.argument("file", type=click.File("rb"))
@folder_option
@json_option
def import_command(file: IO[bytes], folder: str | None, as_json: bool) -> None:
    """Add an exported session.

    It runs nothing until it is resumed, and brings no trust or approvals. Without --folder, it asks before it takes
    the folder that the export names, unless you are in that one. FILE may be - for standard input. Starts the daemon
    if need be.
    """
    with _seekable(file) as export_file:
        folder = folder or _agreed_folder(export_file)
        session = connect_or_start().import_session(export_file, folder)
    _print_new_session(session, as_json)


@contextmanager
def _seekable(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Give the file itself, or a temporary copy if it is a pipe."""
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        yield copy


def _agreed_folder(export_file: IO[bytes]) -> str | None:
    """Return the folder that an export names, if the user is in it or agrees. The daemon explains a lack of one."""
    export_file.seek(0)
    header_line = export_file.readline(MAX_HEADER_BYTES)
    export_file.seek(0)
    try:
        folder = os.path.realpath(str(json.loads(header_line)["cwd"]), strict=True)
    except (ValueError, LookupError, TypeError, RecursionError, OSError):
        return None
    if folder == current_folder():
        return folder
    cure = f"Say which folder this session may read and write, with --folder. It was exported from {folder}."
    if not confirm(f"Let this session read and write {folder!r}?", cure):
        raise BadInput("Nothing was imported. To give the session another folder, add --folder.")
    return folder


def _print_new_session(session: Session, as_json: bool) -> None:
    warn(*session["warnings"])
    if as_json:
        stdout.json(session)
        return
    stdout.line(session["id"])
    if session["status"] == "paused":
        stderr.line(("It is paused. Let it go on:  ", "dim"), f"infinity resume {session['id']}")
    else:
        stderr.line(("Talk to it:  ", "dim"), f"infinity chat {session['id']}")
