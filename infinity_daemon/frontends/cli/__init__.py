"""The `infinity` command. `main` runs it, and turns every expected failure into one message and an exit code."""

import gc
import sys
from contextlib import suppress

from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.terminal import error_line, stderr, warn

UNKNOWN_REQUEST_STATUSES = (400, 404, 405)
"""The statuses with which a daemon of another version may refuse a request only because it does not know it."""


def main() -> int:
    try:
        return _run(sys.argv[1:])
    except InfinityError as error:
        stderr.line(*error_line(str(error)))
        if error.status in UNKNOWN_REQUEST_STATUSES:
            _warn_of_other_version()
    except OSError as error:
        stderr.line(*error_line(_describe(error)))
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    finally:
        gc.freeze()  # Or Python would search every loaded module for garbage as it exits, which takes milliseconds.
    return Exit.ERROR


def _run(arguments: list[str]) -> int:
    # Shell prompts and status bars call this often, and importing click would double its time.
    if arguments in (["ls"], ["ls", "--json"]):
        from infinity_daemon.frontends.cli.listing import list_sessions

        list_sessions(as_json="--json" in arguments)
        return Exit.OK

    from infinity_daemon.frontends.cli.commands import run_command

    return run_command(arguments)


def _describe(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"{error.strerror or error}."


def _warn_of_other_version() -> None:
    from infinity_daemon.client import Client
    from infinity_daemon.client.mismatches import version_mismatch

    with suppress(InfinityError):
        warn(*version_mismatch(Client(timeout_seconds=1).health()))
