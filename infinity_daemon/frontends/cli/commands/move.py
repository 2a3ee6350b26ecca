"""The commands that copy a session: to a new one, to a file, and from a file."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO

import click

from infinity_daemon.client import Client
from infinity_daemon.client.types import Session
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.frontends.cli.asking import confirm, current_folder
from infinity_daemon.frontends.cli.commands import json_option, session_argument
from infinity_daemon.frontends.cli.document import document
from infinity_daemon.frontends.cli.finding import find_session
from infinity_daemon.frontends.cli.launch import started_client
from infinity_daemon.frontends.cli.terminal import err, out, warning

MAX_HEADER_BYTES = 2**20

folder_option = click.option(
    "--folder", type=click.Path(exists=True, file_okay=False), metavar="DIR", help="Give it this folder to work in."
)


@click.command()
@session_argument()
@click.option("--at", "seq", type=click.IntRange(1), metavar="SEQ", help="End with this message. `show` numbers them.")
@folder_option
@json_option
def fork(name: str, seq: int | None, folder: str | None, as_json: bool) -> None:
    """Start a new session from a copy of one's history."""
    client = Client()
    session = client.fork(find_session(client, name)["id"], seq, folder)
    _report(session, as_json)


@click.command()
@session_argument()
@click.option("--output", "-o", type=click.Path(), default="-", metavar="FILE", help="Write this file.")
@click.option("--format", "kind", type=click.Choice(["jsonl", "markdown"]), default="jsonl", help="[default: jsonl]")
@json_option
def export(name: str, output: str, kind: str, as_json: bool) -> None:
    """Write out a session, to import or to read.

    `infinity import` takes jsonl, which has the whole session. Without --output, it goes to standard output.
    """
    if as_json and output == "-":
        raise click.UsageError("--json reports on a file. Add --output FILE.")
    client = Client()
    session = find_session(client, name)
    pieces = _with_warnings(client.export_session(session["id"])) if kind == "jsonl" else document(client, session)
    if output == "-":
        out.data(pieces)
        return
    _save(pieces, output)
    if as_json:
        out.json({"id": session["id"], "file": os.path.abspath(output)})
    else:
        err.line(f"Exported {session['id']} to {output}.")


def _with_warnings(pieces: Iterator[bytes]) -> Iterator[bytes]:
    start = b""
    while b"\n" not in start:
        start += next(pieces)
    for name in json.loads(start.partition(b"\n")[0]).get("needs_migration", ()):
        err.line(*warning(f"The RAP server {name} keeps state of its own for this session. That is not in the export."))
    yield start
    yield from pieces


def _save(pieces: Iterable[bytes], path: str) -> None:
    """The file is its owner's alone, and appears only once it is whole."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise BadInput(f"{path} is not a regular file. Name one, or leave out --output to print the export.")
    real = os.path.realpath(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".infinity-", dir=os.path.dirname(real)) as folder:
            with open(f"{folder}/export", "wb") as draft:
                os.fchmod(draft.fileno(), 0o600)
                draft.writelines(pieces)
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(draft.name, real)
    except OSError as error:
        raise InfinityError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from None


@click.command("import")
@click.argument("file", type=click.File("rb"))
@folder_option
@json_option
def import_(file: IO[bytes], folder: str | None, as_json: bool) -> None:
    """Add an exported session.

    It runs nothing until it is resumed, and brings no trust or approvals. Without --folder, it asks before it takes
    the folder that the export names, unless you are in that one. FILE may be - for standard input. Starts the daemon
    if need be.
    """
    with ExitStack() as stack:
        if not file.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, copy)
            file = copy
        folder = folder or _agreed_folder(file)
        session = started_client().import_session(file, folder)
    _report(session, as_json)


def _agreed_folder(export: IO[bytes]) -> str | None:
    """Return the folder that an export names, if the user is in it or agrees. The daemon explains a lack of one."""
    export.seek(0)
    header = export.readline(MAX_HEADER_BYTES)
    export.seek(0)
    try:
        folder = os.path.realpath(str(json.loads(header)["cwd"]), strict=True)
    except (ValueError, LookupError, TypeError, RecursionError, OSError):
        return None
    if folder == current_folder():
        return folder
    cure = f"Say which folder this session may read and write, with --folder. It was exported from {folder}."
    if not confirm(f"Let this session read and write {folder!r}?", cure):
        raise BadInput("Nothing was imported. To give the session another folder, add --folder.")
    return folder


def _report(session: Session, as_json: bool) -> None:
    err.lines(map(warning, session["warnings"]))
    if as_json:
        out.json(session)
    else:
        out.line(session["id"])
        label, command = (
            ("It is paused. Let it go on", "resume") if session["status"] == "paused" else ("Talk to it", "chat")
        )
        err.line((f"{label}:  ", "dim"), f"infinity {command} {session['id']}")
