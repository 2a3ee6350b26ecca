"""The routes that make, list, show, steer and delete sessions."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from aiohttp import web

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.session_info import session_metadata
from infinity_daemon.core.status import SessionStatus, Status
from infinity_daemon.daemon.api import schemas
from infinity_daemon.daemon.api.timeline import timeline
from infinity_daemon.daemon.models.selection import SelectedModels
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.net.routes import route
from infinity_daemon.system.base import System
from infinity_daemon.system.finding import existing_folder, find_session_id, find_thread, full_id

SHORTEST_SEARCHED_ID = 4


def _as_meant(folder: str) -> str:
    """Return a folder as it was typed, if there is one, or else with `~` expanded and no spaces around it."""
    if "\0" in folder or os.path.isdir(folder):
        return folder
    return os.path.expanduser(folder.strip())


class SessionRoutes:
    def __init__(self, system: System, models: SelectedModels, warnings: Callable[[], list[str]]) -> None:
        """`warnings` returns those that concern every session."""
        self._system = system
        self._models = models
        self._warnings = warnings

    @route("POST /v1/sessions", 201)
    async def create_session(self, body: schemas.NewSession) -> schemas.Session:
        folder = existing_folder(_as_meant(body.cwd))
        model = await self._models.check(body.model or self._models.default())
        root = await self._system.launch(self._system.metadata_for(folder) | session_metadata(model=model))
        return schemas.Session.of(await root.status(), self._warnings())

    @route("GET /v1/sessions")
    async def list_sessions(self, query: schemas.SessionsQuery) -> schemas.Sessions:
        statuses = cast(list[Status], query.status.split(",") if query.status else [])
        folder = os.path.realpath(query.cwd.replace("\0", "")) if query.cwd else None
        page = await self._system.sessions(
            query.limit,
            query.cursor,
            status=statuses,
            folder=folder,
            text=query.text,
            needs_user=query.needs_user,
            in_children=query.in_children,
        )
        found = page.sessions
        if query.text and not (query.cursor or query.in_children or query.status or folder or query.needs_user):
            found = await self._with_id(query.text.strip().lower(), found)
        warnings = self._warnings()
        sessions = [schemas.Session.of(status, warnings) for status in found]
        return schemas.Sessions(sessions=sessions, next=page.next)

    async def _with_id(self, text: str, found: list[SessionStatus]) -> list[SessionStatus]:
        """Put the session first whose id starts with the text, or that has the thread of that id."""
        if len(text) >= SHORTEST_SEARCHED_ID:
            with suppress(NotFound, BadInput):
                named = await self._system.status(await full_id(self._system, session_of(text)))
                return [named, *(status for status in found if status.id != named.id)]
        return found

    @route("GET /v1/inbox")
    async def get_inbox(self) -> schemas.Inbox:
        asking = await asyncio.shield(self._system.sessions_with_prompts())
        warnings = self._warnings()
        return schemas.Inbox(sessions=[schemas.Session.of(status, warnings) for status in asking])

    @route("GET /v1/sessions/{id}")
    async def get_session(self, id: str) -> schemas.Session:
        status = await self._system.status(await find_session_id(self._system, id))
        return schemas.Session.of(status, self._warnings())

    @route("DELETE /v1/sessions/{id}")
    async def delete_session(self, id: str) -> schemas.Identified:
        session_id = await full_id(self._system, id)
        await self._system.delete(session_id)
        return schemas.Identified(id=session_id)

    @route("POST /v1/sessions/{id}/stop")
    async def stop_session(self, id: str) -> schemas.Session:
        thread = await find_thread(self._system, id)
        await thread.stop()
        return await self.get_session(id)

    @route("POST /v1/sessions/{id}/resume")
    async def resume_session(self, id: str) -> schemas.Session:
        thread = await find_thread(self._system, id)
        await thread.resume()
        return await self.get_session(id)

    @route("DELETE /v1/sessions/{id}/failed-events")
    async def discard_failed_events(self, id: str) -> schemas.Session:
        thread = await find_thread(self._system, id)
        await thread.discard_failed_events()
        return await self.get_session(id)

    @route("GET /v1/sessions/{id}/jobs")
    async def list_job_ids(self, id: str) -> schemas.JobIds:
        root = await self._system.thread(await find_session_id(self._system, id))
        return schemas.JobIds(jobs=[job.id for job in await root.jobs() if not job.is_removed])

    @route("GET /v1/sessions/{id}/timeline")
    async def get_timeline(self, id: str) -> schemas.Timeline:
        return await timeline(self._system, await find_session_id(self._system, id))

    @route("GET /v1/sessions/{id}/files/{name}", media_type="application/octet-stream")
    async def get_file(self, id: str, name: str) -> web.Response:
        root = await self._system.thread(await find_session_id(self._system, id))
        return web.Response(body=await root.file(name), content_type="application/octet-stream")
