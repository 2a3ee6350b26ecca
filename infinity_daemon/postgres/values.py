"""`PostgresValues`: the key-value store as the table `kept`. The system's own values have a null session."""

from infinity_daemon.core.ids import is_thread_id
from infinity_daemon.postgres.database import Database
from infinity_daemon.stores.base import StoredValue, no_thread

IS_THE_ROW = "coalesce(session, '') = %s and name = %s"
# The lock keeps the session from being deleted meanwhile. With no such session, nothing is inserted.
INSERT = """
    insert into kept (session, name, value)
    select nullif(owner, ''), %s, %b from (select %s::text as owner) given
    where owner = '' or exists (select from threads where id = owner and id = session for key share)
    on conflict (coalesce(session, ''), name)"""
INSERT_OR_REPLACE = f"{INSERT} do update set value = excluded.value returning 1"
INSERT_IF_NEW = f"{INSERT} do nothing returning 1"


class PostgresValues:
    def __init__(self, database: Database) -> None:
        self.database = database

    async def get_value(self, session_id: str | None, key: str) -> bytes | None:
        found = await self.database.column(f"select value from kept where {IS_THE_ROW}", _owner(session_id), key)
        return bytes(found[0]) if found else None

    async def set_value(self, session_id: str | None, key: str, value: bytes | None, *, durable: bool = True) -> None:
        owner = _owner(session_id)
        if value is None:
            await self.database.rows(f"delete from kept where {IS_THE_ROW}", owner, key)
        elif not await self.database.rows(INSERT_OR_REPLACE, key, value, owner):
            raise no_thread(owner)

    async def swap_value(self, session_id: str | None, key: str, expected: bytes | None, value: bytes) -> bool:
        owner = _owner(session_id)
        if expected is not None:
            statement = f"update kept set value = %b where {IS_THE_ROW} and value = %b returning 1"
            return bool(await self.database.rows(statement, value, owner, key, expected))
        if await self.database.rows(INSERT_IF_NEW, key, value, owner):
            return True
        if owner and not await self.database.rows("select from threads where id = %s and id = session", owner):
            raise no_thread(owner)
        return False

    async def list_values(
        self, session_id: str | None, prefix: str, after: str = "", limit: int | None = None
    ) -> list[StoredValue]:
        # Keys are ASCII, and "~" comes after every character that they can have.
        statement = """
            select name, value from kept where coalesce(session, '') = %s and name >= %s and name < %s and name > %s
            order by name limit %s"""
        rows = await self.database.rows(statement, _owner(session_id), prefix, f"{prefix}~", after, limit)
        return [StoredValue(key, bytes(value)) for key, value in rows]


def _owner(session_id: str | None) -> str:
    if session_id is None:
        return ""
    if not is_thread_id(session_id):
        raise no_thread(session_id)
    return session_id
