"""`SessionRapManager`: gives each thread its session's tools, boots their servers late, and stops them early."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from infinity_daemon.core.ids import session_of
from infinity_daemon.daemon.bundled import WorkspaceServer, WorkspaceSpec, forget_seen_versions
from infinity_daemon.daemon.last_good import LastGoodFile, json_may_be_cut
from infinity_daemon.daemon.project import Project, ProjectConfig
from infinity_daemon.daemon.rap_json import parse_servers
from infinity_daemon.daemon.server_entry import ServerEntry
from infinity_daemon.daemon.server_files import files_named_by
from infinity_daemon.daemon.session_servers import ServerSpec, SessionServers
from infinity_daemon.daemon.settings import Settings
from infinity_daemon.daemon.user_files import UserFile
from infinity_daemon.errors import BadInput, Conflict, InfinityError, Unavailable
from infinity_daemon.hosts.base import ToolHost
from infinity_daemon.hosts.supervisor import Supervisor
from infinity_daemon.mcp.host import McpServer
from infinity_daemon.mcp.restarts import LastConnectionsInMetadata
from infinity_daemon.paths import Paths
from infinity_daemon.rap.client import RapNotifier, RapServer, ToolsetLoader, is_loopback
from infinity_daemon.rap.command import CommandServer
from infinity_daemon.stores.disk import Disk
from infinity_daemon.system.base import System
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.system.hub import Listener
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.permissions import Permissions
from infinity_daemon.triggers.own_changes import OwnChanges
from infinity_daemon.triggers.watch import WatchFiles, WatchServices
from infinity_daemon.workspace.policy import Boundary
from infinity_daemon.workspace.programs import sandbox_works

LOOK_AGAIN_SECONDS = 1
FIRST_LOOK_SECONDS = 2
RESTING_SESSIONS = 64


@dataclass(slots=True, eq=False)
class Session:
    """In memory from a session's step until it is idle and none of its servers is up."""

    root: ThreadHandle
    project: Project
    servers: SessionServers
    timer: Timer
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    inputs: tuple[ProjectConfig, Settings] | None = None
    warnings: list[str] = field(default_factory=list)
    config: ThreadConfig | None = None
    used: float = 0


