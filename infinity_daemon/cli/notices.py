"""What to say when the daemon does not match this command or its shell."""

import os
from collections.abc import Iterator

from infinity_daemon import __version__
from infinity_daemon.cli.terminal import Line, warning
from infinity_daemon.client.types import DaemonStatus, Health
from infinity_daemon.models.known import KNOWN


def other_version(daemon: Health) -> Iterator[Line]:
    if daemon["version"] != __version__:
        yield warning(
            f"The daemon is version {daemon['version']} and this command is {__version__}. Restart it: run "
            "`infinity shutdown` and try again, or `infinity service install` if it is a service. No work is lost."
        )


def mismatches(daemon: DaemonStatus) -> Iterator[Line]:
    yield from other_version(daemon)
    lacking = [
        name
        for provider in KNOWN.values()
        if set(daemon["keys"]).isdisjoint(provider.key_envs)
        for name in provider.key_envs
        if os.environ.get(name)
    ]
    if lacking:
        yield warning(
            f"This shell has {', '.join(lacking)}, which the daemon lacks. To pass that on, run `infinity shutdown` "
            "and try again, or `infinity service install` if it is a service."
        )
