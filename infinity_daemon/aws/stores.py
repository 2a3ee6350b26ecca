"""The stores on one table. A session owns its items, whose names are:

- `log/THREAD/SEQ`: a commit's line, under the number of its last record;
- `head/THREAD`: that number for the latest commit. Each append is conditional on it, which fences off a stale step;
- `checkpoint/THREAD` and `value/KEY`.
"""

import zlib
from collections.abc import AsyncIterator
from contextlib import suppress

from infinity_daemon.aws.bucket import Bucket
from infinity_daemon.aws.services import Json
from infinity_daemon.aws.table import IS_NEW, LAST_CHARACTER, Table, folder_of, key_of, name_of
from infinity_daemon.core.ids import is_thread_id, parent_of, session_of
from infinity_daemon.core.records import Commit
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, Damaged, NotFound, Unavailable
from infinity_daemon.stores.base import SessionPart, StoredValue, file_name, id_taken, no_file, no_thread, overtaken
from infinity_daemon.stores.checkpoints import decode_checkpoint, encode_checkpoint
from infinity_daemon.stores.lines import BadLine, NewerLine, decode_line, encode_line, newer_format

SYSTEM = "=system"
"""The owner of the system's own values. No session can have this id."""
NOT_WHOLE = -1
"""The head of a root whose session is being imported or deleted. No commit follows it."""
HIGHEST_SEQ = 10**12 - 1


def _log_name(thread_id: str, seq: int) -> str:
    return f"log/{thread_id}/{min(max(seq, 0), HIGHEST_SEQ):012d}"


def _head(thread_id: str, seq: int) -> Json:
    return key_of(session_of(thread_id), f"head/{thread_id}") | {"seq": {"N": str(seq)}}


def _is_equal(attribute: str, value: Json) -> Json:
    return {"ConditionExpression": f"{attribute} = :expected", "ExpressionAttributeValues": {":expected": value}}


