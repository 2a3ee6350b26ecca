"""Checkpoints: a thread's state as of some commit, so that loading it need not fold its whole log."""

import zlib
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from infinity_daemon.core.records import Commit
from infinity_daemon.core.thread import CHECKPOINT_VERSION, Thread
from infinity_daemon.errors import NotFound
from infinity_daemon.stores.base import LogStore, StateStore

_START = b"[%d," % CHECKPOINT_VERSION


@cache
def _adapter() -> TypeAdapter[Thread]:
    return TypeAdapter(Thread)


def encode_checkpoint(thread: Thread) -> bytes:
    """Return `[version, thread, checksum]` as JSON.

    A checkpoint is not synced, so without the checksum a power cut could leave valid JSON that mixes two of them.
    """
    checked = _START + _adapter().dump_json(thread)
    return b"%b,%d]" % (checked, zlib.crc32(checked))


def decode_checkpoint(data: bytes) -> Thread | None:
    """Return the thread, or None if the checkpoint is damaged or of another version."""
    checked, _, end = data.rpartition(b",")
    if not checked.startswith(_START) or end != b"%d]" % zlib.crc32(checked):
        return None
    try:
        return _adapter().validate_json(checked.removeprefix(_START))
    except ValidationError:
        return None


class LoadedThread(NamedTuple):
    thread: Thread
    checkpoint_seq: int
    """The number of the record up to which a checkpoint was used, or 0."""


async def load_thread(conversations: LogStore, states: StateStore, thread_id: str) -> LoadedThread:
    """Return a thread's state, from its checkpoint and the commits after it. One that has no log has no records."""
    thread = await states.load(thread_id) or Thread(thread_id)
    try:
        commits = await conversations.read(thread_id, thread.seq)
        if thread.seq and commits and is_last_commit(thread, commits[0]):
            del commits[0]
        elif thread.seq:  # The checkpoint is not of this log, which may have been restored or repaired.
            thread = Thread(thread_id)
            commits = await conversations.read(thread_id)
    except NotFound:
        return LoadedThread(Thread(thread_id), 0)
    checkpoint_seq = thread.seq
    for commit in commits:
        thread.replay(commit)
    return LoadedThread(thread, checkpoint_seq)


def is_last_commit(thread: Thread, commit: Commit) -> bool:
    """Return whether this is the latest commit that the thread has applied."""
    return commit.last == thread.seq and commit.at == thread.updated
