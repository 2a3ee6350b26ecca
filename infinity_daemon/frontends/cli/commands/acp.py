"""`infinity acp`: serves an editor."""

import os
import stat
from importlib.util import find_spec

import click

from infinity_daemon.errors import BadInput


@click.command()
def acp() -> None:
    """Let an editor, such as Zed, drive sessions.

    Speaks the Agent Client Protocol on standard input and output, and starts the daemon if need be. Give this command
    to the editor to run. Sessions carry on when it closes.
    """
    if find_spec("acp") is None:
        raise BadInput("Editors need the extra `acp`. Install it with `pip install 'infinity-daemon[acp]'`.")
    if not (_is_pipe_or_socket(0) and _is_pipe_or_socket(1)):
        raise BadInput("`infinity acp` talks to an editor over pipes. Add it to your editor's settings as an agent.")
    import asyncio

    from infinity_daemon.frontends.acp.agent import serve

    asyncio.run(serve())


def _is_pipe_or_socket(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
