"""`infinity model`: lists the models, or prints or changes a session's."""

import click

from infinity_daemon.client import Client
from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.commands.options import json_option, optional_session_argument
from infinity_daemon.frontends.cli.finding import find_session
from infinity_daemon.frontends.cli.terminal import stderr, stdout


@click.command()
@optional_session_argument
@click.argument("choice", metavar="[PROVIDER/MODEL]", required=False)
@json_option
def model(name: str | None, choice: str | None, as_json: bool) -> None:
    """List models, or print or change a session's.

    A change holds from the next round. To change the model of one thread and those below it, name that thread.
    """
    client = Client()
    if name is None:
        _list_models(client, as_json)
    elif "/" in name:
        raise BadInput(f"Name the session first: `infinity model SESSION {name}`. For new ones, set default_model.")
    elif choice is None:
        _print_model(client, name, as_json)
    else:
        _change_model(client, name, choice, as_json)


def _list_models(client: Client, as_json: bool) -> None:
    models = client.models()
    if as_json:
        stdout.json(models)
        return
    if not models["models"]:
        stderr.line(f"No model is set up. Set a provider's key, or add a provider to {client.status()['settings']}.")
    for model_name in models["models"]:
        if model_name == models["default"] and stdout.is_terminal:
            stdout.line(model_name, ("  (default)", "dim"))
        else:
            stdout.line(model_name)


def _print_model(client: Client, name: str, as_json: bool) -> None:
    session = find_session(client, name)
    if as_json:
        stdout.json({"id": session["id"], "model": session["model"]})
    else:
        stdout.line(session["model"])


def _change_model(client: Client, name: str, choice: str, as_json: bool) -> None:
    _, thread_id = client.find_thread(name)
    client.set_model(thread_id, choice)
    if as_json:
        stdout.json({"id": thread_id, "model": choice})
    else:
        stderr.line(f"{thread_id} uses {choice} from its next round.")
