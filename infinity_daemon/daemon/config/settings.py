"""`Settings`: the content of config.toml. docs/settings.md describes each key."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from infinity_daemon.core.spend import Limits
from infinity_daemon.core.values import Json
from infinity_daemon.errors import BadInput
from infinity_daemon.features.channels.settings import ChannelsSettings
from infinity_daemon.features.jobs.settings import JobsSettings
from infinity_daemon.features.notifications.settings import NotifySettings
from infinity_daemon.models.known import KNOWN, Api
from infinity_daemon.tools.permissions import Permissions
from infinity_daemon.user_files.toml import Command, Section, Url, VariableName, parse_toml
from infinity_daemon.workspace.changes.records import ChangesSettings


def _check_model_name(name: str) -> str:
    provider_name, _, model_id = name.partition("/")
    if not provider_name or not model_id:
        raise ValueError("write it as provider/model")
    return name


def _check_rule(rule: str) -> str:
    try:
        Permissions([rule])
    except BadInput as error:
        raise ValueError(str(error)) from None
    return rule


def _check_whole_path(path: str) -> str:
    if not f"{path}/".startswith(("/", "~/")) or not path or "\0" in path or "*" in path:
        raise ValueError("write a file or a folder, starting with / or ~/, and with no *")
    return path


def _check_folder(folder: str) -> str:
    if not f"{folder}/".startswith(("/", "~/")) or not folder or "\0" in folder:
        raise ValueError('give a whole path in quotes, as in [permissions.folders."~/work/app"]')
    if folder.endswith("*"):
        raise ValueError("leave out the star: the rules hold below the folder too")
    return folder


def _in_lower_case(value: object) -> str:
    return str(value).strip().lower()


ModelName = Annotated[str, AfterValidator(_check_model_name)]
Rule = Annotated[str, AfterValidator(_check_rule)]
ApiName = Annotated[Api, BeforeValidator(_in_lower_case)]
Positive = Annotated[int, Field(ge=1)]


class ModelSettings(Section):
    """`[providers.NAME.models.ID]`. What it leaves out comes from the catalog or the server."""

    context_window: Annotated[int, Field(ge=512)] | None = None
    images: bool | None = None
    options: dict[str, Json] = {}
    tools: frozenset[str] | None = None


class ProviderSettings(Section):
    """`[providers.NAME]`. With a `command`, the daemon boots the server itself."""

    api: ApiName | None = None
    base_url: Url | None = None
    api_key_env: VariableName | None = None
    headers: dict[str, str] = {}
    max_requests: Positive = 32
    silence_seconds: Annotated[float, Field(gt=0, le=86_400)] | None = None
    command: Command = ()
    env: dict[str, str] = {}
    models: dict[str, ModelSettings] = {}


class ToolSettings(Section):
    """`[tools]`."""

    idle_seconds: Annotated[float, Field(ge=0)] = 60
    bundled: bool = True


class RuleSettings(Section):
    """`[permissions.folders."PATH"]`: rules for the sessions in that folder or below it."""

    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()


class PermissionSettings(RuleSettings):
    """`[permissions]`."""

    folders: dict[Annotated[str, AfterValidator(_check_folder)], RuleSettings] = {}
    sandbox: bool = False
    readable: tuple[Annotated[str, AfterValidator(_check_whole_path)], ...] = ()


class CallbackSettings(Section):
    """`[callbacks]`: where tool servers and webhooks reach the daemon."""

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"  # An empty one would mean every interface.
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    public_url: Url | None = None


def _as_origin(url: str) -> str:
    """Return an address as a browser writes its origin."""
    found = re.fullmatch(r"(https://[a-z0-9.-]+|https://\[[0-9a-f:]+\])(?::443|(:[0-9]{1,5}))?/?", url.lower())
    if found is None:
        raise ValueError("give https:// and a host, with no path. A browser lets the page sign in only over HTTPS")
    return found[1] + (found[2] or "")


class ConsoleSettings(Section):
    """`[console]`: how the web console is reached from elsewhere, through the user's own proxy."""

    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    public_url: Annotated[str, AfterValidator(_as_origin)] | None = None

    @model_validator(mode="after")
    def _has_port_for_proxy(self) -> Self:
        if self.public_url and self.port is None:
            raise ValueError("with public_url, also set the port to which your proxy forwards")
        return self

    def link_to(self, thread_id: str) -> str | None:
        return f"{self.public_url}/#/s/{thread_id}" if self.public_url else None


class StoreSettings(Section):
    """`[store]`. Without a `url`, sessions are files, and the rest has no effect."""

    url: Annotated[str, Field(min_length=1)] | None = Field(default=None, repr=False)
    slots: Annotated[int, Field(ge=0, le=10_000)] = 128
    takeover_seconds: Annotated[float, Field(ge=1, le=86_400)] = 30


class DaemonLimits(Limits):
    """`[limits]`. Unlike a library's system, the daemon has a daily budget by default."""

    daemon_cost_per_day: Annotated[float, Field(gt=0)] = 250
    daemon_tokens_per_day: Positive = 150_000_000


class Settings(Section):
    """The whole file."""

    default_model: ModelName | None = None
    fallback_models: tuple[ModelName, ...] = ()
    providers: dict[str, ProviderSettings] = {}
    tools: ToolSettings = ToolSettings()
    permissions: PermissionSettings = PermissionSettings()
    callbacks: CallbackSettings = CallbackSettings()
    changes: ChangesSettings = ChangesSettings()
    channels: ChannelsSettings = ChannelsSettings()
    console: ConsoleSettings = ConsoleSettings()
    jobs: JobsSettings = JobsSettings()
    notify: NotifySettings = NotifySettings()
    store: StoreSettings = StoreSettings()
    limits: DaemonLimits = DaemonLimits()

    @model_validator(mode="after")
    def _providers_are_complete(self) -> Self:
        for name, provider in self.providers.items():
            if name not in KNOWN and provider.api is None:
                raise ValueError(f'providers.{name}.api is missing. For most servers, set api = "openai"')
            # With a key and no address, requests go to the vendor of the API.
            has_vendor = name in KNOWN or provider.api == "bedrock" or provider.api_key_env
            if provider.base_url is None and (provider.command or not has_vendor):
                raise ValueError(f"providers.{name}.base_url is missing. Give the server's address")
        return self

    @model_validator(mode="after")
    def _models_have_providers(self) -> Self:
        if self.default_model:
            self._check_provider_of(self.default_model, "default_model")
        for model in self.fallback_models:
            self._check_provider_of(model, "fallback_models")
        return self

    def _check_provider_of(self, model: str, key: str) -> None:
        name, _, _ = model.partition("/")
        if name not in self.providers and name not in KNOWN:
            raise ValueError(f"{key} names the provider {name}. Add [providers.{name}], or correct the name")


def parse_settings(text: str, path: str) -> Settings:
    """Read the file's text. Raises BadInput, with the place and the cure."""
    return parse_toml(Settings, text, path)
