"""`infinity completion`: prints the script that makes a shell complete commands."""

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

from infinity_daemon.frontends.cli.terminal import stdout

COMPLETERS_BY_SHELL: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(COMPLETERS_BY_SHELL)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's script for tab completion.

    \b
    bash, in ~/.bashrc:   eval "$(infinity completion bash)"
    zsh, in ~/.zshrc:     eval "$(infinity completion zsh)"
    fish, in config.fish: infinity completion fish | source
    """
    completer = COMPLETERS_BY_SHELL[shell](context.find_root().command, {}, "infinity", "_INFINITY_COMPLETE")
    stdout.line(completer.source())
