"""The one path of a provider's requests: a `Connection` sends them through an SDK's client, under our deadlines.

The SDK finds the credentials, signs, and writes the address and the headers. The body is ours, and so is the reading of
the stream. Only what the SDKs document for custom requests is used: `client.get` and `client.post`.
"""

import asyncio
import json
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import aclosing, suppress
from types import ModuleType
from typing import Any

import httpx2

from infinity_daemon.models.address import Address
from infinity_daemon.models.base import BrokenReply, ProviderError, ProviderUnavailable
from infinity_daemon.models.event_streams import StreamEvent, aws_events, server_sent_events
from infinity_daemon.models.failures import Failure, causes_of
from infinity_daemon.models.json_text import JsonObject
from infinity_daemon.models.readers.base import ReplyReader
from infinity_daemon.models.shortage import is_shortage, shortage_error
from infinity_daemon.net.addresses import is_this_machine

REPLY_SECONDS = 3600
"""How long a reply may take in all, beyond one stretch of silence."""
TRAILER_SECONDS = 2
"""How long the usage and the end of the stream may take, once the reply has ended."""
STALE_CONNECTION_SECONDS = 1
"""A request that loses its connection sooner than this is sent once more."""
MAX_ERROR_BYTES = 2**20
ERROR_BODY_SECONDS = 5


