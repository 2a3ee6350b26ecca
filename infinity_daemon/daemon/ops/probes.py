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


async def check_providers(services: Services) -> list[Check]:
    settings, models = services.settings.get(), services.models
    try:
        default = Check(name="default model", ok=True, detail=models.default())
    except BadInput as error:
        default = Check(name="default model", ok=False, detail=str(error))
    used = [*models.names()[:1], *settings.fallback_models]

    async def check(name: str) -> Check | None:
        model_ids = [model.partition("/")[2] for model in used if model.startswith(f"{name}/")]
        if not model_ids and not any(map(os.environ.get, models.key_variables_of(name))):
            idle = Check(name=f"provider {name}", ok=True, detail="It has no key and is not in use, so was not tried.")
            return idle if name in settings.providers else None
        try:
            return Check(name=f"provider {name}", ok=True, detail=await _try_provider(services, name, model_ids))
        except InfinityError as error:
            return Check(name=f"provider {name}", ok=False, detail=str(error))

    return [default, *filter(None, await asyncio.gather(*map(check, {**settings.providers, **KNOWN})))]


async def _try_provider(services: Services, name: str, model_ids: list[str]) -> str:
    provider = services.models.find(f"{name}/any")[0].provider
    if isinstance(provider, BootedProvider):
        given = services.settings.get().providers[name]
        if not (program := shutil.which(given.command[0], path=given.env.get("PATH"))):
            raise BadInput(f"{given.command[0]} is not on the daemon's PATH. Install it, or give its whole path.")
        return f"It is booted when it is needed, with {program}."
    listed = await provider.list_models() if isinstance(provider, StreamingProvider) else []
    for model_id in model_ids:
        # A server with one model answers to any name, and a list may hold only the dated or tagged form of a name.
        if len(listed) > 1 and not any(model_id.partition(":")[0] in id for id in listed):
            raise BadInput(
                f"It has no model {model_id}. Correct the name in {services.paths.settings}. "
                f"It has {', '.join(id[:80] for id in listed[:8])}{' and more' * (len(listed) > 8)}."
            )
        await services.models.check(f"{name}/{model_id}")
    return "It answers, and lists its models." if listed else "It answers, but lists no models to prove a key by."
