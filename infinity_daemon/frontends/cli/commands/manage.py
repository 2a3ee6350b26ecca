"""The commands that change a session without talking to it."""

import click

from infinity_daemon.client import Client
from infinity_daemon.client.types import Session
from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.asking import confirm
from infinity_daemon.frontends.cli.commands import json_option, session_argument, sessions_argument, yes_option
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.finding import find_session, find_thread
from infinity_daemon.frontends.cli.requests import compact_and_wait
from infinity_daemon.frontends.cli.sessions import can_resume, count_failed_events, describe_resume
from infinity_daemon.frontends.cli.terminal import clip, err, out
from infinity_daemon.frontends.cli.words import count


@click.command()
@session_argument(required=False)
@click.argument("choice", metavar="[PROVIDER/MODEL]", required=False)
@json_option
def model(name: str | None, choice: str | None, as_json: bool) -> None:
    """List models, or print or change a session's.

    A change holds from the next round. To change the model of one thread and those below it, name that thread.
    """
    client = Client()
    if name is None:
        _list_models(client, as_json)
        return
    if "/" in name:
        raise BadInput(f"Name the session first: `infinity model SESSION {name}`. For new ones, set default_model.")
    if choice is None:
        session = find_session(client, name)
        thread, choice = session["id"], session["model"]
        if not as_json:
            out.line(choice)
    else:
        _, thread = find_thread(client, name)
        client.set_model(thread, choice)
        if not as_json:
            err.line(f"{thread} uses {choice} from its next round.")
    if as_json:
        out.json({"id": thread, "model": choice})


def _list_models(client: Client, as_json: bool) -> None:
    found = client.models()
    if as_json:
        out.json(found)
    elif not found["models"]:
        err.line(f"No model is set up. Set a provider's key, or add a provider to {client.status()['settings']}.")
    else:
        for name in found["models"]:
            out.line(name, ("  (default)" if name == found["default"] and out.is_terminal else "", "dim"))


@click.command()
@session_argument()
@json_option
def compact(name: str, as_json: bool) -> None:
    """Summarise older messages, to free the model's context.

    The history keeps every message. SESSION may be one of its threads.
    """
    client = Client()
    _, thread = find_thread(client, name)
    summary = compact_and_wait(client, thread)
    if as_json:
        out.json({"id": thread, "summary": summary and summary["text"]})
    else:
        err.line(f"Compacted {thread}." if summary else f"{thread} has too little to summarise yet.")


@click.command()
@sessions_argument
@json_option
def stop(names: tuple[str, ...], as_json: bool) -> None:
    """Stop sessions, with all that they have started.

    Cancels their calls, timers, subscriptions and child threads. A message resumes a stopped session.
    """
    client = Client()
    sessions = _find_each(client, names)
    for session_id in sessions:
        client.stop(session_id)
        if not as_json:
            err.line(f"Stopped {session_id}.")
    if as_json:
        out.json({"stopped": list(sessions)})


@click.command()
@sessions_argument
@click.option("--discard-failed", is_flag=True, help="Give up the events that have failed.")
@json_option
def resume(names: tuple[str, ...], discard_failed: bool, as_json: bool) -> None:
    """Let paused or failed sessions go on, without a message.

    Events that have failed are run again. A session that is still over a limit pauses again.
    """
    client = Client()
    resumed = []
    for session_id, session in _find_each(client, names).items():
        if discard_failed and (discarded := count_failed_events(session)):
            client.discard_failed_events(session_id)
            session = client.session(session_id)
            if not as_json:
                err.line(f"Discarded {count(discarded, 'failed event')} of {session_id}.")
        client.resume(session_id)
        if can_resume(session):
            resumed.append(session_id)
        if not as_json:
            err.line(describe_resume(session))
    if as_json:
        out.json({"resumed": resumed})


def _find_each(client: Client, names: tuple[str, ...]) -> dict[str, Session]:
    """Return the sessions by id. All are found before any is changed, so that a wrong name changes nothing."""
    found = [find_session(client, name) for name in names]
    return {session["id"]: session for session in found}


@click.command()
@click.option("--days", type=click.IntRange(0), required=True, metavar="N", help="Keep those of the last N days.")
@json_option
def prune(days: int, as_json: bool) -> None:
    """Delete event threads that closed long ago."""
    threads = Client().prune(days)
    if as_json:
        out.json({"threads": threads})
    else:
        err.line(f"Deleted {count(threads, 'closed event thread')}.")


@click.command()
@sessions_argument
@yes_option
@json_option
def rm(names: tuple[str, ...], yes: bool, as_json: bool) -> Exit:
    """Stop sessions, and delete all that they stored."""
    client = Client()
    sessions = _find_each(client, names)
    if not yes:
        titles = "".join(f"{id}  {clip(session['title'] or '', 60)}\n" for id, session in sessions.items())
        question = f"{titles}Delete {count(len(sessions), 'session')} for good?"
        if not confirm(question, "Add --yes to delete without asking."):
            err.line("Nothing was deleted.")
            return Exit.ERROR
    for session in sessions:
        client.delete_session(session)
        if not as_json:
            err.line(f"Deleted {session}.")
    if as_json:
        out.json({"deleted": list(sessions)})
    return Exit.OK
