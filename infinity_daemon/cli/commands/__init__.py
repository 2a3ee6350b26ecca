"""The click group. A command's module is imported only when it is run, or listed in the help."""

from importlib import import_module

import click

from infinity_daemon import __version__
from infinity_daemon.cli.exits import Exit
from infinity_daemon.cli.terminal import complain, out

MODULES = {
    "run": "talk",
    "send": "talk",
    "answer": "talk",
    "ls": "read",
    "show": "read",
    "usage": "usage",
    "model": "manage",
    "compact": "manage",
    "stop": "manage",
    "rm": "manage",
    "trust": "trust",
    "serve": "daemon",
    "status": "daemon",
    "shutdown": "daemon",
    "service": "service",
    "doctor": "doctor",
    "logs": "logs",
}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{MODULES[cmd_name]}"), cmd_name)
        return command


@click.group(cls=LazyGroup, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def infinity(context: click.Context) -> None:
    """Run LLM agents that carry on for months.

    \b
    Start with:  infinity run "What is in this folder?"
    Name a session by the start of its id.
    """
    if context.invoked_subcommand is None:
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
