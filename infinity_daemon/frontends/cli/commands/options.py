"""The options and arguments that several commands share."""

import click
from click.shell_completion import CompletionItem

from infinity_daemon.client import Client
from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.terminal import clip

COMPLETED_SESSIONS = 200
COMPLETION_SECONDS = 2
TITLE_WIDTH = 60


def complete_session(context: click.Context, parameter: click.Parameter, start: str) -> list[CompletionItem]:
    """Return the shell's completions of a session's id. There are none if the daemon does not answer."""
    try:
        sessions = Client(timeout_seconds=COMPLETION_SECONDS).sessions(COMPLETED_SESSIONS)["sessions"]
    except InfinityError:
        return []
    return [
        CompletionItem(session["id"], help=clip(session["title"], TITLE_WIDTH))
        for session in sessions
        if session["id"].startswith(start)
    ]


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
model_option = click.option("--model", "-m", metavar="PROVIDER/MODEL", help="Use this model from now on.")

# A `name` is a session's id or the start of one. For some commands, it may go on with the numbers of a child thread.
session_argument = click.argument("name", metavar="SESSION", shell_complete=complete_session)
optional_session_argument = click.argument("name", metavar="[SESSION]", required=False, shell_complete=complete_session)
sessions_argument = click.argument(
    "names", metavar="SESSION...", nargs=-1, required=True, shell_complete=complete_session
)
