"""`export_session`: all of a session as JSON Lines.

The lines are a header, each thread's name and then its commits, each file, each value, and an end mark.
"""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

from infinity_daemon.core.importing import commit_taking
from infinity_daemon.core.inputs import InputMessage
from infinity_daemon.core.records import FORMAT, Commit
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, NotFound
from infinity_daemon.net.tokens import without_tokens
from infinity_daemon.stores.base import MovableStore
from infinity_daemon.stores.lines import commit_json, with_checksum
from infinity_daemon.stores.values import is_exported_key
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.paging import pages
from infinity_daemon.system.threads import Threads

EXPORT_MARK = "infinity session"
PIECE_BYTES = 3 * 2**18  # A multiple of three, so that base64 pads only the last piece.
TRIES_AT_ONE_MOMENT = 100
Undelivered = Callable[[str], Awaitable[list[InputMessage]]]


class _ThreadEnd(NamedTuple):
    seq: int | None
    """The last record to export. None for a closed thread, whose log no longer grows."""
    pending: Commit | None = None
    """The commit that would take the inputs which are on their way to the thread."""


async def export_session(
    store: MovableStore,
    threads: Threads,
    session_id: str,
    header: Mapping[str, object],
    undelivered: Undelivered,
    clock: Clock,
) -> AsyncIterator[bytes]:
    ends = await _ends_at_one_moment(store, threads, session_id, undelivered, clock)
    yield _line(export=EXPORT_MARK, format=FORMAT, id=session_id, **header)
    for thread_id in sorted(ends):
        async for piece in _thread_lines(store, threads, thread_id, ends[thread_id]):
            yield piece
    for name in await store.files(session_id):
        data = await store.get_file(session_id, name)
        yield b'{"file": "'
        for start in range(0, len(data), PIECE_BYTES):
            yield base64.b64encode(data[start : start + PIECE_BYTES])
            await asyncio.sleep(0)
        yield b'"}\n'
    for key, value in await store.list_values(session_id, ""):
        if is_exported_key(key):
            yield _line(key=key, value=base64.b64encode(value).decode())
    yield _line(end=True)


async def _ends_at_one_moment(
    store: MovableStore, threads: Threads, session_id: str, undelivered: Undelivered, clock: Clock
) -> dict[str, _ThreadEnd]:
    """Return where each thread ends, with parents and children caught at the same moment."""

    async def open_ends() -> dict[str, int]:
        return {thread.id: thread.seq async for thread in threads.tree(session_id)}

    for _ in range(TRIES_AT_ONE_MOMENT):
        before = await open_ends()
        inputs = await undelivered(session_id)
        ends = {thread_id: _ThreadEnd(before.get(thread_id)) for thread_id in await store.threads(session_id)}
        for thread_id in {message.thread_id for message in inputs}:
            thread = deepcopy(await _state_or_empty(threads, thread_id))
            seq = thread.seq
            own_inputs = [message for message in inputs if message.thread_id == thread_id]
            ends[thread_id] = _ThreadEnd(seq, commit_taking(thread, own_inputs, clock.now()))
        if before == await open_ends():
            return ends
    raise Conflict("The session is changing too fast to be exported. Stop it, or try again.")


async def _thread_lines(store: MovableStore, threads: Threads, thread_id: str, end: _ThreadEnd) -> AsyncIterator[bytes]:
    thread = await _state_or_empty(threads, thread_id)
    first = thread.base + 1
    last = thread.seq if end.seq is None else end.seq
    if last or end.pending:
        yield _line(thread=thread_id)
    async for page in pages(store, thread_id, first, last):
        yield b"".join(map(_commit_line, page))
    if end.pending:
        yield _commit_line(end.pending)


async def _state_or_empty(threads: Threads, thread_id: str) -> Thread:
    with suppress(NotFound):
        return await threads.state(thread_id)
    return Thread(thread_id)


def _commit_line(commit: Commit) -> bytes:
    return with_checksum(without_tokens(commit_json(commit)))


def _line(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"
