"""`migrate`: makes the schema `infinity`, or brings it up to date with the files in schema/."""

from importlib.resources import files
from typing import Any

from procrastinate.schema import SchemaManager
from psycopg import AsyncConnection

from infinity_daemon.errors import Conflict, InfinityError, NewerFormat
from infinity_daemon.postgres.address import Address

SCHEMA_VERSION = 2
SCHEMA_LOCK = 0x696E_6601
"""The advisory lock that has nodes which start together migrate one at a time."""
HAS_SCHEMA = "select count(*) from pg_namespace where nspname = 'infinity'"
HAS_VERSION = "select count(*) from pg_tables where schemaname = 'infinity' and tablename = 'version'"
LIVE_NODES = "select string_agg(name, ', ') from nodes where seen > now() - takeover_seconds * interval '1 s'"


async def migrate(connection: AsyncConnection[Any], address: Address) -> None:
    """Apply all that is missing in one transaction. Raises NewerFormat, or Conflict while an older node runs."""

    async def value_of(statement: str) -> Any:
        cursor = await connection.execute(statement)
        rows = await cursor.fetchall()
        return rows[0][0]

    encoding = await value_of("show server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise InfinityError(f"The database {address} is in {encoding}. Make one with `createdb -E UTF8`.")

    async with connection.transaction():
        await connection.execute(f"select pg_advisory_xact_lock({SCHEMA_LOCK})")
        # `create schema if not exists` would need the right to make one, even where it is there.
        if not await value_of(HAS_SCHEMA):
            await connection.execute("create schema infinity")
        if not await value_of(HAS_VERSION):
            await connection.execute("create table version as select 0 as version")
            await connection.execute(SchemaManager.get_schema())

        version = await value_of("select version from version")
        if version > SCHEMA_VERSION:
            raise NewerFormat(
                f"The database {address} has schema {version}, and this version reads schema {SCHEMA_VERSION}. "
                "Upgrade infinity."
            )
        if 0 < version < SCHEMA_VERSION and (names := await value_of(LIVE_NODES)):
            raise Conflict(
                f"Nodes of an older version run on {address} ({names}), and could not read what this one writes. "
                "Stop them first. One that was killed counts as running until its takeover_seconds have passed."
            )
        for number in range(version + 1, SCHEMA_VERSION + 1):
            await connection.execute(files(__package__).joinpath(f"schema/{number}.sql").read_bytes())
            await connection.execute("update version set version = %s", [number])
