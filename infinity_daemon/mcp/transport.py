"""`ProxyingTransport`: sends each HTTP request to an MCP server, or for its sign-in, through the proxy for its URL."""

import os
import ssl
from functools import lru_cache
from typing import Any

import httpx2

from infinity_daemon.errors import BadInput
from infinity_daemon.net.addresses import is_loopback
from infinity_daemon.net.proxies import proxy_for


class ProxyingTransport(httpx2.AsyncBaseTransport):
    """Chooses for each request, since a server can send its users to any other host to sign in."""

    def __init__(self, *, trust_env: bool, **options: Any) -> None:
        """The options are those of `httpx2.AsyncHTTPTransport`."""
        certificate_variables = (os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
        self._options: dict[str, Any] = {**options, "verify": _tls_context(trust_env, certificate_variables)}
        self._transports: dict[str | None, httpx2.AsyncHTTPTransport] = {
            None: httpx2.AsyncHTTPTransport(**self._options)
        }
        """The transport through each proxy, and the direct one."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = _choose_proxy(request)
        if proxy not in self._transports:
            self._transports[proxy] = httpx2.AsyncHTTPTransport(proxy=proxy, **self._options)
        return await self._transports[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


@lru_cache(4)
def _tls_context(trust_env: bool, certificate_variables: tuple[str | None, str | None]) -> ssl.SSLContext:
    """Return the context for these settings, which is made once, since loading the certificates is slow."""
    return httpx2.create_ssl_context(trust_env=trust_env)


def _choose_proxy(request: httpx2.Request) -> str | None:
    url = str(request.url)
    if is_loopback(url):
        return None
    try:
        return proxy_for(url)
    except BadInput as error:
        raise httpx2.ProxyError(str(error).removesuffix("."), request=request) from None