class SessionRapManager(Listener):
    system: System
    watch_services: WatchServices

    def __init__(self, paths: Paths, settings: UserFile[Settings], supervisor: Supervisor) -> None:
        self._paths, self._settings, self._supervisor = paths, settings, supervisor
        self.user_servers = LastGoodFile(paths, paths.tool_servers, parse_servers, json_may_be_cut)
        self.user_servers.on_change = self.reload
        self.own_tools: Sequence[Tool] = ()
        self.trigger_tools: Sequence[Tool] = ()
        """Offered with the workspace's and `watch_files`, unless `tools.bundled` is off."""
        self._own_changes = OwnChanges()
        self._loader = ToolsetLoader()
        self._sessions: dict[str, Session] = {}
        self._resting: dict[str, Session] = {}
        """The latest to go idle, which keep the last good version of their files, and when to retry a server."""
        self._tasks = Tasks()

    async def resolve(self, thread_id: str) -> ThreadConfig:
        session = self._sessions.get(session_of(thread_id)) or await self._open(session_of(thread_id))
        session.used = self.system.parts.clock.now()
        session.timer.no_later_than(session.used + min(self._settings.get().tools.idle_seconds, FIRST_LOOK_SECONDS))
        async with session.lock:
            await self._follow_files(session)
            if await session.servers.load() or session.config is None:
                session.config = await self._configure(session)
            return session.config

    async def place(self, session_id: str) -> None:
        """Tie a session that was made here to this node, if any other would offer it less."""
        if self.system.node is None:
            return
        project = self._project(session_id, await (await self.system.thread(session_id)).metadata())
        elsewhere = Project(self._paths, self.user_servers, project.folder, is_here=False)
        if project.is_here and (self._settings.get().tools.bundled or project.config() != elsewhere.config()):
            await self.system.tie(session_id)

    def _project(self, session_id: str, metadata: dict[str, Any]) -> Project:
        is_here, folder = self.system.node in (None, metadata.get("node")), metadata.get("cwd", "")
        return Project(self._paths, self.user_servers, folder, self._own_file(session_id), is_here=is_here)

    def reload(self) -> None:
        """Stop the servers that an edit has removed, without waiting for their sessions' next rounds."""
        for session in self._sessions.values():
            session.timer.no_later_than(0)

    async def give_servers(self, session_id: str, text: str) -> None:
        """Add servers, written as in rap.json, to one session. They may hold secrets, so they stay out of its log."""
        if problems := parse_servers(text, "The list of servers").problems:
            raise BadInput(" ".join(problems))
        if not self._project(session_id, await (await self.system.thread(session_id)).metadata()).is_here:
            raise Conflict("This session's folder is on another node. Give it its servers there.")
        disk, path = Disk(), self._own_file(session_id)

        def write() -> None:
            disk.add_folder(os.path.dirname(path))
            disk.replace(path, text.encode())

        try:
            await disk.run(session_id, write)
        except OSError as error:
            raise Unavailable(f"{path} cannot be written: {error.strerror}.") from None
        await self.place(session_id)

    def _own_file(self, session_id: str) -> str:
        return f"{self._paths.data}/servers/{session_id}.json"

    def deleted(self, session_id: str) -> None:
        self._tasks.start(self.forget(session_id))

    async def forget(self, session_id: str) -> None:
        """It has been deleted."""
        await self._stop(session_id)
        Disk().remove(self._own_file(session_id))
        forget_seen_versions(self._paths, session_id)

    async def _stop(self, session_id: str) -> None:
        self._resting.pop(session_id, None)
        if session := self._sessions.pop(session_id, None):
            session.timer.cancel()
            await asyncio.gather(*(host.stop() for host in session.servers))

    async def aclose(self) -> None:
        await self._tasks.cancel()
        await asyncio.gather(*map(self._stop, list(self._sessions)))
        await self._loader.__aexit__()

    def _make_session_host(self, folder: str, spec: ServerSpec, *, is_here: bool) -> ToolHost:
        host = self.make_host(folder, spec, is_here=is_here)
        if isinstance(host, McpServer):
            host.last_connections = LastConnectionsInMetadata(self.system)
        return host

    async def _open(self, session_id: str) -> Session:
        if resting := self._resting.pop(session_id, None):
            return self._sessions.setdefault(session_id, resting)
        root = await self.system.thread(session_id)
        metadata, parts = await root.metadata(), self.system.parts
        if session_id not in self._sessions:
            if (folder := metadata.get("cwd")) is None:
                raise BadInput("This session has no folder, so it can be read but not continued. Start a new one.")
            kept, project = dict(metadata.get("toolsets", {})), self._project(session_id, metadata)
            servers = SessionServers(
                session_id, parts.conversations, partial(self._make_session_host, folder, is_here=project.is_here), kept
            )
            timer = Timer(parts.clock, lambda: self._tasks.start(self._look_after(session_id)))
            self._sessions[session_id] = Session(root, project, servers, timer)
        return self._sessions[session_id]

    async def _follow_files(self, session: Session) -> None:
        config, settings = inputs = session.project.config(), self._settings.get()
        if session.inputs == inputs:
            return
        folder, warnings, wanted = session.project.folder, list(config.warnings), list[ServerSpec]()
        await self.place(session.root.id)
        if settings.tools.bundled and session.project.is_here:
            sandboxed = settings.permissions.sandbox and await asyncio.to_thread(sandbox_works)
            if settings.permissions.sandbox and not sandboxed:
                warnings.append("Commands still need approval: bubblewrap is missing or cannot make a sandbox here.")
            providers = [ServerEntry(name, "mcp_command", p.command, cwd="/") for name, p in settings.providers.items()]
            protected = tuple(sorted(set(files_named_by([*config.servers, *providers], folder))))
            wanted.append(WorkspaceSpec(folder, protected, self._paths, sandboxed))
        for entry in config.servers:
            if entry.kind == "rap_url" and not is_loopback(entry.url) and not settings.callbacks.public_url:
                warnings.append(f"{entry.name} is left out: it is on another host, so it needs callbacks.public_url.")
            else:
                wanted.append(entry)
        session.servers.set_specs(wanted)
        session.inputs, session.warnings, session.config = inputs, warnings, None

    async def _configure(self, session: Session) -> ThreadConfig:
        settings = self._settings.get()
        own = list(self.own_tools)
        if settings.tools.bundled and session.project.is_here:
            boundary = Boundary(session.project.folder, hidden=self._paths.private)
            own += [WatchFiles(boundary, self.watch_services, self._own_changes), *self.trigger_tools]
        tools, warnings = session.servers.offer({tool.name for tool in [*self.system.parts.builtins, *own]})
        kept = session.servers.kept_files or None
        values = {"warnings": session.warnings + warnings or None, "toolsets": kept}
        metadata = await session.root.metadata()
        if any(metadata.get(key) != value for key, value in values.items()):
            await session.root.set_metadata(**values)
        prompt, permissions = session.project.config().prompt, Permissions(settings.permissions.allow)
        return ThreadConfig([*own, *tools], prompt, RapNotifier(session.servers), permissions, session.servers.holder)

    def make_host(self, folder: str, spec: ServerSpec, *, is_here: bool = True) -> ToolHost:
        if isinstance(spec, WorkspaceSpec):
            return WorkspaceServer(self._loader, self._supervisor, spec, self._own_changes, self._count_children)
        if spec.kind == "rap_url":
            return RapServer(self._loader, spec.url, headers=spec.headers, name=spec.name)
        supervisor, cwd = self._supervisor, spec.working_folder(folder)
        if spec.private_folder:
            with suppress(OSError):  # The server's start then fails, and says why.
                os.makedirs(os.path.dirname(spec.private_folder), mode=0o700, exist_ok=True)
        if spec.kind == "rap_command":
            return CommandServer(self._loader, supervisor, spec.name, ["/bin/sh", "-c", *spec.command], cwd, spec.env)
        if spec.kind == "mcp_command":
            return McpServer.command(spec.name, spec.command, cwd=cwd, env=spec.env, supervisor=supervisor, root=folder)
        tokens, root = f"{self._paths.data}/tokens", folder if is_here and is_loopback(spec.url) else None
        return McpServer.url(
            spec.name, spec.url, headers=spec.headers, sse=spec.kind == "mcp_sse", tokens=tokens, root=root
        )

    async def _count_children(self, thread_id: str) -> int:
        return (await self.system.engine.threads.state(thread_id)).spawned

    async def _look_after(self, session_id: str) -> None:
        """Stop what the session no longer needs, and look again later for as long as anything may change."""
        if (session := self._sessions.get(session_id)) is None:
            return
        clock, idle_seconds, used = self.system.parts.clock, self._settings.get().tools.idle_seconds, session.used
        has_servers = any(host.is_up for host in session.servers)
        rests_at = await self._last_active(session) + (idle_seconds if has_servers else 0)
        if not session.lock.locked():
            with suppress(InfinityError):
                async with session.lock:
                    await self._follow_files(session)
        same = session.used == used and has_servers == any(host.is_up for host in session.servers)
        idle = clock.now() >= rests_at and same and not session.lock.locked()
        await session.servers.stop_unneeded(idle=idle)
        if not idle or session.used != used or any(host.calls for host in session.servers):
            session.timer.no_later_than(max(rests_at, clock.now() + max(idle_seconds * idle, LOOK_AGAIN_SECONDS)))
        elif not any(host.is_up for host in session.servers) and session_id in self._sessions:
            self._resting[session_id] = self._sessions.pop(session_id)
            if len(self._resting) > RESTING_SESSIONS:
                del self._resting[next(iter(self._resting))]

    async def _last_active(self, session: Session) -> float:
        """Also has its servers forget the calls that have ended."""
        given, now = {host: set(host.calls) for host in session.servers}, self.system.parts.clock.now()
        try:
            status = await session.root.status()
        except InfinityError:
            return now
        for host, calls in given.items():
            host.calls -= calls - {wait.id for thread in status.threads for wait in thread.waits}
        is_running = any(thread.status == "running" for thread in status.threads)
        return now + 0.1 if is_running else max(status.updated, session.used)
