"""Tells systemd how the daemon is doing, as sd_notify(3) describes. Without systemd, nothing happens."""

import asyncio
import logging
import os
import socket

log = logging.getLogger(__name__)


class Manager:
    def __init__(self) -> None:
        """It takes its variables out of the environment, so that no child process can speak for the daemon."""
        address, period, pid = (os.environ.pop(n, "") for n in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"))
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._watchdog_seconds = int(period) / 1e6 if period.isdecimal() and pid in ("", str(os.getpid())) else 0

    def tell(self, *lines: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                connection.sendto("\n".join(lines).encode(errors="replace"), socket.MSG_DONTWAIT, self._address)
        except OSError as error:
            log.warning("The service manager could not be told %s: %s", lines[0], error)

    async def feed_watchdog(self) -> None:
        """From the event loop, so that a daemon whose loop is stuck is restarted."""
        while self._watchdog_seconds:
            self.tell("WATCHDOG=1")
            await asyncio.sleep(self._watchdog_seconds / 3)
