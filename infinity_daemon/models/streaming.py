"""What all providers share: an SDK client made on first use, and one streamed attempt under its deadlines."""

import asyncio
import json
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar
from urllib.parse import urlsplit

from aiohttp import ClientConnectionError

from infinity_daemon.errors import BadInput
from infinity_daemon.models import catalog
from infinity_daemon.models.base import (
    AccessRefused,
    BrokenReply,
    Delta,
    ModelInfo,
    ModelRequest,
    ProviderError,
    ProviderUnavailable,
    Reply,
)
from infinity_daemon.models.draft import Draft
from infinity_daemon.models.failures import Failure, classify, is_about_reasoning
from infinity_daemon.models.known import SECRET_VARIABLES
from infinity_daemon.models.posting import CONNECT_SECONDS, Answer, Poster, poster_for
from infinity_daemon.models.servers import ask_server

STALE_SECONDS = 1
REPLY_SECONDS = 3600
TRAILER_SECONDS = 2
"""How long the usage and the end of the stream may take, once the reply is whole."""
MAX_STREAM_BYTES = 256 * 2**20


class StreamingProvider(ABC):
    """A `ModelProvider` on an official SDK. Subclasses say how a request is written and how its reply is read."""

    sdk_name: ClassVar[str]
    vendor: ClassVar[str]
    """The default name."""

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        name: str | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        silence_seconds: float = 300,
    ) -> None:
        """With neither `base_url` nor `api_key`, the vendor's usual variables give both.

        `silence_seconds` is the deadline for the first byte, and between any two.
        """
        self.name = name or self.vendor
        self.base_url = base_url.rstrip("/") if base_url else None
        self.silence_seconds = silence_seconds
        self._api_key = (api_key or "").strip() or None
        self._headers = dict(headers or {})
        self._host = self._check_address() if base_url else ""
        if not all(text.isascii() and text.isprintable() for text in (self._api_key or "", *self._headers.values())):
            raise BadInput(f"The key or a header of {self.name} has a character that HTTP cannot carry. Set it again.")
        self._client: Any = None
        self._poster: Poster
        self._deadlines: set[asyncio.Timeout] = set()
        self._connecting = asyncio.Lock()
        self._withheld: dict[str, Any] = {}

    @abstractmethod
    def _make_client(self, sdk: ModuleType, api_key: str | None, **settings: Any) -> Any:
        """The SDK's client. This runs in a worker thread."""

    @abstractmethod
    def _encode(self, request: ModelRequest) -> tuple[str, bytes]:
        """The path and the body."""

    @abstractmethod
    def _draft(self, on_delta: Callable[[Delta], None]) -> Draft:
        """A reader for one reply."""

    async def describe(self, model_id: str) -> ModelInfo | None:
        listing = await catalog.find(self.name, self.base_url or self.vendor, model_id)
        if self.base_url is None or (listing.hosted and listing.info):
            return listing.info
        return await ask_server(self._fetch, self.base_url, model_id) or listing.info

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        client, draft = await self._connect(), self._draft(on_delta)
        try:
            await self._attempt(client, *self._encode(request), draft)
        except Failure as failure:
            error = classify(failure, request.model.name, self._secrets())
            if is_about_reasoning(error) and any(map(request.reasoning, request.messages)):
                # What was signed for another account or region would be refused on every later request too.
                return await self.complete(replace(request, with_reasoning=False), on_delta)
            raise error from None
        reply = draft.reply()
        if reply.usage is None or reply.usage.cost is not None:
            return reply
        listing = await catalog.find(self.name, self.base_url or self.vendor, request.model.model_id)
        return replace(reply, usage=listing.priced(reply.usage))

    async def list_models(self) -> list[str]:
        """Listing costs no tokens. Raises ProviderError if the server cannot be reached or refuses the key."""
        client, sdk = await self._connect(), sys.modules[self.sdk_name]
        options = {"headers": self._withheld, "timeout": CONNECT_SECONDS}
        try:
            if client.base_url.host == "openrouter.ai":  # Its list is open to all.
                await client.get("/key", cast_to=object, options=options)
            path = "/models" if self.sdk_name == "openai" else "/v1/models?limit=1000"
            return [str(model["id"]) for model in (await client.get(path, cast_to=object, options=options))["data"]]
        except sdk.APIStatusError as error:
            # A key may be allowed to make requests and not to list.
            if error.status_code in (403, 404, 405, 501):
                return []
            raise classify(Failure(error.body, error.status_code), "Listing its models", self._secrets()) from None
        except (ValueError, LookupError, TypeError):
            return []
        except Exception as error:  # The SDK, its HTTP layers and boto each fail in classes of their own.
            cause = classify(self._unsent(sdk, client, error), "Listing its models", self._secrets())
            raise ProviderError(f"{cause} Check the network, the provider's base_url and that it is up.") from None

    async def aclose(self) -> None:
        client, self._client, self._connecting = self._client, None, asyncio.Lock()
        for deadline in self._deadlines:  # A stream whose connection is closed under it would wait on.
            if not deadline.expired():
                deadline.reschedule(0)
        if client is not None:
            await asyncio.gather(self._poster.aclose(), client.close())

    async def _attempt(self, client: Any, path: str, body: bytes, draft: Draft) -> None:
        sdk, answer = sys.modules[self.sdk_name], None
        try:
            async with asyncio.timeout(REPLY_SECONDS) as deadline, AsyncExitStack() as exits:
                self._deadlines.add(deadline)
                exits.callback(self._deadlines.discard, deadline)
                poster, began = self._poster, time.monotonic()
                try:
                    answer = await exits.enter_async_context(poster.post(path, body))
                except (sdk.APIConnectionError, ClientConnectionError):
                    if time.monotonic() - began > STALE_SECONDS:
                        raise
                    # A kept connection that the server has closed fails at once, as after each llama.cpp stream.
                    answer = await exits.enter_async_context(poster.post(path, body))
                await _read(answer, client._make_sse_decoder(), draft, deadline)
        except (Failure, ProviderError):
            raise
        except Exception as error:
            # Each of the SDK, its two HTTP layers, boto and a garbled event fails in classes of its own.
            if answer is None:
                raise self._unsent(sdk, client, error) from None
            if not draft.whole:
                raise Failure(self._trouble(client, error), error_class=BrokenReply) from error
        if not draft.whole:
            raise Failure("the stream ended early", error_class=BrokenReply)

    def _unsent(self, sdk: ModuleType, client: Any, error: Exception) -> Failure:
        network = isinstance(error, sdk.APIConnectionError | OSError) or type(error).__module__.startswith("aiohttp")
        if network or client is not self._client:  # It may have been closed under this attempt.
            where = client.base_url.netloc.decode()
            return Failure(f"no answer from {where}: {self._trouble(client, error)}", error_class=ProviderUnavailable)
        return Failure(
            f"no request could be made: {error}. Check its credentials and settings", error_class=ProviderError
        )

    def _trouble(self, client: Any, error: BaseException) -> str:
        if client is not self._client:
            return "the provider was closed"
        if type(error) is TimeoutError:
            return f"the reply took over {REPLY_SECONDS} seconds"
        while error.__cause__ is not None and not isinstance(error, OSError):
            error = error.__cause__
        if type(error).__name__ == "SocketTimeoutError":
            return f"nothing came for {self.silence_seconds:g} seconds"
        if type(error).__name__ in ("TransferEncodingError", "ContentLengthError"):
            return "the connection closed before the reply was whole"
        return str(error) or type(error).__name__

    async def _connect(self) -> Any:
        if self._client is None:
            async with self._connecting:
                if self._client is None:
                    self._client, self._poster = await asyncio.to_thread(self._load)
        return self._client

    def _load(self) -> tuple[Any, Poster]:
        sdk = import_module(self.sdk_name)
        keyless = self.base_url is not None and self._api_key is None
        self._withheld = dict.fromkeys(self._not_for_this_address(keyless), sdk.omit)
        # A redirect would take our headers elsewhere, and a proxy cannot reach this machine's own servers.
        local = self._host in ("localhost", "127.0.0.1", "::1")
        client = self._make_client(
            sdk,
            # Given no key at all, an SDK looks for the vendor's. This one is withheld from every request.
            "withheld" if keyless else self._api_key,
            base_url=self.base_url,
            default_headers=self._headers,
            max_retries=0,
            timeout=sdk.Timeout(None, connect=CONNECT_SECONDS, read=self.silence_seconds),
            http_client=sdk.DefaultAioHttpClient(follow_redirects=False, trust_env=not local),
        )
        return client, poster_for(sdk, client, self._withheld, local=local)

    def _not_for_this_address(self, keyless: bool) -> list[str]:
        """The headers that an SDK would fill from the vendor's variables."""
        prefix = self.sdk_name.upper()
        names = ["Authorization"] if keyless else []
        if self.base_url not in (None, os.environ.get(f"{prefix}_BASE_URL", "").rstrip("/")):
            ambient = [line.partition(":")[0].strip() for line in os.getenv(f"{prefix}_CUSTOM_HEADERS", "").split("\n")]
            names += [*filter(None, ambient), "OpenAI-Organization", "OpenAI-Project"]
            if not keyless and "authorization" in map(str.lower, ambient):
                self._headers = {"Authorization": f"Bearer {self._api_key}", **self._headers}
        given = {name.lower() for name in self._headers}
        return [name for name in names if name.lower() not in given]

    def _no_key(self, variable: str) -> ProviderError:
        return AccessRefused(f"{self.name} has no key. Set {variable}, or give the provider a key of its own.")

    def _secrets(self) -> list[str]:
        headers = [word for value in self._headers.values() for word in value.split() if len(word) >= 12]
        ambient = [value for name in SECRET_VARIABLES if len(value := os.environ.get(name, "")) >= 8]
        return [*filter(None, [self._api_key]), *headers, *ambient]

    def _check_address(self) -> str:
        try:
            parts = urlsplit(self.base_url or "")
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return parts.hostname
        except ValueError:
            pass
        raise BadInput(f"The base_url of {self.name} is not an address. Write it like http://127.0.0.1:8080/v1.")

    async def _fetch(self, url: str, body: dict[str, Any] | None, seconds: float) -> Any:
        """The JSON at an address of this provider's server, or None."""
        client = await self._connect()
        options = {"headers": self._withheld, "timeout": seconds}
        try:
            if body is None:
                return await client.get(url, cast_to=object, options=options)
            return await client.post(url, cast_to=object, options=options, body=body)
        except (sys.modules[self.sdk_name].APIError, ValueError):
            return None


async def _read(answer: Answer, decoder: Any, draft: Draft, deadline: asyncio.Timeout) -> None:
    """The SDKs' public iterators hide the end marker and drop unnamed events, so this uses the decoder below them."""
    if answer.content_type.startswith(("application/json", "text/html")):
        raise Failure(f"it sent no stream (check its base_url) but {await answer.text()}")

    async def chunks() -> AsyncGenerator[bytes]:
        size = 0
        async for chunk in answer.chunks:
            if (size := size + len(chunk)) > MAX_STREAM_BYTES:
                raise Failure(f"the reply is over {MAX_STREAM_BYTES // 2**20} MB", error_class=BrokenReply)
            yield chunk

    async with aclosing(chunks()) as bounded, aclosing(decoder.aiter_bytes(bounded)) as events:
        async for event in events:
            if event.data.startswith("[DONE]"):
                draft.end_marker()
            elif event.data.strip():
                data = json.loads(event.data)
                if data.get("error") or "error" in (event.event, data.get("type"), data.get("object")):
                    raise Failure(data)
                draft.take(data)
            if draft.whole:
                deadline.reschedule(asyncio.get_running_loop().time() + TRAILER_SECONDS)
