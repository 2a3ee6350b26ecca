"""The commands that send a session a message."""

import click

from infinity_daemon.client import Client
from infinity_daemon.frontends.cli.attachments import OutgoingMessage, compose, read_attachment
from infinity_daemon.frontends.cli.commands.options import complete_session, json_option, model_option, session_argument
from infinity_daemon.frontends.cli.connecting import connect_or_start
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.finding import current_folder, find_session, latest_seq, newest_session_here
from infinity_daemon.frontends.cli.follower import Follower, way_back_lines
from infinity_daemon.frontends.cli.operations import start_session
from infinity_daemon.frontends.cli.terminal import stderr, stdout
from infinity_daemon.frontends.cli.text_input import message_text
from infinity_daemon.frontends.job_messages import is_notice

REPLAYED_MESSAGES = 100

words_argument = click.argument("words", metavar="[TEXT]...", nargs=-1)
attach_option = click.option(
    "--attach",
    "-a",
    "files",
    type=click.Path(),
    multiple=True,
    metavar="FILE",
    help="Add an image, a document or a text file; may be repeated.",
)


@click.command()
@words_argument
@click.option(
    "--session",
    "-s",
    "name",
    metavar="ID",
    shell_complete=complete_session,
    help="Go on with this session. With no TEXT, only watch it.",
)
@click.option("--continue", "-c", "use_newest", is_flag=True, help="The same, for this folder's newest session.")
@model_option
@click.option("--follow", "-f", is_flag=True, help="Stay while the session sleeps, waits or is idle.")
@click.option("--detach", "-d", is_flag=True, help="Print the session's id and leave at once.")
@attach_option
@json_option
def run(
    words: tuple[str, ...],
    files: tuple[str, ...],
    name: str | None,
    use_newest: bool,
    model: str | None,
    follow: bool,
    detach: bool,
    as_json: bool,
) -> Exit:
    """Give an agent a task, and print its answers.

    Opens a session in this folder, and starts the daemon if need be. Piped input is appended to TEXT. The session
    carries on when you leave.

    \b
    Exit codes:
      0  done, or waiting for events or a long sleep
      3  a prompt is open     4  paused at a limit
      5  failed               6  the provider is down
      7  stopped              1  any other error
    """
    if follow and detach:
        raise click.UsageError("Give --follow or --detach, not both.")
    if use_newest and name is not None:
        raise click.UsageError("Give --session or --continue, not both.")
    message = _read_message(words, files)
    is_new_session = name is None and not use_newest
    if message.is_empty and (is_new_session or words):
        raise click.UsageError('Say what to do, as in: infinity run "What is in this folder?"')

    if is_new_session:
        folder = current_folder()
        client = connect_or_start()
        session_id = start_session(client, folder, model, message)
        after = 0
    else:
        client = connect_or_start()
        session = newest_session_here(client) if name is None else find_session(client, name)
        session_id = session["id"]
        after = _go_on_with(client, session_id, model, message)

    if detach:
        _print_detached(client, session_id, as_json)
        return Exit.OK
    return Follower(client, session_id, as_json=as_json, stays=follow).follow(after)


def _read_message(words: tuple[str, ...], files: tuple[str, ...]) -> OutgoingMessage:
    return compose(message_text(words), [read_attachment(file) for file in files])


def _go_on_with(client: Client, session_id: str, model: str | None, message: OutgoingMessage) -> int:
    """Send a session the message, unless it is empty. Returns the number of the record after which to draw."""
    if model is not None:
        client.set_model(session_id, model)
    if message.is_empty:
        return _seq_before_latest_turn(client, session_id)
    after = latest_seq(client, session_id)
    client.send(session_id, message.text, images=message.images, attachments=message.attachments)
    return after


def _seq_before_latest_turn(client: Client, session_id: str) -> int:
    """Return the number just before the latest message from the user, or event. A long turn is cut to its end."""
    messages = client.history(session_id, limit=REPLAYED_MESSAGES)
    if not messages:
        return 0
    turn_starts = [message for message in messages if message["role"] in ("user", "event") and not is_notice(message)]
    first_shown = turn_starts[-1] if turn_starts else messages[0]
    return first_shown["seq"] - 1


def _print_detached(client: Client, session_id: str, as_json: bool) -> None:
    if as_json:
        stdout.json({**client.session(session_id), "answers": []})
        return
    stdout.line(session_id)
    if stdout.is_terminal:
        stderr.lines(way_back_lines(session_id))


@click.command()
@session_argument
@words_argument
@click.option("--interrupt", "-i", is_flag=True, help="First cancel the round and the calls under way.")
@click.option("--id", "message_id", metavar="ID", help="A message that repeats this id is ignored.")
@attach_option
@json_option
def send(
    name: str, words: tuple[str, ...], files: tuple[str, ...], interrupt: bool, message_id: str | None, as_json: bool
) -> None:
    """Send a message, without waiting for the answer.

    SESSION may be one of its threads. Starts the daemon if need be. Piped input is appended to TEXT.
    """
    message = _read_message(words, files)
    if message.is_empty:
        raise click.UsageError("Give the message as TEXT, or pipe it in.")
    client = connect_or_start()
    session, thread_id = client.find_thread(name)
    message_id = client.send(
        thread_id,
        message.text,
        id=message_id,
        interrupt=interrupt,
        images=message.images,
        attachments=message.attachments,
    )
    if as_json:
        stdout.json({"id": message_id, "thread_id": thread_id})
    elif stderr.is_terminal:
        stderr.line(f"Sent. See the answer with `infinity run --session {session['id']}`.")
