"""A database of each schema that has been released opens whole, and its work goes on."""

import asyncio
from pathlib import Path

import pytest

from infinity_daemon import Conflict
from infinity_daemon.postgres import PostgresStores
from infinity_daemon.postgres import migrations as schema
from infinity_daemon.testing import calls, says
from tests.fixtures.write_database import FILE, LONG_RESULT, wipe
from tests.postgres.cluster import Shifted, has
from tests.world import until


async def restore(cluster, database, rows: Path, monkeypatch):
    """Make the schema as that version made it, and put its rows in."""
    cluster.url = database
    with monkeypatch.context() as older:
        older.setattr(schema, "SCHEMA_VERSION", int(rows.stem.removeprefix("schema-")))
        async with PostgresStores(database):
            pass
    cluster.sql(f"set session_replication_role = replica; {rows.read_text()}")


@pytest.mark.parametrize("rows", sorted(FILE.parent.glob("schema-*.sql")), ids=lambda path: path.stem)
async def test_it_opens_whole_and_resumes(cluster, database, rows, monkeypatch):
    await restore(cluster, database, rows, monkeypatch)
    lines = cluster.sql("select line from commits")
    node = await cluster.node("new", wipe, build=lambda builder: builder.with_schedule_tool())
    assert cluster.sql("select version from version") == [schema.SCHEMA_VERSION]

    talked = await node.thread("talked")
    await has(talked, "user", "Begin.", "This is still in the inbox.")
    (file,) = [entry.message.file for entry in await talked.history() if entry.role == "tool"]
    assert await node._store.get_file("talked", file) == LONG_RESULT.encode()
    await has(await node.thread("asleep"), "assistant", "new")
    await until(lambda: any("The schedule is due" in request.messages[-1].text for request in cluster.requests))

    asking = await node.thread("asking")
    await asking.answer((await asking.status()).prompts[0].id, 0)
    await has(asking, "tool", "Wiped.")
    assert set(lines) <= set(cluster.sql("select line from commits"))


async def test_a_database_is_not_migrated_under_a_node_of_the_older_version(cluster, database, monkeypatch):
    await restore(cluster, database, FILE.with_name("schema-1.sql"), monkeypatch)
    cluster.sql("insert into nodes values ('old', 'run', 8, 30)")
    with pytest.raises(Conflict, match=r"\(old\).*Stop them"):
        await cluster.node("new")
    assert cluster.sql("select version from version") == [1]


async def test_a_deadline_from_a_clock_that_was_ahead_is_set_again(cluster):
    clock = Shifted(365 * 86_400)
    node = await cluster.node("a", build=lambda builder: builder.clock(clock), takeover_seconds=1)
    cluster.queue(calls("sleep", seconds=600), says("Awake."))
    thread = await node.launch()
    await thread.send("Wait.")
    await asyncio.wait_for(thread.settled(), 10)
    await until(lambda: cluster.sql("select count(*) from threads where job is null and wake_at is not null") == [1])
    clock.seconds = 0
    await has(thread, "assistant", "Awake.")
