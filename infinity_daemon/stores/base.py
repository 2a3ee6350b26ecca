"""The two stores. The conversation store alone carries durability; the state store only saves time."""

import hashlib
import zlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import fields
from functools import cache
from typing import NamedTuple, Protocol

from pydantic import TypeAdapter, ValidationError

from infinity_daemon import __version__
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


class Checkpoint(NamedTuple):
    shape: str
    thread: Thread


# A checkpoint of another version is ignored, and the log is folded again.
_SHAPE = f"{__version__}/{len(fields(Thread))}"


@cache
def _checkpoints() -> TypeAdapter[Checkpoint]:
    return TypeAdapter(Checkpoint)


def encode_checkpoint(thread: Thread) -> bytes:
    """It ends with a checksum. It is not synced, so a power cut can leave valid JSON that mixes two versions."""
    start = _checkpoints().dump_json(Checkpoint(_SHAPE, thread))[:-1]
    return b"%b,%d]" % (start, zlib.crc32(start))


def decode_checkpoint(data: bytes) -> Thread | None:
    start, _, end = data.rpartition(b",")
    if end != b"%d]" % zlib.crc32(start):
        return None
    try:
        shape, thread = _checkpoints().validate_json(start + b"]")
    except ValidationError:
        return None
    return thread if shape == _SHAPE else None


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
