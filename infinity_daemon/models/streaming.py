"""What all built-in providers share: `StreamingProvider` makes one streamed attempt at a reply through an SDK."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

from infinity_daemon.errors import BadInput
from infinity_daemon.models import catalog
from infinity_daemon.models.address import Address, is_on_local_network, parse_address
from infinity_daemon.models.base import AccessRefused, Delta, ModelInfo, ModelRequest, ProviderError, Reply
from infinity_daemon.models.caching import asks_for_hour
from infinity_daemon.models.credentials import Credentials
from infinity_daemon.models.encoders.images import convert_images
from infinity_daemon.models.failures import Failure, classify
from infinity_daemon.models.json_text import JsonObject
from infinity_daemon.models.readers.base import ReplyReader
from infinity_daemon.models.reasoning import REFUSAL_MARK, is_refusal_of_reasoning, was_reasoning_refused
from infinity_daemon.models.servers import ask_server
from infinity_daemon.models.shortage import load_in_thread

if TYPE_CHECKING:  # This is no cycle. The module is slow to import, so that is left to `_open_connection`.
    from infinity_daemon.models.http import Connection

CONNECT_SECONDS = 15
HOSTED_SILENCE_SECONDS = 300
LOCAL_SILENCE_SECONDS = 1800
"""A local server says nothing while it loads a model and reads a long prompt, which is slow on a CPU."""

_NO_LISTING_STATUSES = (403, 404, 405, 501)
"""These say that there is no list of models for us. A key may be allowed to make requests and not to list."""


class StreamingProvider(ABC):
    """A `ModelProvider` on an official SDK. A subclass makes the SDK's client, and chooses the encoder and the reader.

    With neither `base_url` nor `api_key`, the vendor's usual variables give both. `silence_seconds` is the deadline
    for the first byte of a reply, and between any two. Its default depends on whether the server is local.

    Raises BadInput if the address, the key or a header is malformed. Nothing is imported or connected to until the
    provider is used.
    """

    sdk_name: ClassVar[str]
    vendor: ClassVar[str]
    """The default name, and the name under which the catalog lists the vendor's own models."""
    base_url_variable: ClassVar[str]
    reader_class: ClassVar[type[ReplyReader]]
    model_list_path: ClassVar[str]
    uses_aws_frames: ClassVar[bool] = False

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        name: str | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        silence_seconds: float | None = None,
    ) -> None:
        self.name = name or self.vendor
        self._given_base_url = base_url or None
        self._address = self._parse_address(base_url or os.environ.get(self.base_url_variable))
        self._credentials = Credentials(self.name, api_key, headers)
        self.silence_seconds = silence_seconds or self._default_silence_seconds()
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()

    @property
    def base_url(self) -> str | None:
        """The address that was given, without its query. None means the vendor's."""
        if self._given_base_url is None or self._address is None:
            return None
        return self._address.url

    @abstractmethod
    def _make_client(self, sdk: ModuleType, api_key: str | None, **settings: Any) -> Any:
        """Return the SDK's client. This runs in a worker thread."""

    @abstractmethod
    def _encode(self, request: ModelRequest, host: str) -> tuple[str, bytes]:
        """Return the path and the body of a request to that host."""

    async def preload(self, model_id: str) -> None:
        """Load the catalog and the SDK now, to spare the first request that wait. Nothing is sent.

        Raises ProviderError if the SDK's client cannot be made.
        """
        await self._find_listing(model_id)
        await self._connect()

    async def describe(self, model_id: str) -> ModelInfo | None:
        listing = await self._find_listing(model_id)
        if self.base_url is None or (listing.is_hosted and listing.info):
            return listing.info
        from_server = await ask_server(self._fetch_or_none, self.base_url, model_id, self.silence_seconds)
        return from_server or listing.info

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        # The price is looked up first, so that no reply is paid for and then lost to a catalog that cannot be read.
        listing = await self._find_listing(request.model.model_id)
        await convert_images(request)
        if was_reasoning_refused(request):
            request = replace(request, with_reasoning=False)

        try:
            reply = await self._request_reply(request, on_delta)
        except ProviderError as error:
            if not is_refusal_of_reasoning(error, request):
                raise
            # Reasoning that was signed for another account or history would be refused in every later round too.
            reply = await self._request_reply(replace(request, with_reasoning=False), on_delta)
            reply = replace(reply, reasoning=REFUSAL_MARK)

        if reply.usage is None or reply.usage.cost is not None:
            return reply
        hour_cache_tokens = reply.hour_cache_tokens
        if hour_cache_tokens is None:  # A budget had better count too much than too little.
            hour_cache_tokens = reply.usage.cache_write_tokens if asks_for_hour(request) else 0
        return replace(reply, usage=listing.with_cost(reply.usage, hour_cache_tokens))

    async def list_models(self) -> list[str]:
        """Return the ids of the server's models, or none if it gives no list. Listing costs no tokens.

        Raises ProviderError if the server cannot be reached or refuses the key.
        """
        connection = await self._connect()
        try:
            if connection.host == "openrouter.ai":  # Its list is open to all, and so would not prove the key.
                await connection.fetch_json("/key", None, CONNECT_SECONDS)
            model_list = await connection.fetch_json(self.model_list_path, None, CONNECT_SECONDS)
        except Failure as failure:
            if failure.status in _NO_LISTING_STATUSES:
                return []
            error = classify(failure, "Listing its models", self._credentials.secrets())
            if failure.status is None:
                error = ProviderError(f"{error} Check the network, the provider's base_url and that it is up.")
            raise error from None
        try:
            return [str(model["id"]) for model in model_list["data"]]
        except (LookupError, TypeError):
            return []

    async def aclose(self) -> None:
        connection = self._connection
        self._connection = None
        self._connecting = asyncio.Lock()  # A lock belongs to one event loop, and the next use may be on another.
        if connection is not None:
            await connection.aclose()

    async def _request_reply(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        connection = await self._connect()
        path, body = self._encode(request, connection.host)
        reader = self.reader_class(on_delta)
        try:
            await connection.stream_reply(path, body, reader)
        except Failure as failure:
            raise classify(failure, request.model.name, self._credentials.secrets()) from None
        return reader.to_reply()

    async def _find_listing(self, model_id: str) -> catalog.Listing:
        return await catalog.find(self.name, self.base_url or self.vendor, model_id)

    async def _fetch_or_none(self, url: str, body: JsonObject | None, seconds: float) -> Any:
        """Return the JSON at an address of this provider's server, or None if there is none to be had."""
        connection = await self._connect()
        try:
            return await connection.fetch_json(url, body, seconds)
        except Failure:
            return None

    async def _connect(self) -> "Connection":
        async with self._connecting:
            if self._connection is None:
                self._connection = await load_in_thread(f"Loading the client of {self.name}", self._open_connection)
            return self._connection

    def _open_connection(self) -> "Connection":
        """Import the SDK and make its client. This blocks for about a second, so it runs in a worker thread."""
        from infinity_daemon.models.http import Connection, make_http_client, make_tls_context
        from infinity_daemon.net.proxies import proxy_for

        sdk = import_module(self.sdk_name)
        credentials = self._credentials.for_sdk(self.sdk_name, self._given_base_url)
        settings = {
            "default_headers": credentials.headers,
            "max_retries": 0,  # The system retries, on a durable timer.
            "timeout": sdk.Timeout(None, connect=CONNECT_SECONDS, read=self.silence_seconds),
        }
        if self._address is not None:
            settings["base_url"] = self._address.url
            settings["default_query"] = self._address.query
        tls_context = make_tls_context(self._address)

        def make_client(proxy: str | None) -> Any:
            http_client = make_http_client(sdk, proxy, tls_context)
            return self._make_client(sdk, credentials.api_key, http_client=http_client, **settings)

        # The proxy depends on the address, and only a client can say what the vendor's address is.
        client = make_client(None)
        try:
            proxy = proxy_for(str(client.base_url))
        except BadInput as error:
            raise AccessRefused(str(error)) from None
        if proxy is not None:
            client = make_client(proxy)
        return Connection(
            sdk,
            client,
            withheld_headers=credentials.withheld_headers,
            silence_seconds=self.silence_seconds,
            uses_aws_frames=self.uses_aws_frames,
        )

    def _parse_address(self, base_url: str | None) -> Address | None:
        if not base_url:
            return None
        return parse_address(base_url, self.name)

    def _default_silence_seconds(self) -> float:
        if self.name == "ollama" or (self._address is not None and is_on_local_network(self._address.host)):
            return LOCAL_SILENCE_SECONDS
        return HOSTED_SILENCE_SECONDS

    def _missing_key_error(self, variable: str) -> ProviderError:
        return AccessRefused(f"{self.name} has no key. Set {variable}, or give the provider a key of its own.")
