"""What the providers for OpenAI's two APIs share."""

import hashlib
import os
from types import ModuleType
from typing import Any

from infinity_daemon.models.base import ModelRequest
from infinity_daemon.models.credentials import PLACEHOLDER_KEY
from infinity_daemon.models.json_text import JsonObject
from infinity_daemon.models.streaming import StreamingProvider


def is_openai(host: str) -> bool:
    """Return whether a host is OpenAI's own. Any other may refuse the fields about caching."""
    return host.endswith("api.openai.com")


class OpenAISdkProvider(StreamingProvider):
    """A provider on OpenAI's SDK."""

    sdk_name = "openai"
    vendor = "openai"
    base_url_variable = "OPENAI_BASE_URL"
    model_list_path = "/models"

    def _make_client(self, sdk: ModuleType, api_key: str | None, **settings: Any) -> Any:
        api_key = api_key or os.environ.get("OPENAI_API_KEY", "").strip()
        if not api_key:
            raise self._missing_key_error("OPENAI_API_KEY")
        # Azure's addresses with a version take the key in a header of their own.
        if "api-version" in settings.get("default_query", ()) and api_key != PLACEHOLDER_KEY:
            settings["default_headers"] = {"api-key": api_key, **settings["default_headers"]}
        # Left unsaid, the admin key would be read from the environment.
        return sdk.AsyncOpenAI(api_key=api_key, admin_api_key="", **settings)

    def _shared_fields(self, request: ModelRequest, host: str) -> JsonObject:
        """Return the fields that the bodies of both APIs have."""
        fields = {"model": request.model.model_id, "stream": True}
        if is_openai(host):
            key = request.reuse.key or request.thread_id
            fields["prompt_cache_key"] = hashlib.sha256(key.encode()).hexdigest()[:32]
        return fields
