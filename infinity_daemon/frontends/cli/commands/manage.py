"""The commands that change a session without talking to it."""

import click

from infinity_daemon.client import Client
from infinity_daemon.client.types import Session
from infinity_daemon.frontends.cli.commands.options import (
    TITLE_WIDTH,
    json_option,
    session_argument,
    sessions_argument,
    yes_option,
)
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.finding import find_session
from infinity_daemon.frontends.cli.keyboard import confirm
from infinity_daemon.frontends.cli.operations import compact_and_wait
from infinity_daemon.frontends.cli.resuming import can_resume, count_failed_events, describe_resume
from infinity_daemon.frontends.cli.terminal import clip, stderr, stdout
from infinity_daemon.frontends.wording import count


@click.command()
@session_argument
@json_option
def compact(name: str, as_json: bool) -> None:
    """Summarise older messages, to free the model's context.

    The history keeps every message. SESSION may be one of its threads.
    """
    client = Client()
    _, thread_id = client.find_thread(name)
    summary = compact_and_wait(client, thread_id)
    if as_json:
        stdout.json({"id": thread_id, "summary": summary["text"] if summary else None})
    elif summary:
        stderr.line(f"Compacted {thread_id}.")
    else:
        stderr.line(f"{thread_id} has too little to summarise yet.")


@click.command()
@sessions_argument
@json_option
def stop(names: tuple[str, ...], as_json: bool) -> None:
    """Stop sessions, with all that they have started.

    Cancels their calls, timers, subscriptions and child threads. A message resumes a stopped session.
    A child thread's id stops that one alone.
    """
    client = Client()
    thread_ids = list(dict.fromkeys(client.find_thread(name)[1] for name in names))
    for thread_id in thread_ids:
        client.stop_thread(thread_id)
        if not as_json:
            stderr.line(f"Stopped {thread_id}.")
    if as_json:
        stdout.json({"stopped": thread_ids})


@click.command()
@sessions_argument
@click.option("--discard-failed", is_flag=True, help="Give up the events that have failed.")
@json_option
def resume(names: tuple[str, ...], discard_failed: bool, as_json: bool) -> None:
    """Let paused or failed sessions go on, without a message.

    Events that have failed are run again. A session that is still over a limit pauses again.
    """
    client = Client()
    resumed_ids = []
    for session_id, session in _find_each(client, names).items():
        failed_events = count_failed_events(session)
        if discard_failed and failed_events:
            client.discard_failed_events(session_id)
            session = client.session(session_id)
            if not as_json:
                stderr.line(f"Discarded {count(failed_events, 'failed event')} of {session_id}.")
        client.resume(session_id)
        if can_resume(session):
            resumed_ids.append(session_id)
        if not as_json:
            stderr.line(describe_resume(session))
    if as_json:
        stdout.json({"resumed": resumed_ids})


@click.command()
@sessions_argument
@yes_option
@json_option
def rm(names: tuple[str, ...], yes: bool, as_json: bool) -> Exit:
    """Stop sessions, and delete all that they stored."""
    client = Client()
    sessions = _find_each(client, names)
    if not yes and not _confirm_deletion(list(sessions.values())):
        stderr.line("Nothing was deleted.")
        return Exit.ERROR
    for session_id in sessions:
        client.delete_session(session_id)
        if not as_json:
            stderr.line(f"Deleted {session_id}.")
    if as_json:
        stdout.json({"deleted": list(sessions)})
    return Exit.OK


@click.command()
@click.option("--days", type=click.IntRange(0), required=True, metavar="N", help="Keep those of the last N days.")
@json_option
def prune(days: int, as_json: bool) -> None:
    """Delete event threads that closed long ago."""
    deleted_threads = Client().prune(days)
    if as_json:
        stdout.json({"threads": deleted_threads})
    else:
        stderr.line(f"Deleted {count(deleted_threads, 'closed event thread')}.")


def _find_each(client: Client, names: tuple[str, ...]) -> dict[str, Session]:
    """Return the sessions by id. All are found before any is changed, so that a wrong name changes nothing."""
    sessions = [find_session(client, name) for name in names]
    return {session["id"]: session for session in sessions}


def _confirm_deletion(sessions: list[Session]) -> bool:
    lines = [f"{session['id']}  {clip(session['title'], TITLE_WIDTH)}" for session in sessions]
    lines.append(f"Delete {count(len(sessions), 'session')} for good?")
    return confirm("\n".join(lines), "Add --yes to delete without asking.")
