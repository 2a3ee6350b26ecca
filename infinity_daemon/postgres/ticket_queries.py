"""`TicketQueries`: what a node asks of the database while it holds a thread's ticket."""

from collections.abc import Iterable
from typing import NamedTuple

from infinity_daemon.postgres.batching import BatchedQuery
from infinity_daemon.postgres.database import Database
from infinity_daemon.postgres.membership import Node
from infinity_daemon.postgres.threads import LogEnd
from infinity_daemon.system.clock import Clock

# This reads at most 500 inputs, and 4 MB before the last. A thread remembers the ids of far more than that, so it
# knows every one of them if they are handed to it again.
PEEK = """(
    select json_build_array(
        seq,
        updated,
        (select machine from threads root where root.id = t.session),
        waiting,
        array(
            select json_build_array(number, message) from (
                select *, sum(octet_length(message)) over (order by number) - octet_length(message) as bytes_before
                from (select * from inbox where thread = _id order by number limit 500) oldest
            ) sized
            where bytes_before < 4000000 order by number
        )
    )
    from threads t where id = _id and job = _job
)"""


class InboxPage(NamedTuple):
    """The oldest inputs of a thread, with what its row said at the same moment."""

    inputs: dict[int, str]
    """Each input's JSON, by its number in the inbox."""
    has_more: bool
    log_end: LogEnd
    pinned_node: str | None
    """The one node that may run the session, if there is such a one."""


class TicketQueries:
    """Each method may raise Unavailable, and may then be called again."""

    def __init__(self, database: Database, node: Node, clock: Clock) -> None:
        self._node = node
        self._clock = clock
        self._claim = BatchedQuery.of_function(database, "claim", _job="bigint", _node="text", _run="text")
        self._peek = BatchedQuery(database, PEEK, _job="bigint")
        self._acknowledge = BatchedQuery.of_function(database, "acknowledge", _done="bigint[]")
        self._release = BatchedQuery.of_function(
            database,
            "release",
            _job="bigint",
            _done="bigint[]",
            _hosted="boolean",
            _unfinished="boolean",
            _trouble="text",
            _wake_at="float8",
            _seconds_left="float8",
            _awaits="text",
        )

    async def claim(self, thread_id: str, ticket: int) -> bool:
        """Mark the thread as running here. Returns False if the ticket, or this node's membership, no longer holds."""
        return bool(await self._claim(thread_id, _job=ticket, _node=self._node.name, _run=self._node.run_id))

    async def peek(self, thread_id: str, ticket: int) -> InboxPage | None:
        """Return the start of the inbox, or None if the thread has been deleted or has another ticket."""
        found = await self._peek(thread_id, _job=ticket)
        if found is None:
            return None
        seq, updated, pinned_node, waiting, inputs = found
        return InboxPage(dict(inputs), waiting > len(inputs), LogEnd(seq, updated), pinned_node)

    async def acknowledge(self, thread_id: str, numbers: Iterable[int]) -> None:
        """Remove these inputs from the inbox."""
        await self._acknowledge(thread_id, _done=list(numbers))

    async def release(
        self,
        thread_id: str,
        ticket: int,
        *,
        acknowledged: Iterable[int] = (),
        stays_here: bool,
        is_unfinished: bool,
        wake_at: float | None = None,
        error: str | None = None,
        awaits: str | None = None,
    ) -> str | None:
        """End a ticket, unless it has been replaced. If the thread has work or inputs left, it gets a new one.

        With `stays_here`, its next ticket is for this node alone. With an `error`, it gets none until `wake_at` is near
        or another input comes. If the node that it `awaits` is running, it goes there at once, and otherwise when that
        is back. Returns the node that has the thread now, if any has.
        """
        node: str | None = await self._release(
            thread_id,
            _job=ticket,
            _done=list(acknowledged),
            _hosted=stays_here,
            _unfinished=is_unfinished,
            _trouble=error,
            _wake_at=wake_at,
            _seconds_left=None if wake_at is None else wake_at - self._clock.now(),
            _awaits=awaits,
        )
        return node
