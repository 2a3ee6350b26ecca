"""A node that loses the database, and finds the world changed when it is back."""

import asyncio
from contextlib import suppress

import pytest

from infinity_daemon import Entry, Unavailable, tool
from infinity_daemon.testing import calls, says
from tests.postgres.cluster import becomes, has, reading
from tests.stores.commits import created
from tests.world import until


class Link:
    """A relay to the server, which can be cut."""

    def __init__(self, server_port):
        self.is_up, self._server_port, self._writers = True, server_port, []

    async def relay(self, reader, writer):
        async def copy(source, target):
            with suppress(OSError):
                while self.is_up and (data := await source.read(65536)):
                    target.write(data)
            target.close()

        with suppress(asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._server_port)
            self._writers += [writer, far_writer]
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    def cut(self):
        self.is_up = False
        for writer in self._writers:
            writer.transport.abort()


@pytest.fixture
async def far_node(cluster, postgres):
    """Makes a node behind a link, and returns both."""

    async def far_node(*given):
        direct, cluster.url = cluster.url, cluster.url.replace(f":{postgres.port}/", f":{port}/")
        system, cluster.url = await cluster.node(*given), direct
        return system, link

    server = await asyncio.start_server((link := Link(postgres.port)).relay, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    yield far_node
    await cluster.close()
    server.close()


def at_a_commit(system, number, instead):
    store, append, numbers = system._store, system._store.append, iter(range(1, 1000))

    async def patched(*given, **options):
        await (instead if next(numbers) == number else lambda commit: commit())(lambda: append(*given, **options))

    store.append = patched


@pytest.mark.parametrize("number", [1, 2])
async def test_a_node_that_is_back_does_not_run_its_successors_call_and_its_readers_miss_nothing(
    cluster, far_node, number
):
    runs, done = [], asyncio.Event()

    @tool
    async def deploy() -> str:
        """Ship it."""
        runs.append("deploy")
        await done.wait()
        return "shipped"

    async def cut_first(commit):
        link.cut()
        await commit()

    far, link = await far_node("far", deploy)
    thread = await far.launch(id="s")
    async with reading(thread) as seen:
        at_a_commit(far, number, cut_first)
        cluster.queue(*[calls("deploy")] * number)
        await thread.send("Go.")
        await until(lambda: not link.is_up)
        cluster.sql("delete from nodes")  # As if it had been silent for long enough.
        await cluster.node("near", deploy)
        await until(lambda: runs)
        link.is_up = True
        await until(lambda: not far.running_threads)
        done.set()
        await has(thread, "assistant", "near")
        history = await thread.history()
        await until(lambda: len(seen.of(Entry)) >= len(history))
    assert runs == ["deploy"]
    assert seen.of(Entry) == history


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("number", [1, 2])
async def test_a_commit_whose_acknowledgement_is_lost_is_still_heard_of_once(cluster, number, local):
    async def lose_the_answer(commit):
        await commit()
        raise Unavailable("The connection broke.")

    system = await cluster.node("a", local=local)
    thread = await system.launch(id="s")
    async with reading(thread) as seen:
        at_a_commit(system, number, lose_the_answer)
        with suppress(*[Unavailable] * (local and number == 1)):  # There, the sender is told to try again.
            assert await thread.ask("Who?") == "a"
        await until(lambda: len(seen.of(Entry)) >= 2)
        await becomes(thread, "idle")
    assert [entry.text for entry in seen.of(Entry)] == ["Who?", "a"]


async def test_a_node_that_has_been_succeeded_claims_nothing(cluster):
    old, new = await cluster.node("w", takeover_seconds=1), await cluster.node("w", takeover_seconds=1)
    threads = [await new.launch() for _ in range(10)]
    cluster.default = says("Done.")
    assert await asyncio.gather(*(thread.ask("Go.") for thread in threads)) == ["Done."] * 10
    await until(lambda: old.error)
    assert await (await old.launch()).ask("Go.") == "Done."


async def test_a_ticket_in_a_nodes_name_that_it_does_not_run_is_taken_back(cluster):
    _, thread = await cluster.front()
    await cluster.node("a", takeover_seconds=1)
    cluster.sql("update threads set job = 10000000, stage = 'claimed', node = 'a'")  # As a replica may have it.
    assert await thread.ask("Who?") == "a"


async def test_a_local_system_keeps_the_deadlines_that_nodes_have_left(cluster):
    cluster.queue(calls("sleep", seconds=1))
    await (await (node := await cluster.node("a")).launch(id="s")).send("Wait.")
    await until(lambda: cluster.sql("select stage from threads") == ["delayed"])
    await cluster.stop(node)
    await has(await (await cluster.node("alone", local=True)).thread("s"), "assistant", "alone")


async def test_a_slow_import_holds_up_no_other_session(cluster):
    async def parts():
        begun.set()
        await rest.wait()
        yield "s", [created()]

    system, begun, rest = await cluster.node("a"), asyncio.Event(), asyncio.Event()
    importing = asyncio.create_task(system._store.add_session("s", parts()))
    await begun.wait()
    with pytest.raises(Unavailable, match="being imported"):
        await system.launch(id="s")
    assert await (await system.launch()).ask("Who?") == "a"
    rest.set()
    await importing


async def test_a_database_that_has_gone_silent_fails_a_request_and_is_used_again_afterwards(cluster, monkeypatch):
    system = await cluster.node("a")
    monkeypatch.setattr("infinity_daemon.postgres.database.STATEMENT_SECONDS", 0.1)
    with pytest.raises(Unavailable):
        await system._store.database.rows("select pg_sleep(3)")
    monkeypatch.undo()
    assert await (await system.launch()).ask("Who?") == "a"


async def test_a_start_that_is_cancelled_leaves_no_node(cluster, monkeypatch):
    monkeypatch.setattr(
        "infinity_daemon.postgres.receiver.Receiver.listen_forever", lambda *_, **__: asyncio.Event().wait()
    )
    starting = asyncio.create_task(cluster.node("a"))
    await until(lambda: cluster.sql("select count(*) from pg_tables where tablename = 'nodes'") == [1])
    await until(lambda: cluster.sql("select name from nodes"))
    starting.cancel()
    await asyncio.wait([starting])
    assert cluster.sql("select name from nodes") == []
