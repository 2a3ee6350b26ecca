"""A long log, a page at a time, so that other work goes on between pages and only one of them is in memory."""

from collections.abc import AsyncIterator, Iterable, Iterator

from infinity_daemon.core.locator import Stretch
from infinity_daemon.core.records import Commit
from infinity_daemon.stores.base import LogStore

PAGE_RECORDS = 500


def in_pages(stretches: Iterable[Stretch], size: int = PAGE_RECORDS) -> Iterator[Stretch]:
    """Yield the same records, in stretches of at most that size."""
    for first, last in stretches:
        for start in range(first, last + 1, size):
            yield Stretch(start, min(start + size - 1, last))


async def pages(store: LogStore, thread_id: str, start: int, end: int) -> AsyncIterator[list[Commit]]:
    """Yield the commits that hold a record numbered from `start` to `end`, each of them once."""
    while start <= end:
        last = min(start + PAGE_RECORDS - 1, end)
        if commits := await store.read(thread_id, start, last):
            last = commits[-1].last
            yield commits
        start = last + 1
