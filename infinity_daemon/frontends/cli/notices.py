"""What to say when the daemon does not match this command or its shell."""

import os
from collections.abc import Iterator

from infinity_daemon.client.types import DaemonStatus, Health
from infinity_daemon.frontends.cli.terminal import Line, warning
from infinity_daemon.models.known import KNOWN
from infinity_daemon.paths import Paths
from infinity_daemon.version import __version__


def other_version(daemon: Health) -> Iterator[Line]:
    if daemon["version"] != __version__:
        yield warning(f"The daemon is version {daemon['version']} and this command is {__version__}. {_restart()}")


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
        yield warning(f"This shell has {', '.join(lacking)}, which the daemon lacks. {_restart()}")


def _restart() -> str:
    from infinity_daemon.frontends.service.control import installed

    steps = (
        "`infinity service install`"
        if installed(Paths.find())
        else "`infinity shutdown` and then `infinity` or `infinity run`"
    )
    return f"To restart it from this shell, run {steps}. Its sessions carry on."
