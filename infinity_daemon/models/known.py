"""The providers that need no settings, and `make_provider`. Importing this loads no provider."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from infinity_daemon.models.base import ModelProvider

Api = Literal["openai", "openai-responses", "anthropic", "bedrock"]


@dataclass(frozen=True, slots=True)
class KnownProvider:
    api: Api
    base_url: str | None
    """None leaves the address to the API's own vendor."""
    base_url_env: str | None
    key_envs: tuple[str, ...]
    """The first of these that is set holds the key. Empty if no key is needed."""
    default_model: str | None


KNOWN: dict[str, KnownProvider] = {
    "anthropic": KnownProvider(
        "anthropic", None, "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "claude-sonnet-5-6"
    ),
    "openai": KnownProvider("openai-responses", None, "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "gpt-6.2-sol"),
    "gemini": KnownProvider(
        "openai",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        None,
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "gemini-3.8-flash",
    ),
    "openrouter": KnownProvider(
        "openai", "https://openrouter.ai/api/v1", None, ("OPENROUTER_API_KEY",), "anthropic/claude-sonnet-5.6"
    ),
    "bedrock": KnownProvider(
        "bedrock",
        None,
        "ANTHROPIC_BEDROCK_BASE_URL",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "global.anthropic.claude-sonnet-5-6",
    ),
    "ollama": KnownProvider("openai", "http://127.0.0.1:11434/v1", "OLLAMA_HOST", (), None),
}

SECRET_VARIABLES = frozenset(
    {
        *(variable for known in KNOWN.values() for variable in known.key_envs),
        "ANTHROPIC_ADMIN_KEY",
        "ANTHROPIC_AWS_API_KEY",
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_FOUNDRY_API_KEY",
        "ANTHROPIC_IDENTITY_TOKEN",
        "ANTHROPIC_IDENTITY_TOKEN_FILE",
        "ANTHROPIC_WEBHOOK_SIGNING_KEY",
        "AWS_ACCESS_KEY_ID",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SECURITY_TOKEN",
        "AWS_SESSION_TOKEN",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AZURE_OPENAI_AD_TOKEN",
        "AZURE_OPENAI_API_KEY",
        "DEEPSEEK_API_KEY",
        "OLLAMA_API_KEY",
        "OPENAI_ADMIN_KEY",
        "OPENAI_CUSTOM_HEADERS",
        "OPENAI_WEBHOOK_SECRET",
    }
)
"""Every variable that holds a provider's credential, or leads to one."""

_CLASSES = {
    "openai": ("openai_chat", "OpenAIProvider"),
    "openai-responses": ("openai_responses", "OpenAIResponsesProvider"),
    "anthropic": ("anthropic", "AnthropicProvider"),
    "bedrock": ("anthropic", "BedrockProvider"),
}


def make_provider(
    api: Api,
    *,
    name: str,
    base_url: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> "ModelProvider":
    """A provider that speaks this API. It connects to nothing until it is used."""
    if name == "ollama" and base_url:
        base_url = _ollama_address(base_url)
    module, kind = _CLASSES[api]
    make = getattr(import_module(f"infinity_daemon.models.{module}"), kind)
    provider: ModelProvider = make(base_url=base_url, api_key=api_key, name=name, headers=headers)
    return provider


def _ollama_address(host: str) -> str:
    """OLLAMA_HOST may leave out the scheme and the port, and has no path."""
    scheme, _, rest = host.strip().rstrip("/").rpartition("://")
    if not scheme and "/" not in rest and not rest.rpartition(":")[2].isdigit():
        rest += ":11434"
    return f"{scheme or 'http'}://{rest}{'' if '/' in rest else '/v1'}"
