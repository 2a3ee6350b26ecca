"""The socket API. docs/api.md is its reference."""

import asyncio
import json
import os
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any, TypeVar, assert_never

from aiohttp import web
from pydantic import BaseModel

from infinity_daemon import __version__
from infinity_daemon.core.messages import Entry
from infinity_daemon.core.status import Prompt, SessionStatus
from infinity_daemon.core.values import as_bad_input, parse_json
from infinity_daemon.daemon import shapes
from infinity_daemon.daemon.repair import check_stores
from infinity_daemon.errors import BadInput, Damaged, InfinityError, LimitExceeded, NotFound
from infinity_daemon.models.base import Delta
from infinity_daemon.rap.callbacks import json_errors
from infinity_daemon.rap.protocol import MAX_BODY_BYTES
from infinity_daemon.system.feed import ThreadEvent, View
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.system.hub import Discarded
from infinity_daemon.tools.base import new_id

if TYPE_CHECKING:
    from infinity_daemon.daemon.main import Daemon

Body = TypeVar("Body", bound=BaseModel)
SLOW_CLIENT_SECONDS = 30
MAX_STREAMS = 1_000


class Api:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon, self._system = daemon, daemon.system
        self._store = daemon.system.parts.conversations
        self._streams = asyncio.Semaphore(MAX_STREAMS)
        self.app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[json_errors])
        self.app.add_routes(
            [
                web.get("/v1/health", self.health),
                web.get("/v1/status", self.status),
                web.post("/v1/shutdown", self.shutdown),
                web.get("/v1/models", self.models),
                web.get("/v1/usage", self.usage),
                web.get("/v1/stores", self.check_stores),
                web.post("/v1/stores/repair", self.check_stores),
                web.post("/v1/sessions", self.create),
                web.get("/v1/sessions", self.list),
                web.get("/v1/sessions/{id}", self.session),
                web.delete("/v1/sessions/{id}", self.delete),
                web.post("/v1/sessions/{id}/stop", self.stop),
                web.get("/v1/sessions/{id}/files/{name}", self.file),
                web.post("/v1/threads/{id}/messages", self.send),
                web.post("/v1/threads/{id}/interrupt", self.interrupt),
                web.post("/v1/threads/{id}/compact", self.compact),
                web.delete("/v1/threads/{id}/calls/{call}", self.cancel),
                web.get("/v1/threads/{id}/history", self.history),
                web.get("/v1/threads/{id}/events", self.events, allow_head=False),
                web.put("/v1/threads/{id}/model", self.select_model),
                web.post("/v1/prompts/{id}", self.answer),
            ]
        )

    async def health(self, request: web.Request) -> web.Response:
        return _json({"version": __version__})

    async def status(self, request: web.Request) -> web.Response:
        return _json(self._daemon.status())

    async def shutdown(self, request: web.Request) -> web.Response:
        self._daemon.stopping.set()
        return _json({"pid": os.getpid()}, 202)

    async def models(self, request: web.Request) -> web.Response:
        names = self._daemon.models.names()
        return _json({"default": next(iter(names), None), "models": names})

    async def usage(self, request: web.Request) -> web.Response:
        days = _parse(shapes.UsageQuery, dict(request.query)).days
        return _json((await asyncio.to_thread(self._daemon.ledger.report, days)).model_dump())

    async def check_stores(self, request: web.Request) -> web.Response:
        report = await check_stores(self._daemon.stores, self._system, mend=request.method == "POST")
        return _json(report.model_dump())

    async def create(self, request: web.Request) -> web.Response:
        body, models = await _body(request, shapes.NewSession), self._daemon.models
        if not os.path.isabs(body.cwd) or not os.path.isdir(body.cwd):
            raise BadInput(f"{body.cwd[:500]} is not a folder. Give the absolute path of one that exists.")
        model = await models.check(body.model or models.default())
        root = await self._system.launch({"cwd": os.path.realpath(body.cwd), "model": model})
        return _json(await self._describe(root.id), 201)

    async def list(self, request: web.Request) -> web.Response:
        query = _parse(shapes.SessionsQuery, dict(request.query))
        listed = await self._store.sessions(query.limit + 1, query.cursor)
        page = listed[: query.limit]
        found = await asyncio.gather(*(self._describe(session.id) for session in page), return_exceptions=True)
        for failure in (item for item in found if isinstance(item, BaseException) and not isinstance(item, NotFound)):
            raise failure
        sessions = [item for item in found if isinstance(item, dict)]
        return _json({"sessions": sessions, "next": page[-1].cursor if len(listed) > len(page) else None})

    async def session(self, request: web.Request) -> web.Response:
        return _json(await self._describe(await self._session_id(request)))

    async def delete(self, request: web.Request) -> web.Response:
        await self._system.delete(id := await self._id(request))
        await self._daemon.tools.forget(id)
        return _json({"id": id})

    async def stop(self, request: web.Request) -> web.Response:
        await (await self._thread(request)).stop()
        return _json(await self._describe(await self._session_id(request)))

    async def file(self, request: web.Request) -> web.Response:
        data = await self._store.get_file(await self._session_id(request), request.match_info["name"])
        return web.Response(body=data, content_type="application/octet-stream")

    async def send(self, request: web.Request) -> web.Response:
        body = await _body(request, shapes.NewMessage)
        thread, id = await self._thread(request), new_id() if body.id is None else body.id
        await thread.send(body.text, id=id, interrupt=body.interrupt, images=body.uploads())
        return _json({"id": id}, 202)

    async def interrupt(self, request: web.Request) -> web.Response:
        await (await self._thread(request)).interrupt()
        return _json({})

    async def compact(self, request: web.Request) -> web.Response:
        await (await self._thread(request)).compact()
        return _json({}, 202)

    async def cancel(self, request: web.Request) -> web.Response:
        await (await self._thread(request)).cancel(request.match_info["call"])
        return _json({})

    async def history(self, request: web.Request) -> web.Response:
        query = _parse(shapes.HistoryQuery, dict(request.query))
        entries = await (await self._thread(request)).history(query.limit, before=query.before)
        return _json({"messages": [shapes.message(entry) for entry in entries]})

    async def select_model(self, request: web.Request) -> web.Response:
        body, thread = await _body(request, shapes.ModelChoice), await self._thread(request)
        await thread.set_metadata(model=await self._daemon.models.check(body.model))
        return _json({"model": body.model})

    async def answer(self, request: web.Request) -> web.Response:
        body, prompt_id = await _body(request, shapes.Selection), request.match_info["id"]
        try:
            thread = await self._system.thread(prompt_id.partition("@")[0])
        except NotFound:
            raise NotFound(f"There is no open prompt {prompt_id[:100]}.") from None
        await thread.answer(prompt_id, body.selected)
        return _json({})

    async def events(self, request: web.Request) -> web.StreamResponse:
        thread, after = await self._thread(request), request.headers.get("Last-Event-ID", "").strip() or "0"
        if not (after.isascii() and after.isdigit() and len(after) < 19):
            raise BadInput("Last-Event-ID must be the id of a message event.")
        if self._streams.locked():
            raise LimitExceeded(f"The daemon serves at most {MAX_STREAMS:,} event streams. Close some.")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
        async with self._streams, aclosing(thread.events(int(after))) as events:
            first = await anext(events)  # So that damage is reported as an error.
            await response.prepare(request)
            with suppress(InfinityError, TimeoutError, ConnectionError):
                await response.write(self._encode(first))
                async for event in events:
                    async with asyncio.timeout(SLOW_CLIENT_SECONDS):
                        await response.write(self._encode(event))
        response.force_close()
        return response

    def _encode(self, event: ThreadEvent) -> bytes:
        data: object
        match event:
            case Entry():
                head, data = f"message\nid: {event.seq}", shapes.message(event)
            case Delta():
                head, data = "thinking" if event.thinking else "delta", {"text": event.text}
            case Discarded():
                head, data = "discard", {}
            case View():
                head, data = "view", {"view_type": event.view_type, "content": event.content}
            case Prompt():
                head, data = "prompt", event.model_dump()
            case SessionStatus():
                head, data = "status", shapes.Session.of(event, self._daemon.warnings()).model_dump()
            case _:
                assert_never(event)
        return f"event: {head}\ndata: {json.dumps(data)}\n\n".encode()

    async def _describe(self, session_id: str) -> dict[str, Any]:
        try:
            status = await (await self._system.thread(session_id)).status()
        except Damaged as error:
            return shapes.Session.unreadable(session_id, str(error)).model_dump()
        return shapes.Session.of(status, self._daemon.warnings()).model_dump()

    async def _id(self, request: web.Request) -> str:
        prefix, dot, below = request.match_info["id"].partition(".")
        found = await self._store.find(prefix)
        if not found:
            raise NotFound(f"There is no session {prefix[:100]}. `infinity ls` lists them.")
        if len(found) > 1 and prefix not in found:
            raise BadInput(f"{prefix} could be {' or '.join(found[:5])}. Give more of the id.")
        return found[0] + dot + below

    async def _session_id(self, request: web.Request) -> str:
        with suppress(Damaged):
            return (await self._thread(request)).id.partition(".")[0]
        return (await self._id(request)).partition(".")[0]

    async def _thread(self, request: web.Request) -> ThreadHandle:
        with suppress(NotFound):
            return await self._system.thread(request.match_info["id"])
        return await self._system.thread(await self._id(request))


async def _body(request: web.Request, shape: type[Body]) -> Body:
    try:
        data = parse_json(await request.read())
    except ValueError as error:
        raise BadInput(f"The body is not JSON: {error}") from None
    return _parse(shape, data)


def _parse(shape: type[Body], data: object) -> Body:
    with as_bad_input("The request is not valid"):
        return shape.model_validate(data)


def _json(data: object, status: int = 200) -> web.Response:
    return web.json_response(data, status=status)
