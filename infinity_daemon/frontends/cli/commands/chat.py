import click

from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.asking import current_folder
from infinity_daemon.frontends.cli.commands import session_argument
from infinity_daemon.frontends.cli.finding import find_thread, latest_here
from infinity_daemon.frontends.cli.launch import started_client
from infinity_daemon.frontends.cli.terminal import can_chat, err
from infinity_daemon.paths import Paths


@click.command()
@session_argument(required=False)
@click.option("--continue", "-c", "latest", is_flag=True, help="Go on with this folder's newest session.")
@click.option("--model", "-m", metavar="PROVIDER/MODEL", help="Use this model from now on.")
def chat(name: str | None, latest: bool, model: str | None) -> None:
    """Talk to an agent on the terminal.

    Opens SESSION, or a new one in this folder, and starts the daemon if need be. The session carries on when you leave.
    """
    if latest and name is not None:
        raise click.UsageError("Give SESSION or --continue, not both.")
    if not can_chat():
        raise BadInput('The chat needs a terminal. Elsewhere, use `infinity run "your question"`.')
    import asyncio

    from infinity_daemon.frontends.cli.chat.controller import Chat

    folder, client = current_folder(), started_client()
    thread = latest_here(client)["id"] if latest else None if name is None else find_thread(client, name)[1]
    if thread and model:
        client.set_model(thread, model)
    talk = Chat(client, folder, model, history=f"{Paths.find().data}/chat-history")
    asyncio.run(talk.run(thread))
    if thread := talk.progress.thread:
        at_work = talk.progress.session is None or talk.progress.session["status"] in ("running", "waiting")
        err.lines([[], [(f"{'The session carries on. ' * at_work}Come back:  ", "dim"), f"infinity chat {thread}"]])
