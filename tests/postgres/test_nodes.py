"""Which node has a thread, and what happens when that changes."""

import asyncio

import pytest

from infinity_daemon import Conflict, NotFound, StreamTool, Tool, ToolResult, addressed, inputs, tool
from infinity_daemon.testing import calls
from tests.postgres.cluster import Writing, becomes, has, texts
from tests.system.world import Gate
from tests.world import until


class Weather(StreamTool):
    name, description, parameters, repeatable = "weather", "Follows the weather.", {"type": "object"}, True

    def __init__(self):
        self.events, self.streams = asyncio.Queue(), 0

    async def stream(self, args, id, context):
        self.streams += 1
        try:
            while True:
                yield await self.events.get()
        finally:
            self.streams -= 1


class Build(Tool):
    name, description, parameters = "build", "Starts a build.", {"type": "object"}

    def __init__(self, *, durable):
        self.durable, self.calls, self.cancelled = durable, [], []

    async def execute(self, args, id, call_id, context):
        self.calls.append(id)

    async def cancel(self, id, context):
        self.cancelled.append(id)


async def test_a_stream_keeps_its_thread_on_its_node_and_moves_when_that_stops(cluster):
    _, thread = await cluster.front()
    first = await cluster.node("a", here := Weather())
    cluster.queue(calls("weather"))
    await thread.ask("Watch.")
    await cluster.node("b", there := Weather())
    for _ in range(5):
        await until(lambda: not first.running_threads)
        assert await thread.ask("Who?") == "a"
    here.events.put_nowait("rain")
    await has(thread, "event", "rain")
    assert (here.streams, there.streams) == (1, 0)

    await cluster.stop(first)
    there.events.put_nowait("sun")
    await has(thread, "event", "rain", "sun")
    await thread.stop()
    await until(lambda: (here.streams, there.streams) == (0, 0))


async def test_a_hosted_call_is_cancelled_where_it_runs_and_then_frees_its_thread(cluster):
    _, thread = await cluster.front()
    first = await cluster.node("a", here := Build(durable=False), slots=1)
    cluster.queue(calls("build"))
    await thread.send("Build.")
    await until(lambda: here.calls and not first.running_threads)
    second = await cluster.node("b", there := Build(durable=False))
    await (await second.thread("s")).interrupt()
    await until(lambda: here.cancelled == here.calls)
    assert there.calls == there.cancelled == []
    await until(lambda: cluster.sql("select node from threads") == [None])


@pytest.mark.parametrize("durable", [False, True])
async def test_only_a_durable_call_outlives_its_node_and_neither_runs_twice(cluster, durable):
    system, thread = await cluster.front()
    first = await cluster.node("a", build := Build(durable=durable))
    cluster.queue(calls("build"))
    await thread.send("Build.")
    await until(lambda: build.calls and not first.running_threads)
    await cluster.node("b", build)
    await cluster.stop(first)
    if durable:
        await system.send(addressed("s", inputs.CallResult(call=build.calls[0], result=ToolResult(text="built"))))
    await has(thread, "assistant", "b")
    (result,) = await texts(thread, "tool")
    assert ("built" if durable else "Outcome unknown") in result
    assert len(build.calls) == 1


async def test_a_restarted_node_takes_its_tickets_back_at_once(cluster):
    system, thread = await cluster.front(takeover_seconds=600)
    tools = [tool(name="pay")((pay := Gate()).__call__)]
    first = await cluster.node("a", *tools, takeover_seconds=600)
    await cluster.writing(thread)
    cluster.queue(calls("pay"))
    await (paying := await system.launch()).send("Pay.")
    await until(pay.reached.is_set)
    await cluster.crash(first)
    assert len(cluster.sql("select id from threads where node = 'a'")) == 2

    pay.reached.clear()
    await cluster.node("a", *tools, takeover_seconds=600)
    async with asyncio.timeout(4):
        await has(thread, "assistant", "a")
        await has(paying, "assistant", "a")
    assert "Outcome unknown" in (await texts(paying, "tool"))[0]
    assert not pay.reached.is_set()


