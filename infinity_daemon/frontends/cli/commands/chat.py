"""`infinity chat`: opens the terminal chat."""

import click

from infinity_daemon.client.types import Session
from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.commands.options import model_option, optional_session_argument
from infinity_daemon.frontends.cli.connecting import connect_or_start
from infinity_daemon.frontends.cli.finding import current_folder, newest_session_here
from infinity_daemon.frontends.cli.terminal import can_chat, stderr
from infinity_daemon.paths import Paths


@click.command()
@optional_session_argument
@click.option("--continue", "-c", "use_newest", is_flag=True, help="Go on with this folder's newest session.")
@model_option
def chat(name: str | None, use_newest: bool, model: str | None) -> None:
    """Talk to an agent on the terminal.

    Opens SESSION, or a new one in this folder, and starts the daemon if need be. The session carries on when you leave.
    """
    if use_newest and name is not None:
        raise click.UsageError("Give SESSION or --continue, not both.")
    if not can_chat():
        raise BadInput('The chat needs a terminal. Elsewhere, use `infinity run "your question"`.')
    import asyncio

    from infinity_daemon.frontends.cli.chat.controller import Controller

    folder = current_folder()
    client = connect_or_start()
    thread_id = None
    if use_newest:
        thread_id = newest_session_here(client)["id"]
    elif name is not None:
        _, thread_id = client.find_thread(name)
    if thread_id and model:
        client.set_model(thread_id, model)

    controller = Controller(client, folder, model, history_path=f"{Paths.find().data}/chat-history")
    asyncio.run(controller.run(thread_id))
    progress = controller.chat.view.progress
    if progress.thread_id:
        _print_way_back(progress.thread_id, progress.session)


def _print_way_back(thread_id: str, session: Session | None) -> None:
    label = "Come back:  "
    if session is None or session["status"] in ("running", "waiting"):  # One with no status yet has only just begun.
        label = f"The session carries on. {label}"
    stderr.line()
    stderr.line((label, "dim"), f"infinity chat {thread_id}")
