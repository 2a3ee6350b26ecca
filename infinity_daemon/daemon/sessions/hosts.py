"""`HostFactory`: makes the host, of whichever protocol, for an entry of rap.json."""

import os
from contextlib import suppress

from infinity_daemon.daemon.config.project import Project
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.config.settings import Settings
from infinity_daemon.daemon.services import Services
from infinity_daemon.mcp import sign_ins
from infinity_daemon.mcp.host import McpServer
from infinity_daemon.mcp.restarts import LastConnectionsInMetadata
from infinity_daemon.net.addresses import is_loopback
from infinity_daemon.rap.client import RapServer, ToolsetLoader
from infinity_daemon.rap.command import CommandServer
from infinity_daemon.tools.host import ToolHost


def cannot_call_back(entry: ServerEntry, settings: Settings) -> bool:
    """Return whether this is a RAP server on another host, for whose results the daemon has no address."""
    return entry.kind == "rap_url" and not is_loopback(entry.url) and not settings.callbacks.public_url


class HostFactory:
    """Holds what all hosts share. Making a host boots nothing."""

    def __init__(self, services: Services) -> None:
        self._supervisor = services.supervisor
        self._loader = ToolsetLoader()
        self._tokens = services.system.values(sign_ins.VALUES_NAME)
        self._last_connections = LastConnectionsInMetadata(services.system)

    def make(self, project: Project, entry: ServerEntry) -> ToolHost:
        if entry.private_folder:
            with suppress(OSError):  # The server's start then fails, and says why.
                os.makedirs(os.path.dirname(entry.private_folder), mode=0o700, exist_ok=True)
        self._supervisor.hide(project.secret_variables)
        cwd = entry.working_folder(project.folder)
        match entry.kind:
            case "rap_url":
                return RapServer(self._loader, entry.url, headers=entry.headers, name=entry.name)
            case "rap_command":
                command = ["/bin/sh", "-c", *entry.command]
                return CommandServer(self._loader, self._supervisor, entry.name, command, cwd, entry.env)
            case "mcp_command":
                return McpServer.command(
                    entry.name,
                    entry.command,
                    cwd=cwd,
                    env=entry.env,
                    supervisor=self._supervisor,
                    root=project.folder,
                    last_connections=self._last_connections,
                )
            case "mcp_http" | "mcp_sse":
                can_see_folder = project.is_here and is_loopback(entry.url)
                return McpServer.url(
                    entry.name,
                    entry.url,
                    headers=entry.headers,
                    sse=entry.kind == "mcp_sse",
                    tokens=self._tokens,
                    client=entry.oauth,
                    root=project.folder if can_see_folder else None,
                    last_connections=self._last_connections,
                )

    async def aclose(self) -> None:
        await self._loader.__aexit__()
