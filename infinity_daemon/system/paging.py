"""A long log, a page at a time, so that other work goes on between pages and only one of them is in memory."""

from collections.abc import AsyncIterator

from infinity_daemon.core.records import Commit
from infinity_daemon.stores.base import LogStore

PAGE_RECORDS = 500


async def pages(store: LogStore, thread_id: str, start: int, end: int) -> AsyncIterator[list[Commit]]:
    """The commits that hold a record numbered from `start` to `end`, each of them once."""
    while start <= end:
        last = min(start + PAGE_RECORDS - 1, end)
        if commits := await store.read(thread_id, start, last):
            last = commits[-1].last
            yield commits
        start = last + 1
