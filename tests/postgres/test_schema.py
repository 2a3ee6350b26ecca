"""The schema's life, rows that cannot be read, and the stores without any node."""

import asyncio

import pytest

from infinity_daemon import AgentSystemBuilder, Damaged, UserMessage, addressed
from infinity_daemon.errors import NewerFormat
from infinity_daemon.postgres import PostgresStores
from infinity_daemon.postgres.migrations import SCHEMA_VERSION
from infinity_daemon.testing import ScriptedModel, calls
from tests.postgres.cluster import has


async def test_nodes_that_start_together_make_the_schema_once_and_touch_nothing_outside_it(cluster, database):
    cluster.url = database
    cluster.sql("create table public.threads as select 'mine' as id")
    nodes = await asyncio.gather(*(cluster.node(name) for name in "abcde"))
    assert await (await nodes[0].launch()).ask("Who?") in "abcde"
    assert cluster.sql("select version from version") == [SCHEMA_VERSION]
    assert cluster.sql("select relname from pg_class where relnamespace = 'public'::regnamespace") == ["threads"]
    assert cluster.sql("select id from public.threads") == ["mine"]


async def test_a_newer_schema_is_refused_untouched(cluster, database):
    cluster.url = database
    system, thread = await cluster.front()
    await thread.send("Hello.")
    await cluster.stop(system)
    cluster.sql("update version set version = 999")
    everything = "select schema_to_xml('infinity', true, false, '')::text"
    before = cluster.sql(everything)
    with pytest.raises(NewerFormat, match=r"schema 999.*Upgrade"):
        await cluster.node("a")
    assert cluster.sql(everything) == before


@pytest.mark.parametrize(
    "damage",
    [
        "update commits set line = '{\"seq\": torn' where thread = 's' and seq = 2",
        "delete from commits where thread = 's' and seq = 2",
        "delete from commits where thread = 's' and last = (select seq from threads where id = 's')",
    ],
    ids=["garbled", "a gap", "no end"],
)
async def test_a_damaged_log_is_named_and_left_alone_and_can_be_deleted(cluster, hurry, damage):
    first = await cluster.node("a")
    await (await first.launch(id="s")).ask("Hello.")
    await cluster.stop(first)
    cluster.sql(damage)
    before = cluster.sql("select line from commits order by last")

    system = await cluster.node("b")
    with pytest.raises(Damaged, match=r"\bs\b"):
        await asyncio.wait_for((await system.thread("s")).ask("Again."), 5)
    assert cluster.sql("select line from commits order by last") == before
    assert await (await system.launch()).ask("Who?") == "b"
    await system.delete("s")
    assert await (await system.launch(id="s")).ask("Who?") == "b"


async def test_a_damaged_checkpoint_is_passed_over(cluster):
    first = await cluster.node("a")
    await (await first.launch(id="s")).ask("Hello.")
    await cluster.stop(first)
    cluster.sql("insert into checkpoints values ('s', 's', 'torn') on conflict (thread) do update set data = 'torn'")
    await (thread := await (await cluster.node("b")).thread("s")).ask("Again.")
    await has(thread, "assistant", "a", "b")


async def test_a_damaged_input_is_reported_on_any_node_and_holds_up_no_other_thread(cluster, caplog):
    system, thread = await cluster.front()
    await thread.send("Hello.")
    cluster.sql("update inbox set message = 'torn'")
    await cluster.node("a", slots=1)
    assert await (await system.launch()).ask("Who?") == "a"
    assert "infinity.inbox" in caplog.text
    assert cluster.sql("select message from inbox") == ["torn"]
    assert "infinity.inbox" in ((await thread.status()).error or "")


async def test_plain_steps_run_on_the_stores_with_a_queue_of_ones_own(url):
    class Queue(list):
        async def send(self, message, at=None):
            self.append(message)

    queue = Queue([addressed("s", UserMessage(text="Delegate."))])
    model = ScriptedModel(
        calls("spawn_thread", instructions="Go."), "Waiting.", "Thanks.", children=ScriptedModel("42")
    )
    async with PostgresStores(url) as one, PostgresStores(url) as two:
        systems = [AgentSystemBuilder.new(s.conversations, s.state, model, queue).build() for s in (one, two)]
        while queue:
            message = queue.pop(0)
            for system in systems:
                await system.step([message])
            systems.reverse()
        assert [entry.text for entry in await systems[0].history("s")][-3:] == ["Waiting.", "42", "Thanks."]
        assert (await systems[1].status("s")).status == "idle"
