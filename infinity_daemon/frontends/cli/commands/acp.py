import os
import stat
import time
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
    if any(stat.S_IFMT(os.fstat(descriptor).st_mode) not in (stat.S_IFIFO, stat.S_IFSOCK) for descriptor in (0, 1)):
        raise BadInput("`infinity acp` talks to an editor over pipes. Add it to your editor's settings as an agent.")
    import asyncio

    from infinity_daemon.frontends.acp.agent import serve
    from infinity_daemon.frontends.acp.daemon import Ways
    from infinity_daemon.frontends.cli.chat.relay import relay
    from infinity_daemon.frontends.cli.follow import PATIENCE_SECONDS, outcome
    from infinity_daemon.frontends.cli.launch import started_client
    from infinity_daemon.frontends.cli.sessions import describe_waits, own_waits
    from infinity_daemon.frontends.cli.words import fenced

    ways = Ways(
        start=started_client,
        relay=relay,
        is_at_rest=lambda session: outcome(session, time.time()) is not None,
        describe_waits=lambda session: describe_waits(own_waits(session), time.time()),
        fenced=fenced,
        patience_seconds=PATIENCE_SECONDS,
    )
    asyncio.run(serve(ways))
