"""Finds the service that is installed, and starts it."""

import time
from contextlib import suppress

from infinity_daemon.client.api import Client
from infinity_daemon.client.service.base import Service
from infinity_daemon.client.service.launchd import Launchd
from infinity_daemon.client.service.systemd import Systemd
from infinity_daemon.client.wire import Disconnected
from infinity_daemon.errors import InfinityError, Unavailable
from infinity_daemon.paths import Paths

MANAGERS: dict[str, type[Systemd | Launchd]] = {"systemd": Systemd, "launchd": Launchd}
START_SECONDS = 60
POLL_SECONDS = 0.05


def installed_service(paths: Paths) -> Service | None:
    """Return the service that is installed for these paths, if there is one."""
    for service_class in MANAGERS.values():
        for system in (False, True):
            service = service_class(paths, system=system)
            if service.is_installed:
                return service
    return None


def start_service(service: Service, *, may_ask_password: bool) -> None:
    """Start a service, and wait until its daemon answers."""
    client = Client(service.paths.socket)
    deadline = time.monotonic() + START_SECONDS
    try:
        service.start(may_ask_password=may_ask_password)
        while time.monotonic() < deadline:
            with suppress(Unavailable, Disconnected):
                client.health()
                return
            time.sleep(POLL_SECONDS)
        cause = f"It has not answered in {START_SECONDS} seconds."
    except InfinityError as error:
        cause = str(error)
    raise InfinityError(
        f"The service did not start. {cause} See `infinity doctor` and `infinity logs`, "
        "and then run `infinity service install` again."
    )
