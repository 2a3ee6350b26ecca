import click
from click.shell_completion import get_completion_class

from infinity_daemon.frontends.cli.commands import infinity
from infinity_daemon.frontends.cli.terminal import out


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's script for tab completion.

    \b
    bash, in ~/.bashrc:   eval "$(infinity completion bash)"
    zsh, in ~/.zshrc:     eval "$(infinity completion zsh)"
    fish, in config.fish: infinity completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    out.line(kind(infinity, {}, "infinity", "_INFINITY_COMPLETE").source())
