"""`connect_or_start`: the client for a command that starts the daemon if need be."""

from infinity_daemon.client import Client
from infinity_daemon.frontends.cli.terminal import stderr, warn
from infinity_daemon.paths import Paths


def connect_or_start() -> Client:
    """Return a client of the running daemon, and warn if that does not match this command or its shell."""
    # These are slow to import, and the help, which imports every command, needs neither.
    from infinity_daemon.client.mismatches import mismatches
    from infinity_daemon.client.starting import ensure_daemon

    paths = Paths.find()
    daemon = ensure_daemon(paths)
    if daemon.was_spawned and stderr.is_terminal:
        stderr.line(("Started the daemon. `infinity shutdown` stops it.", "dim"))
    warn(*mismatches(daemon.status))
    return Client(paths.socket)
