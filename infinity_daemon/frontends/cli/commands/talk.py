"""The commands that say something to a session."""

import click

from infinity_daemon.client import Client
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.frontends.cli.asking import (
    Keyboard,
    argument_text,
    current_folder,
    describe_answer,
    message_text,
    parse_answer,
)
from infinity_daemon.frontends.cli.attachments import Attachment, compose
from infinity_daemon.frontends.cli.commands import complete_session, json_option, session_argument
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.finding import find_session, find_thread, latest_here, latest_seq
from infinity_daemon.frontends.cli.follow import Follower, way_back
from infinity_daemon.frontends.cli.launch import started_client
from infinity_daemon.frontends.cli.requests import open_session
from infinity_daemon.frontends.cli.sessions import open_prompts, prompt_lines
from infinity_daemon.frontends.cli.terminal import err, out

REPLAYED_MESSAGES = 100

attach_option = click.option(
    "--attach",
    "-a",
    "files",
    type=click.Path(),
    multiple=True,
    metavar="FILE",
    help="Add an image or a text file; may be repeated.",
)


@click.command()
@click.argument("words", metavar="[TEXT]...", nargs=-1)
@click.option(
    "--session",
    "-s",
    "name",
    metavar="ID",
    shell_complete=complete_session,
    help="Go on with this session. With no TEXT, only watch it.",
)
@click.option("--continue", "-c", "latest", is_flag=True, help="The same, for this folder's newest session.")
@click.option("--model", "-m", metavar="PROVIDER/MODEL", help="Use this model from now on.")
@click.option("--follow", "-f", is_flag=True, help="Stay while the session sleeps, waits or is idle.")
@click.option("--detach", "-d", is_flag=True, help="Print the session's id and leave at once.")
@attach_option
@json_option
def run(
    words: tuple[str, ...],
    files: tuple[str, ...],
    name: str | None,
    latest: bool,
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
    if latest and name is not None:
        raise click.UsageError("Give --session or --continue, not both.")
    text, images = compose(message_text(words), [Attachment.read(file) for file in files])
    is_new, speaks = name is None and not latest, bool(text or images)
    if not speaks and (is_new or words):
        raise click.UsageError('Say what to do, as in: infinity run "What is in this folder?"')

    folder = current_folder() if is_new else None
    client = started_client()
    if folder is not None:
        session, after = open_session(client, folder, model, text, images), 0
    else:
        session = (latest_here(client) if name is None else find_session(client, name))["id"]
        if model is not None:
            client.set_model(session, model)
        after = latest_seq(client, session) if speaks else _before_latest_turn(client, session)
        if speaks:
            client.send(session, text, images=images)

    if not detach:
        return Follower(client, as_json, stay=follow).follow(session, after)
    if as_json:
        out.json({**client.session(session), "answers": []})
    else:
        out.line(session)
        if out.is_terminal:
            err.lines(way_back(session))
    return Exit.OK


def _before_latest_turn(client: Client, session: str) -> int:
    """A turn starts with a message from the user, or an event."""
    messages = client.history(session, limit=REPLAYED_MESSAGES)
    starts = [message for message in messages if message["role"] in ("user", "event")] or messages[:1]
    return starts[-1]["seq"] - 1 if starts else 0


@click.command()
@session_argument()
@click.argument("words", metavar="[TEXT]...", nargs=-1)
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
    text, images = compose(message_text(words), [Attachment.read(file) for file in files])
    if not (text or images):
        raise click.UsageError("Give the message as TEXT, or pipe it in.")
    client = started_client()
    session, thread = find_thread(client, name)
    message_id = client.send(thread, text, id=message_id, interrupt=interrupt, images=images)
    if as_json:
        out.json({"id": message_id, "thread_id": thread})
    elif err.is_terminal:
        err.line(f"Sent. See the answer with `infinity run --session {session['id']}`.")


@click.command()
@session_argument()
@click.argument("choice", required=False)
@click.option("--prompt", "prompt_id", metavar="ID", help="Which prompt, when several are open.")
@json_option
def answer(name: str, choice: str | None, prompt_id: str | None, as_json: bool) -> Exit:
    """Answer a session's question, or approve a call.

    CHOICE is a number from 1, the start of a choice, or the text that a question asks for. Without it, the open prompts
    are asked on the terminal, or else printed.
    """
    client = Client()
    session, _ = find_thread(client, name)
    prompts = [prompt for prompt in session["prompts"] if prompt_id in (None, prompt["id"])]
    if not prompts:
        raise NotFound(
            f"Session {session['id']} has no {'such ' if prompt_id else ''}open prompt. See `infinity show`."
        )
    questions = [prompt for prompt in prompts if prompt["kind"] != "oauth"]
    keyboard = None if as_json else Keyboard.find()

    if choice is not None and questions:
        if len(questions) > 1:
            raise BadInput(f"Several prompts are open. Add --prompt ID; `infinity show {session['id']}` lists them.")
        client.answer(questions[0]["id"], selected := parse_answer(questions[0], argument_text(choice)))
        if as_json:
            out.json({"id": questions[0]["id"], "selected": selected})
        else:
            err.line(f"Answered: {describe_answer(questions[0], selected)}")
    elif keyboard and questions:
        for prompt in questions:
            err.lines(prompt_lines(prompt))
            client.answer(prompt["id"], keyboard.choose(prompt))
    else:
        if as_json:
            out.json({"prompts": prompts})
        else:
            out.lines(open_prompts(session))
        return Exit.NEEDS_INPUT
    return Exit.OK
