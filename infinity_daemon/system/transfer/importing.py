"""`Import`: reads an export into a store, whole or not at all."""

import base64
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, NamedTuple

from infinity_daemon.core.ids import is_thread_id, parent_of, session_of
from infinity_daemon.core.importing import arrival, without_trust
from infinity_daemon.core.records import FORMAT, Commit
from infinity_daemon.core.session_info import LOCAL_KEYS, SessionInfo
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clean, explain, parse_json
from infinity_daemon.errors import BadInput
from infinity_daemon.stores.base import MovableStore, SessionPart, StoredValue
from infinity_daemon.stores.lines import NewerLine, decode_line
from infinity_daemon.stores.values import is_exported_key
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.transfer.export import EXPORT_MARK

BATCH_COMMITS = 200
NEWER_EXPORT = f"That export has a format that this version cannot read: it reads up to {FORMAT}. Upgrade infinity."


class Imported(NamedTuple):
    id: str
    header: dict[str, Any]
    """The export's first line. It is someone else's word, like all the rest."""


class Import:
    def __init__(
        self, lines: AsyncIterator[bytes], metadata: Callable[[SessionInfo], Mapping[str, Any]], clock: Clock
    ) -> None:
        """`metadata` returns what to change in the root's, and may raise BadInput."""
        self._lines = lines
        self._metadata = metadata
        self._clock = clock
        self._line = b""
        self._line_number = 0
        self._threads: dict[str, Thread] = {}
        """The root, and an empty stand-in for each child that has been read."""
        self.header: dict[str, Any] = {}

    async def run(self, store: MovableStore) -> Thread:
        """Store the session, and return its root."""
        session_id = await self._read_header()
        try:
            await store.add_session(session_id, self._parts(session_id))
        except NewerLine:
            raise BadInput(NEWER_EXPORT) from None
        except ValueError as error:
            raise self._damaged(explain(error)) from None
        except (LookupError, TypeError):
            raise self._damaged("it is out of place") from None
        return self._threads[session_id]

    def _damaged(self, problem: str) -> BadInput:
        return BadInput(f"The export is damaged at line {self._line_number}: {problem}. Nothing was imported.")

    async def _next_line(self) -> bytes:
        async for line in self._lines:
            self._line_number += 1
            if line.strip():
                self._line = line
                return line
        raise BadInput("The export is empty or cut short. Nothing was imported.")

    async def _read_header(self) -> str:
        try:
            header = parse_json(await self._next_line())
        except ValueError:
            header = None
        if not isinstance(header, dict) or header.get("export") != EXPORT_MARK:
            raise BadInput("That is not a session's export. A transcript, such as one in Markdown, cannot be imported.")
        if header.get("format") not in range(1, FORMAT + 1):
            raise BadInput(NEWER_EXPORT)
        session_id = str(header.get("id"))
        if not is_thread_id(session_id) or parent_of(session_id):
            raise BadInput("That export's id is not a session's.")
        self.header = header
        return session_id

    async def _parts(self, session_id: str) -> AsyncIterator[SessionPart]:
        await self._next_line()
        while "end" not in (mark := parse_json(self._line)):
            if "thread" in mark:
                async for commits in self._commits_of(self._new_thread(mark["thread"], session_id)):
                    yield mark["thread"], commits
                continue  # The line after its last commit has been read.
            if "file" in mark:
                yield base64.b64decode(mark["file"], validate=True)
            elif is_exported_key(str(mark["key"])):
                yield StoredValue(mark["key"], base64.b64decode(mark["value"], validate=True))
            else:
                raise ValueError("that is not the key of a value")
            await self._next_line()
        if session_id not in self._threads:
            raise ValueError("it has no root thread")

    def _new_thread(self, thread_id: str, session_id: str) -> Thread:
        if not is_thread_id(thread_id) or session_of(thread_id) != session_id or thread_id in self._threads:
            raise ValueError("that is not a new thread of this session")
        thread = Thread(thread_id)
        self._threads[thread_id] = Thread(thread_id) if parent_of(thread_id) else thread
        return thread

    async def _commits_of(self, thread: Thread) -> AsyncIterator[list[Commit]]:
        """Yield a thread's commits in batches. The last batch has the commit that pauses it."""
        batch: list[Commit] = []
        while (await self._next_line()).startswith(b'{"seq"'):
            commit = without_trust(decode_line(self._line), LOCAL_KEYS)
            if not _follows(commit, thread):
                raise ValueError("it does not follow the line before")
            thread.replay(commit)
            batch.append(commit)
            if len(batch) == BATCH_COMMITS:
                yield batch
                batch = []
        if not thread.seq:
            raise ValueError("a thread has no commits")
        changes = {}
        if parent_of(thread.id) is None:
            changes = clean(dict(self._metadata(SessionInfo.of(thread.id, thread.metadata, thread.opening))))
        if last := arrival(thread, changes, self._clock.now()):
            batch.append(last)
        yield batch


def _follows(commit: Commit, thread: Thread) -> bool:
    if thread.seq:
        return not commit.is_first and commit.seq == thread.seq + 1
    # A child's numbers go on from its parent's.
    return commit.is_first and (commit.seq == 1 or parent_of(thread.id) is not None)
