"""`GuardedTransport`: sends the requests of one fetch, each through its proxy and only to an address in reach."""

import asyncio
import socket
import ssl
from contextlib import AsyncExitStack
from typing import Any

import httpx2

from infinity_daemon.net.address_policy import Reach
from infinity_daemon.net.proxies import proxy_for

LOOKUP_SECONDS = 5


class OutOfReach(Exception):
    """A request was about to go to a private address."""


class GuardedTransport(httpx2.AsyncBaseTransport):
    """Takes each request for a redirect from the one before. Each gets a connection of its own, which is judged."""

    def __init__(self, reach: Reach, certificates: ssl.SSLContext) -> None:
        self._reach = reach
        self._certificates = certificates
        self._transports = AsyncExitStack()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Raises OutOfReach, and BadInput for a proxy that cannot be used."""
        host = request.url.raw_host.decode()
        self._reach = self._reach.toward(host, request.url.port)
        proxy = proxy_for(str(request.url))
        if proxy or not self._reach.includes_private:
            # A proxy makes the connection itself, so this is all that can be known of where it leads.
            self._admit(await addresses_of(host))
        request.extensions = {**request.extensions, "trace": None if proxy else self._judge_connection}
        transport = httpx2.AsyncHTTPTransport(verify=self._certificates, proxy=proxy)
        self._transports.push_async_callback(transport.aclose)
        return await transport.handle_async_request(request)

    async def _judge_connection(self, step: str, details: dict[str, Any]) -> None:
        """Judge the address that has really answered, before a byte is sent. A name can change between two lookups."""
        if step != "connection.connect_tcp.complete":
            return
        stream = details["return_value"]
        try:
            self._admit([stream.get_extra_info("server_addr")[0]])
        except OutOfReach:
            await stream.aclose()
            raise

    def _admit(self, addresses: list[str]) -> None:
        if self._reach.refuses(addresses):
            raise OutOfReach
        self._reach = self._reach.after(addresses)

    async def aclose(self) -> None:
        await self._transports.aclose()


async def addresses_of(host: str) -> list[str]:
    """Return a host's IP addresses, or none if its name is not known here. A proxy may still know it."""
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return [str(socket_address[0]) for *_, socket_address in found]
