"""`ServiceManager`: tells systemd how the daemon is doing, as sd_notify(3) describes, if systemd has asked."""

import asyncio
import logging
import os
import socket

logger = logging.getLogger(__name__)


class ServiceManager:
    def __init__(self) -> None:
        """Take systemd's variables out of the environment, so that no child process can speak for the daemon."""
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        if self._address.startswith("@"):  # That stands for a socket in the abstract namespace.
            self._address = f"\0{self._address[1:]}"
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        watched_pid = os.environ.pop("WATCHDOG_PID", "")
        self._watchdog_seconds = 0.0
        if microseconds.isdecimal() and watched_pid in ("", str(os.getpid())):
            self._watchdog_seconds = int(microseconds) / 1e6

    def tell(self, *lines: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                connection.sendto("\n".join(lines).encode(errors="replace"), socket.MSG_DONTWAIT, self._address)
        except OSError as error:
            logger.warning("The service manager could not be told %s: %s", lines[0], error)

    async def feed_watchdog(self) -> None:
        """Keep the watchdog from firing. This runs on the event loop, so a daemon whose loop is stuck is restarted."""
        while self._watchdog_seconds:
            self.tell("WATCHDOG=1")
            await asyncio.sleep(self._watchdog_seconds / 3)
