"""The two stores. The conversation store alone carries durability; the state store only saves time."""

import hashlib
import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from infinity_daemon.core.records import Commit
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, NotFound


class Due(NamedTuple):
    threads: list[str]
    next: float | None
    """No deadline that is left comes before this time."""


class Listed(NamedTuple):
    id: str
    cursor: str


SessionPart = tuple[str, list[Commit]] | bytes
"""The next commits of a thread, or a file."""


class ConversationStore(Protocol):
    """Each thread's log, an index of the threads that have work or a deadline, and each session's files."""

    async def append(self, thread_id: str, commit: Commit, *, busy: bool) -> None:
        """Return once the commit would survive a power cut. With `busy`, the thread enters the index first.

        Raises Conflict unless the commit follows the last one, and Unavailable if it could not be stored.
        """

    async def read(self, thread_id: str, start: int = 0, end: int | None = None) -> list[Commit]:
        """The commits that hold a record numbered from `start` to `end`. Raises NotFound or Damaged."""

    async def sync(self, thread_id: str) -> None:
        """Make all that `read` gives durable. Its writer may have died between a write and its sync.

        A step calls this before it acts on what it has only read. Raises Conflict if the thread is now another's.
        """

    async def rest(self, thread_id: str, seq: int, wake_at: float | None) -> None:
        """If `seq` is still its last record, the thread is no longer busy, until `wake_at`."""

    async def busy(self) -> list[str]:
        """All threads that have work, and perhaps some that have none."""

    async def take_due(self, now: float, limit: int) -> Due:
        """Make threads whose `wake_at` has come busy again."""

    async def sessions(self, limit: int, cursor: str | None = None) -> list[Listed]:
        """Newest first, after the one with that cursor."""

    async def find(self, prefix: str) -> list[str]:
        """The sessions whose ids start so."""

    async def threads(self, session_id: str) -> list[str]:
        """All that it has, closed ones too, parents first."""

    async def files(self, session_id: str) -> list[str]: ...

    async def add_session(self, session_id: str, parts: AsyncIterator[SessionPart]) -> None:
        """Store all of a session or none of it, with no thread busy. Raises Conflict if its id is taken."""

    async def delete(self, thread_id: str) -> None:
        """Remove a child's log or, given a root, the whole session with its files."""

    async def put_file(self, session_id: str, data: bytes) -> str:
        """Store bytes durably, and return a name made from them."""

    async def get_file(self, session_id: str, name: str) -> bytes:
        """Raises NotFound."""

    async def keep(self, name: str, value: str) -> str:
        """Store the value unless that name has one, and return the one that it has now."""

    def claim(self) -> AbstractAsyncContextManager[None]:
        """Be the one local system that resumes this store's work. Raises Conflict if there is another."""


class SearchableStore(ConversationStore, Protocol):
    async def mentioning(self, session_ids: list[str], text: str) -> set[str]:
        """Quickly rule out most of the sessions whose root's log lacks that text, in any case."""


class StateStore(Protocol):
    """Checkpoints: a thread's processed ids, metadata, open calls and subscriptions, as of some commit."""

    async def load(self, thread_id: str) -> Thread | None:
        """Any checkpoint that was saved for it, or None."""

    async def save(self, thread: Thread) -> None:
        """Copy the thread as it is now, before awaiting anything. The copy need not be durable."""

    async def delete(self, thread_id: str) -> None:
        """Remove the checkpoints of this thread and of all below it."""


def time_key(at: float, thread_id: str) -> str:
    """Return a name that sorts by time, to the millisecond, and then by id."""
    milliseconds = min(max(math.floor(at * 1000), 0), 10**14 - 1)
    return f"{milliseconds:014d}_{thread_id}"


def file_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def id_taken(session_id: str) -> Conflict:
    return Conflict(f"There is a session {session_id} already. Remove it first, with `infinity rm`.")


def no_thread(thread_id: str) -> NotFound:
    return NotFound(f"There is no thread {thread_id[:100]}.")


def no_file(name: str) -> NotFound:
    return NotFound(f"This session has no file {name[:100]}.")


def overtaken(thread_id: str) -> Conflict:
    return Conflict(f"Thread {thread_id} was changed by another step. Deliver its inputs one batch at a time.")
