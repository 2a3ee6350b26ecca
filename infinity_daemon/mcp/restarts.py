"""Knowing when a server has been restarted under a thread, which may still count on what its earlier calls set up.

A server keeps its state, such as an open page or a login, in its process or its HTTP session. That is lost when it is
stopped as idle, dies, or ends with the daemon. So each thread remembers the connection that last answered it.
"""

from collections import OrderedDict
from typing import Protocol

from infinity_daemon.system.base import System

MAX_REMEMBERED = 10_000


class LastConnections(Protocol):
    """The id of the connection that last answered each thread, for each server."""

    async def get(self, thread_id: str, server: str) -> str | None: ...

    async def set(self, thread_id: str, server: str, connection_id: str) -> None: ...


class LastConnectionsInMemory:
    """Remembers the latest threads, for as long as the process lives."""

    def __init__(self) -> None:
        self._ids: OrderedDict[tuple[str, str], str] = OrderedDict()

    async def get(self, thread_id: str, server: str) -> str | None:
        return self._ids.get((thread_id, server))

    async def set(self, thread_id: str, server: str, connection_id: str) -> None:
        self._ids[thread_id, server] = connection_id
        self._ids.move_to_end((thread_id, server))
        if len(self._ids) > MAX_REMEMBERED:
            self._ids.popitem(last=False)


class LastConnectionsInMetadata:
    """Remembers in each thread's metadata, which lasts as long as the thread and moves with it."""

    def __init__(self, system: System) -> None:
        self._system = system

    async def get(self, thread_id: str, server: str) -> str | None:
        thread = await self._system.thread(thread_id)
        metadata = await thread.metadata()
        return metadata.get(_key_for(server))

    async def set(self, thread_id: str, server: str, connection_id: str) -> None:
        thread = await self._system.thread(thread_id)
        await thread.set_metadata(**{_key_for(server): connection_id})


def _key_for(server: str) -> str:
    return f"mcp_connection:{server}"


async def restart_note(last: LastConnections, thread_stack: tuple[str, ...], server: str, connection_id: str) -> str:
    """Remember that this connection has answered the thread. Return a note for the model if that is news, or ""."""
    thread_id = thread_stack[-1]
    previous_id = await last.get(thread_id, server)
    if previous_id == connection_id:
        return ""
    # A child has its ancestors' calls in its history, and so their expectations.
    for ancestor_id in reversed(thread_stack[:-1]):
        previous_id = previous_id or await last.get(ancestor_id, server)
    await last.set(thread_id, server, connection_id)
    if previous_id in (None, connection_id):
        return ""
    return (
        f"[{server} was restarted or reconnected before this call. What it held in memory from earlier calls is gone.]"
    )
