"""The providers for Anthropic's Messages API: from Anthropic or a compatible server, and from Amazon Bedrock."""

import os
import re
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any
from urllib.parse import quote

from infinity_daemon.models import catalog
from infinity_daemon.models.base import ModelInfo, ModelRequest, ProviderError
from infinity_daemon.models.encoders.anthropic import MessagesEncoder
from infinity_daemon.models.readers.anthropic import MessagesReader
from infinity_daemon.models.streaming import StreamingProvider

BEDROCK_API_VERSION = "2026-10-21"
"""The version of the API for Claude 4.7 and later on Bedrock."""
OLDER_BEDROCK_API_VERSION = "bedrock-2023-05-31"

_REGION_IN_HOST = re.compile(r"bedrock-runtime[\w-]*\.([\w-]+)\.")


class AnthropicProvider(StreamingProvider):
    """A provider that speaks Messages, with prompt caching on."""

    sdk_name = "anthropic"
    vendor = "anthropic"
    base_url_variable = "ANTHROPIC_BASE_URL"
    reader_class = MessagesReader
    model_list_path = "/v1/models?limit=1000"

    def _make_client(self, sdk: ModuleType, api_key: str | None, **settings: Any) -> Any:
        try:
            client = sdk.AsyncAnthropic(api_key=api_key, **settings)
        except sdk.AnthropicError as error:
            raise ProviderError(f"The credentials of {self.name} cannot be loaded: {error}") from None
        if not (client.api_key or client.auth_token or client.credentials):
            raise self._missing_key_error("ANTHROPIC_API_KEY")
        return client

    def _encode(self, request: ModelRequest, host: str) -> tuple[str, bytes]:
        fields = {"model": request.model.model_id, "stream": True}
        return "/v1/messages", MessagesEncoder(request, fields).encode()


class BedrockProvider(AnthropicProvider):
    """A provider for Claude on Amazon Bedrock.

    `api_key` is a Bedrock API key. Without one, AWS credentials sign each request. `region` defaults to the one in
    `base_url`, then to `AWS_REGION`, then to that of the AWS profile.
    """

    vendor = "bedrock"
    base_url_variable = "ANTHROPIC_BEDROCK_BASE_URL"
    uses_aws_frames = True

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        name: str | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        region: str | None = None,
        silence_seconds: float | None = None,
    ) -> None:
        super().__init__(base_url, api_key, name, headers, silence_seconds=silence_seconds)
        self.region = region

    async def describe(self, model_id: str) -> ModelInfo | None:
        listing = await catalog.find(self.name, self.vendor, model_id)
        return listing.info

    def _make_client(self, sdk: ModuleType, api_key: str | None, **settings: Any) -> Any:
        import_module("botocore.eventstream")  # Or the first reply would import it, on the event loop.
        region = self._find_region()
        if region is None and self.base_url is None:
            raise ProviderError(f"{self.name} has no region. Set AWS_REGION, for instance to us-east-1.")
        client = sdk.AsyncAnthropicBedrock(api_key=api_key, aws_region=region or "us-east-1", **settings)
        if self.base_url is not None:
            # This takes back the placeholder key. With none the SDK signs, as a VPC endpoint needs, and a signature
            # is of no use at any other address.
            client.api_key = self._credentials.api_key
        return client

    def _encode(self, request: ModelRequest, host: str) -> tuple[str, bytes]:
        model_id = request.model.model_id
        path = f"/model/{quote(model_id, safe=':')}/invoke-with-response-stream"
        fields = {"anthropic_version": _bedrock_api_version(model_id)}
        return path, MessagesEncoder(request, fields).encode()

    def _find_region(self) -> str | None:
        if self.region:
            return self.region
        in_host = _REGION_IN_HOST.search(self.base_url or "")
        if in_host:
            return in_host[1]
        return os.environ.get("AWS_REGION") or self._region_of_profile()

    def _region_of_profile(self) -> str | None:
        boto3 = import_module("boto3")
        botocore_errors = import_module("botocore.exceptions")
        try:
            return boto3.Session().region_name or None
        except botocore_errors.BotoCoreError as error:
            raise ProviderError(f"The AWS settings for {self.name} cannot be loaded: {error}") from None


def _bedrock_api_version(model_id: str) -> str:
    """Return the `anthropic_version` for a model. A name that tells no version, such as an ARN, gets the older."""
    if catalog.claude_version(model_id) < (4, 7):
        return OLDER_BEDROCK_API_VERSION
    return BEDROCK_API_VERSION
