"""Makes a provider from its settings: `make_provider`."""

from collections.abc import Mapping

from infinity_daemon.models.anthropic import AnthropicProvider, BedrockProvider
from infinity_daemon.models.known import Api
from infinity_daemon.models.openai_chat import OpenAIProvider
from infinity_daemon.models.openai_responses import OpenAIResponsesProvider
from infinity_daemon.models.streaming import StreamingProvider

OLLAMA_PORT = 11434

_PROVIDER_CLASSES: dict[Api, type[StreamingProvider]] = {
    "openai": OpenAIProvider,
    "openai-responses": OpenAIResponsesProvider,
    "anthropic": AnthropicProvider,
    "bedrock": BedrockProvider,
}


def make_provider(
    api: Api,
    *,
    name: str,
    base_url: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    silence_seconds: float | None = None,
) -> StreamingProvider:
    """Return a provider that speaks this API. It connects to nothing until it is used."""
    if name == "ollama" and base_url:
        base_url = _ollama_base_url(base_url)
    provider_class = _PROVIDER_CLASSES[api]
    return provider_class(base_url, api_key, name, headers, silence_seconds=silence_seconds)


def _ollama_base_url(ollama_host: str) -> str:
    """Return the base_url for a value of OLLAMA_HOST, which may leave out the scheme and the port, and has no path."""
    scheme, _, location = ollama_host.strip().rstrip("/").rpartition("://")
    if "/" not in location:
        has_port = location.rpartition(":")[2].isdigit()
        if not scheme and not has_port:
            location += f":{OLLAMA_PORT}"
        location += "/v1"
    return f"{scheme or 'http'}://{location}"
