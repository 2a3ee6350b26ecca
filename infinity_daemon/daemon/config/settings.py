"""config.toml. docs/settings.md describes each key."""

from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from infinity_daemon.core.spend import Limits
from infinity_daemon.core.values import Json
from infinity_daemon.errors import BadInput
from infinity_daemon.features.notifications.settings import NotifySettings
from infinity_daemon.models.known import KNOWN, Api
from infinity_daemon.tools.permissions import Permissions
from infinity_daemon.user_files.toml import Command, Section, Url, VariableName, parse_toml


def _model_name(name: str) -> str:
    if not all(name.partition("/")):
        raise ValueError("write it as provider/model")
    return name


def _rule(rule: str) -> str:
    try:
        Permissions([rule])
    except BadInput as error:
        raise ValueError(str(error)) from None
    return rule


ModelName = Annotated[str, AfterValidator(_model_name)]
Positive = Annotated[int, Field(ge=1)]


class ModelSettings(Section):
    context_window: Annotated[int, Field(ge=512)] | None = None
    images: bool | None = None
    options: dict[str, Json] = {}
    tools: frozenset[str] | None = None


class ProviderSettings(Section):
    api: Annotated[Api, BeforeValidator(lambda api: str(api).strip().lower())] | None = None
    base_url: Url | None = None
    api_key_env: VariableName | None = None
    headers: dict[str, str] = {}
    max_requests: Positive = 32
    silence_seconds: Annotated[float, Field(gt=0, le=86_400)] | None = None
    command: Command = ()
    env: dict[str, str] = {}
    models: dict[str, ModelSettings] = {}


class ToolSettings(Section):
    idle_seconds: Annotated[float, Field(ge=0)] = 60
    bundled: bool = True


class PermissionSettings(Section):
    allow: tuple[Annotated[str, AfterValidator(_rule)], ...] = ()
    sandbox: bool = False


class CallbackSettings(Section):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"  # An empty one would mean every interface.
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    public_url: Url | None = None


class StoreSettings(Section):
    url: Annotated[str, Field(min_length=1)] | None = Field(default=None, repr=False)
    slots: Annotated[int, Field(ge=0, le=10_000)] = 128
    takeover_seconds: Annotated[float, Field(ge=1, le=86_400)] = 30


class DaemonLimits(Limits):
    daemon_cost_per_day: Annotated[float, Field(gt=0)] = 250
    daemon_tokens_per_day: Positive = 150_000_000


class Settings(Section):
    default_model: ModelName | None = None
    fallback_models: tuple[ModelName, ...] = ()
    providers: dict[str, ProviderSettings] = {}
    tools: ToolSettings = ToolSettings()
    permissions: PermissionSettings = PermissionSettings()
    callbacks: CallbackSettings = CallbackSettings()
    notify: NotifySettings = NotifySettings()
    store: StoreSettings = StoreSettings()
    limits: DaemonLimits = DaemonLimits()

    @model_validator(mode="after")
    def _providers_are_complete(self) -> Self:
        for name, provider in self.providers.items():
            if name not in KNOWN and provider.api is None:
                raise ValueError(f'providers.{name}.api is missing. For most servers, set api = "openai"')
            has_vendor = name in KNOWN or provider.api == "bedrock" or provider.api_key_env
            if provider.base_url is None and (provider.command or not has_vendor):
                raise ValueError(f"providers.{name}.base_url is missing. Give the server's address")
        for key, model in [
            ("default_model", self.default_model),
            *(("fallback_models", m) for m in self.fallback_models),
        ]:
            if model and (name := model.partition("/")[0]) not in self.providers | KNOWN:
                raise ValueError(f"{key} names the provider {name}. Add [providers.{name}], or correct the name")
        return self


def parse_settings(text: str, path: str) -> Settings:
    return parse_toml(Settings, text, path)
