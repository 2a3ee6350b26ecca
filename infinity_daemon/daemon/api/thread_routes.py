"""The routes that talk to one thread."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from infinity_daemon.core.ids import thread_of_prompt
from infinity_daemon.core.session_info import session_metadata
from infinity_daemon.daemon.api import schemas
from infinity_daemon.daemon.api.event_stream import EventStreams
from infinity_daemon.daemon.models.selection import SelectedModels
from infinity_daemon.errors import BadInput, Damaged, NotFound
from infinity_daemon.net.routes import Done, route
from infinity_daemon.system.base import System
from infinity_daemon.system.finding import find_thread
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.tools.base import new_id


class ThreadRoutes:
    def __init__(self, system: System, models: SelectedModels, warnings: Callable[[], list[str]]) -> None:
        self._system = system
        self._models = models
        self._streams = EventStreams(warnings)

    @route("GET /v1/threads/{id}")
    async def get_thread(self, id: str) -> schemas.ThreadInfo:
        return await self._describe(await find_thread(self._system, id))

    @route("GET /v1/threads/{id}/children")
    async def list_children(self, id: str, query: schemas.ChildrenQuery) -> schemas.Children:
        parent = await find_thread(self._system, id)
        newest = await parent.children_spawned()
        if query.before is not None:
            newest = min(newest, query.before - 1)
        numbers = range(newest, 0, -1)[: query.limit]
        threads = []
        for number in numbers:
            with suppress(NotFound, Damaged):  # It has been pruned, or has yet to begin.
                threads.append(await self._describe(await self._system.thread(f"{parent.id}.{number}")))
        return schemas.Children(threads=threads, next=numbers[-1] if numbers and numbers[-1] > 1 else None)

    async def _describe(self, thread: ThreadHandle) -> schemas.ThreadInfo:
        status = await thread.own_status()
        model = ""
        with suppress(BadInput):  # No model is set up.
            model = await self._models.selection(thread.id)
        purpose = await thread.purpose()
        return schemas.ThreadInfo(id=thread.id, status=status.status, error=status.error, purpose=purpose, model=model)

    @route("POST /v1/threads/{id}/messages", 202)
    async def send_message(self, id: str, body: schemas.NewMessage) -> schemas.Identified:
        thread = await find_thread(self._system, id)
        message_id = new_id() if body.id is None else body.id
        attachments = [file.decoded() for file in body.attachments]
        await thread.send(
            body.text, id=message_id, interrupt=body.interrupt, images=body.uploads(), attachments=attachments
        )
        return schemas.Identified(id=message_id)

    @route("POST /v1/threads/{id}/interrupt")
    async def interrupt(self, id: str) -> Done:
        thread = await find_thread(self._system, id)
        await thread.interrupt()
        return Done()

    @route("POST /v1/threads/{id}/stop")
    async def stop_thread(self, id: str) -> Done:
        thread = await find_thread(self._system, id)
        await thread.stop()
        return Done()

    @route("POST /v1/threads/{id}/compact", 202)
    async def compact(self, id: str) -> Done:
        thread = await find_thread(self._system, id)
        await thread.compact()
        return Done()

    @route("DELETE /v1/threads/{id}/calls/{call}")
    async def cancel_call(self, id: str, call: str) -> Done:
        thread = await find_thread(self._system, id)
        await thread.cancel(call)
        return Done()

    @route("GET /v1/threads/{id}/history")
    async def get_history(self, id: str, query: schemas.HistoryQuery) -> schemas.History:
        thread = await find_thread(self._system, id)
        entries = await thread.history(query.limit, before=query.before)
        return schemas.History(messages=await asyncio.to_thread(list, map(schemas.Message.of, entries)))

    @route("GET /v1/threads/{id}/events", media_type="text/event-stream")
    async def get_events(self, id: str, request: web.Request) -> web.StreamResponse:
        return await self._streams.serve(request, await find_thread(self._system, id))

    @route("PUT /v1/threads/{id}/model")
    async def select_model(self, id: str, body: schemas.ModelChoice) -> schemas.ModelChoice:
        thread = await find_thread(self._system, id)
        await thread.set_metadata(**session_metadata(model=await self._models.check(body.model)))
        return body

    @route("POST /v1/prompts/{id}")
    async def answer_prompt(self, id: str, body: schemas.Selection) -> Done:
        try:
            thread = await self._system.thread(thread_of_prompt(id))
        except NotFound:
            raise NotFound(f"There is no open prompt {id[:100]}.") from None
        await thread.answer(id, body.selected, reason=body.reason)
        return Done()
