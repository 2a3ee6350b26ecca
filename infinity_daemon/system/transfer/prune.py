"""`prune_event_threads`: deletes the logs of events that were handled long ago."""

from contextlib import suppress

from infinity_daemon.core.ids import parent_of, tree_order
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.stores.base import Catalog, StateStore
from infinity_daemon.system.threads import Threads

SESSIONS_AT_ONCE = 500


async def prune_event_threads(
    catalog: Catalog, states: StateStore, threads: Threads, before: float, session_id: str | None
) -> int:
    """Delete the event threads that closed before that time, with all below them. Returns how many threads went."""
    if session_id is not None:
        return await _prune_session(catalog, states, threads, before, session_id)
    count = 0
    cursor = None
    while page := await catalog.sessions(SESSIONS_AT_ONCE, cursor):
        cursor = page[-1].cursor
        for session in page:
            count += await _prune_session(catalog, states, threads, before, session.id)
    return count


async def _prune_session(catalog: Catalog, states: StateStore, threads: Threads, before: float, session_id: str) -> int:
    doomed: dict[str, None] = {}
    for thread_id in sorted(await catalog.threads(session_id), key=tree_order):
        parent_id = parent_of(thread_id)
        if parent_id and (parent_id in doomed or await _is_old_event_thread(threads, thread_id, parent_id, before)):
            doomed[thread_id] = None
    for thread_id in reversed(doomed):  # Children go first, so that a crash leaves none without its parent.
        await states.delete(thread_id)
        await catalog.delete(thread_id)
        await threads.unload(thread_id)
    return len(doomed)


async def _is_old_event_thread(threads: Threads, thread_id: str, parent_id: str, before: float) -> bool:
    with suppress(Damaged, NotFound):
        if thread_id not in (await threads.state(parent_id)).children:
            thread = await threads.state(thread_id)
            return thread.handles_event and not thread.outbox and thread.updated < before
    return False
