"""`SessionRapManager`: gives each thread its session's tool servers, boots them late, and stops them early."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import ConfigDict, RootModel

from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.daemon.config.given_servers import load_given_servers, parse_given_servers, save_given_servers
from infinity_daemon.daemon.config.project import Project
from infinity_daemon.daemon.services import Services
from infinity_daemon.daemon.sessions.hosts import HostFactory
from infinity_daemon.daemon.sessions.known_servers import KnownServers
from infinity_daemon.daemon.sessions.open_session import OpenSession
from infinity_daemon.daemon.sessions.server_checks import check_tool_servers
from infinity_daemon.errors import BadInput, Conflict
from infinity_daemon.net.routes import Done, route
from infinity_daemon.rap.client import RapNotifier
from infinity_daemon.system.clock import Timer
from infinity_daemon.system.features import Check, Feature
from infinity_daemon.system.finding import find_session_id
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.config import ThreadConfig

FIRST_LOOK_SECONDS = 2
RESTING_SESSIONS = 64


class Servers(RootModel[dict[str, Any]]):
    """A list of servers, as in rap.json."""

    model_config = ConfigDict(defer_build=True)


class _Active(NamedTuple):
    session: OpenSession
    next_look: Timer


class SessionRapManager(Feature):
    """The RAP and MCP servers of all sessions. A session is active from a round until its servers have stopped."""

    name = "tool servers"

    def __init__(self, services: Services) -> None:
        self._services = services
        self._system = services.system
        self._hosts = HostFactory(services)
        self._known = KnownServers(services, self._hosts)
        self._tasks = Tasks()
        self._active: dict[str, _Active] = {}
        self._resting: OrderedDict[str, OpenSession] = OrderedDict()
        """The latest to go idle, which keep the last good version of their files, and when to retry a server."""
        self._settings = services.settings.get()
        """The settings as they were last read. Each round has read them before it comes here."""
        services.settings.on_change(self._on_edit)
        services.user_servers.on_change(self._on_edit)
        services.user_servers.on_change(self._hide_secrets)
        self._hide_secrets()

    def _hide_secrets(self) -> None:
        self._services.supervisor.hide(self._services.user_servers.get().secret_variables)

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        open_session = await self._activate(session)
        own_names = {*self._system.builtin_tool_names, *(tool.name for tool in config.tools)}
        offer = await open_session.offer(self._settings, own_names)
        config = config.extended(offer.tools, warnings=offer.warnings).with_holder(open_session.servers.holder)
        return replace(config, groups=(*config.groups, *offer.groups), rap_notifier=RapNotifier(open_session.servers))

    async def project_of(self, session_id: str) -> Project:
        """Return the project from which a session's servers are started."""
        root = await self._system.thread(session_id)
        open_session = await self._activate(await root.session())
        return open_session.project

    async def needs_this_node(self, session: SessionInfo) -> bool:
        here = await self._load_project(session, is_here=True)
        elsewhere = await self._load_project(session, is_here=False)
        return await here.config() != await elsewhere.config()

    @route("PUT /v1/sessions/{id}/servers")
    async def give_servers(self, id: str, body: Servers) -> Done:
        """Add servers to one session. They may hold secrets, so they stay out of its log."""
        root = await self._system.thread(await find_session_id(self._system, id))
        text = body.model_dump_json()
        servers = parse_given_servers(text)
        if servers.problems:
            raise BadInput(" ".join(servers.problems))
        if not self._system.has_folder_of(await root.session()):
            raise Conflict("This session's folder is on another node. Give it its servers there.")
        await save_given_servers(self._system, root.id, text.encode())
        project = await self.project_of(root.id)
        project.given_servers = servers
        await self._system.tie_if_needed(root.id)
        return Done()

    async def checks(self, folder: str | None) -> Sequence[Check]:
        return await check_tool_servers(self._services, self._hosts, self._known, folder)

    async def session_deleted(self, session_id: str) -> None:
        self._resting.pop(session_id, None)
        active = self._active.pop(session_id, None)
        if active:
            active.next_look.cancel()
            await active.session.stop()

    async def aclose(self) -> None:
        for active in self._active.values():
            active.next_look.cancel()
        await self._tasks.cancel()
        await self._known.aclose()
        await asyncio.gather(*(active.session.stop() for active in self._active.values()))
        await self._hosts.aclose()

    # Active and resting sessions

    async def _activate(self, info: SessionInfo) -> OpenSession:
        """Return a session, which is looked after from now until it is at rest."""
        clock = self._system.clock
        if info.id not in self._active and info.id not in self._resting:
            opened = await self._open(info)
            if info.id not in self._active:  # Another of its threads may have been quicker.
                self._resting.setdefault(info.id, opened)
        if info.id in self._resting:
            next_look = Timer(clock, lambda: self._tasks.start(self._look_after(info.id)))
            self._active[info.id] = _Active(self._resting.pop(info.id), next_look)
        active = self._active[info.id]
        active.next_look.no_later_than(clock.now() + min(self._settings.tools.idle_seconds, FIRST_LOOK_SECONDS))
        return active.session

    async def _open(self, info: SessionInfo) -> OpenSession:
        project = await self._load_project(info, is_here=self._system.has_folder_of(info))
        root = await self._system.thread(info.id)
        return OpenSession(info, root, project, self._hosts, self._known, self._system.clock)

    async def _load_project(self, info: SessionInfo, *, is_here: bool) -> Project:
        if info.folder is None:
            raise BadInput("This session has no folder, so it can be read but not continued. Start a new one.")
        project = Project(self._services.paths, self._services.user_servers, info.folder, is_here=is_here)
        if is_here:
            project.given_servers = await load_given_servers(self._system, info.id)
        return project

    async def _look_after(self, session_id: str) -> None:
        active = self._active.get(session_id)
        if active is None:
            return
        look_again_at = await active.session.stop_unneeded(self._settings)
        if self._active.get(session_id) is not active:
            return
        if look_again_at is not None:
            active.next_look.no_later_than(look_again_at)
        elif not active.session.has_servers_up:  # One that is marked keep_alive may be.
            active.next_look.cancel()
            del self._active[session_id]
            self._resting[session_id] = active.session
            if len(self._resting) > RESTING_SESSIONS:
                self._resting.popitem(last=False)

    def _on_edit(self) -> None:
        """Stop the servers that an edit has removed, without waiting for their sessions' next rounds."""
        self._settings = self._services.settings.get()
        for active in self._active.values():
            active.next_look.no_later_than(0)
