"""What format 1 kept in folders of its own moves into the key-value store at the first start."""

import json
from contextlib import AsyncExitStack

import pytest

from tests.mcp.agent import Agent
from tests.mcp.older_site import Site
from tests.mcp.test_sign_in import signed_in
from tests.model_server import Call
from tests.world import tool_server


@pytest.fixture
async def site():
    site = Site()
    await site.start()
    yield site
    await site.stop()


async def test_a_sessions_own_servers_are_moved(world):
    session = await world.session()
    await world.stop()
    folder = world.home / "data" / "servers"
    (folder / "a-servers-working-folder").mkdir(parents=True)
    for name in (session.id, "elsewhere"):
        (folder / f"{name}.json").write_text(json.dumps({"tool_sets": [tool_server("own")]}))
    await world.start()
    assert "own" in (await session.ask("hello")).tools
    assert {path.name for path in folder.iterdir()} == {"a-servers-working-folder", "elsewhere.json"}


async def test_a_sign_in_is_moved_and_can_be_refreshed(world, model, site):
    folder = world.home / "data" / "tokens"
    async with AsyncExitStack() as exits:

        async def start(server):
            await exits.enter_async_context(server)
            return await exits.enter_async_context(Agent(server))

        await signed_in(start, site, tokens=str(folder))
    site.tokens.clear()
    world.use({"type": "http_mcp_server", "name": "s", "url": f"{site.origin}/mcp"})
    model.queue(Call("s__say", text="hello"))
    assert (await (await world.session()).ask("go")).last == "hello"
    assert site.grants == ["authorization_code", "refresh_token"]
    assert not folder.exists()


async def test_a_damaged_file_of_sign_ins_is_left_and_the_daemon_starts(world, caplog):
    path = world.home / "data" / "tokens" / "oauth.sqlite3"
    path.parent.mkdir(parents=True)
    path.write_text("rubbish")
    await world.start()
    assert "sign in again" in caplog.text
    assert path.exists()