async def test_a_ticket_that_was_replaced_cannot_commit_even_if_it_is_first(cluster):
    _, thread = await cluster.front()
    first = await cluster.node("a", slots=1)
    stale = await cluster.writing(thread)
    cluster.queue(fresh := Writing())
    await cluster.node("b")
    cluster.sql("select take_back('a')")
    await until(fresh.reached.is_set)
    stale.end("stale")
    await until(lambda: not first.running_threads)
    fresh.end("fresh")
    await thread.settled()
    assert await texts(thread, "assistant") == ["fresh"]


async def test_of_two_processes_with_one_name_the_newer_works_and_the_older_says_why_it_does_not(cluster):
    thread = await (older := await cluster.node("a", takeover_seconds=2)).launch(id="s")
    stale = await cluster.writing(thread)
    newer = await cluster.node("a", takeover_seconds=2)
    assert "Another process runs as the node a" in await until(lambda: older.error)
    await until(stale.cancelled.is_set)
    await has(thread, "assistant", "a")

    reply = await cluster.writing(await newer.thread("s"))
    assert (older.running_threads, newer.running_threads, newer.error) == (0, 1, None)
    await cluster.stop(older)
    reply.end()
    await has(await newer.thread("s"), "assistant", "a", "done")


@pytest.mark.parametrize("grace_seconds", [0, 2])
async def test_a_session_deleted_while_it_runs_elsewhere_is_gone_and_its_id_starts_afresh(cluster, grace_seconds):
    system, thread = await cluster.front()
    worker, system.grace_seconds = await cluster.node("a", weather := Weather()), grace_seconds
    cluster.queue(calls("weather"))
    await thread.ask("An old secret.")
    reply = await cluster.writing(thread)
    await system.delete("s")
    with pytest.raises(NotFound):
        await worker.send(addressed("s", inputs.UserMessage(text="Hello?")))
    for table in ("threads", "commits", "inbox", "checkpoints", "procrastinate_jobs"):
        assert cluster.sql(f"select count(*) from {table}") == [0]

    assert await (await system.launch(id="s")).ask("Hello.") == "a"
    await until(lambda: reply.cancelled.is_set() and not weather.streams, 5)
    assert len(cluster.requests[-1].messages) == 1
    assert [entry.text for entry in await (await worker.thread("s")).history()] == ["Hello.", "a"]


async def test_whoever_waits_for_a_session_hears_that_another_node_deleted_it(cluster, hurry):
    _, thread = await cluster.front()
    other = await cluster.node("other", slots=0)
    asking = asyncio.create_task(thread.ask("Anyone?"))
    await becomes(thread, "running")
    await other.delete("s")
    with pytest.raises(NotFound):
        await asyncio.wait_for(asking, 5)


async def test_a_local_system_and_nodes_take_turns_on_one_database(cluster):
    local = await cluster.node("local", local=True)
    await cluster.writing(await local.launch(id="s"))
    with pytest.raises(Conflict, match="local system"):
        await cluster.node("a")
    await cluster.stop(local)

    thread = await (node := await cluster.node("a")).thread("s")
    await has(thread, "assistant", "a")
    with pytest.raises(Conflict):
        await cluster.node("local", local=True)
    await until(lambda: not node.running_threads)
    await cluster.stop(node)
    assert await (await (await cluster.node("local", local=True)).thread("s")).ask("Who?") == "local"


async def test_a_local_system_is_refused_while_inputs_wait_for_a_node(cluster):
    system, thread = await cluster.front()
    await thread.send("Hello.")
    await cluster.stop(system)
    with pytest.raises(Conflict):
        await cluster.node("local", local=True)
    await has(await (await cluster.node("a")).thread("s"), "assistant", "a")


async def test_a_plan_made_for_an_empty_queue_fetches_from_a_long_one_without_reading_it(cluster):
    system, _ = await cluster.front()
    fetch = "select count(*) from fetch_jobs('{infinity}', null, 10)"
    read = (
        """select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class where relname like 'procrastinate_jobs%'"""
    )
    async with system._store.database.connection() as connection:
        await connection.execute("vacuum analyze")
        for _ in range(10):
            await connection.execute(fetch)
        cluster.sql("insert into threads (id, session) select n, n from generate_series(1, 1000) n")
        cluster.sql("select send(n::text, '') from generate_series(1, 1000) n")
        async with connection.transaction():
            before, fetched, after = [(await (await connection.execute(q)).fetchone())[0] for q in (read, fetch, read)]
    assert fetched == 10
    assert 10 <= after - before < 100
