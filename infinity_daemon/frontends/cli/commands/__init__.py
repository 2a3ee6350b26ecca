"""The click group. A command's module is imported only when it is run, or listed in the help."""

from collections.abc import Callable
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click
from click.shell_completion import CompletionItem

from infinity_daemon.client import Client
from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.terminal import can_chat, clip, complain, out
from infinity_daemon.version import __version__

MODULES = {
    "chat": "chat",
    "web": "web",
    "acp": "acp",
    "run": "talk",
    "send": "talk",
    "answer": "talk",
    "ls": "read",
    "show": "read",
    "usage": "usage",
    "model": "manage",
    "compact": "manage",
    "stop": "manage",
    "resume": "manage",
    "rm": "manage",
    "prune": "manage",
    "fork": "move",
    "export": "move",
    "import": "move",
    "trust": "trust",
    "serve": "daemon",
    "worker": "daemon",
    "status": "daemon",
    "shutdown": "daemon",
    "service": "service",
    "doctor": "doctor",
    "logs": "logs",
    "completion": "completion",
}
COMPLETED_SESSIONS = 200

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


def complete_session(context: click.Context, parameter: click.Parameter, start: str) -> list[CompletionItem]:
    try:
        sessions = Client(timeout_seconds=2).sessions(COMPLETED_SESSIONS)["sessions"]
    except InfinityError:
        return []
    return [CompletionItem(s["id"], help=clip(s["title"], 60)) for s in sessions if s["id"].startswith(start)]


def session_argument(required: bool = True) -> Callable[[Any], Any]:
    metavar = "SESSION" if required else "[SESSION]"
    return click.argument("name", metavar=metavar, required=required, shell_complete=complete_session)


sessions_argument = click.argument(
    "names", metavar="SESSION...", nargs=-1, required=True, shell_complete=complete_session
)


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module = import_module(f"{__name__}.{MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name)
        return command


@click.group(cls=LazyGroup, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def infinity(context: click.Context) -> None:
    """Run LLM agents that carry on for months.

    \b
    With no command, opens a chat in this folder.
    For one task:  infinity run "What is in this folder?"
    Name a session by the start of its id.
    """
    if context.invoked_subcommand is not None:
        return
    if can_chat():
        context.invoke(import_module(f"{__name__}.chat").chat)
    else:
        out.line(context.get_help())


def dispatch(words: list[str]) -> int:
    """Run a command. One that returns nothing has succeeded."""
    try:
        return int(infinity.main(words, prog_name="infinity", standalone_mode=False) or Exit.OK)
    except click.UsageError as error:
        complain(f"{error.format_message()} See `{error.ctx.command_path if error.ctx else 'infinity'} --help`.")
        return Exit.USAGE
    except click.Abort:
        return Exit.INTERRUPTED
