"""The daemon's sessions: finding them by prefix, describing and listing them, and making new ones."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.values import clip
from infinity_daemon.daemon import shapes
from infinity_daemon.daemon.rap_json import MAX_SERVERS
from infinity_daemon.errors import BadInput, Damaged, Locked, NotFound
from infinity_daemon.rap.protocol import Toolset
from infinity_daemon.stores.base import SearchableStore
from infinity_daemon.system import moving
from infinity_daemon.system.base import System
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.workspace.policy import within

READ_AT_ONCE = 50


def existing_folder(path: object, cure: str = "Give the absolute path of one that exists.") -> str:
    if not isinstance(path, str) or not os.path.isabs(path) or not os.path.isdir(path):
        raise BadInput(f"{str(path)[:500]} is not a folder. {cure}")
    return os.path.realpath(path)


class Sessions:
    def __init__(self, system: System, store: SearchableStore, warnings: Callable[[], list[str]]) -> None:
        self._system, self._store, self._warnings = system, store, warnings

    def home(self, folder: str) -> dict[str, Any]:
        """The metadata that says where a session works."""
        return {"cwd": folder} | ({"node": self._system.node} if self._system.node else {})

    async def full_id(self, name: str) -> str:
        """The root's part of `name` may be a prefix."""
        prefix, dot, below = name.partition(".")
        found = await self._store.find(prefix)
        if not found:
            raise NotFound(f"There is no session {prefix[:100]}. `infinity ls` lists them.")
        if len(found) > 1 and prefix not in found:
            raise BadInput(f"{prefix} could be {' or '.join(found[:5])}. Give more of the id.")
        return found[0] + dot + below

    async def thread(self, name: str) -> ThreadHandle:
        with suppress(NotFound):
            return await self._system.thread(name)
        return await self._system.thread(await self.full_id(name))

    async def root_id(self, name: str) -> str:
        with suppress(Damaged):
            return session_of((await self.thread(name)).id)
        return session_of(await self.full_id(name))

    async def describe(self, session_id: str, warnings: list[str] | None = None) -> shapes.Session:
        try:
            status = await (await self._system.thread(session_id)).status()
        except (Damaged, Locked) as error:
            return shapes.Session.unreadable(session_id, str(error))
        return shapes.Session.of(status, self._warnings() if warnings is None else warnings)

    async def page(self, query: shapes.SessionsQuery) -> shapes.Sessions:
        found, cursor, warnings = list[shapes.Session](), query.cursor, self._warnings()
        size = max(query.limit, 200) if query.status or query.cwd or query.text else query.limit
        while True:
            listed = await self._store.sessions(size + 1, cursor)
            likely = listed[:size]
            if query.text:
                ids = await self._store.mentioning([item.id for item in likely], query.text)
                likely = [item for item in likely if item.id in ids]
            for start in range(0, len(likely), READ_AT_ONCE):
                batch = likely[start : start + READ_AT_ONCE]
                matches = await asyncio.gather(*(self._match(item.id, query, warnings) for item in batch))
                for item, match in zip(batch, matches, strict=True):
                    found += [match] if match else []
                    if len(found) == query.limit:
                        return shapes.Sessions(sessions=found, next=None if item is listed[-1] else item.cursor)
            if len(listed) <= size:
                return shapes.Sessions(sessions=found, next=None)
            cursor = listed[size - 1].cursor

    async def _match(self, id: str, query: shapes.SessionsQuery, warnings: list[str]) -> shapes.Session | None:
        with suppress(NotFound, Damaged):
            session = await self.describe(id, warnings)
            if query.status and session.status not in query.status.split(","):
                return None
            if query.cwd and not within(session.cwd, os.path.realpath(query.cwd.replace("\0", ""))):
                return None
            if not query.text or (words := query.text.casefold()) in session.title.casefold():
                return session
            thread, before = await self._system.thread(id), None
            while entries := await thread.history(500, before=before):
                if any(words in entry.text.casefold() for entry in entries):
                    return session
                before = entries[0].seq
        return None

    async def fork(self, session_id: str, body: shapes.Fork) -> str:
        source = await (await self._system.thread(session_id)).metadata()
        metadata: dict[str, Any] = {key: source[key] for key in ("model", "title") if key in source}
        metadata |= self.home(existing_folder(body.cwd or source.get("cwd"))) | {"forked_from": session_id}
        return await moving.fork(self._system, session_id, body.seq, metadata)

    async def export(self, session_id: str) -> AsyncIterator[bytes]:
        """Return a session's export. Its header names the folder, and the RAP servers that keep state of their own."""
        metadata = await (await self._system.thread(session_id)).metadata()
        header: dict[str, object] = {"cwd": metadata.get("cwd")}
        names = []
        for file in filter(None, metadata.get("toolsets", {}).values()):
            with suppress(NotFound, ValueError):
                toolset = Toolset.model_validate_json(await self._store.get_file(session_id, file))
                if toolset.needs_migration:
                    names.append(toolset.name)
        if names:
            header["needs_migration"] = names
        return moving.export(self._system, session_id, **header)

    async def take_in(self, lines: AsyncIterator[bytes], cwd: str | None) -> tuple[str, list[str]]:
        """Import a session, to work in the folder `cwd`. Return its id, and warnings."""
        home = self.home

        class Import(moving.Import):
            def root_metadata(self, found: Mapping[str, Any]) -> dict[str, Any]:
                # The agent may read and write its folder unasked, so the export's own is never more than a hint.
                if not cwd:
                    raise BadInput(
                        "Say which folder this session may read and write, with --folder (in the API, cwd). "
                        f"It was exported from {clip(str(found.get('cwd')), 500)}."
                    )
                return home(existing_folder(cwd, "Give the session one here, with --folder."))

        # Kept definitions say which tools need approval, so they are fetched afresh.
        importing = Import(self._system, lines, local_keys=("toolsets", "warnings", "node"))
        session_id = await importing.run()
        names = importing.header.get("needs_migration")
        if not isinstance(names, list):
            return session_id, []
        warnings = [
            f"The RAP server {clip(str(name), 128)} keeps state of its own, which was not imported. Unless the session "
            "uses the same server here, move that state before it goes on."
            for name in names[:MAX_SERVERS]
        ]
        return session_id, warnings
