"""The routes that fork, export and import whole sessions."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from infinity_daemon.core.session_info import SessionInfo, session_metadata
from infinity_daemon.core.values import clip
from infinity_daemon.daemon.api import schemas
from infinity_daemon.daemon.config.rap_json import MAX_SERVERS
from infinity_daemon.errors import BadInput, InfinityError, NotFound
from infinity_daemon.net.routes import route
from infinity_daemon.net.serving import MAX_BODY_BYTES
from infinity_daemon.rap.protocol import Toolset
from infinity_daemon.system.base import System
from infinity_daemon.system.finding import existing_folder, find_session_id
from infinity_daemon.system.handle import ThreadHandle

LONGEST_IMPORTED_LINE_BYTES = 8 * MAX_BODY_BYTES


class TransferRoutes:
    def __init__(self, system: System, warnings: Callable[[], list[str]]) -> None:
        self._system = system
        self._warnings = warnings

    @route("POST /v1/sessions/{id}/fork", 201)
    async def fork_session(self, id: str, body: schemas.Fork) -> schemas.Session:
        source = await self._system.thread(await find_session_id(self._system, id))
        folder = existing_folder(body.cwd or (await source.session()).folder)
        metadata = self._system.metadata_for(folder) | session_metadata(forked_from=source.id)
        fork = await self._system.fork(source.id, body.seq, metadata)
        return schemas.Session.of(await fork.status(), self._warnings())

    @route("GET /v1/sessions/{id}/export", media_type="application/jsonl")
    async def export_session(self, id: str, request: web.Request) -> web.StreamResponse:
        root = await self._system.thread(await find_session_id(self._system, id))
        pieces = self._system.export(root.id, **await _export_header(root))
        first_piece = await anext(pieces)  # Until this has come, an error can still be the answer.
        response = web.StreamResponse(headers={"Content-Type": "application/jsonl"})
        await response.prepare(request)
        await response.write(first_piece)
        with suppress(InfinityError, ConnectionError):  # Its end mark is then missing.
            async for piece in pieces:
                await response.write(piece)
        return response

    @route("POST /v1/sessions/import", 201)
    async def import_session(self, request: web.Request, query: schemas.FolderQuery) -> schemas.Session:
        def choose_folder(exported: SessionInfo) -> dict[str, Any]:
            # The agent may read and write its folder unasked, so the export's own is never more than a hint.
            if not query.cwd:
                raise BadInput(
                    "Say which folder this session may read and write, with --folder (in the API, cwd). "
                    f"It was exported from {clip(str(exported.folder), 500)}."
                )
            return self._system.metadata_for(existing_folder(query.cwd, "Give the session one here, with --folder."))

        imported = await self._system.import_session(_lines(request), choose_folder)
        warnings = [*_warnings_about(imported.header), *self._warnings()]
        return schemas.Session.of(await self._system.status(imported.id), warnings)


async def _export_header(root: ThreadHandle) -> dict[str, object]:
    """Return what an export's first line says: the folder, and the RAP servers that keep state of their own."""
    session = await root.session()
    header: dict[str, object] = {"cwd": session.folder}
    names = []
    for file in filter(None, session.toolsets.values()):
        with suppress(NotFound, ValueError):
            toolset = Toolset.model_validate_json(await root.file(file))
            if toolset.needs_migration:
                names.append(toolset.name)
    if names:
        header["needs_migration"] = names
    return header


def _warnings_about(header: dict[str, Any]) -> list[str]:
    names = header.get("needs_migration")
    if not isinstance(names, list):
        return []
    return [
        f"The RAP server {clip(str(name), 128)} keeps state of its own, which was not imported. Unless the session "
        "uses the same server here, move that state before it goes on."
        for name in names[:MAX_SERVERS]
    ]


async def _lines(request: web.Request) -> AsyncIterator[bytes]:
    unfinished = bytearray()
    async for chunk in request.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield bytes(unfinished + end)
            unfinished.clear()
        unfinished += rest
        if len(unfinished) > LONGEST_IMPORTED_LINE_BYTES:
            raise BadInput("That is not a session's export: it has a line of over 256 MB.")
    yield bytes(unfinished)
