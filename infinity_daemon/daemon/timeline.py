"""When a session's threads worked, slept and woke, and what each reply used. It is all read from their logs."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from infinity_daemon.core.records import Charged, Commit
from infinity_daemon.core.status import Status, thread_status
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage
from infinity_daemon.daemon import shapes
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.system.base import System
from infinity_daemon.system.paging import pages
from infinity_daemon.system.threads import Threads

MAX_CHILDREN = 50
MAX_PERIODS = MAX_REPLIES = 500


async def timeline(system: System, session_id: str) -> shapes.Timeline:
    root, *children = await system.parts.conversations.threads(session_id)
    children.sort(key=lambda id: [int(number) for number in id.split(".")[1:]])
    lanes, usage = [], list[tuple[float, Usage]]()
    for id in (root, *children[-MAX_CHILDREN:]):
        thread, periods = Thread(id), deque[shapes.Period](maxlen=MAX_PERIODS)
        replies = deque[tuple[float, Usage]](maxlen=MAX_REPLIES)
        with suppress(NotFound, Damaged):
            async for commit in _commits(system.engine.threads, id):
                thread.replay(commit)
                status = _status(thread)
                if not periods or periods[-1].status != status:
                    periods.append(shapes.Period(start=commit.at, status=status))
                replies += [(commit.at, r.usage) for r in commit.records if isinstance(r, Charged)]
        lanes.append(shapes.Lane(thread=id, periods=list(periods)))
        usage += replies
    usage.sort(key=lambda reply: reply[0])
    return shapes.Timeline(now=system.parts.clock.now(), lanes=lanes, usage=usage[-MAX_REPLIES:])


def _status(thread: Thread) -> Status:
    """Waiting for a call counts as work. One child or timer says as much as all, and is quicker to list."""
    if len(thread.children) + len(thread.timers) > 2:
        children, timers = dict(islice(thread.children.items(), 1)), dict(islice(thread.timers.items(), 1))
        thread = replace(thread, children=children, timers=timers)
    found = thread_status(thread)
    working = found.status == "waiting" and any(wait.kind == "call" for wait in found.waits)
    return "running" if working else found.status


async def _commits(threads: Threads, thread_id: str) -> AsyncIterator[Commit]:
    thread = await threads.state(thread_id)
    async for page in pages(threads.conversations, thread_id, thread.base + 1, thread.seq):
        for commit in page:
            yield commit
