"""`Membership`: a node's row and heartbeat, and the upkeep that every node does at each beat."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from infinity_daemon.core.thread import CLOCK_SLACK_SECONDS
from infinity_daemon.errors import Conflict, Unavailable
from infinity_daemon.postgres.database import STORE_LOCK, Database
from infinity_daemon.postgres.stores import Lease
from infinity_daemon.system.clock import Clock
from infinity_daemon.tools.base import new_id

logger = logging.getLogger(__name__)
LONGEST_HEARTBEAT_SECONDS = 5
SWEPT_AT_ONCE = 500

JOIN = f"""
    with joined as (
        insert into nodes select %s, %s, %s, %s where pg_try_advisory_xact_lock_shared({STORE_LOCK})
        on conflict (name) do update
        set (run, slots, takeover_seconds, seen) = (excluded.run, excluded.slots, excluded.takeover_seconds, now())
        returning name
    )
    select take_back(name) from joined"""
RESUME_WORK_OF_A_LOCAL_SYSTEM = """
    select plan(id, true) from (
        select id from threads where busy and job is null and node is null order by id for no key update
    ) unfinished"""
HEARTBEAT = "update nodes set seen = case when run = %s then now() else seen end where name = %s returning run"
REMOVE_SILENT_NODES = """
    delete from nodes where takeover_seconds < least(extract(epoch from now() - seen), %s)
    returning name, takeover_seconds"""
# Only the node that holds a thread can let it go, so each gets an ordinary ticket, at whose end it moves.
WAKE_THREADS_WHOSE_NODE_IS_BACK = """
    select plan(id, true) from (
        select id from threads
        where awaits in (select name from nodes where slots > 0) and awaits is not null
            and coalesce(stage = 'delayed', true)
        order by id for no key update skip locked
    ) awaiting"""
WAKE_THREADS_FROM_THE_FUTURE = """
    select plan(id, true) from (
        select id from threads where wake_at is not null and updated > %s and coalesce(stage = 'delayed', true)
        order by id for no key update
    ) from_future"""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    slots: int
    """How many threads it runs at once."""
    takeover_seconds: float
    """How long it may be silent before others take its threads."""
    run_id: str = field(default_factory=new_id)
    """What tells this process from an earlier or later one of the same name."""

    @property
    def heartbeat_seconds(self) -> float:
        return min(self.takeover_seconds / 5, LONGEST_HEARTBEAT_SECONDS)


class Membership:
    def __init__(self, database: Database, clock: Clock, node: Node, leases: Mapping[str, Lease]) -> None:
        """`leases` are those of the threads that run here, at any time."""
        self._database = database
        self._clock = clock
        self._node = node
        self._leases = leases
        self._last_clock_time = math.inf
        """What the clock showed at the last beat. Before the first, it may have shown anything."""

    async def join(self) -> None:
        """Add this node, and take back at once whatever an earlier run of it left."""
        node = self._node
        if not await self._database.rows(JOIN, node.name, node.run_id, node.slots, node.takeover_seconds):
            raise Conflict(f"A local system is running on {self._database.address}. Stop it first.")
        await self._database.rows(RESUME_WORK_OF_A_LOCAL_SYSTEM)
        await self._recover_from_clock_set_back()
        await self._sweep(grace_seconds=0)

    async def leave(self) -> None:
        """Remove this node, and give its threads new tickets."""
        with suppress(Unavailable):  # Others then take over when its heartbeat is missed.
            await self._database.rows(
                "delete from nodes where name = %s and run = %s", self._node.name, self._node.run_id
            )
            await self._database.rows("select take_back()")

    async def beat_until_succeeded(
        self, on_taken_over: Callable[[], Awaitable[None]], on_beat: Callable[[str | None], None]
    ) -> None:
        """Keep up the heartbeat. Returns once another process has taken this node's name.

        `on_taken_over` is awaited when others have taken this node's threads, before it joins again. `on_beat` is
        given each beat's error, or None.
        """
        node = self._node
        last_beat = time.monotonic()
        in_touch_since = last_beat
        while True:
            await asyncio.sleep(node.heartbeat_seconds)
            try:
                run_ids = await self._database.column(HEARTBEAT, node.run_id, node.name)
                if not run_ids:
                    logger.warning("This node was silent for too long, and others have taken over its threads")
                    await on_taken_over()
                    await self.join()
                elif run_ids != [node.run_id]:
                    return
                now = time.monotonic()
                if now - last_beat > node.takeover_seconds / 2:  # This process or the server has been paused.
                    in_touch_since = now
                last_beat = now
                await self._remove_silent_nodes(seconds_in_touch=now - in_touch_since)
                await self._take_back_threads()
                await self._recover_from_clock_set_back()
                await self._sweep(grace_seconds=node.heartbeat_seconds)
                on_beat(None)
            except (Unavailable, Conflict) as error:
                in_touch_since = time.monotonic()
                on_beat(str(error))

    async def _remove_silent_nodes(self, seconds_in_touch: float) -> None:
        # After an outage all nodes look silent, so only the time for which this one has been in touch counts.
        for name, seconds in await self._database.rows(REMOVE_SILENT_NODES, seconds_in_touch):
            logger.warning("The node %s has been silent for %g s. Its threads go to others", name, seconds)

    async def _take_back_threads(self) -> None:
        """Give new tickets to the threads of nodes that are gone, and to those that only seem to run here.

        A failover to a replica leaves such strays, since it can bring back a claim that has been released.
        """
        statement = "select id, job from threads where node = %s and stage = 'claimed'"
        strays = []
        for thread_id, ticket in await self._database.rows(statement, self._node.name):
            lease = self._leases.get(thread_id)
            if lease is None or lease.ticket != ticket:
                strays.append(ticket)
        await self._database.rows("select take_back(null, %s::bigint[])", strays)

    async def _recover_from_clock_set_back(self) -> None:
        """If the clock has been set back, wake the threads whose deadlines were set while it was ahead."""
        now = self._clock.now()
        if now < self._last_clock_time - CLOCK_SLACK_SECONDS:
            await self._database.rows(WAKE_THREADS_FROM_THE_FUTURE, now + CLOCK_SLACK_SECONDS)
        self._last_clock_time = now

    async def _sweep(self, grace_seconds: float) -> None:
        """Give tickets to threads that can soon go on, and replace those fetched that long ago and never run."""
        await self._database.rows(WAKE_THREADS_WHOSE_NODE_IS_BACK)
        statement = "select sweep(make_interval(secs => %s), %s)"
        next_beat = time.monotonic() + self._node.heartbeat_seconds
        while True:
            (count,) = await self._database.column(statement, grace_seconds, SWEPT_AT_ONCE)
            if count < SWEPT_AT_ONCE or time.monotonic() > next_beat:
                return
