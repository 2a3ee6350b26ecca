"""Whole sessions: fork, export, import and prune. They work on any store, beside a running system."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from infinity_daemon.core import importing
from infinity_daemon.core.fork import Fork
from infinity_daemon.core.ids import is_thread_id, parent_of, session_of
from infinity_daemon.core.records import FORMAT, Commit, Created
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import explain, parse_json, without_tokens
from infinity_daemon.errors import BadInput, Conflict, Damaged, NotFound, Unavailable
from infinity_daemon.stores.base import SessionPart
from infinity_daemon.stores.lines import NewerLine, commit_json, decode_line, with_checksum
from infinity_daemon.system.base import System, new_session_id
from infinity_daemon.system.paging import pages
from infinity_daemon.system.thread_log import CHECKPOINT_RECORDS

EXPORT = "infinity session"
NEWER_EXPORT = f"That export has a format that this version cannot read: it reads up to {FORMAT}. Upgrade infinity."
BATCH_COMMITS = 200
PIECE_BYTES = 3 * 2**18  # A multiple of three, so that base64 pads only the last piece.


async def fork(system: System, session_id: str, seq: int | None, metadata: dict[str, Any]) -> str:
    """A new session with the root's messages up to that `seq`. Returns its id."""
    store, threads, id = system.parts.conversations, system.engine.threads, new_session_id()
    end = (await threads.state(session_id)).seq if seq is None else seq
    if seq is not None and not await threads.entries(session_id, seq, seq):
        raise BadInput(f"Session {session_id} has no message {seq}. `infinity show` gives their numbers.")
    made = Fork(id, end, system.parts.clock.now())

    async def parts() -> AsyncIterator[SessionPart]:
        yield id, [made.start(metadata)]
        async for page in pages(store, session_id, 1, end):
            if copies := list(made.copy(page)):
                yield id, copies
        if last := made.finish():
            yield id, [last]
        for name in sorted(made.files & set(await store.files(session_id))):
            yield await store.get_file(session_id, name)

    await store.add_session(id, parts())
    await _publish(system, made.thread)
    return id


async def _publish(system: System, root: Thread) -> None:
    """With a checkpoint, or its first reader would fold the whole log again."""
    with suppress(Unavailable):
        async with system.suspended(root.id):
            if root.seq >= CHECKPOINT_RECORDS:
                await system.parts.states.save(root)


async def export(system: System, session_id: str, **more: object) -> AsyncIterator[bytes]:
    """JSON Lines: a header with `more` in it, each thread's name and commits, each file, and an end mark."""
    store, threads = system.parts.conversations, system.engine.threads

    async def ends() -> dict[str, int]:
        return {thread.id: thread.seq async for thread in threads.tree(session_id)}

    async def with_inputs(thread_id: str) -> tuple[int, Commit | None]:
        """A thread's end, and the commit that would take what is on its way to it."""
        thread = Thread(thread_id)
        with suppress(NotFound):
            thread = deepcopy(await threads.state(thread_id))
        inputs = [message for message in undelivered if message.thread_id == thread_id]
        return thread.seq, importing.commit_taking(thread, inputs, system.parts.clock.now())

    for _ in range(100):  # Parents and children must be caught at one moment.
        before, undelivered, ids = await ends(), await system.undelivered(session_id), await store.threads(session_id)
        ahead = {id: await with_inputs(id) for id in {message.thread_id for message in undelivered}}
        if before == await ends():
            break
    else:
        raise Conflict("The session is changing too fast to be exported. Stop it, or try again.")
    yield _line(export=EXPORT, format=FORMAT, id=session_id, **more)
    for id in sorted({*ids, *ahead}):
        try:
            thread = await threads.state(id)
        except NotFound:
            thread = Thread(id)
        end, last = ahead.get(id, (before.get(id, thread.seq), None))
        if end or last:
            yield _line(thread=id)
        async for page in pages(store, id, thread.base + 1, end):
            yield b"".join(map(_exported, page))
        if last:
            yield _exported(last)
    for name in await store.files(session_id):
        data = await store.get_file(session_id, name)
        yield b'{"file": "'
        for start in range(0, len(data), PIECE_BYTES):
            yield base64.b64encode(data[start : start + PIECE_BYTES])
            await asyncio.sleep(0)
        yield b'"}\n'
    yield _line(end=True)


