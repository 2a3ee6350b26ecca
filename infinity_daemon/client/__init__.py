"""The typed, synchronous client of the socket API. Start at `Client`; the shapes of its answers are in `types`."""

from infinity_daemon.client.api import Client
from infinity_daemon.client.wire import Disconnected, NotRunning

__all__ = ["Client", "Disconnected", "NotRunning"]
