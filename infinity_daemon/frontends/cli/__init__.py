"""The `infinity` command. `main` runs it, and turns every expected failure into one message and an exit code."""

import sys

from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.terminal import complain, err


def main() -> int:
    try:
        return _dispatch(sys.argv[1:])
    except InfinityError as error:
        complain(str(error))
        if error.status in (400, 404, 405):
            _blame_version()
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    return Exit.ERROR


def _blame_version() -> None:
    """A daemon of another version may have refused a request only because it does not know it."""
    from contextlib import suppress

    from infinity_daemon.client import Client
    from infinity_daemon.frontends.cli.notices import other_version

    with suppress(InfinityError):
        err.lines(other_version(Client(timeout_seconds=1).health()))


def _dispatch(words: list[str]) -> int:
    # Shell prompts and status bars call this often, and importing click would double its time.
    if words in (["ls"], ["ls", "--json"]):
        from infinity_daemon.frontends.cli.listing import list_sessions

        list_sessions(as_json="--json" in words)
        return Exit.OK

    from infinity_daemon.frontends.cli.commands import dispatch

    return dispatch(words)
