"""The doctor's checks that reach outside the daemon: `check_providers` and `check_tool_servers`."""

import asyncio
import os
import shutil
import tempfile
from collections import Counter
from typing import TYPE_CHECKING

from infinity_daemon.daemon.booted_provider import BootedProvider
from infinity_daemon.daemon.bundled import WorkspaceSpec
from infinity_daemon.daemon.project import Project
from infinity_daemon.daemon.session_servers import ServerSpec
from infinity_daemon.daemon.shapes import Check
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.models.known import KNOWN
from infinity_daemon.models.streaming import StreamingProvider
from infinity_daemon.rap.client import is_loopback

if TYPE_CHECKING:
    from infinity_daemon.daemon.main import Daemon

SERVER_SECONDS = 90


async def check_providers(daemon: "Daemon") -> list[Check]:
    settings, models = daemon.settings.get(), daemon.models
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
            return Check(name=f"provider {name}", ok=True, detail=await _try_provider(daemon, name, model_ids))
        except InfinityError as error:
            return Check(name=f"provider {name}", ok=False, detail=str(error))

    return [default, *filter(None, await asyncio.gather(*map(check, {**settings.providers, **KNOWN})))]


async def _try_provider(daemon: "Daemon", name: str, model_ids: list[str]) -> str:
    provider = daemon.models.find(f"{name}/any")[0].provider
    if isinstance(provider, BootedProvider):
        given = daemon.settings.get().providers[name]
        if not (program := shutil.which(given.command[0], path=given.env.get("PATH"))):
            raise BadInput(f"{given.command[0]} is not on the daemon's PATH. Install it, or give its whole path.")
        return f"It is booted when it is needed, with {program}."
    listed = await provider.list_models() if isinstance(provider, StreamingProvider) else []
    for model_id in model_ids:
        # A server with one model answers to any name, and a list may hold only the dated or tagged form of a name.
        if len(listed) > 1 and not any(model_id.partition(":")[0] in id for id in listed):
            raise BadInput(
                f"It has no model {model_id}. Correct the name in {daemon.paths.settings}. "
                f"It has {', '.join(id[:80] for id in listed[:8])}{' and more' * (len(listed) > 8)}."
            )
        await daemon.models.check(f"{name}/{model_id}")
    return "It answers, and lists its models." if listed else "It answers, but lists no models to prove a key by."


async def check_tool_servers(daemon: "Daemon", cwd: str | None) -> list[Check]:
    """Boot, list and stop each server that a session in that folder would have."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as nowhere:
        folder = cwd or nowhere
        config = Project(daemon.paths, daemon.tools.user_servers, folder).config()
        servers: list[ServerSpec] = list(config.servers)
        if daemon.settings.get().tools.bundled:
            servers.insert(0, WorkspaceSpec(folder, (), daemon.paths, sandboxed=False))
        tried = await asyncio.gather(*(_try_server(daemon, folder, spec) for spec in servers))
    counts = Counter(name for _, names in tried for name in names)
    warnings = list(config.warnings)
    if clashes := [name for name, count in counts.items() if count > 1]:
        warnings.append(f"Several servers define {', '.join(clashes[:10])}, so none is offered. Remove one server.")
    return [*(check for check, _ in tried), *(Check(name="tool servers", ok=False, detail=text) for text in warnings)]


async def _try_server(daemon: "Daemon", folder: str, spec: ServerSpec) -> tuple[Check, list[str]]:
    names: list[str] = []
    remote = not isinstance(spec, WorkspaceSpec) and spec.kind == "rap_url" and not is_loopback(spec.url)
    try:
        if remote and not daemon.settings.get().callbacks.public_url:
            raise BadInput("It is on another host, so it needs callbacks.public_url.")
        async with daemon.tools.make_host(folder, spec) as host, asyncio.timeout(SERVER_SECONDS):
            names = [tool.name for tool in await host.load() if spec.offers(tool.name)]
        problem = " ".join(host.problems)
    except TimeoutError:
        problem = f"It listed no tools in {SERVER_SECONDS} seconds. Check its entry in rap.json."
    except InfinityError as error:
        problem = f"{error}\nCorrect its entry in rap.json, or install what it lacks."
    detail = problem or f"It offers {len(names)} tool{'s' * (len(names) != 1)}."
    return Check(name=f"tool server {spec.name}", ok=not problem, detail=detail), names
