"""`Providers`: the daemon's providers, each made from its settings and the environment when it is first used."""

import asyncio
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from infinity_daemon.daemon.config.settings import ProviderSettings, Settings
from infinity_daemon.daemon.models.booted_provider import BootedProvider
from infinity_daemon.errors import BadInput
from infinity_daemon.models.base import ModelProvider
from infinity_daemon.models.concurrency_limit import SharedProvider
from infinity_daemon.models.factory import make_provider
from infinity_daemon.models.known import KNOWN
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.user_files.reading import UserFile

HOW_TO_PASS_A_KEY = "`infinity key PROVIDER` gives the daemon a key."
NO_PROVIDER_SETTINGS = ProviderSettings()


def key_variables_of(name: str, settings: ProviderSettings) -> tuple[str, ...]:
    """Return the variables that may hold a provider's key. The first that is set counts."""
    if settings.api_key_env:
        return (settings.api_key_env,)
    if name in KNOWN:
        return KNOWN[name].key_envs
    return ()


@dataclass(slots=True)
class _MadeProvider:
    provider: SharedProvider
    settings: ProviderSettings
    keys: list[str | None]
    """The values that its key's variables had when it was made."""

    def fits(self, settings: ProviderSettings) -> bool:
        """Return whether it can serve these settings. A change to its models alone needs no new connection."""
        if settings is self.settings:
            return True
        return settings.model_dump(exclude={"models"}) == self.settings.model_dump(exclude={"models"})


class Providers:
    def __init__(
        self, settings: UserFile[Settings], supervisor: Supervisor, saved_variables: Callable[[], Mapping[str, str]]
    ) -> None:
        """`saved_variables` returns those of environment.toml."""
        self._saved_variables = saved_variables
        self._known_variables = dict(saved_variables())
        self._settings = settings
        self._supervisor = supervisor
        self._made: dict[str, _MadeProvider] = {}

    def get(self, name: str, settings: ProviderSettings) -> SharedProvider:
        """Return a provider, the same one until its settings or key change. Raises BadInput if it lacks its key."""
        made = self._made.get(name)
        keys = [self._current_key(variable) for variable in key_variables_of(name, settings)]
        if made is None or made.keys != keys or not made.fits(settings):
            provider = SharedProvider(self._make(name, settings), settings.max_requests)
            made = self._made[name] = _MadeProvider(provider, settings, keys)
        made.settings = settings
        return made.provider

    def _current_key(self, variable: str) -> str | None:
        """Return a variable's value. One that has been saved since the start replaces the environment's."""
        saved = self._saved_variables().get(variable)
        if saved and saved != self._known_variables.get(variable):
            self._known_variables[variable] = saved
            os.environ[variable] = saved
        return os.environ.get(variable)

    async def aclose(self) -> None:
        await asyncio.gather(*(made.provider.aclose() for made in self._made.values()))

    def _make(self, name: str, settings: ProviderSettings) -> ModelProvider:
        api = settings.api or KNOWN[name].api
        key = _read_key(name, settings, has_other_credentials=api == "bedrock")

        def connect(base_url: str | None, boot_key: str | None) -> ModelProvider:
            return make_provider(
                api,
                name=name,
                base_url=base_url,
                api_key=boot_key or key,
                headers=settings.headers,
                silence_seconds=settings.silence_seconds,
            )

        if settings.command:
            return BootedProvider(name, settings, connect, self._supervisor, self._idle_seconds)
        return connect(settings.base_url or _default_base_url(name), None)

    def _idle_seconds(self) -> float:
        return self._settings.get().tools.idle_seconds


def _read_key(name: str, settings: ProviderSettings, *, has_other_credentials: bool) -> str | None:
    """Return a provider's key, or None if it can do without. Raises BadInput if it cannot."""
    variables = key_variables_of(name, settings)
    for variable in variables:
        key = os.environ.get(variable, "").strip()
        if key:
            return key
    # A vendor's name with an address of the user's own is often a local server, which takes no key.
    may_do_without = not settings.api_key_env and (settings.base_url or has_other_credentials)
    if variables and not may_do_without:
        raise BadInput(
            f"The provider {name} needs a key, and the daemon was started without {variables[0]}. {HOW_TO_PASS_A_KEY}"
        )
    return None


def _default_base_url(name: str) -> str | None:
    known = KNOWN.get(name)
    if known is None:
        return None
    if known.base_url_env and os.environ.get(known.base_url_env):
        return os.environ[known.base_url_env]
    return known.base_url
