"""`infinity changes` and `infinity undo`."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import click

from infinity_daemon.client import Client
from infinity_daemon.client.types import ChangeList
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.frontends.cli.change_lines import change_lines, file_line, undo_lines
from infinity_daemon.frontends.cli.commands.options import complete_session, json_option, yes_option
from infinity_daemon.frontends.cli.connecting import connect_or_start
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.finding import current_folder
from infinity_daemon.frontends.cli.keyboard import confirm
from infinity_daemon.frontends.cli.terminal import dim_line, stderr, stdout
from infinity_daemon.frontends.wording import SECONDS_BY_UNIT, count

PAGE_CHANGES = 10_000


def _parse_time(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    from datetime import date, datetime

    if text is None:
        return None
    if span := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", text.strip().lower()):
        return time.time() - float(span[1]) * SECONDS_BY_UNIT.get(span[2], 1)
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text):
        hour, rest = text.split(":", 1)
        text = f"{date.today()} {hour:0>2}:{rest}"
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).timestamp()
    raise click.BadParameter("Give a time ago, as 90m, 2h or 3d, or a time, as 14:30 or '2030-01-31 14:30'.")


def _scope_options(command: Callable[..., Any]) -> Callable[..., Any]:
    decorators = [
        click.argument("names", metavar="[ID] [FILE]...", nargs=-1, shell_complete=complete_session),
        click.option("--since", metavar="TIME", callback=_parse_time, help="From then on: 2h, 3d, 14:30 or a date."),
        click.option("--until", metavar="TIME", callback=_parse_time, help="Up to then."),
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


class _Scope(NamedTuple):
    thread: str | None
    folder: str | None
    paths: list[str]
    since: float | None
    until: float | None


def _find_scope(client: Client, names: tuple[str, ...], since: float | None, until: float | None) -> _Scope:
    """Read the arguments. The first is an id, or else a file that the folder has, or has had."""
    here = _Scope(None, current_folder(), list(map(os.path.abspath, names)), since, until)
    if not names:
        return here
    thread = _find_thread(client, names[0])
    is_changed_file = bool(client.file_changes(folder=here.folder, path=here.paths[0], limit=1)["changes"])
    if thread is None:
        if not (is_changed_file or os.path.lexists(names[0])):
            raise NotFound(f"{names[0][:100]} is no session, job or changed file. `infinity ls` lists the sessions.")
        return here
    if is_changed_file and names[0] != thread:
        raise BadInput(f"{names[0]} could be a file or a session. Write ./{names[0]}, or {thread}.")
    # A path means what it does in the shell, or else what it does in the list.
    folder = client.file_changes(thread, limit=1)["folder"]
    is_inside = f"{os.path.realpath(current_folder())}/".startswith(f"{folder}/")
    paths = [os.path.abspath(path) if is_inside or os.path.lexists(path) else path for path in names[1:]]
    return _Scope(thread, None, paths, since, until)


def _find_thread(client: Client, name: str) -> str | None:
    if not name:
        raise BadInput("Name a session, a job or a file.")
    with suppress(NotFound):
        job = client.job(name)
        if job["file"] is None:
            raise BadInput(f"That job is part of a conversation. Name one of its runs, or all of {job['session_id']}.")
        return job["session_id"]
    if re.fullmatch(r"[a-z0-9_-]+(\.\d+)*", name) and not os.path.lexists(name):
        with suppress(NotFound):
            return client.find_thread(name)[1]
    return None


def _list(client: Client, scope: _Scope, diffs: bool = False) -> ChangeList:
    """Return all pages as one."""
    pages: list[ChangeList] = []
    paths: list[str | None] = [*scope.paths] or [None]
    for path in paths:
        cursor = None
        while cursor != 0:
            page = client.file_changes(
                scope.thread,
                folder=scope.folder,
                path=path,
                since=scope.since,
                until=scope.until,
                diffs=diffs,
                limit=PAGE_CHANGES,
                cursor=cursor,
            )
            pages.append(page)
            cursor = page["next"] or 0
    return pages[-1] | {"changes": [change for page in pages for change in page["changes"]]}


@click.command()
@_scope_options
@click.option("--diff", "-p", "diffs", is_flag=True, help="Show each file's diff.")
@json_option
def changes(names: tuple[str, ...], since: float | None, until: float | None, diffs: bool, as_json: bool) -> None:
    """List what agents have done to files.

    ID is a session, a thread, a run or a job. With none, all that was changed in this folder is listed.
    """
    client = connect_or_start()
    listing = _list(client, _find_scope(client, names, since, until), diffs)
    if as_json:
        stdout.json(listing)
    else:
        stdout.lines(change_lines(listing, time.time()))


@click.command()
@_scope_options
@click.option("--redo", is_flag=True, help="Take back the latest undo instead.")
@click.option("--doubtful", is_flag=True, help="Also undo changes that may be someone else's.")
@yes_option
@json_option
def undo(
    names: tuple[str, ...],
    since: float | None,
    until: float | None,
    redo: bool,
    doubtful: bool,
    yes: bool,
    as_json: bool,
) -> Exit:
    """Take back what agents have done to files.

    ID is a session, a thread, a run or a job. With none, name files of this folder, or a time. Your own edits are
    kept. A file in which they cannot be told apart is left as it is, and the exit code is then 1.
    """
    if not (names or since is not None or redo):
        raise click.UsageError("Name a session, a job or a file, or give --since.")
    client = connect_or_start()
    scope = _find_scope(client, names, since, until)
    if not (yes or redo or _confirm_undo(client, scope)):
        stderr.line("Nothing was undone.")
        return Exit.ERROR
    result = client.undo(
        scope.thread, folder=scope.folder, paths=scope.paths, since=since, until=until, doubtful=doubtful, redo=redo
    )
    if as_json:
        stdout.json(result)
    else:
        stdout.lines(undo_lines(result))
        if result["made"] and not redo:
            stderr.line(
                *dim_line(f"`infinity undo {f'{scope.thread} ' if scope.thread else ''}--redo` takes this back.")
            )
    return Exit.ERROR if result["conflicts"] else Exit.OK


def _confirm_undo(client: Client, scope: _Scope) -> bool:
    standing = [change for change in _list(client, scope)["changes"] if not change["undone"]]
    if not standing:
        return True
    stderr.lines(map(file_line, reversed(standing)))
    return confirm(f"Undo {count(len(standing), 'change')}?", "Add --yes to undo without asking.")
