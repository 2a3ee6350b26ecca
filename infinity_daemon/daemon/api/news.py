"""`NewsRoutes`: what has happened since some time, in the sessions that were active last."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from infinity_daemon.core.messages import Assistant, Event
from infinity_daemon.core.status import SessionStatus
from infinity_daemon.core.values import clip
from infinity_daemon.daemon.api import schemas
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.net.routes import route
from infinity_daemon.system.base import System

RUNS_OF_A_JOB = 20
JOBS_OF_A_SESSION = 20
LONGEST_REPLY = 600
MESSAGES = 5
MESSAGES_WITH_JOBS = 200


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
            stories=[story for story in stories if story.reply or story.notices or story.jobs],
            has_more=len(active) > query.limit,
        )

    async def _story(self, status: SessionStatus, since: float) -> schemas.Story:
        reply = ""
        notices: list[schemas.Message] = []
        jobs = []
        with suppress(NotFound, Damaged):
            root = await self._system.thread(status.id)
            own_jobs = await root.jobs()
            # What runs have told is taken from the conversation, where no number of quiet runs can bury it.
            for entry in await root.history(MESSAGES_WITH_JOBS if own_jobs else MESSAGES):
                match entry.message:
                    case Assistant(interrupted=False, text=text) if entry.at > since and text.strip():
                        reply = clip(text, LONGEST_REPLY)
                    case Event(source="notice") if entry.at > since:
                        notices.append(schemas.Message.of(entry))
            for job in own_jobs[:JOBS_OF_A_SESSION]:
                page = await self._system.job(job.thread_id, job.call).runs(RUNS_OF_A_JOB, None)
                runs = [run for run in page.runs if run.ended is None or run.ended > since]
                if runs:
                    has_more = page.next is not None and len(runs) == len(page.runs)
                    jobs.append(schemas.JobNews(id=job.id, runs=runs, has_more=has_more))
        session = schemas.Session.of(status, self._warnings())
        return schemas.Story(session=session, reply=reply, notices=notices[::-1], jobs=jobs)
