"""Finds the service that is installed, and starts it."""

import time
from contextlib import suppress

from infinity_daemon.client import Client, Disconnected
from infinity_daemon.errors import InfinityError, Unavailable
from infinity_daemon.frontends.service.base import Service
from infinity_daemon.frontends.service.launchd import Launchd
from infinity_daemon.frontends.service.systemd import Systemd
from infinity_daemon.paths import Paths

MANAGERS: dict[str, type[Systemd | Launchd]] = {"systemd": Systemd, "launchd": Launchd}
START_SECONDS = 60


def installed(paths: Paths) -> Service | None:
    """Return the service that is installed for these paths, if there is one."""
    for service_class in MANAGERS.values():
        for system in (False, True):
            service = service_class(paths, system=system)
            if service.is_installed:
                return service
    return None


def start_installed(paths: Paths) -> bool:
    """Start the service and return True once it answers, or return False if none is installed for these paths."""
    service = installed(paths)
    if service is None:
        return False
    start(service, ask=False)
    return True


def start(service: Service, *, ask: bool) -> None:
    """Start a service, and wait until its daemon answers. With `ask`, sudo may ask for a password."""
    client = Client(service.paths.socket)
    deadline = time.monotonic() + START_SECONDS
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
