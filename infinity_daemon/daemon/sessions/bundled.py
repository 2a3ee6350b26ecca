"""`BundledWorkspace`: the workspace as the daemon offers it."""

import os
from collections.abc import Collection

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.config.server_files import files_named_by
from infinity_daemon.daemon.services import Services
from infinity_daemon.daemon.sessions.rap_manager import SessionRapManager
from infinity_daemon.features.workspace.feature import Workspace
from infinity_daemon.tools.function import call_without_blocking


class BundledWorkspace(Workspace):
    """A workspace that follows config.toml, hides the daemon's files, and protects what configured commands run."""

    def __init__(self, services: Services, tool_servers: SessionRapManager) -> None:
        super().__init__(
            services.system,
            hidden=services.paths.private,
            supervisor=services.supervisor,
            own_changes=services.own_changes,
            records=services.paths.changes,
        )
        self.keeps_house = not services.is_worker
        self._settings_file = services.settings
        self._tool_servers = tool_servers
        self._settings_file.on_change(self._take_settings)
        self._take_settings()

    def _take_settings(self) -> None:
        self._settings = self._settings_file.get()
        self.wants_sandbox = self._settings.permissions.sandbox
        if self.records:
            self.records.settings = self._settings.changes

    def folder_of(self, session: SessionInfo, thread_id: str) -> str | None:
        if not self._settings.tools.bundled:
            return None
        return super().folder_of(session, thread_id)

    async def readable_paths(self, session_id: str) -> Collection[str]:
        given = self._settings.permissions.readable
        paths: set[str] = set()
        if given:
            paths = await call_without_blocking(set, (os.path.realpath(os.path.expanduser(path)) for path in given))
        return paths

    async def protected_paths(self, session_id: str) -> Collection[str]:
        project = await self._tool_servers.project_of(session_id)
        config = await project.config()
        entries = list(config.servers)
        for name, provider in self._settings.providers.items():
            if provider.command:
                entries.append(ServerEntry(name, "mcp_command", provider.command, cwd="/"))
        paths: set[str] = set()
        if entries:
            paths = await call_without_blocking(set, files_named_by(entries, project.folder))
        return paths
