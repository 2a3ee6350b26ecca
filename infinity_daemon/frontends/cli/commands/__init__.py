"""The click group of all commands. A command's module is imported only when it is run, or listed in the help.

To add a command, or a group of them, write it in a new file here and add a line to `MODULES_BY_COMMAND`. The help
imports every such file, so import what is slow to load inside the command's function.
"""

from importlib import import_module

import click

from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.terminal import can_chat, error_line, stderr, stdout
from infinity_daemon.version import __version__

# The help lists them in this order.
MODULES_BY_COMMAND = {
    # Front ends
    "chat": "chat",
    "web": "web",
    "acp": "acp",
    # Talking
    "run": "talk",
    "send": "talk",
    "answer": "answer",
    # Standing jobs
    "jobs": "jobs",
    # What agents know
    "memory": "memory",
    # Reading
    "ls": "read",
    "show": "read",
    "usage": "usage",
    "skills": "skills",
    # What agents have done to files
    "changes": "changes",
    "undo": "changes",
    # Steering
    "model": "model",
    "compact": "manage",
    "stop": "manage",
    "resume": "manage",
    "rm": "manage",
    "prune": "manage",
    # Copying
    "fork": "transfer",
    "export": "transfer",
    "import": "transfer",
    # Consent
    "trust": "trust",
    "pair": "pair",
    # Operating
    "key": "key",
    "serve": "daemon",
    "worker": "daemon",
    "status": "daemon",
    "shutdown": "daemon",
    "service": "service",
    "doctor": "doctor",
    "logs": "logs",
    "completion": "completion",
}


def load_command(name: str) -> click.Command:
    """Import a command. Its function has the command's name, with `_command` added where that name is taken."""
    members = vars(import_module(f"{__name__}.{MODULES_BY_COMMAND[name]}"))
    command: click.Command = members.get(f"{name}_command") or members[name]
    return command


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES_BY_COMMAND:
            return None
        return load_command(cmd_name)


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
        context.invoke(load_command("chat"))
    else:
        stdout.line(context.get_help())


def run_command(arguments: list[str]) -> int:
    """Run the command that the arguments name, and return its exit code. One that returns nothing has succeeded."""
    try:
        return int(infinity.main(arguments, prog_name="infinity", standalone_mode=False) or Exit.OK)
    except click.UsageError as error:
        command_path = error.ctx.command_path if error.ctx else "infinity"
        stderr.line(*error_line(f"{error.format_message()} See `{command_path} --help`."))
        return Exit.USAGE
    except click.Abort:
        return Exit.INTERRUPTED