class DynamoConversationStore:
    """A `MovableStore`. It has no index of work, since the queues keep that."""

    def __init__(self, table: Table, bucket: Bucket) -> None:
        self._table = table
        self._bucket = bucket

    async def _last_seq(self, thread_id: str) -> int:
        """Return a thread's head. Raises NotFound."""
        head = await self._table.get(session_of(thread_id), f"head/{thread_id}") if is_thread_id(thread_id) else None
        if head is None:
            raise no_thread(thread_id)
        return int(head["seq"]["N"])

    # Logs

    async def append(self, thread_id: str, commit: Commit, *, busy: bool) -> None:
        if not is_thread_id(thread_id):
            raise no_thread(thread_id)
        if commit.is_first and parent_of(thread_id):
            await self.sync(session_of(thread_id))
        follows = IS_NEW if commit.is_first else _is_equal("seq", {"N": str(commit.seq - 1)})
        if not await self._table.put_both(await self._line(thread_id, commit), _head(thread_id, commit.last), follows):
            await self.sync(thread_id)  # This raises a better error, if there is one.
            raise overtaken(thread_id)

    async def _line(self, thread_id: str, commit: Commit) -> Json:
        return await self._table.item(session_of(thread_id), _log_name(thread_id, commit.last), encode_line(commit))

    async def read(self, thread_id: str, start: int = 0, end: int | None = None) -> list[Commit]:
        if not is_thread_id(thread_id):
            raise no_thread(thread_id)
        commits = []
        names = (_log_name(thread_id, start), _log_name(thread_id, HIGHEST_SEQ))
        async for item in self._table.between(session_of(thread_id), *names, None if end is None else end - start + 1):
            commit = await self._commit_of(item)
            if end is None or commit.seq <= end:
                commits.append(commit)
            if end is not None and commit.last >= end:
                break
        if not commits:
            await self._last_seq(thread_id)
        return commits

    async def _commit_of(self, item: Json) -> Commit:
        try:
            return decode_line(await self._table.data_of(item))
        except BadLine as error:
            raise Damaged(f"The item {name_of(item)} {error.problem}. Restore it from a backup.") from None
        except NewerLine:
            raise newer_format(f"The item {name_of(item)}") from None

    async def sync(self, thread_id: str) -> None:
        """All that a consistent read gives is durable. But it may be only a part of a session."""
        if await self._last_seq(thread_id) == NOT_WHOLE:
            raise Conflict(f"Session {thread_id} is being imported or deleted. If that was cut off, delete it.")

    # Files

    async def put_file(self, session_id: str, data: bytes) -> str:
        await self._last_seq(session_id)
        name = file_name(data)
        await self._bucket.put(f"{folder_of(session_id)}files/{name}", data)
        return name

    async def get_file(self, session_id: str, name: str) -> bytes:
        if name.isalnum():
            with suppress(NotFound):
                return await self._bucket.get(f"{folder_of(session_id)}files/{name}")
        raise no_file(name)

    async def files(self, session_id: str) -> list[str]:
        return [key.rpartition("/")[2] for key in await self._bucket.keys(f"{folder_of(session_id)}files/")]

    # Values

    async def get_value(self, session_id: str | None, key: str) -> bytes | None:
        item = await self._table.get(session_id or SYSTEM, f"value/{key}")
        return None if item is None else await self._table.data_of(item)

    async def set_value(self, session_id: str | None, key: str, value: bytes | None, *, durable: bool = True) -> None:
        if value is None:
            await self._table.delete(session_id or SYSTEM, f"value/{key}")
        else:
            await self._table.put(await self._value_item(session_id, key, value))

    async def swap_value(self, session_id: str | None, key: str, expected: bytes | None, value: bytes) -> bool:
        condition = IS_NEW if expected is None else _is_equal("digest", {"S": file_name(expected)})
        return await self._table.put(await self._value_item(session_id, key, value), condition)

    async def _value_item(self, session_id: str | None, key: str, value: bytes) -> Json:
        if session_id is not None:
            await self._last_seq(session_id)
        return await self._table.item(session_id or SYSTEM, f"value/{key}", value) | {"digest": {"S": file_name(value)}}

    async def list_values(
        self, session_id: str | None, prefix: str, after: str = "", limit: int | None = None
    ) -> list[StoredValue]:
        first = max(prefix, f"{after} ") if after else prefix  # No key has a character before the space.
        last = prefix + LAST_CHARACTER
        if first > last:
            return []
        items = self._table.between(session_id or SYSTEM, f"value/{first}", f"value/{last}", limit)
        return [StoredValue(name_of(it).removeprefix("value/"), await self._table.data_of(it)) async for it in items]

    # Whole sessions

    async def threads(self, session_id: str) -> list[str]:
        return [name.removeprefix("head/") for name in await self._table.names(session_id, "head/")]

    async def add_session(self, session_id: str, parts: AsyncIterator[SessionPart]) -> None:
        if not await self._table.put(_head(session_id, NOT_WHOLE), IS_NEW):
            raise id_taken(session_id)
        try:
            heads = await self._add_parts(session_id, parts)
            for thread_id in sorted(heads, reverse=True):  # The root is last, and makes it whole.
                await self._table.put(_head(thread_id, heads[thread_id]))
        except BaseException:
            with suppress(Unavailable):
                await self.delete(session_id)
            raise

    async def _add_parts(self, session_id: str, parts: AsyncIterator[SessionPart]) -> dict[str, int]:
        """Store the parts, and return each thread's head."""
        heads = {}
        async for part in parts:
            if isinstance(part, bytes):
                await self.put_file(session_id, part)
            elif isinstance(part, StoredValue):
                await self.set_value(session_id, *part)
            else:
                thread_id, commits = part
                for commit in commits:
                    await self._table.put(await self._line(thread_id, commit))
                    heads[thread_id] = commit.last
        return heads

    async def delete(self, session_id: str) -> None:
        """Remove a session with all that it has. If this is cut off, its id stays taken until it is done again."""
        root_head = f"head/{session_id}"
        await self._table.put(_head(session_id, NOT_WHOLE))
        # Once the heads have gone, no step can add to a log.
        for prefix in ("head/", ""):
            for name in await self._table.names(session_id, prefix):
                if name != root_head:
                    await self._table.delete(session_id, name)
        await self._bucket.delete_all(folder_of(session_id))
        await self._table.delete(session_id, root_head)


class DynamoStateStore:
    """Checkpoints. They are compressed, since each step pays for the size of the one that it reads."""

    def __init__(self, table: Table) -> None:
        self._table = table

    async def load(self, thread_id: str) -> Thread | None:
        if item := await self._table.get(session_of(thread_id), f"checkpoint/{thread_id}"):
            with suppress(zlib.error, Damaged):
                return decode_checkpoint(zlib.decompress(await self._table.data_of(item)))
        return None

    async def save(self, thread: Thread) -> None:
        name = f"checkpoint/{thread.id}"
        data = zlib.compress(encode_checkpoint(thread))
        await self._table.put(await self._table.item(session_of(thread.id), name, data, object_name=name))

    async def delete(self, thread_id: str) -> None:
        session_id = session_of(thread_id)
        is_child = parent_of(thread_id) is not None
        for name in [f"checkpoint/{thread_id}"] if is_child else await self._table.names(session_id, "checkpoint/"):
            await self._table.delete(session_id, name)
