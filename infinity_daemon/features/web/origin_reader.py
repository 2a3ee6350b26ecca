"""`OriginReader`: gathers from a session what `is_given` judges by. It reads each message of a log once."""

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import lru_cache

from infinity_daemon.core.ids import lineage, session_of
from infinity_daemon.core.job_status import JobView
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.features.web.address import Address
from infinity_daemon.features.web.origins import Origins, is_given
from infinity_daemon.system.base import System
from infinity_daemon.tools.function import call_without_blocking

KEPT_THREADS = 32
OTHER_THREADS = 5
"""How many runs and children are looked at for the page that has held an address."""


class OriginReader:
    def __init__(self, system: System) -> None:
        self._system = system
        self._kept = lru_cache(KEPT_THREADS)(lambda thread_id: (Origins(), asyncio.Lock()))

    def forget(self) -> None:
        self._kept.cache_clear()

    async def is_given(self, address: Address, thread_id: str, instructions: Sequence[str]) -> bool:
        """Return whether the user, a job's file or a fetched page has given this address to the thread's session."""
        jobs = [job for id in lineage(thread_id) for job in await (await self._system.thread(id)).jobs()]
        standing_texts = [*instructions, *(text for job in jobs for text in _users_words_in(job))]
        checked_urls = {job.call: url for job in jobs if (url := _checked_url(job))}
        threads: list[Origins] = []
        for id in lineage(thread_id):
            threads.append(await self._caught_up(id, checked_urls, threads))
        if await call_without_blocking(is_given, address, standing_texts, threads):
            return True
        # A child's report, a notification or a job's notes may pass on a link that another thread has found.
        # That thread falls behind later ones and is pruned, so the verdict is kept.
        passed_on = self._system.values("passed-on-links", session_of(thread_id), private=True)
        key = hashlib.sha256(repr(address).encode()).hexdigest()[:32]
        if await passed_on.get(key):
            return True
        others = []
        for id in await self._other_threads_mentioning(address, thread_id):
            with suppress(NotFound, Damaged):  # It may have just been pruned.
                others.append(await self._caught_up(id, checked_urls, threads))
        if not others or not await call_without_blocking(is_given, address, (), threads + others):
            return False
        await passed_on.set(key, b"given")
        return True

    async def _caught_up(self, thread_id: str, checked_urls: dict[str, str], above: list[Origins]) -> Origins:
        origins, lock = self._kept(thread_id)
        async with lock:
            thread = await self._system.thread(thread_id)
            async for entries in thread.history_after(origins.seq):
                await call_without_blocking(origins.take, entries, checked_urls, above)
        return origins

    async def _other_threads_mentioning(self, address: Address, thread_id: str) -> list[str]:
        found: list[str] = []
        words = address.without_credentials.partition("://")[2].removesuffix("/")
        async with aclosing(self._system.threads_mentioning(session_of(thread_id), words)) as ids:
            async for id in ids:
                if id not in lineage(thread_id):
                    found.append(id)
                if len(found) == OTHER_THREADS:
                    break
        return found


def _checked_url(job: JobView) -> str | None:
    return job.trigger.check.url if job.trigger and job.trigger.check else None


def _users_words_in(job: JobView) -> list[str]:
    """Return what of a job the user has written or agreed to. The task of a conversation's job is the model's."""
    words = [_checked_url(job)]
    if job.settings.name is not None:
        words.append(job.settings.task)
        if job.trigger and job.trigger.check:
            words.append(job.trigger.check.command)
    return [text for text in words if text]