def _exported(commit: Commit) -> bytes:
    return with_checksum(without_tokens(commit_json(commit)))


def _line(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"


class Import:
    """Reads an export into the store, whole or not at all. Nothing of it runs until it is resumed."""

    def __init__(self, system: System, lines: AsyncIterator[bytes], local_keys: tuple[str, ...] = ()) -> None:
        """Metadata under `local_keys` is left out."""
        self._system, self._lines, self._local_keys = system, lines, local_keys
        self._number = 0
        self._root: Thread
        self.header: dict[str, Any] = {}

    def root_metadata(self, found: Mapping[str, Any]) -> dict[str, Any]:
        """What to change in the root's metadata. May raise BadInput."""
        return {}

    async def run(self) -> str:
        try:
            header = parse_json(await self._next())
        except ValueError:
            header = None
        if not isinstance(header, dict) or header.get("export") != EXPORT:
            raise BadInput("That is not a session's export. Make one with `infinity export`, without --format.")
        self.header = header
        if header.get("format") not in range(1, FORMAT + 1):
            raise BadInput(NEWER_EXPORT)
        if not is_thread_id(id := str(header.get("id"))) or parent_of(id):
            raise BadInput("That export's id is not a session's.")
        try:
            await self._system.parts.conversations.add_session(id, self._parts(id))
        except NewerLine:
            raise BadInput(NEWER_EXPORT) from None
        except (ValueError, LookupError, TypeError) as error:
            problem = explain(error) if isinstance(error, ValueError) else "it is out of place"
            raise BadInput(f"The export is damaged at line {self._number}: {problem}. Nothing was imported.") from None
        await _publish(self._system, self._root)
        return id

    async def _next(self) -> bytes:
        async for line in self._lines:
            self._number += 1
            if line.strip():
                return line
        raise BadInput("The export is empty or cut short. Nothing was imported.")

    async def _parts(self, session_id: str) -> AsyncIterator[SessionPart]:
        line, seen = await self._next(), set[str]()
        while "end" not in (mark := parse_json(line)):
            if "file" in mark:
                yield base64.b64decode(mark["file"], validate=True)
                line = await self._next()
                continue
            thread, batch = Thread(id := mark["thread"]), list[Commit]()
            if not is_thread_id(id) or session_of(id) != session_id or id in seen:
                raise ValueError("that is not a new thread of this session")
            seen.add(id)
            while (line := await self._next()).startswith(b'{"seq"'):
                commit = importing.without_trust(decode_line(line), self._local_keys)
                first = isinstance(commit.records[0], Created)
                if first != (not thread.seq) or (commit.seq != thread.seq + 1 and not (first and parent_of(id))):
                    raise ValueError("it does not follow the line before")
                thread.replay(commit)
                batch.append(commit)
                if len(batch) == BATCH_COMMITS:
                    yield id, batch
                    batch = []
            if not thread.seq:
                raise ValueError("a thread has no commits")
            changes = {}
            if id == session_id:
                self._root, changes = thread, self.root_metadata(thread.metadata)
            yield id, [*batch, *filter(None, [importing.arrival(thread, changes, self._system.parts.clock.now())])]
        if session_id not in seen:
            raise ValueError("it has no root thread")


async def prune(system: System, before: float) -> int:
    """Delete the event threads that closed before that time, with all below them. Returns how many threads went."""
    store, threads, count, cursor = system.parts.conversations, system.engine.threads, 0, None
    while page := await store.sessions(500, cursor):
        cursor = page[-1].cursor
        for session in page:
            gone: set[str] = set()
            for id in await store.threads(session.id):
                if (parent := parent_of(id)) is None:
                    continue
                try:
                    if parent not in gone:
                        is_open = id in (await threads.state(parent)).children
                        thread = await threads.state(id)
                        if is_open or thread.outbox or not thread.handles_event or thread.updated >= before:
                            continue
                except (Damaged, NotFound):
                    continue
                gone.add(id)
            for id in sorted(gone, key=len, reverse=True):
                await store.delete(id)
                await system.parts.states.delete(id)
                await threads.unload(id)
            count += len(gone)
    return count
