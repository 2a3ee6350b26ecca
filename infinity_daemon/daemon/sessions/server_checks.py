"""`check_tool_servers`: the doctor's look at each tool server."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import Callable

from infinity_daemon.daemon.config.project import Project
from infinity_daemon.daemon.services import Services
from infinity_daemon.daemon.sessions.bundled import WorkspaceSpec
from infinity_daemon.daemon.sessions.session_servers import ServerSpec
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.net.addresses import is_loopback
from infinity_daemon.system.features import Check
from infinity_daemon.tools.host import ToolHost

SERVER_SECONDS = 90
MakeHost = Callable[[str, ServerSpec], ToolHost]


async def check_tool_servers(services: Services, make_host: MakeHost, cwd: str | None) -> list[Check]:
    """Boot, list and stop each server that a session in that folder would have."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as nowhere:
        folder = cwd or nowhere
        config = Project(services.paths, services.user_servers, folder).config()
        servers: list[ServerSpec] = list(config.servers)
        if services.settings.get().tools.bundled:
            servers.insert(0, WorkspaceSpec(folder, (), services.paths, sandboxed=False))
        tried = await asyncio.gather(*(_try_server(services, make_host, folder, spec) for spec in servers))
    counts = Counter(name for _, names in tried for name in names)
    warnings = list(config.warnings)
    if clashes := [name for name, count in counts.items() if count > 1]:
        warnings.append(f"Several servers define {', '.join(clashes[:10])}, so none is offered. Remove one server.")
    return [*(check for check, _ in tried), *(Check(name="tool servers", ok=False, detail=text) for text in warnings)]


async def _try_server(
    services: Services, make_host: MakeHost, folder: str, spec: ServerSpec
) -> tuple[Check, list[str]]:
    names: list[str] = []
    remote = not isinstance(spec, WorkspaceSpec) and spec.kind == "rap_url" and not is_loopback(spec.url)
    try:
        if remote and not services.settings.get().callbacks.public_url:
            raise BadInput("It is on another host, so it needs callbacks.public_url.")
        async with make_host(folder, spec) as host, asyncio.timeout(SERVER_SECONDS):
            names = [tool.name for tool in await host.load() if spec.offers(tool.name)]
        problem = " ".join(host.problems)
    except TimeoutError:
        problem = f"It listed no tools in {SERVER_SECONDS} seconds. Check its entry in rap.json."
    except InfinityError as error:
        problem = f"{error}\nCorrect its entry in rap.json, or install what it lacks."
    detail = problem or f"It offers {len(names)} tool{'s' * (len(names) != 1)}."
    return Check(name=f"tool server {spec.name}", ok=not problem, detail=detail), names
