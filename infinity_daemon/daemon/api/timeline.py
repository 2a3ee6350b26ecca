"""`timeline`: when a session's threads worked, slept and woke, and what each reply used. It is read from their logs."""

from collections import deque
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from infinity_daemon.core.ids import tree_order
from infinity_daemon.core.records import Charged
from infinity_daemon.core.status import Status, thread_status
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage
from infinity_daemon.daemon.api import schemas
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.system.base import System

MAX_CHILDREN = 50
MAX_PERIODS = 500
MAX_REPLIES = 500
ReplyUsage = tuple[float, Usage]


async def timeline(system: System, session_id: str) -> schemas.Timeline:
    root, *children = await system.thread_ids(session_id)
    children.sort(key=tree_order)
    lanes = []
    usage: list[ReplyUsage] = []
    for thread_id in (root, *children[-MAX_CHILDREN:]):
        periods, replies = await _read_lane(system, thread_id)
        lanes.append(schemas.Lane(thread=thread_id, periods=periods))
        usage += replies
    usage.sort(key=lambda reply: reply[0])
    return schemas.Timeline(now=system.clock.now(), lanes=lanes, usage=usage[-MAX_REPLIES:])


async def _read_lane(system: System, thread_id: str) -> tuple[list[schemas.Period], list[ReplyUsage]]:
    thread = Thread(thread_id)
    periods: deque[schemas.Period] = deque(maxlen=MAX_PERIODS)
    replies: deque[ReplyUsage] = deque(maxlen=MAX_REPLIES)
    with suppress(NotFound, Damaged):
        async for commit in (await system.thread(thread_id)).commits():
            thread.replay(commit)
            status = _status(thread)
            if not periods or periods[-1].status != status:
                periods.append(schemas.Period(start=commit.at, status=status))
            replies += [(commit.at, record.usage) for record in commit.records if isinstance(record, Charged)]
    return list(periods), list(replies)


def _status(thread: Thread) -> Status:
    """Return a thread's status for the chart, in which waiting for a call counts as work."""
    # One child or timer says as much as all, and is quicker to list.
    if len(thread.children) + len(thread.timers) > 2:
        children = dict(islice(thread.children.items(), 1))
        timers = dict(islice(thread.timers.items(), 1))
        thread = replace(thread, children=children, timers=timers)
    found = thread_status(thread)
    if found.status == "waiting" and any(wait.kind == "call" for wait in found.waits):
        return "running"
    return found.status
