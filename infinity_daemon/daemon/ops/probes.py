"""`check_providers`: the doctor's look at each provider that is set up."""

import asyncio
import os
import shutil

from infinity_daemon.daemon.models.booted_provider import BootedProvider
from infinity_daemon.daemon.services import Services
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.models.known import KNOWN
from infinity_daemon.models.streaming import StreamingProvider
from infinity_daemon.system.features import Check

MOST_MODELS_SHOWN = 8


async def check_providers(services: Services) -> list[Check]:
    names = {**services.settings.get().providers, **KNOWN}
    checks = await asyncio.gather(*(_check_provider(services, name) for name in names))
    return [_check_default_model(services), *filter(None, checks)]


def _check_default_model(services: Services) -> Check:
    try:
        return Check(name="default model", ok=True, detail=services.models.default())
    except BadInput as error:
        return Check(name="default model", ok=False, detail=str(error))


async def _check_provider(services: Services, name: str) -> Check | None:
    """Return a provider's check, or None for one of the known providers that the user has nothing to do with."""
    settings = services.settings.get()
    title = f"provider {name}"
    models_in_use = [*services.models.names()[:1], *settings.fallback_models]
    model_ids = [model.removeprefix(f"{name}/") for model in models_in_use if model.startswith(f"{name}/")]
    has_key = any(os.environ.get(variable) for variable in services.models.key_variables_of(name))
    if not model_ids and not has_key:
        if name not in settings.providers:
            return None
        return Check(name=title, ok=True, detail="It has no key and is not in use, so was not tried.")
    try:
        return Check(name=title, ok=True, detail=await _try_provider(services, name, model_ids))
    except InfinityError as error:
        return Check(name=title, ok=False, detail=str(error))


async def _try_provider(services: Services, name: str, model_ids: list[str]) -> str:
    """Return what is known to work, at no cost in tokens. Raises an InfinityError with what does not."""
    provider = services.models.find(f"{name}/any")[0].provider
    if isinstance(provider, BootedProvider):
        given = services.settings.get().providers[name]
        program = shutil.which(given.command[0], path=given.env.get("PATH"))
        if program is None:
            raise BadInput(f"{given.command[0]} is not on the daemon's PATH. Install it, or give its whole path.")
        return f"It is booted when it is needed, with {program}."

    listed = await provider.list_models() if isinstance(provider, StreamingProvider) else []
    for model_id in model_ids:
        if _is_missing(model_id, listed):
            shown = ", ".join(listed_id[:80] for listed_id in listed[:MOST_MODELS_SHOWN])
            if len(listed) > MOST_MODELS_SHOWN:
                shown += " and more"
            raise BadInput(
                f"It has no model {model_id}. Correct the name in {services.paths.settings}. It has {shown}."
            )
        await services.models.check(f"{name}/{model_id}")
    if not listed:
        return "It answers, but lists no models to prove a key by."
    return "It answers, and lists its models."


def _is_missing(model_id: str, listed: list[str]) -> bool:
    # A server with one model answers to any name, and a list may hold only the dated or tagged form of a name.
    untagged = model_id.partition(":")[0]
    return len(listed) > 1 and not any(untagged in listed_id for listed_id in listed)
