"""`check_tool_servers`: the doctor's look at each tool server."""

import asyncio
import tempfile

from infinity_daemon.daemon.config.project import Project
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.config.settings import Settings
from infinity_daemon.daemon.services import Services
from infinity_daemon.daemon.sessions.clashes import BUNDLED_TOOLS, ServedTool, choose_tools
from infinity_daemon.daemon.sessions.hosts import HostFactory, cannot_call_back
from infinity_daemon.daemon.sessions.known_servers import KnownServers
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.system.features import Check

SERVER_SECONDS = 90
MOST_CLASHES_SHOWN = 10


async def check_tool_servers(
    services: Services, hosts: HostFactory, known: KnownServers, folder: str | None
) -> list[Check]:
    """Boot, list and stop each server that a session in that folder would have. All sessions get what they list."""
    settings = services.settings.get()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty_folder:
        project = Project(services.paths, services.user_servers, folder or empty_folder)
        config = await project.config()
        tried = await asyncio.gather(*(_try_server(hosts, known, project, entry, settings) for entry in config.servers))

    own_names = set(services.system.builtin_tool_names)
    if settings.tools.bundled:
        own_names.update(BUNDLED_TOOLS)
    _, clashes = choose_tools([tool for _, tools in tried for tool in tools], own_names)
    checks = [check for check, _ in tried]
    for warning in [*config.warnings, *clashes[:MOST_CLASHES_SHOWN]]:
        checks.append(Check(name="tool servers", ok=False, detail=warning))
    return checks


async def _try_server(
    hosts: HostFactory, known: KnownServers, project: Project, entry: ServerEntry, settings: Settings
) -> tuple[Check, list[ServedTool]]:
    tools: list[ServedTool] = []
    host = hosts.make(project, entry)
    try:
        if cannot_call_back(entry, settings):
            raise BadInput("It is on another host, so it needs callbacks.public_url.")
        async with host, asyncio.timeout(SERVER_SECONDS):
            tools = [ServedTool(tool, entry.name) for tool in await host.load() if entry.offers(tool.name)]
        problem = " ".join(host.problems)
    except TimeoutError:
        problem = f"It listed no tools in {SERVER_SECONDS} seconds. Check its entry in rap.json."
    except InfinityError as error:
        problem = f"{error}\nCorrect its entry in rap.json, or install what it lacks."
    known_server = known.of(project, entry)
    if known_server:
        await known_server.read()
        await known_server.learn_from(host)
    offer = "It offers 1 tool." if len(tools) == 1 else f"It offers {len(tools)} tools."
    return Check(name=f"tool server {entry.name}", ok=not problem, detail=problem or offer), tools
