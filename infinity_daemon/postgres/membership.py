"""A node's heartbeat, by which the others know when to take over its threads."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from infinity_daemon.core.thread import CLOCK_SLACK_SECONDS
from infinity_daemon.errors import Conflict, Unavailable
from infinity_daemon.postgres.database import STORE_LOCK, Database
from infinity_daemon.postgres.stores import Lease
from infinity_daemon.system.clock import Clock
from infinity_daemon.tools.base import new_id

log = logging.getLogger(__name__)
LONGEST_BEAT_SECONDS = 5
SWEPT_AT_ONCE = 500


class Membership:
    def __init__(self, database: Database, clock: Clock, node: str, slots: int, takeover_seconds: float) -> None:
        self._database, self.node, self.run, self._takeover_seconds = database, node, new_id(), takeover_seconds
        self.slots = slots
        self._clock = clock
        self._latest_time = math.inf
        """What the clock showed at the last beat. Before the first, it may have shown anything."""
        self.beat_seconds = min(takeover_seconds / 5, LONGEST_BEAT_SECONDS)

    async def join(self) -> None:
        """Take back, at once, whatever an earlier run of this node left."""
        statement = f"""
            with joined as (
                insert into nodes select %s, %s, %s, %s where pg_try_advisory_xact_lock_shared({STORE_LOCK})
                on conflict (name) do update set (run, slots, takeover_seconds, seen) =
                (excluded.run, excluded.slots, excluded.takeover_seconds, now()) returning name
            ) select take_back(name) from joined"""
        if not await self._database.rows(statement, self.node, self.run, self.slots, self._takeover_seconds):
            raise Conflict(f"A local system is running on {self._database.address}. Stop it first.")
        left = "select id from threads where busy and job is null and node is null order by id for no key update"
        await self._database.rows(f"select plan(id, true) from ({left}) by_a_local_system")
        await self._recover_from_clock()
        await self._sweep(grace_seconds=0)

    async def leave(self) -> None:
        with suppress(Unavailable):  # Others then take over when its heartbeat is missed.
            await self._database.rows("delete from nodes where name = %s and run = %s", self.node, self.run)
            await self._database.rows("select take_back()")

    async def beat(
        self,
        leases: Mapping[str, Lease],
        on_given_up: Callable[[], Awaitable[None]],
        on_beat: Callable[[str | None], None],
    ) -> None:
        """Returns once another process has taken this node's name. `on_beat` is given the trouble, if there is any."""
        steady_since = last = time.monotonic()
        while True:
            await asyncio.sleep(self.beat_seconds)
            try:
                statement = "update nodes set seen = case when run = %s then now() else seen end where name = %s"
                runs = await self._database.column(f"{statement} returning run", self.run, self.node)
                if runs and runs != [self.run]:
                    return
                if not runs:
                    log.warning("This node was silent for too long, and others have taken over its threads")
                    await on_given_up()
                    await self.join()
                # After an outage all nodes look gone, so only one that has been in touch for long enough judges them.
                if (now := time.monotonic()) - last > self._takeover_seconds / 2:
                    steady_since = now
                await self._give_up_others((last := now) - steady_since)
                await self._take_back(leases)
                await self._recover_from_clock()
                await self._sweep(self.beat_seconds)
                on_beat(None)
            except (Unavailable, Conflict) as error:
                steady_since = time.monotonic()
                on_beat(str(error))

    async def _take_back(self, leases: Mapping[str, Lease]) -> None:
        """Also the jobs that are in this node's name and do not run here, as after a failover to a replica."""
        statement = "select id, job from threads where node = %s and stage = 'claimed'"
        claimed = await self._database.rows(statement, self.node)
        stray = [job for id, job in claimed if id not in leases or leases[id].job != job]
        await self._database.rows("select take_back(null, %s::bigint[])", stray)

    async def _give_up_others(self, steady_seconds: float) -> None:
        statement = "delete from nodes where takeover_seconds < least(extract(epoch from now() - seen), %s)"
        for name, seconds in await self._database.rows(f"{statement} returning name, takeover_seconds", steady_seconds):
            log.warning("The node %s has been silent for %g s. Its threads go to others", name, seconds)

    async def _recover_from_clock(self) -> None:
        """If the clock has been set back, wake the threads whose deadlines were set while it was ahead."""
        now = self._clock.now()
        if now < self._latest_time - CLOCK_SLACK_SECONDS:
            from_future = """
                select id from threads where wake_at is not null and updated > %s and coalesce(stage = 'delayed', true)
                order by id for no key update"""
            await self._database.rows(f"select plan(id, true) from ({from_future}) found", now + CLOCK_SLACK_SECONDS)
        self._latest_time = now

    async def _sweep(self, grace_seconds: float) -> None:
        statement, until = "select sweep(make_interval(secs => %s), %s)", time.monotonic() + self.beat_seconds
        while await self._database.column(statement, grace_seconds, SWEPT_AT_ONCE) == [SWEPT_AT_ONCE]:
            if time.monotonic() > until:
                return
