"""`NewsRoutes`: what has happened since some time, in the sessions that were active last."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from infinity_daemon.core.messages import Assistant
from infinity_daemon.core.status import SessionStatus
from infinity_daemon.core.values import clip
from infinity_daemon.daemon.api import schemas
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.net.routes import route
from infinity_daemon.system.base import System

RUNS_OF_A_JOB = 20
JOBS_OF_A_SESSION = 20
LONGEST_REPLY = 600


class NewsRoutes:
    def __init__(self, system: System, warnings: Callable[[], list[str]]) -> None:
        self._system = system
        self._warnings = warnings

    @route("GET /v1/recent")
    async def list_recent(self, query: schemas.RecentQuery) -> schemas.Inbox:
        warnings = self._warnings()
        recent = await self._system.recent_sessions(query.limit)
        return schemas.Inbox(sessions=[schemas.Session.of(status, warnings) for status in recent])

    @route("GET /v1/news")
    async def get_news(self, query: schemas.NewsQuery) -> schemas.News:
        now = self._system.clock.now()
        recent = await self._system.recent_sessions(query.limit + 1)
        active = [status for status in recent if status.updated > query.since]
        stories = await asyncio.gather(*(self._story(status, query.since) for status in active[: query.limit]))
        return schemas.News(
            now=now,
            stories=[story for story in stories if story.reply or story.jobs],
            has_more=len(active) > query.limit,
        )

    async def _story(self, status: SessionStatus, since: float) -> schemas.Story:
        reply = ""
        jobs = []
        with suppress(NotFound, Damaged):
            root = await self._system.thread(status.id)
            for entry in await root.history(5):
                if isinstance(entry.message, Assistant) and entry.at > since and entry.text.strip():
                    reply = clip(entry.text, LONGEST_REPLY)
            for job in (await root.jobs())[:JOBS_OF_A_SESSION]:
                page = await self._system.job(job.thread_id, job.call).runs(RUNS_OF_A_JOB, None)
                runs = [run for run in page.runs if run.ended is None or run.ended > since]
                if runs:
                    has_more = page.next is not None and len(runs) == len(page.runs)
                    jobs.append(schemas.JobNews(id=job.id, runs=runs, has_more=has_more))
        return schemas.Story(session=schemas.Session.of(status, self._warnings()), reply=reply, jobs=jobs)
