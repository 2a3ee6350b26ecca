"""`timeline`: when a session's threads worked, slept and woke, and what each reply used. It is read from their logs."""

from collections import deque
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from infinity_daemon.core.records import Charged
from infinity_daemon.core.status import Status, thread_status
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage
from infinity_daemon.daemon.api import schemas
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.system.base import System
from infinity_daemon.system.handle import ThreadHandle

MAX_CHILDREN = 50
MAX_PERIODS = 500
MAX_REPLIES = 500
RECORDS_OF_A_LANE = 1_500
ReplyUsage = tuple[float, Usage]


async def timeline(system: System, session_id: str) -> schemas.Timeline:
    root = await system.thread(session_id)
    children = await _latest_below(system, root, MAX_CHILDREN)
    lanes = []
    usage: list[ReplyUsage] = []
    for thread in (root, *reversed(children)):
        lane, replies = await _read_lane(thread)
        lanes.append(lane)
        usage += replies
    usage.sort(key=lambda reply: reply[0])
    return schemas.Timeline(now=system.clock.now(), lanes=lanes, usage=usage[-MAX_REPLIES:])


async def _latest_below(system: System, parent: ThreadHandle, limit: int) -> list[ThreadHandle]:
    """Return the last threads below this one, last first. They are found by number, since there may be very many."""
    found: list[ThreadHandle] = []
    spawned = await parent.children_spawned()
    for number in range(spawned, max(spawned - limit, 0), -1):
        if len(found) < limit:
            with suppress(NotFound, Damaged):  # It has been pruned, or has yet to begin.
                child = await system.thread(f"{parent.id}.{number}")
                found += [*await _latest_below(system, child, limit - len(found) - 1), child]
    return found


async def _read_lane(handle: ThreadHandle) -> tuple[schemas.Lane, list[ReplyUsage]]:
    thread = Thread(handle.id)
    periods: deque[schemas.Period] = deque(maxlen=MAX_PERIODS)
    replies: list[ReplyUsage] = []
    with suppress(NotFound, Damaged):
        async for commit in handle.commits(RECORDS_OF_A_LANE):
            if not thread.seq and not commit.is_first:
                # Of all that came before, only the subscriptions last long enough to matter.
                thread.calls = {call.id: call for call in await handle.subscriptions() if call.opened_at < commit.at}
            thread.replay(commit)
            status = _status(thread)
            if not periods or periods[-1].status != status:
                periods.append(schemas.Period(start=commit.at, status=status))
            replies += [(commit.at, record.usage) for record in commit.records if isinstance(record, Charged)]
    error = thread.hold.error if thread.hold else None
    return schemas.Lane(thread=handle.id, periods=list(periods), error=error), replies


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
