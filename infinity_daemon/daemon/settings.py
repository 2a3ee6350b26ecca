"""config.toml. docs/settings.md describes each key."""

import difflib
import re
import shlex
import tomllib
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from infinity_daemon.core.spend import Limits
from infinity_daemon.core.values import Frozen, Json
from infinity_daemon.daemon.user_files import paste_hint
from infinity_daemon.errors import BadInput
from infinity_daemon.models.known import KNOWN, Api
from infinity_daemon.tools.permissions import Permissions


class Section(Frozen):
    model_config = ConfigDict(allow_inf_nan=False, str_strip_whitespace=True)


def _url(url: str) -> str:
    if not re.fullmatch(r"https?://[^/\s]\S*", url):
        raise ValueError("it must start with http:// or https:// and a host, and have no spaces")
    return url


def _variable(name: str) -> str:
    if not name.isidentifier() or (len(name) > 24 and not name.isupper()):
        raise ValueError("give the name of an environment variable, such as OPENAI_API_KEY, and not the key itself")
    return name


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


Url = Annotated[str, AfterValidator(_url)]
ModelName = Annotated[str, AfterValidator(_model_name)]
Command = Annotated[tuple[str, ...], BeforeValidator(lambda c: shlex.split(c) if isinstance(c, str) else c)]
Positive = Annotated[int, Field(ge=1)]


class ModelSettings(Section):
    context_window: Annotated[int, Field(ge=512)] | None = None
    images: bool | None = None
    options: dict[str, Json] = {}
    tools: frozenset[str] | None = None


class ProviderSettings(Section):
    api: Annotated[Api, BeforeValidator(lambda api: str(api).strip().lower())] | None = None
    base_url: Url | None = None
    api_key_env: Annotated[str, AfterValidator(_variable)] | None = None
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


class NotifySettings(Section):
    command: Command = ()
    url: Url | None = None
    format: Literal["json", "text", "slack"] | None = None
    headers: dict[str, str] = {}
    on: frozenset[Literal["finished", "failed", "paused", "needs_input"]] = frozenset(
        {"finished", "failed", "paused", "needs_input"}
    )

    @property
    def channels(self) -> list[str]:
        return [name for name in ("command", "url") if getattr(self, name)]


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
    try:
        return Settings.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.{paste_hint(text)}") from None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply.") from None
    except ValidationError as error:
        raise BadInput(f"{path}: {'; '.join(map(_problem, error.errors()[:5]))}.") from None
    except ValueError:
        raise BadInput(f"{path} has a number with too many digits.") from None


def _problem(error: Any) -> str:
    *above, key = [str(part) for part in error["loc"]] or [""]
    where = ".".join([*above, key])
    if error["type"] in ("tuple_type", "frozen_set_type"):
        return f'{where} must be a list, as in {key} = ["…"]'
    if error["type"] in ("model_type", "dict_type"):
        return f"{where} must be a table. Write [{where}], with its settings below that"
    if error["type"] != "extra_forbidden":
        return f"{where}: ".removeprefix(": ") + str(error["msg"]).removeprefix("Value error, ")
    known = list(_section_at(above).model_fields)
    if key in Settings.model_fields:
        return f"{where} is not a setting. Move {key} to the top of the file, above every [table]"
    if len(above) == 4:
        return f"{where} is not a setting. Use {', '.join(known)}, and put a model's name in quotes if it has a dot"
    close = difflib.get_close_matches(key.lower(), known, 1)
    return f"{where} is not a setting. " + (f"Write {close[0]}" if close else f"Use one of {', '.join(known)}")


def _section_at(path: list[str]) -> type[BaseModel]:
    if path[:1] == ["providers"]:
        return ProviderSettings if len(path) == 2 else ModelSettings
    section: Any = Settings.model_fields[path[0]].annotation if path else Settings
    return section  # type: ignore[no-any-return]
