"""The daemon's `ModelSource`: each thread's selection, looked up in the settings and the catalog."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from infinity_daemon.core.ids import lineage
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.daemon.config.settings import ModelSettings, ProviderSettings, Settings
from infinity_daemon.daemon.models.booted_provider import BootedProvider
from infinity_daemon.errors import BadInput
from infinity_daemon.models.base import ModelInfo, ModelProvider, ProviderUnavailable, ResolvedModel
from infinity_daemon.models.concurrency_limit import SharedProvider
from infinity_daemon.models.factory import make_provider
from infinity_daemon.models.known import KNOWN
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.user_files.reading import UserFile

log = logging.getLogger(__name__)
PASS_ON = "Once a key is set, run `infinity shutdown`, or for a service `infinity service install`, to pass it on."
NO_PROVIDER_SETTINGS = ProviderSettings()
NO_MODEL_SETTINGS = ModelSettings()


class UnknownModel(BadInput):
    pass


class SelectedModels:
    def __init__(
        self,
        settings: UserFile[Settings],
        supervisor: Supervisor,
        metadata_of: Callable[[str], Awaitable[Mapping[str, Any]]],
    ) -> None:
        self._settings = settings
        self._supervisor = supervisor
        self._metadata_of = metadata_of
        self._providers: dict[str, tuple[ProviderSettings, SharedProvider]] = {}
        self._described: dict[tuple[ModelProvider, str], ModelInfo] = {}

    def key_variables(self) -> list[str]:
        own = [provider.api_key_env for provider in self._settings.get().providers.values() if provider.api_key_env]
        return list(dict.fromkeys([*(name for known in KNOWN.values() for name in known.key_envs), *own]))

    def names(self) -> list[str]:
        """The default first, if there is one."""
        settings = self._settings.get()
        listed = [f"{name}/{model}" for name, provider in settings.providers.items() for model in provider.models]
        with_keys = [
            f"{name}/{known.default_model}"
            for name, known in KNOWN.items()
            if known.default_model and any(map(os.environ.get, self.key_variables_of(name)))
        ]
        return list(dict.fromkeys(filter(None, [settings.default_model, *with_keys, *listed])))

    def default(self) -> str:
        if names := self.names():
            return names[0]
        keys = ", ".join(known.key_envs[0] for known in KNOWN.values() if known.key_envs)
        raise BadInput(f"No model is set up. Set default_model in {self._settings.path}, or one of {keys}. {PASS_ON}")

    async def check(self, name: str) -> str:
        """Raises BadInput unless that model can be used. Boots nothing."""
        provider, _ = self.find(name)
        if not isinstance(provider.provider, BootedProvider):
            await self._resolve(name)
        return name

    async def selection(self, thread_id: str) -> str:
        for id in reversed(lineage(thread_id)):
            if name := SessionInfo.of(id, await self._metadata_of(id)).model:
                return name
        return self.default()

    async def resolve(self, thread_id: str) -> ResolvedModel:
        settings, selected = self._settings.get(), await self.selection(thread_id)
        chain = None
        for name in reversed(dict.fromkeys([selected, *settings.fallback_models])):
            try:
                chain = replace(await self._resolve(name), fallback=chain)
            except BadInput as error:
                if name != selected:
                    log.warning("The fallback %s cannot be used: %s", name, error)
                elif not isinstance(error, UnknownModel):
                    raise
                elif chain is None:  # It was known when it was selected, so its server is likely to be down.
                    raise ProviderUnavailable(str(error)) from None
        assert chain is not None
        return chain

    async def _resolve(self, name: str) -> ResolvedModel:
        (provider, given), model_id = self.find(name), name.partition("/")[2]
        known = self._described.get((provider, model_id))
        if known is None and (given.context_window is None or given.images is None):
            known = await provider.describe(model_id)
            if known is None and given.context_window is None:
                raise UnknownModel(
                    f"Neither the catalog nor its server knows the model {name}. Check the name, and that the server "
                    f'is up; or set context_window under [providers.{provider.name}.models."{model_id}"] '
                    f"in {self._settings.path}."
                )
            known = self._described[provider, model_id] = known or ModelInfo(0, images=False)
        window = given.context_window or (known.context_window if known else 0)
        images = bool(known and known.images) if given.images is None else given.images
        return ResolvedModel(provider, model_id, window, images, given.options, given.tools)

    def find(self, name: str) -> tuple[SharedProvider, ModelSettings]:
        provider, _, model_id = name.partition("/")
        providers = self._settings.get().providers
        if not model_id or (provider not in providers and provider not in KNOWN):
            raise BadInput(
                f"There is no model {name[:200]}. Write provider/model, where the provider is one of "
                f"{', '.join({**providers, **KNOWN})}, or add a provider in {self._settings.path}."
            )
        given = providers.get(provider, NO_PROVIDER_SETTINGS)
        made = self._providers.get(provider)
        if made is None or (made[0] is not given and _connection(made[0]) != _connection(given)):
            made = given, SharedProvider(self._make(provider, given), given.max_requests)
        self._providers[provider] = given, made[1]
        return made[1], given.models.get(model_id, NO_MODEL_SETTINGS)

    def key_variables_of(self, name: str) -> tuple[str, ...]:
        given = self._settings.get().providers.get(name, NO_PROVIDER_SETTINGS)
        return (given.api_key_env,) if given.api_key_env else KNOWN[name].key_envs if name in KNOWN else ()

    def _make(self, name: str, given: ProviderSettings) -> ModelProvider:
        known, variables = KNOWN.get(name), self.key_variables_of(name)
        api = given.api or KNOWN[name].api
        key = next(filter(None, (os.environ.get(variable, "").strip() for variable in variables)), None)
        if variables and not key and (given.api_key_env or not (given.base_url or api == "bedrock")):
            raise BadInput(
                f"The provider {name} needs a key, and the daemon was started without {variables[0]}. {PASS_ON}"
            )
        url = given.base_url or (os.environ.get(known.base_url_env or "") or known.base_url if known else None)

        def connect(base_url: str | None, api_key: str | None) -> ModelProvider:
            return make_provider(
                api,
                name=name,
                base_url=base_url,
                api_key=api_key or key,
                headers=given.headers,
                silence_seconds=given.silence_seconds,
            )

        if given.command:
            return BootedProvider(
                name, given, connect, self._supervisor, lambda: self._settings.get().tools.idle_seconds
            )
        return connect(url, None)

    async def aclose(self) -> None:
        await asyncio.gather(*(provider.aclose() for _, provider in self._providers.values()))


def _connection(settings: ProviderSettings) -> object:
    return settings.model_dump(exclude={"models"})
