"""What a store has to do, as a few small protocols. tests/stores/test_contract.py holds them.

A step needs only a `LogStore` and a `BlobStore`. A system that runs by itself needs a whole `ConversationStore`.
"""

import hashlib
import math
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from infinity_daemon.core.records import Commit
from infinity_daemon.core.status import Status
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, NotFound


class LogStore(Protocol):
    """Each thread's commits. This alone carries a thread's durability."""

    async def append(self, thread_id: str, commit: Commit, *, busy: bool) -> None:
        """Return once the commit would survive a power cut.

        Raises Conflict unless the commit follows the last one, and Unavailable if it could not be stored.
        With `busy`, a store that is also a `WorkIndex` marks the thread busy, no later than it stores the commit.
        """

    async def read(self, thread_id: str, start: int = 0, end: int | None = None) -> list[Commit]:
        """Return the commits that hold a record numbered from `start` to `end`. Raises NotFound or Damaged."""

    async def sync(self, thread_id: str) -> None:
        """Make all that `read` gives durable, since its writer may have died between a write and its sync.

        A step calls this before it acts on what it has only read. Raises Conflict if the thread is now another's.
        """


class BlobStore(Protocol):
    """Each session's files: what is too large for a log, named by its content."""

    async def put_file(self, session_id: str, data: bytes) -> str:
        """Store bytes durably, and return their `file_name`."""

    async def get_file(self, session_id: str, name: str) -> bytes:
        """Return a file's bytes. Raises NotFound."""

    async def files(self, session_id: str) -> list[str]:
        """Return the names of a session's files, sorted."""


class StepStore(LogStore, BlobStore, Protocol):
    """All that step mode needs."""


class Due(NamedTuple):
    threads: list[str]
    next: float | None
    """A time that no deadline which is left comes before."""


@runtime_checkable
class WorkIndex(Protocol):
    """Which threads have work or a deadline, so that a start need not read every log."""

    async def mark_idle(self, thread_id: str, seq: int, wake_at: float | None) -> None:
        """Have the thread be busy no longer, until `wake_at`. Do nothing unless `seq` is still its last record."""

    async def busy(self) -> list[str]:
        """Return all threads that have work, and perhaps some that have none."""

    async def take_due(self, now: float, limit: int) -> Due:
        """Mark the threads whose `wake_at` has come busy again, and return them."""

    def claim(self) -> AbstractAsyncContextManager[None]:
        """Be the one local system that resumes this store's work. Raises Conflict if there is another."""


class Listed(NamedTuple):
    id: str
    cursor: str


class StoredValue(NamedTuple):
    key: str
    value: bytes


SessionPart = tuple[str, list[Commit]] | bytes | StoredValue
"""The next commits of a thread, a file, or one of the session's values."""


class Catalog(Protocol):
    """The sessions as wholes."""

    async def sessions(self, limit: int, cursor: str | None = None) -> list[Listed]:
        """Return sessions, newest first, after the one with that cursor."""

    async def find(self, prefix: str) -> list[str]:
        """Return the ids of the sessions whose ids start so."""

    async def mentioning(self, thread_ids: list[str], text: str) -> set[str]:
        """Quickly rule out threads whose logs lack a word of that text, in any case. To return them all is correct."""

    async def threads(self, session_id: str) -> list[str]:
        """Return all of a session's threads, closed ones too, parents first."""

    async def add_session(self, session_id: str, parts: AsyncIterator[SessionPart]) -> None:
        """Store all of a session or none of it, with no thread busy. Raises Conflict if its id is taken."""

    async def delete(self, thread_id: str) -> None:
        """Remove a child's log or, given a root, the whole session with its files and values."""


@dataclass(frozen=True, slots=True)
class SessionFilter:
    status: Collection[Status] = ()
    folder: str | None = None
    """A real path that the session's folder is, or is below."""
    text: str | None = None
    """Words that are all in the title or in messages of the root, in any case."""
    needs_user: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.status or self.folder or self.text or self.needs_user)


@runtime_checkable
class SearchIndex(Protocol):
    """What a `Catalog` may have besides, so that a filtered listing need not read every session."""

    async def candidates(
        self, wanted: SessionFilter, any_status: Collection[str], limit: int, cursor: str | None
    ) -> list[Listed]:
        """Return a page as `sessions` does, less sessions whose logs cannot pass the filter.

        Those in `any_status` count as having a wanted status. Raises Unavailable if it might leave out any other.
        """


@runtime_checkable
class ActivityIndex(Protocol):
    """What a `Catalog` may have besides. Without it, the newest sessions stand in for those that were active last."""

    async def last_active(self, limit: int) -> list[str]:
        """Return the ids of the sessions with the latest commits, latest first. Raises Unavailable."""


@runtime_checkable
class KeyValueStore(Protocol):
    """Small values beside the logs. Those of a session go with it, and a `session_id` of None is the system's own.

    A value of None stands for one that is not there. Writing to a session that does not exist raises NotFound.
    """

    async def get_value(self, session_id: str | None, key: str) -> bytes | None: ...

    async def set_value(self, session_id: str | None, key: str, value: bytes | None, *, durable: bool = True) -> None:
        """Store or remove a value. Unless it is `durable`, a power cut may lose or garble it."""

    async def swap_value(self, session_id: str | None, key: str, expected: bytes | None, value: bytes) -> bool:
        """Store a value durably if the key still has the expected one, and return whether it had."""

    async def list_values(
        self, session_id: str | None, prefix: str, after: str = "", limit: int | None = None
    ) -> list[StoredValue]:
        """Return the values whose keys start with `prefix` and come after `after`, in the order of their keys."""


class ConversationStore(StepStore, WorkIndex, Catalog, KeyValueStore, Protocol):
    """All that a system which runs by itself needs."""


class MovableStore(StepStore, KeyValueStore, Protocol):
    """All that an export and an import need. Its own two methods are those of a `Catalog`."""

    async def threads(self, session_id: str) -> list[str]: ...

    async def add_session(self, session_id: str, parts: AsyncIterator[SessionPart]) -> None: ...


class StateStore(Protocol):
    """Checkpoints, which only save time. `encode_checkpoint` and `decode_checkpoint` turn one into bytes and back."""

    async def load(self, thread_id: str) -> Thread | None:
        """Return any checkpoint that was saved for the thread, or None."""

    async def save(self, thread: Thread) -> None:
        """Copy the thread as it is now, before awaiting anything. The copy need not be durable."""

    async def delete(self, thread_id: str) -> None:
        """Remove a child's checkpoint or, given a root, those of the whole session."""


# What all stores have in common


def time_key(at: float, thread_id: str) -> str:
    """Return a name that sorts by time, to the millisecond, and then by id."""
    milliseconds = min(max(math.floor(at * 1000), 0), 10**14 - 1)
    return f"{milliseconds:014d}_{thread_id}"


def file_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def id_taken(session_id: str) -> Conflict:
    return Conflict(f"There is a session {session_id} already. Delete it first.")


def no_thread(thread_id: str) -> NotFound:
    return NotFound(f"There is no thread {thread_id[:100]}.")


def no_file(name: str) -> NotFound:
    return NotFound(f"This session has no file {name[:100]}.")


def overtaken(thread_id: str) -> Conflict:
    return Conflict(f"Thread {thread_id} was changed by another step. Deliver its inputs one batch at a time.")
