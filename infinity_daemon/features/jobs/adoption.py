"""Puts into the directory the jobs that came some other way than by a tool here: by import, or from format 1."""

from contextlib import suppress

from infinity_daemon.core.job_values import JobSpec
from infinity_daemon.core.status import SessionStatus
from infinity_daemon.core.thread import OpenCall
from infinity_daemon.errors import BadInput, Damaged, NotFound
from infinity_daemon.features.jobs.directory import JobDirectory
from infinity_daemon.system.base import System
from infinity_daemon.tools.jobs import JobTool

SESSIONS_AT_ONCE = 200


async def adopt_all_once(system: System, directory: JobDirectory) -> None:
    """Make jobs of the subscriptions that format 1 stored. Each node does so once, for the sessions that it can."""
    done = system.values("jobs-adopted")
    key = system.node or "local"
    if await done.get(key):
        return
    cursor = None
    while True:
        page = await system.sessions(SESSIONS_AT_ONCE, cursor)
        for session in page.sessions:
            with suppress(NotFound, Damaged):
                await adopt(system, directory, session)
        cursor = page.next
        if cursor is None:
            break
    await done.set(key, b"yes")


async def adopt(system: System, directory: JobDirectory, session: SessionStatus) -> None:
    for status in session.threads:
        if not any(wait.kind == "subscription" for wait in status.waits):
            continue
        offered = [tool for feature in system.features for tool in feature.tools(session.info)]
        tools = {tool.name: tool for tool in offered if isinstance(tool, JobTool)}
        thread = await system.thread(status.id)
        jobs = {job.call: job for job in await thread.jobs()}
        for call in await thread.subscriptions():
            if (job := jobs.get(call.id)) and job.trigger:
                if job.settings.name is None:
                    await directory.register(thread.id, call.id, JobSpec(trigger=job.trigger, settings=job.settings))
            elif call.name in tools:
                with suppress(BadInput):
                    await _make_job(system, directory, tools[call.name], thread.id, call)


async def _make_job(system: System, directory: JobDirectory, tool: JobTool, thread_id: str, call: OpenCall) -> None:
    arguments = call.given_arguments
    if call.state.schedule:  # It was given no zone, perhaps, when the default was another.
        arguments = arguments | {"timezone": call.state.schedule.timezone}
    spec = tool.job_of(arguments | {"inherit": True}, thread_id, call.id)  # Its runs go on seeing the conversation.
    await system.job(thread_id, call.id).configure(spec.settings, spec.trigger)
    # Only now, since a listing would take an entry with neither a job nor a running call for one that has ended.
    await directory.register(thread_id, call.id, spec)
