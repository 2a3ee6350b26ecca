"""`SelectedModels`: the daemon's `ModelSource`. It looks each thread's selection up in the settings and the catalog."""

import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infinity_daemon.core.ids import lineage
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.daemon.config.settings import ModelSettings, Settings
from infinity_daemon.daemon.models.booted_provider import BootedProvider
from infinity_daemon.daemon.models.providers import HOW_TO_PASS_A_KEY, NO_PROVIDER_SETTINGS, Providers, key_variables_of
from infinity_daemon.errors import BadInput
from infinity_daemon.models.base import ModelInfo, ModelProvider, ProviderError, ProviderUnavailable, ResolvedModel
from infinity_daemon.models.concurrency_limit import SharedProvider
from infinity_daemon.models.known import KNOWN
from infinity_daemon.models.streaming import StreamingProvider
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.user_files.reading import UserFile

logger = logging.getLogger(__name__)
NO_MODEL_SETTINGS = ModelSettings()
NOTHING_KNOWN = ModelInfo(0, images=False)


class UnknownModel(BadInput):
    """Neither the settings, the catalog nor the provider's server says how large the model's window is."""


class SelectedModels:
    """Models are named as provider/model. `metadata_of` returns a thread's own metadata."""

    def __init__(
        self,
        settings: UserFile[Settings],
        supervisor: Supervisor,
        metadata_of: Callable[[str], Awaitable[Mapping[str, Any]]],
        saved_variables: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        self._settings = settings
        self._metadata_of = metadata_of
        self._providers = Providers(settings, supervisor, saved_variables)
        self._descriptions: dict[tuple[ModelProvider, str], ModelInfo] = {}

    async def preload(self) -> None:
        """Load what a request to the default model needs, if there is one. No server is booted or asked."""
        with suppress(BadInput, ProviderError):  # The first request meets the same trouble, and has someone to tell.
            name = self.default()
            shared, _ = self.find(name)
            if isinstance(shared.provider, StreamingProvider):
                _, _, model_id = name.partition("/")
                await shared.provider.preload(model_id)
                logger.info("The SDK for %s is loaded", name)

    async def aclose(self) -> None:
        await self._providers.aclose()

    # What is set up

    def key_variables(self) -> list[str]:
        """Return every variable that may hold a provider's key."""
        variables = [variable for known in KNOWN.values() for variable in known.key_envs]
        for provider in self._settings.get().providers.values():
            if provider.api_key_env:
                variables.append(provider.api_key_env)
        return list(dict.fromkeys(variables))

    def key_variables_of(self, provider_name: str) -> tuple[str, ...]:
        providers = self._settings.get().providers
        return key_variables_of(provider_name, providers.get(provider_name, NO_PROVIDER_SETTINGS))

    def names(self) -> list[str]:
        """Return the models to choose from. The first is the default."""
        settings = self._settings.get()
        names = []
        if settings.default_model:
            names.append(settings.default_model)
        for provider_name, known in KNOWN.items():
            if known.default_model and any(map(os.environ.get, self.key_variables_of(provider_name))):
                names.append(f"{provider_name}/{known.default_model}")
        for provider_name, provider in settings.providers.items():
            names += [f"{provider_name}/{model_id}" for model_id in provider.models]
        return list(dict.fromkeys(names))

    def default(self) -> str:
        """Return the model of a session that names none. Raises BadInput if none is set up."""
        names = self.names()
        if names:
            return names[0]
        keys = ", ".join(known.key_envs[0] for known in KNOWN.values() if known.key_envs)
        raise BadInput(
            f"No model is set up. Set default_model in {self._settings.path}, or one of {keys}. {HOW_TO_PASS_A_KEY}"
        )

    def find(self, name: str) -> tuple[SharedProvider, ModelSettings]:
        """Return a model's provider and its settings. Raises BadInput if that provider is unknown or lacks its key."""
        provider_name, _, model_id = name.partition("/")
        providers = self._settings.get().providers
        if not model_id or (provider_name not in providers and provider_name not in KNOWN):
            raise BadInput(
                f"There is no model {name[:200]}. Write provider/model, where the provider is one of "
                f"{', '.join({**providers, **KNOWN})}, or add a provider in {self._settings.path}."
            )
        settings = providers.get(provider_name, NO_PROVIDER_SETTINGS)
        return self._providers.get(provider_name, settings), settings.models.get(model_id, NO_MODEL_SETTINGS)

    async def check(self, name: str) -> str:
        """Return the name, or raise BadInput if that model cannot be used. No server is booted to find out."""
        shared, _ = self.find(name)
        if not isinstance(shared.provider, BootedProvider):
            await self._resolve_name(name)
        return name

    async def can_see(self, name: str) -> bool:
        """Return whether a model takes images. Raises BadInput if it cannot be used."""
        return (await self._resolve_name(name)).images

    async def check_for_job(self, name: str | None) -> str | None:
        """Check a job's model, or the default. Return a question for the user if they have not set that one up."""
        await self.check(name or self.default())
        if name is None or name in self.names() or name in self._settings.get().fallback_models:
            return None
        return f"Its runs would use {name}, which is not among the models in your settings."

    async def for_child(self, parent_id: str, name: str) -> str:
        """Take a model that is set up, or one of the parent's provider. No model sends the conversation elsewhere."""
        choices = list(dict.fromkeys([*self.names(), *self._settings.get().fallback_models]))
        provider_name, _, _ = (await self.selection(parent_id)).partition("/")
        fitting = [choice for choice in choices if name in (choice, choice.partition("/")[2])]
        if fitting:
            return await self.check(min(fitting, key=lambda choice: not choice.startswith(f"{provider_name}/")))
        if name.startswith(f"{provider_name}/"):
            with suppress(BadInput):
                return await self.check(name)
        raise BadInput(f"A child cannot use {name[:200]}. Leave `model` out, or give one of: {', '.join(choices)}.")

    # A thread's model

    async def selection(self, thread_id: str) -> str:
        """Return the model that a thread has selected, or else its nearest ancestor's, or else the default."""
        for ancestor_id in reversed(lineage(thread_id)):
            name = SessionInfo.of(ancestor_id, await self._metadata_of(ancestor_id)).model
            if name:
                return name
        return self.default()

    async def resolve(self, thread_id: str) -> ResolvedModel:
        """Return a thread's model, with the fallbacks chained behind it."""
        selected = await self.selection(thread_id)
        fallback = await self._chain_of_fallbacks(selected)
        try:
            return replace(await self._resolve_name(selected), fallback=fallback)
        except UnknownModel as error:
            # It was known when it was selected, so its server is likely to be down.
            if fallback is None:
                raise ProviderUnavailable(str(error)) from None
            return fallback

    async def _chain_of_fallbacks(self, selected: str) -> ResolvedModel | None:
        names = [name for name in dict.fromkeys(self._settings.get().fallback_models) if name != selected]
        chain = None
        for name in reversed(names):
            try:
                chain = replace(await self._resolve_name(name), fallback=chain)
            except BadInput as error:
                logger.warning("The fallback %s cannot be used: %s", name, error)
        return chain

    async def _resolve_name(self, name: str) -> ResolvedModel:
        provider, settings = self.find(name)
        _, _, model_id = name.partition("/")
        window = settings.context_window
        images = settings.images
        if window is None or images is None:
            described = await self._describe(provider, model_id, needs_window=window is None)
            if window is None:
                window = described.context_window
            if images is None:
                images = described.images
        return ResolvedModel(provider, model_id, window, images, settings.options, settings.tools)

    async def _describe(self, provider: SharedProvider, model_id: str, *, needs_window: bool) -> ModelInfo:
        """Return what the catalog or the server knows of a model. Raises UnknownModel if that is too little."""
        key = (provider, model_id)
        if key not in self._descriptions:
            self._descriptions[key] = await provider.describe(model_id) or NOTHING_KNOWN
        if needs_window and self._descriptions[key] is NOTHING_KNOWN:
            del self._descriptions[key]  # Its server may be up by the next try.
            raise UnknownModel(
                f"Neither the catalog nor its server knows the model {provider.name}/{model_id}. Check the name, and "
                f'that the server is up; or set context_window under [providers.{provider.name}.models."{model_id}"] '
                f"in {self._settings.path}."
            )
        return self._descriptions[key]
