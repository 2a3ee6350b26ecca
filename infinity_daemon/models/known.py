"""The providers that need no settings, and the variables that hold credentials.

The command line imports this, so it must import nothing that is slow.
"""

from dataclasses import dataclass
from typing import Literal

Api = Literal["openai", "openai-responses", "anthropic", "bedrock"]


@dataclass(frozen=True, slots=True, kw_only=True)
class KnownProvider:
    """The default settings of a provider that is known by its name."""

    api: Api
    base_url: str | None = None
    """The server's address. None leaves it to the API's own vendor."""
    base_url_env: str | None = None
    """The variable that may give another address."""
    key_envs: tuple[str, ...] = ()
    """The variables that may hold the key, of which the first that is set counts. Empty if no key is needed."""
    default_model: str | None = None


KNOWN: dict[str, KnownProvider] = {
    "anthropic": KnownProvider(
        api="anthropic",
        base_url_env="ANTHROPIC_BASE_URL",
        key_envs=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        default_model="claude-sonnet-5-6",
    ),
    "openai": KnownProvider(
        api="openai-responses",
        base_url_env="OPENAI_BASE_URL",
        key_envs=("OPENAI_API_KEY",),
        default_model="gpt-6.2-sol",
    ),
    "gemini": KnownProvider(
        api="openai",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_envs=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        default_model="gemini-3.8-flash",
    ),
    "openrouter": KnownProvider(
        api="openai",
        base_url="https://openrouter.ai/api/v1",
        key_envs=("OPENROUTER_API_KEY",),
        default_model="anthropic/claude-sonnet-5.6",
    ),
    "bedrock": KnownProvider(
        api="bedrock",
        base_url_env="ANTHROPIC_BEDROCK_BASE_URL",
        key_envs=("AWS_BEARER_TOKEN_BEDROCK",),
        default_model="global.anthropic.claude-sonnet-5-6",
    ),
    "ollama": KnownProvider(
        api="openai",
        base_url="http://127.0.0.1:11434/v1",
        base_url_env="OLLAMA_HOST",
    ),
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
