"""What the search index holds of a session, read from its logs: `read_status`, and `read_words` for its root's text."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from infinity_daemon.core.messages import Message
from infinity_daemon.core.status import SessionStatus, ThreadStatus, ThreadSummary, session_status
from infinity_daemon.errors import Damaged
from infinity_daemon.stores.base import LogStore, StateStore, no_thread
from infinity_daemon.stores.checkpoints import load_thread
from infinity_daemon.stores.files.folder import DataFolder
from infinity_daemon.stores.files.search_database import Bookmark, NewWords, words_of
from infinity_daemon.stores.lines import BadLine, NewerLine, decode_line

PASSAGE_BYTES = 2**16
CHECKED_BYTES = 2**20


def version_of(folder: DataFolder, thread_ids: Iterable[str]) -> str:
    """Return a text that differs once any of these threads' logs has been changed or replaced. This blocks."""
    return " ".join([folder.disk.version(folder.log(thread_id)) for thread_id in thread_ids])


async def read_status(
    folder: DataFolder, logs: LogStore, states: StateStore, session_id: str
) -> tuple[SessionStatus, dict[str, str]]:
    """Return a session's status as its logs give it, and the version of each of those. Raises NotFound or Locked."""
    root = None
    summaries = []
    versions = {}
    open_threads = [session_id]
    for thread_id in open_threads:
        versions[thread_id] = await folder.run(thread_id, partial(version_of, folder, [thread_id]))
        try:
            thread, _ = await load_thread(logs, states, thread_id)
        except Damaged as error:
            if root is None:
                return SessionStatus.unreadable(session_id, str(error)), versions
            summaries.append(ThreadSummary(ThreadStatus(id=thread_id, parent=None, status="failed")))
            continue
        if thread.seq:
            root = root or thread
            summaries.append(ThreadSummary.of(thread))
            open_threads += thread.children
        else:  # Its parent has yet to deliver the input that makes it.
            summaries.append(ThreadSummary(ThreadStatus(id=thread_id, parent=None, status="running")))
    if root is None:
        raise no_thread(session_id)
    return session_status(root, summaries), versions


def read_words(file: BinaryIO, size: int, bookmark: Bookmark, title: str) -> NewWords:
    """Return the words of a root's log up to `size`: those after the bookmark, or all if what is before it differs."""
    is_continued = 0 < bookmark.size <= size and _checksum(file, bookmark.size) == bookmark.checksum
    if not is_continued:
        bookmark = Bookmark()
    file.seek(bookmark.size)
    passages = []
    while bookmark.size < size:
        data = file.read(min(PASSAGE_BYTES, size - bookmark.size))
        if not data:
            break  # The log has been replaced meanwhile, and will be read again.
        if not data.endswith(b"\n"):
            data += file.readline()
        bookmark = Bookmark(bookmark.size + len(data), zlib.crc32(data, bookmark.checksum))
        texts = list(_message_texts(data))
        if bookmark.size >= size:  # Any commit may have changed the title.
            texts.append(title)
        if words := words_of(" ".join(texts)):
            passages.append(" ".join(words))
    return NewWords(passages, bookmark, is_from_start=not is_continued)


def _checksum(file: BinaryIO, size: int) -> int:
    checksum = 0
    for done in range(0, size, CHECKED_BYTES):
        checksum = zlib.crc32(file.read(min(CHECKED_BYTES, size - done)), checksum)
    return checksum


def _message_texts(lines: bytes) -> Iterator[str]:
    for line in lines.split(b"\n")[:-1]:
        with suppress(BadLine, NewerLine):  # No search can read such a line either.
            for record in decode_line(line).records:
                if isinstance(record, Message):
                    yield record.text
