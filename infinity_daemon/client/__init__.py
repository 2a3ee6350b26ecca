"""The typed, synchronous client of the socket API. Start at `Client`; the JSON that it returns is in `types`.

Front ends also share `starting`, which starts the daemon, and `activity` and `following`, which follow a session.
"""

from infinity_daemon.client.api import Client
from infinity_daemon.client.asking import NeedsInput
from infinity_daemon.client.wire import Disconnected, NotRunning
from infinity_daemon.content.attachment import Attachment

__all__ = ["Attachment", "Client", "Disconnected", "NeedsInput", "NotRunning"]
