"""A thread learns with its next result that a server has lost what it held in memory."""

import sys
from pathlib import Path

import pytest

from infinity_daemon.mcp.restarts import LastConnectionsInMemory, restart_note
from tests.daemon.conftest import clock, model, world
from tests.model_server import Call
from tests.world import until

__all__ = ["clock", "model", "world"]
NOTE = "s was restarted or reconnected"


@pytest.mark.parametrize("kind", ["stdio", "http", "sse"])
async def test_the_first_result_after_a_stop_says_so_even_if_it_is_an_error(start, reach, kind):
    agent = await start(await reach(kind))
    await agent.server.stop()  # The thread has had no result yet, so it has lost nothing.
    assert (await agent.call("say", text="one")).text == "one"
    await agent.server.stop()
    assert (await agent.call("say", text="two")).text.startswith(f"two\n\n[{NOTE}")
    assert (await agent.call("say", text="three")).text == "three"
    await agent.server.stop()
    failure = await agent.call("say", error={"code": 1, "message": "No page is open"})
    assert failure.error
    assert "No page is open" in failure.text
    assert NOTE in failure.text


async def test_a_server_without_sessions_has_nothing_to_lose(start, reach):
    agent = await start(await reach("newer http"))
    first = await agent.call("list_resources")
    await agent.server.stop()
    assert (await agent.call("list_resources")).text == first.text


async def test_each_thread_is_told_for_itself_and_a_child_for_what_it_inherited():
    last = LastConnectionsInMemory()

    async def is_told(*thread_stack, connection):
        return bool(await restart_note(last, thread_stack, "s", connection))

    assert not await is_told("a", connection="first")
    assert not await is_told("a", "a.1", connection="first")
    assert await is_told("a", "a.2", connection="second")
    assert not await is_told("a", "a.2", connection="second")
    assert await is_told("a", connection="second")
    assert not await is_told("b", connection="second")


async def test_the_daemon_tells_of_an_idle_stop_and_of_its_own_restart(world, model, clock):
    world.use(
        {
            "type": "mcp_server",
            "name": "s",
            "command": [sys.executable, "-S", str(Path(__file__).with_name("older.py"))],
        }
    )
    session = await world.session()

    async def result():
        model.queue(Call("s__say", text="hello"))
        return (await session.ask("Say it.")).last

    assert await result() == "hello"
    await clock.advance(minutes=5)
    await until(lambda: not world.processes)
    assert NOTE in await result()
    assert await result() == "hello"
    await world.restart()
    assert NOTE in await result()
