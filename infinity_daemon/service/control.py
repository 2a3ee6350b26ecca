"""Finds the service that is installed, and starts it."""

import time
from contextlib import suppress

from infinity_daemon.client import Client, Disconnected
from infinity_daemon.errors import InfinityError, Unavailable
from infinity_daemon.paths import Paths
from infinity_daemon.service.base import Service
from infinity_daemon.service.launchd import Launchd
from infinity_daemon.service.systemd import Systemd

MANAGERS: dict[str, type[Systemd | Launchd]] = {"systemd": Systemd, "launchd": Launchd}
START_SECONDS = 60


def installed(paths: Paths) -> Service | None:
    services = (kind(paths, system=system) for kind in MANAGERS.values() for system in (False, True))
    return next((service for service in services if service.is_installed), None)


def start_installed(paths: Paths) -> bool:
    """Returns False if no service is installed for these paths, and True once the service answers."""
    if service := installed(paths):
        start(service, ask=False)
    return service is not None


def start(service: Service, *, ask: bool) -> None:
    client, deadline = Client(service.paths.socket), time.monotonic() + START_SECONDS
    try:
        service.start(ask=ask)
        while time.monotonic() < deadline:
            with suppress(Unavailable, Disconnected):
                client.health()
                return
            time.sleep(0.05)
        cause = f"It has not answered in {START_SECONDS} seconds."
    except InfinityError as error:
        cause = str(error)
    raise InfinityError(
        f"The service did not start. {cause} See `infinity doctor` and `infinity logs`, "
        "and then run `infinity service install` again."
    )
