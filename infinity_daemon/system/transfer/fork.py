"""`fork_session`: copies a root's messages into a new session."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from infinity_daemon.core.fork import Fork
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import Start
from infinity_daemon.core.session_info import LOCAL_KEYS, session_metadata
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import as_bad_input
from infinity_daemon.errors import BadInput
from infinity_daemon.stores.base import ConversationStore, SessionPart
from infinity_daemon.system.paging import pages
from infinity_daemon.system.threads import Threads


async def fork_session(
    store: ConversationStore,
    threads: Threads,
    source_id: str,
    new_id: str,
    seq: int | None,
    metadata: Mapping[str, Any] | None,
    now: float,
) -> Thread:
    """Store the new session, and return its root."""
    if parent_of(source_id):
        raise BadInput(f"{source_id} is a child thread. Only a session can be forked.")
    source = await threads.state(source_id)
    end = source.seq if seq is None else seq
    inherited = {key: value for key, value in source.metadata.items() if key not in LOCAL_KEYS}
    with as_bad_input("That metadata cannot be stored"):
        start = Start(metadata={**inherited, **session_metadata(forked_from=source_id), **(metadata or {})})
    if seq is not None and not await threads.entries(source_id, seq, seq):
        raise BadInput(f"Session {source_id} has no message {seq}. Its history gives their numbers.")
    fork = Fork(new_id, end, now)

    async def parts() -> AsyncIterator[SessionPart]:
        yield new_id, [fork.start(start.metadata)]
        async for page in pages(store, source_id, 1, end):
            if copies := list(fork.copy(page)):
                yield new_id, copies
        if last := fork.finish():
            yield new_id, [last]
        for name in sorted(fork.files.intersection(await store.files(source_id))):
            yield await store.get_file(source_id, name)

    await store.add_session(new_id, parts())
    return fork.thread
