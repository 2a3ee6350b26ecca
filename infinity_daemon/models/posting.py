"""Posting a request for a stream. The SDK's `post` writes the same address and headers anew each time, and that takes
a quarter of a turn's CPU time, so a plain request goes out on aiohttp with those that the SDK wrote once."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import cache, cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, Protocol
from urllib.request import getproxies

import aiohttp
from aiohttp import CookieJar
from aiohttp.abc import AbstractStreamWriter

from infinity_daemon.models.failures import Failure

CONNECT_SECONDS = 15
COPIED_BYTES = 2**17
MAX_ERROR_BYTES = 2**20
ERROR_SECONDS = 5
SET_BY_AIOHTTP = ("host", "content-length", "connection", "accept-encoding")


class Answer(NamedTuple):
    content_type: str
    chunks: AsyncIterator[bytes]

    async def text(self) -> str:
        """Its start, where it is not a stream."""
        body = b""
        while len(body) < MAX_ERROR_BYTES and (chunk := await anext(self.chunks, b"")):
            body += chunk
        return body.decode(errors="replace").strip()


class Poster(Protocol):
    def post(self, path: str, body: bytes) -> AbstractAsyncContextManager[Answer]:
        """Raises Failure for any status but success."""

    async def aclose(self) -> None: ...


def poster_for(sdk: ModuleType, client: Any, headers: Mapping[str, Any], *, local: bool) -> Poster:
    """This blocks. Signatures, credentials that expire, proxies and passwords in addresses are left to the SDK."""
    has_fixed_key = client.auth_headers and client.custom_auth is None
    has_proxy = not local and getproxies().keys() & {client.base_url.scheme, "all"}
    if has_fixed_key and not has_proxy and not client.base_url.userinfo:
        return _Plain(sdk, client, headers, local)
    return _ThroughSdk(sdk, client, headers)


class _ThroughSdk:
    def __init__(self, sdk: ModuleType, client: Any, headers: Mapping[str, Any]) -> None:
        self._sdk, self._client, self._headers = sdk, client, headers

    @asynccontextmanager
    async def post(self, path: str, body: bytes) -> AsyncGenerator[Answer]:
        settings = {"options": {"headers": self._headers}, "stream": True, "stream_cls": self._sdk.AsyncStream[object]}
        try:
            stream = await self._client.post(path, content=body, cast_to=object, **settings)
        except self._sdk.APIStatusError as error:
            raise Failure(error.body, error.status_code, error.response.headers) from None
        async with stream:
            yield Answer(stream.response.headers.get("content-type", ""), stream.response.aiter_bytes())

    async def aclose(self) -> None:
        pass


class _Body(aiohttp.BytesPayload):
    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        if len(self._value) > COPIED_BYTES:
            writer.send_headers()  # Or aiohttp would copy a long history, to put the headers in front of it.
        await writer.write(self._value)


class _Plain:
    def __init__(self, sdk: ModuleType, client: Any, headers: Mapping[str, Any], local: bool) -> None:
        options = import_module(f"{sdk.__name__}._models").FinalRequestOptions

        @cache
        def head(path: str) -> tuple[str, dict[str, str]]:
            made = client._build_request(options.construct(method="post", url=path, content=b"", headers=headers))
            return str(made.url), {k: v for k, v in made.headers.items() if k not in SET_BY_AIOHTTP}

        self._head = head
        self._timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=client.timeout.read)
        self._ssl = import_module("httpx2").create_ssl_context(trust_env=not local)  # The SDK's own certificates.

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        connector, cookies = aiohttp.TCPConnector(limit=0, ssl=self._ssl, keepalive_timeout=5), CookieJar(unsafe=True)
        return aiohttp.ClientSession(connector=connector, timeout=self._timeout, cookie_jar=cookies)

    @asynccontextmanager
    async def post(self, path: str, body: bytes) -> AsyncGenerator[Answer]:
        url, headers = self._head(path)
        async with self._http.post(url, data=_Body(body), headers=headers, allow_redirects=False) as response:
            answer = Answer(response.headers.get("Content-Type", ""), response.content.iter_any())
            if response.status >= 300:
                said: Any = None
                with suppress(aiohttp.ClientError, TimeoutError, ValueError, RecursionError):  # The status tells most.
                    said = await asyncio.wait_for(answer.text(), ERROR_SECONDS)
                    said = json.loads(said)
                raise Failure(said, response.status, response.headers)
            yield answer

    async def aclose(self) -> None:
        await self._http.close()
