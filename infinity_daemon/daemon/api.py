"""The socket API's routes. docs/api.md is their reference."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from aiohttp import web

from infinity_daemon import __version__
from infinity_daemon.core.ids import session_of, thread_of_prompt
from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.daemon import shapes
from infinity_daemon.daemon.changes import Changes
from infinity_daemon.daemon.console import Console
from infinity_daemon.daemon.event_stream import EventStreams
from infinity_daemon.daemon.ledger import Report
from infinity_daemon.daemon.repair import StoreReport
from infinity_daemon.daemon.routing import Routes, openapi
from infinity_daemon.daemon.sessions import Sessions, existing_folder
from infinity_daemon.daemon.timeline import timeline
from infinity_daemon.errors import BadInput, InfinityError, NotFound
from infinity_daemon.rap.http import json_app
from infinity_daemon.rap.protocol import MAX_BODY_BYTES
from infinity_daemon.system import moving
from infinity_daemon.tools.base import new_id

if TYPE_CHECKING:
    from infinity_daemon.daemon.main import Daemon

LONGEST_IMPORTED_LINE_BYTES = 8 * MAX_BODY_BYTES
route = Routes()


class Api:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon, self._system = daemon, daemon.system
        self._sessions = Sessions(daemon.system, daemon.backend.conversations, daemon.warnings)
        self._streams = EventStreams(daemon.warnings)
        self.changes = Changes(self._sessions)
        self.console = Console(daemon.paths.data, lambda app: route.bind(self, app))
        self.app = json_app()
        route.bind(self, self.app)

    # The daemon

    @route("GET /v1/health")
    async def health(self) -> shapes.Health:
        return shapes.Health(version=__version__)

    @route("GET /v1/status")
    async def status(self) -> shapes.DaemonStatus:
        return shapes.DaemonStatus.model_validate(self._daemon.status())

    @route("POST /v1/shutdown", 202)
    async def shutdown(self) -> shapes.Stopping:
        self._daemon.stopping.set()
        return shapes.Stopping(pid=os.getpid())

    @route("GET /v1/models")
    async def models(self) -> shapes.Models:
        names = self._daemon.models.names()
        return shapes.Models(default=next(iter(names), None), models=names)

    @route("GET /v1/usage")
    async def usage(self, query: shapes.UsageQuery) -> Report:
        return await self._daemon.ledger.report(query.days)

    @route("GET /v1/stores")
    async def check_stores(self) -> StoreReport:
        return await self._daemon.backend.check(self._system, mend=False)

    @route("POST /v1/stores/repair")
    async def repair_stores(self) -> StoreReport:
        return await asyncio.shield(self._daemon.backend.check(self._system, mend=True))

    @route("GET /v1/doctor")
    async def doctor(self, query: shapes.FolderQuery) -> shapes.Checks:
        return shapes.Checks(checks=await self._daemon.doctor(query.cwd and existing_folder(query.cwd)))

    @route("GET /v1/metrics", media_type="text/plain")
    async def metrics(self) -> web.Response:
        return web.Response(body=self._daemon.metrics(), headers={"Content-Type": "text/plain; version=0.0.4"})

    @route("GET /v1/openapi.json")
    async def describe_api(self) -> web.Response:
        return web.json_response(openapi(route))

    @route("POST /v1/prune")
    async def prune(self, body: shapes.Prune) -> shapes.Pruned:
        before = self._system.parts.clock.now() - body.days * DAY_SECONDS
        return shapes.Pruned(threads=await moving.prune(self._system, before))

    @route("PUT /v1/console")
    async def open_console(self) -> shapes.Console:
        return await asyncio.shield(self.console.open())

    @route("DELETE /v1/console")
    async def close_console(self) -> shapes.Done:
        await asyncio.shield(self.console.close())
        return shapes.Done()

    # Sessions

    @route("GET /v1/changes")
    async def get_changes(self, query: shapes.ChangesQuery) -> shapes.Changes:
        return await self.changes.since(query)

    @route("GET /v1/inbox")
    async def get_inbox(self) -> shapes.Inbox:
        return await asyncio.shield(self.changes.inbox())

    @route("POST /v1/sessions", 201)
    async def create_session(self, body: shapes.NewSession) -> shapes.Session:
        cwd, models = existing_folder(body.cwd), self._daemon.models
        model = await models.check(body.model or models.default())
        return await self._added((await self._system.launch({"model": model, **self._sessions.home(cwd)})).id)

    async def _added(self, session_id: str, warnings: Sequence[str] = ()) -> shapes.Session:
        self.changes.note(session_id)
        await self._daemon.tools.place(session_id)
        return await self._sessions.describe(session_id, [*warnings, *self._daemon.warnings()])

    @route("GET /v1/sessions")
    async def list_sessions(self, query: shapes.SessionsQuery) -> shapes.Sessions:
        return await self._sessions.page(query)

    @route("POST /v1/sessions/import", 201)
    async def import_session(self, request: web.Request, query: shapes.FolderQuery) -> shapes.Session:
        return await self._added(*await self._sessions.take_in(_lines(request), query.cwd))

    @route("GET /v1/sessions/{id}")
    async def get_session(self, id: str) -> shapes.Session:
        return await self._sessions.describe(await self._sessions.root_id(id))

    @route("DELETE /v1/sessions/{id}")
    async def delete_session(self, id: str) -> shapes.Identified:
        await self._system.delete(id := await self._sessions.full_id(id))
        await self._daemon.tools.forget(id)
        return shapes.Identified(id=id)

    @route("POST /v1/sessions/{id}/stop")
    async def stop_session(self, id: str) -> shapes.Session:
        await (await self._sessions.thread(id)).stop()
        return await self.get_session(id)

    @route("POST /v1/sessions/{id}/resume")
    async def resume_session(self, id: str) -> shapes.Session:
        await (await self._sessions.thread(id)).resume()
        return await self.get_session(id)

    @route("DELETE /v1/sessions/{id}/failed-events")
    async def discard_failed_events(self, id: str) -> shapes.Session:
        await (await self._sessions.thread(id)).discard_failed_events()
        return await self.get_session(id)

    @route("PUT /v1/sessions/{id}/servers")
    async def give_servers(self, id: str, body: shapes.Servers) -> shapes.Done:
        await self._daemon.tools.give_servers(await self._sessions.root_id(id), body.model_dump_json())
        return shapes.Done()

    @route("POST /v1/sessions/{id}/fork", 201)
    async def fork_session(self, id: str, body: shapes.Fork) -> shapes.Session:
        return await self._added(await self._sessions.fork(await self._sessions.root_id(id), body))

    @route("GET /v1/sessions/{id}/timeline")
    async def get_timeline(self, id: str) -> shapes.Timeline:
        return await timeline(self._system, await self._sessions.root_id(id))

    @route("GET /v1/sessions/{id}/export", media_type="application/jsonl")
    async def export_session(self, id: str, request: web.Request) -> web.StreamResponse:
        pieces = await self._sessions.export(await self._sessions.root_id(id))
        header, response = await anext(pieces), web.StreamResponse(headers={"Content-Type": "application/jsonl"})
        await response.prepare(request)
        await response.write(header)
        with suppress(InfinityError, ConnectionError):  # Its end mark is then missing.
            async for piece in pieces:
                await response.write(piece)
        return response

    @route("GET /v1/sessions/{id}/files/{name}", media_type="application/octet-stream")
    async def get_file(self, id: str, name: str) -> web.Response:
        data = await self._system.parts.conversations.get_file(await self._sessions.root_id(id), name)
        return web.Response(body=data, content_type="application/octet-stream")

    # Threads

    @route("POST /v1/threads/{id}/messages", 202)
    async def send_message(self, id: str, body: shapes.NewMessage) -> shapes.Identified:
        thread, message_id = await self._sessions.thread(id), new_id() if body.id is None else body.id
        await self._daemon.tools.place(session_of(thread.id))
        await thread.send(body.text, id=message_id, interrupt=body.interrupt, images=body.uploads())
        return shapes.Identified(id=message_id)

    @route("POST /v1/threads/{id}/interrupt")
    async def interrupt(self, id: str) -> shapes.Done:
        await (await self._sessions.thread(id)).interrupt()
        return shapes.Done()

    @route("POST /v1/threads/{id}/compact", 202)
    async def compact(self, id: str) -> shapes.Done:
        await (await self._sessions.thread(id)).compact()
        return shapes.Done()

    @route("DELETE /v1/threads/{id}/calls/{call}")
    async def cancel_call(self, id: str, call: str) -> shapes.Done:
        await (await self._sessions.thread(id)).cancel(call)
        return shapes.Done()

    @route("GET /v1/threads/{id}/history")
    async def get_history(self, id: str, query: shapes.HistoryQuery) -> shapes.History:
        entries = await (await self._sessions.thread(id)).history(query.limit, before=query.before)
        return shapes.History(messages=await asyncio.to_thread(list, map(shapes.Message.of, entries)))

    @route("GET /v1/threads/{id}/events", media_type="text/event-stream")
    async def get_events(self, id: str, request: web.Request) -> web.StreamResponse:
        return await self._streams.serve(request, await self._sessions.thread(id))

    @route("PUT /v1/threads/{id}/model")
    async def select_model(self, id: str, body: shapes.ModelChoice) -> shapes.ModelChoice:
        await (await self._sessions.thread(id)).set_metadata(model=await self._daemon.models.check(body.model))
        return body

    @route("POST /v1/prompts/{id}")
    async def answer_prompt(self, id: str, body: shapes.Selection) -> shapes.Done:
        try:
            thread = await self._system.thread(thread_of_prompt(id))
        except NotFound:
            raise NotFound(f"There is no open prompt {id[:100]}.") from None
        await thread.answer(id, body.selected)
        return shapes.Done()


async def _lines(request: web.Request) -> AsyncIterator[bytes]:
    partial = bytearray()
    async for chunk in request.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield bytes(partial + end)
            partial.clear()
        partial += rest
        if len(partial) > LONGEST_IMPORTED_LINE_BYTES:
            raise BadInput("That is not a session's export: it has a line of over 256 MB.")
    yield bytes(partial)
