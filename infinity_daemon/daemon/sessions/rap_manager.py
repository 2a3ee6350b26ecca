"""`SessionRapManager`: gives each thread its session's tools, boots their servers late, and stops them early."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic import ConfigDict, RootModel

from infinity_daemon.core.session_info import SessionInfo, session_metadata
from infinity_daemon.daemon.config.project import Project, ProjectConfig
from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.config.server_files import files_named_by
from infinity_daemon.daemon.config.settings import Settings
from infinity_daemon.daemon.services import Services
from infinity_daemon.daemon.sessions.bundled import WorkspaceServer, WorkspaceSpec, forget_seen_versions
from infinity_daemon.daemon.sessions.server_checks import check_tool_servers
from infinity_daemon.daemon.sessions.session_servers import ServerSpec, SessionServers
from infinity_daemon.errors import BadInput, Conflict, InfinityError, Unavailable
from infinity_daemon.mcp.host import McpServer
from infinity_daemon.mcp.restarts import LastConnectionsInMetadata
from infinity_daemon.net.addresses import is_loopback
from infinity_daemon.net.routes import Done, route
from infinity_daemon.rap.client import RapNotifier, RapServer, ToolsetLoader
from infinity_daemon.rap.command import CommandServer
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.features import Check, Feature
from infinity_daemon.system.finding import find_session_id
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.host import ToolHost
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
    tools: list[Tool] | None = None
    reserved: set[str] = field(default_factory=set)
    used: float = 0


class Servers(RootModel[dict[str, Any]]):
    """A list of servers, as in rap.json."""

    model_config = ConfigDict(defer_build=True)


class SessionRapManager(Feature):
    name = "tool servers"

    def __init__(self, services: Services) -> None:
        self._services = services
        self.system = services.system
        self._paths = services.paths
        self._settings = services.settings
        self._supervisor = services.supervisor
        self.user_servers = services.user_servers
        self._own_changes = services.own_changes
        self._loader = ToolsetLoader()
        self._sessions: dict[str, Session] = {}
        self._resting: dict[str, Session] = {}
        """The latest to go idle, which keep the last good version of their files, and when to retry a server."""
        self._tasks = Tasks()
        self._settings.on_change(self._look_at_all)
        self.user_servers.on_change(self._look_at_all)

    async def configure(self, info: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        session = self._sessions.get(info.id) or await self._open(info)
        session.used = self.system.clock.now()
        session.timer.no_later_than(session.used + min(self._settings.get().tools.idle_seconds, FIRST_LOOK_SECONDS))
        reserved = {*self.system.builtin_tool_names, *(tool.name for tool in config.tools)}
        async with session.lock:
            await self._follow_files(session)
            if await session.servers.load() or session.tools is None or reserved != session.reserved:
                session.tools = await self._offer(session, reserved)
                session.reserved = reserved
            config = config.extended(session.tools, session.project.config().prompt)
            return replace(config, rap_notifier=RapNotifier(session.servers), holder=session.servers.holder)

    async def session_added(self, session: SessionInfo) -> None:
        await self._pin_if_local(session)

    async def _pin_if_local(self, info: SessionInfo) -> None:
        """Pin a session that was made here to this node, if any other would offer it less."""
        if self.system.node is None:
            return
        project = self._project(info)
        elsewhere = Project(self._paths, self.user_servers, project.folder, is_here=False)
        if project.is_here and (self._settings.get().tools.bundled or project.config() != elsewhere.config()):
            await self.system.pin_to_node(info.id)

    def _project(self, info: SessionInfo) -> Project:
        is_here = self.system.has_folder_of(info)
        return Project(self._paths, self.user_servers, info.folder or "", self._own_file(info.id), is_here=is_here)

    def _look_at_all(self) -> None:
        """Stop the servers that an edit has removed, without waiting for their sessions' next rounds."""
        for session in self._sessions.values():
            session.timer.no_later_than(0)

    async def checks(self, folder: str | None) -> Sequence[Check]:
        return await check_tool_servers(self._services, self.make_host, folder)

    @route("PUT /v1/sessions/{id}/servers")
    async def give_servers(self, id: str, body: Servers) -> Done:
        """Add servers to one session. They may hold secrets, so they stay out of its log."""
        text = body.model_dump_json()
        info = await (await self.system.thread(await find_session_id(self.system, id))).session()
        if problems := parse_servers(text, "The list of servers").problems:
            raise BadInput(" ".join(problems))
        if not self.system.has_folder_of(info):
            raise Conflict("This session's folder is on another node. Give it its servers there.")
        disk, path = Disk(), self._own_file(info.id)

        def write() -> None:
            disk.add_folder(os.path.dirname(path))
            disk.replace(path, text.encode())

        try:
            await disk.run(info.id, write)
        except OSError as error:
            raise Unavailable(f"{path} cannot be written: {error.strerror}.") from None
        await self._pin_if_local(info)
        return Done()

    def _own_file(self, session_id: str) -> str:
        return f"{self._paths.data}/servers/{session_id}.json"

    async def session_deleted(self, session_id: str) -> None:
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

    async def _open(self, info: SessionInfo) -> Session:
        if resting := self._resting.pop(info.id, None):
            return self._sessions.setdefault(info.id, resting)
        root = await self.system.thread(info.id)
        if info.id not in self._sessions:
            if info.folder is None:
                raise BadInput("This session has no folder, so it can be read but not continued. Start a new one.")
            project = self._project(info)
            make_host = partial(self._make_session_host, info.folder, is_here=project.is_here)
            servers = SessionServers(root, make_host, info.toolsets)
            timer = Timer(self.system.clock, lambda: self._tasks.start(self._look_after(info.id)))
            self._sessions[info.id] = Session(root, project, servers, timer)
        return self._sessions[info.id]

    async def _follow_files(self, session: Session) -> None:
        config, settings = inputs = session.project.config(), self._settings.get()
        if session.inputs == inputs:
            return
        folder, warnings, wanted = session.project.folder, list(config.warnings), list[ServerSpec]()
        await self._pin_if_local(await session.root.session())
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
        session.inputs, session.warnings, session.tools = inputs, warnings, None

    async def _offer(self, session: Session, reserved: set[str]) -> list[Tool]:
        tools, warnings = session.servers.offer(reserved)
        kept = session.servers.kept_files or None
        values = session_metadata(warnings=session.warnings + warnings or None, toolsets=kept)
        metadata = await session.root.metadata()
        if any(metadata.get(key) != value for key, value in values.items()):
            await session.root.set_metadata(**values)
        return tools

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
        return await (await self.system.thread(thread_id)).children_spawned()

    async def _look_after(self, session_id: str) -> None:
        """Stop what the session no longer needs, and look again later for as long as anything may change."""
        if (session := self._sessions.get(session_id)) is None:
            return
        clock, idle_seconds, used = self.system.clock, self._settings.get().tools.idle_seconds, session.used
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
        given, now = {host: set(host.calls) for host in session.servers}, self.system.clock.now()
        try:
            status = await session.root.status()
        except InfinityError:
            return now
        for host, calls in given.items():
            host.calls -= calls - {wait.id for thread in status.threads for wait in thread.waits}
        is_running = any(thread.status == "running" for thread in status.threads)
        return now + 0.1 if is_running else max(status.updated, session.used)
