"""`mismatches`: the warnings for a daemon that does not match this program or its shell."""

import os

from infinity_daemon.client.types import DaemonStatus, Health
from infinity_daemon.models.known import KNOWN
from infinity_daemon.paths import Paths
from infinity_daemon.version import __version__


def mismatches(daemon: DaemonStatus) -> list[str]:
    """Return a warning for each way in which a restart from this shell would change the daemon."""
    return [*version_mismatch(daemon), *_key_mismatch(daemon)]


def version_mismatch(daemon: Health) -> list[str]:
    """Return a warning if the daemon has another version."""
    if daemon["version"] == __version__:
        return []
    return [f"The daemon is version {daemon['version']} and this command is {__version__}. {_how_to_restart()}"]


def _key_mismatch(daemon: DaemonStatus) -> list[str]:
    """Return a warning if this shell has the key of a provider for which the daemon has none."""
    lacking = []
    for provider in KNOWN.values():
        if set(daemon["keys"]).isdisjoint(provider.key_envs):
            lacking += [name for name in provider.key_envs if os.environ.get(name)]
    if not lacking:
        return []
    return [f"This shell has {', '.join(lacking)}, which the daemon lacks. {_how_to_restart()}"]


def _how_to_restart() -> str:
    from infinity_daemon.client.service.control import installed_service

    if installed_service(Paths.find()):
        commands = "`infinity service install`"
    else:
        commands = "`infinity shutdown` and then `infinity` or `infinity run`"
    return f"To restart it from this shell, run {commands}. Its sessions carry on."