def make_tls_context(address: Address | None) -> ssl.SSLContext:
    """Return the TLS settings for an address, or for a vendor's own. This blocks while it reads certificates."""
    if address is None or not is_this_machine(address.host):
        return httpx2.create_ssl_context(trust_env=True)
    if address.url.startswith("http://"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It is never used, so it need not read whom to trust.
    return httpx2.create_ssl_context(trust_env=False)


def make_http_client(sdk: ModuleType, proxy: str | None, tls_context: ssl.SSLContext) -> httpx2.AsyncClient:
    """Return the HTTP client to give an SDK."""
    client_class = sdk.DefaultAioHttpClient  # It reads a stream in half the CPU time of the SDK's usual client.
    if proxy is not None and proxy.startswith("socks"):
        client_class = sdk.DefaultAsyncHttpxClient  # aiohttp does not speak SOCKS.
    client: httpx2.AsyncClient = client_class(
        proxy=proxy,
        trust_env=False,
        verify=tls_context,
        follow_redirects=False,  # A redirect would take our headers elsewhere.
        event_hooks={"response": [_bound_error_body]},
    )
    return client


class Connection:
    """An SDK's client, from its first request until it is closed.

    Its methods raise Failure, or ProviderUnavailable if this process is short of descriptors or memory.
    """

    def __init__(
        self,
        sdk: ModuleType,
        client: Any,
        *,
        withheld_headers: list[str],
        silence_seconds: float,
        uses_aws_frames: bool,
    ) -> None:
        self.host: str = client.base_url.host
        self._sdk = sdk
        self._client = client
        # The SDKs describe this machine in many headers, which no server needs and which take time to send.
        descriptions = [name for name in client.default_headers if name.lower().startswith("x-stainless-")]
        self._headers = dict.fromkeys([*withheld_headers, *descriptions], sdk.omit)
        self._silence_seconds = silence_seconds
        self._reply_seconds = REPLY_SECONDS + silence_seconds
        self._events_of: Callable[[httpx2.Response], AsyncGenerator[StreamEvent]] = server_sent_events
        if uses_aws_frames:
            self._events_of = aws_events
        self._deadlines: set[asyncio.Timeout] = set()
        self._is_closed = False

    async def stream_reply(self, path: str, body: bytes, reader: ReplyReader) -> None:
        """Post a request, and give the reader each event of its reply. Returns only if the reply has ended."""
        response = None
        deadline = asyncio.timeout(self._reply_seconds)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                response = await self._post(path, body)
                async with aclosing(response):
                    await self._read_stream(response, reader, deadline)
        except Failure:
            raise
        except Exception as error:  # The SDK, its HTTP layers, boto and a garbled event each have their own classes.
            if response is None:
                raise self._request_failure(error, self._silence_seconds) from None
            if not reader.has_ended:
                raise Failure(self._describe_error(error, self._silence_seconds), error_class=BrokenReply) from error
        finally:
            self._deadlines.discard(deadline)
        if not reader.has_ended:
            raise Failure("the stream ended early", error_class=BrokenReply)

    async def fetch_json(self, url: str, body: JsonObject | None, seconds: float) -> Any:
        """Get a path or a whole address, or post a body to it. Returns the answer's JSON, or None if it is none."""
        options = {"headers": self._headers, "timeout": seconds}
        try:
            if body is None:
                response = await self._client.get(url, cast_to=httpx2.Response, options=options)
            else:
                response = await self._client.post(url, cast_to=httpx2.Response, options=options, body=body)
        except Exception as error:
            raise self._request_failure(error, seconds) from None
        try:
            return response.json()
        except (ValueError, RecursionError):
            return None

    async def aclose(self) -> None:
        self._is_closed = True
        for deadline in self._deadlines:  # A stream whose connection is closed under it would wait on.
            if not deadline.expired():
                deadline.reschedule(0)
        await self._client.close()

    async def _post(self, path: str, body: bytes) -> httpx2.Response:
        started = time.monotonic()
        try:
            return await self._post_once(path, body)
        except self._sdk.APIConnectionError:
            if time.monotonic() - started > STALE_CONNECTION_SECONDS:
                raise
        # A kept connection that the server has closed fails at once, as it does after each stream of llama.cpp.
        return await self._post_once(path, body)

    async def _post_once(self, path: str, body: bytes) -> httpx2.Response:
        response: httpx2.Response = await self._client.post(
            path, content=body, cast_to=httpx2.Response, stream=True, options={"headers": self._headers}
        )
        return response

    async def _read_stream(self, response: httpx2.Response, reader: ReplyReader, deadline: asyncio.Timeout) -> None:
        if response.headers.get("Content-Type", "").startswith(("application/json", "text/html")):
            raise await _not_a_stream(response)
        is_in_trailer = False
        async with aclosing(self._events_of(response)) as events:
            async for event in events:
                _read_event(event, reader)
                if reader.has_ended and not is_in_trailer:
                    is_in_trailer = True
                    deadline.reschedule(asyncio.get_running_loop().time() + TRAILER_SECONDS)

    def _request_failure(self, error: Exception, read_seconds: float) -> Failure | ProviderUnavailable:
        """Return what to raise for an error that came before any reply began."""
        if isinstance(error, self._sdk.APIStatusError):
            return Failure(error.body, error.status_code, error.response.headers)
        server = self._client.base_url.netloc.decode()
        if is_shortage(error):
            return shortage_error(f"A request to {server}")
        if self._is_closed or isinstance(error, self._sdk.APIConnectionError | httpx2.TransportError | OSError):
            reason = f"no answer from {server}: {self._describe_error(error, read_seconds)}"
            return Failure(reason, error_class=ProviderUnavailable)
        reason = f"no request could be made: {error}. Check its credentials and settings"
        return Failure(reason, error_class=ProviderError)

    def _describe_error(self, error: Exception, read_seconds: float) -> str:
        """Say what became of a connection, in words for a person."""
        if self._is_closed:
            return "the provider was closed"
        if type(error) is TimeoutError:
            return f"the reply took over {self._reply_seconds:g} seconds"

        # The SDKs' own classes cannot be trusted to tell a timeout from a lost connection, so the causes are read.
        description = type(error).__name__
        for cause in causes_of(error):
            if isinstance(cause, httpx2.ReadTimeout):
                return f"nothing came for {read_seconds:g} seconds"
            if isinstance(cause, httpx2.ReadError | httpx2.RemoteProtocolError):
                return "the connection closed before the reply was whole"
            description = str(cause) or description
            if isinstance(cause, OSError):  # The layers above it say less, and those below it no more.
                break
        return description


def _read_event(event: StreamEvent, reader: ReplyReader) -> None:
    """Give the reader one event. Raises Failure if that is an error, in any of the shapes that servers give one."""
    if event.is_error:
        raise Failure(_parse_if_json(event.data))
    if event.data.startswith("[DONE]"):
        reader.read_end_marker()
    elif event.data.strip():
        data = json.loads(event.data)
        if _is_error(data):
            raise Failure(data)
        reader.read_event(data)


def _is_error(data: JsonObject) -> bool:
    return bool(data.get("error")) or data.get("type") == "error" or data.get("object") == "error"


async def _not_a_stream(response: httpx2.Response) -> Failure:
    """Return the failure for a 200 with a whole page or object, which is how some gateways report an error."""
    async with aclosing(response.aiter_bytes()) as chunks:
        text = (await _read_error_body(chunks)).decode(errors="replace").strip()
    data = _parse_if_json(text)
    if isinstance(data, dict) and _is_error(data):
        return Failure(data)
    return Failure(f"it sent no stream (check its base_url) but {text}")


def _parse_if_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


async def _bound_error_body(response: httpx2.Response) -> None:
    """Replace the body of an error by its start. The SDK would read all of it, however long or slow it is."""
    stream = response.stream
    if response.is_success or not isinstance(stream, httpx2.AsyncByteStream):
        return
    async with aclosing(stream):
        response.stream = httpx2.ByteStream(await _read_error_body(stream))


async def _read_error_body(chunks: AsyncIterable[bytes]) -> bytes:
    """Return as much of a body as comes soon and is of a sensible size. The status tells most, so this never fails."""
    body = bytearray()
    with suppress(httpx2.HTTPError, TimeoutError):
        async with asyncio.timeout(ERROR_BODY_SECONDS):
            async for chunk in chunks:
                body += chunk
                if len(body) >= MAX_ERROR_BYTES:
                    break
    return bytes(body)
