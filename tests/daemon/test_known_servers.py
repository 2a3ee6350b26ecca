"""A server whose tools are known boots only when one is called, and a changed list is still noticed."""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp
import pytest

from infinity_daemon.daemon.sessions.listings import VALUES_NAME
from tests.mcp import older
from tests.mcp.older_site import Site
from tests.model_server import Call, Stall
from tests.world import tool_server, until

both_protocols = pytest.mark.parametrize("server", ["mcp", "rap"], indirect=True)
SAFE = {"readOnly": True, "readOnlyHint": True}
DESTRUCTIVE = {"destructive": True}


def definition(name, annotations=SAFE, **schema):
    return {"name": name, "description": name, "inputSchema": {"type": "object", **schema}, "annotations": annotations}


class Server:
    """A server whose list a test can change behind the daemon's back, as an upgrade does."""

    def __init__(self, protocol, folder):
        self.file = folder / "tools.json"
        self.lists(definition("echo"))
        env = {"TOOLS_FILE": str(self.file)}
        if protocol == "mcp":
            command = [sys.executable, "-S", older.__file__, "bare"]
            self.entry = {"type": "mcp_server", "name": "s", "command": command, "env": env}
            self.prefix = "s__"
        else:
            self.entry = tool_server(env=env)
            self.prefix = ""
        self.echo = f"{self.prefix}echo"

    def lists(self, *definitions):
        self.file.write_text(json.dumps(definitions))

    @property
    def boots(self):
        return len(Path(f"{self.file}.boots").read_text())


@pytest.fixture
def server(request, world, tmp_path):
    server = Server(getattr(request, "param", "mcp"), tmp_path)
    world.use(server.entry)
    return server


async def new_session(world, **fields):
    """Returns a session that has had its first reply, and the tools that it was offered for it."""
    session = await world.session(**fields)
    return session, (await session.ask("hello")).tools


async def learn_the_tools(world):
    session, _ = await new_session(world)
    await world.ok("DELETE", f"/sessions/{session.id}")


async def stored_listings(world):
    return await world.daemon.system.values(VALUES_NAME).items()


async def let_a_check_run(world, clock):
    before = await stored_listings(world)

    async def has_ended():
        await clock.advance(1)
        return await stored_listings(world) != before and not world.processes

    await until(has_ended)


@both_protocols
async def test_a_known_server_boots_only_for_a_call_also_after_a_restart(world, model, server):
    await learn_the_tools(world)
    await world.restart()
    session, tools = await new_session(world)
    assert server.echo in tools
    assert server.boots == 1

    model.queue(Call(server.echo))
    assert (await session.ask("call it")).last in ("done", "echoed {}")
    assert server.boots == 2


async def test_sessions_that_start_together_share_the_first_boot_whatever_their_folders(world, model, server, tmp_path):
    sessions = [await world.session(), await world.session(), await world.session(cwd=str(tmp_path))]
    await asyncio.gather(*(session.ask("hello") for session in sessions))
    assert [server.echo in request.tools for request in model.requests] == [True] * 3
    assert server.boots == 1


async def test_a_server_that_asks_for_its_folder_is_known_for_that_folder_alone(world, server, tmp_path):
    world.use(server.entry | {"command": [*server.entry["command"], "rooted"]})
    (tmp_path / "second").mkdir()
    await learn_the_tools(world)
    _, elsewhere = await new_session(world, cwd=str(tmp_path / "second"))
    _, here = await new_session(world)
    assert "s__in_second" in elsewhere
    assert "s__in_project" in here
    assert server.boots == 2


async def test_a_changed_entry_variable_or_script_is_listed_before_the_next_reply(world, server, tmp_path, monkeypatch):
    async def is_noticed(name):
        server.lists(definition(name))
        _, tools = await new_session(world)
        return f"s__{name}" in tools

    await learn_the_tools(world)
    script = tmp_path / "plugin.py"
    script.write_text("first")
    world.use(server.entry | {"command": [*server.entry["command"], str(script)]})
    assert await is_noticed("after_edit")
    script.write_text("a second version")
    assert await is_noticed("after_script")
    monkeypatch.setenv("TOOLSETS", "all")
    assert await is_noticed("after_variable")
    monkeypatch.setenv("INVOCATION_ID", "as systemd sets anew for each start")
    assert not await is_noticed("after_restart")


async def test_an_upgrade_is_noticed_after_a_reply_and_never_for_a_session_that_sleeps(world, model, server, clock):
    await learn_the_tools(world)
    model.queue(Call("sleep", seconds=86_400))
    sleeper = await world.session("wait")
    await sleeper.becomes("waiting")
    await clock.advance(minutes=1)
    server.lists(definition("fresh"))
    await clock.advance(minutes=7 * 60)
    assert server.boots == 1

    session, tools = await new_session(world)
    assert server.echo in tools
    await let_a_check_run(world, clock)
    assert "s__fresh" in (await session.ask("again")).tools
    assert server.boots == 2


async def test_no_second_copy_boots_while_a_round_may_call_the_server(world, model, server, clock):
    await learn_the_tools(world)
    await clock.advance(hours=7)
    model.queue(Stall("thinking"))
    session = await world.session("hello")
    await until(lambda: len(model.requests) == 2)
    for _ in range(5):
        await clock.advance(2)
    assert server.boots == 1
    await world.ok("POST", f"/threads/{session.id}/interrupt")
    await let_a_check_run(world, clock)
    assert server.boots == 2


@both_protocols
async def test_a_call_is_held_against_what_the_server_lists_once_it_has_booted(world, model, server):
    text = {"type": "string"}
    names = ["gone", "harmful", "stricter", "dropped", "echo"]
    server.lists(*(definition(name, properties={"a": text}) for name in names))
    await learn_the_tools(world)
    server.lists(
        definition("harmful", DESTRUCTIVE, properties={"a": text}),
        definition("stricter", properties={"a": text}, required=["b"]),
        definition("dropped"),
        definition("echo", properties={"a": text, "optional": text}),
    )
    model.queue([Call(server.prefix + name, a="x") for name in names], Call(f"{server.prefix}harmful"))
    session = await world.session("go")
    assert (await session.answer(2))["kind"] == "approval"
    await session.becomes("idle")

    results = "\n".join(await session.texts("tool"))
    assert "gone no longer has that tool" in results
    assert "harmful has changed, and is now marked as destructive" in results
    assert "stricter has changed, and these arguments no longer fit" in results
    assert "dropped has changed, and no longer takes a" in results
    assert results.count("was not made") == 4
    _, tools = await new_session(world)
    assert f"{server.prefix}gone" not in tools
    assert server.boots == 2


async def test_a_call_that_a_restart_cut_off_is_not_repeated_once_its_tool_is_destructive(world, model, server):
    server.lists(definition("hang"))
    model.queue(Call("s__hang"))
    session = await world.session("go")
    await session.becomes("waiting")
    server.lists(definition("hang", DESTRUCTIVE))
    await world.ok("GET", "/doctor")
    await world.restart()
    await model.sees("no longer safe to repeat")


@both_protocols
async def test_a_boot_that_fails_at_a_call_warns_all_sessions_until_the_server_works(world, model, server, clock):
    await learn_the_tools(world)
    server.file.write_text("broken")
    model.queue(Call(server.echo))
    assert "JSONDecodeError" in (await (await world.session()).ask("call it")).last
    other, tools = await new_session(world)
    assert server.echo in tools
    assert "JSONDecodeError" in await other.warnings()

    server.lists(definition("echo"))
    await clock.advance(minutes=6)
    await other.ask("again")
    await let_a_check_run(world, clock)
    await other.ask("and again")
    assert await other.warnings() == ""


async def test_tools_that_a_call_has_added_stay_with_that_session(world, model, server):
    server.lists(definition("grow"))
    model.queue(Call("s__grow", tools=[definition("private")]))
    session, tools = await new_session(world)
    assert "s__private" in tools
    await world.restart()
    _, tools = await new_session(world)
    assert "s__private" not in tools
    assert "s__private" in (await session.ask("again")).tools


async def test_a_sign_in_in_one_session_gives_the_others_the_tools_with_no_request(world, model):
    site = Site()
    site.guarded = ["GET", "server/discover", "initialize", "tools/list", "tools/call"]
    await site.start()
    try:
        world.use({"type": "http_mcp_server", "name": "s", "url": f"{site.origin}/mcp"})
        first, _ = await new_session(world)
        other, tools = await new_session(world)
        assert "s__sign_in" in tools
        assert "needs you to sign in" in await other.warnings()

        model.queue(Call("s__sign_in"))
        await first.say("sign in")
        (prompt,) = (await first.becomes("needs_input"))["prompts"]
        async with aiohttp.ClientSession() as browser, browser.get(prompt["url"]):
            await first.becomes("idle")
        requests_before = len(site.requests)
        assert "s__say" in (await other.ask("again")).tools
        assert await other.warnings() == ""
        assert len(site.requests) == requests_before
    finally:
        await world.stop()
        await site.stop()


async def test_a_listing_has_the_instructions_and_no_secret_and_is_replaced_if_damaged(world, server):
    world.use(server.entry | {"env": server.entry["env"] | {"TOKEN": "hunter2-hunter2"}})
    await learn_the_tools(world)
    ((key, value),) = (await stored_listings(world)).items()
    assert json.loads(value)["definitions"]["instructions"] == "Be brief."
    assert "hunter2" not in key + value.decode()

    damaged = json.loads(value) | {"definitions": {"tools": 7}}
    await world.daemon.system.values(VALUES_NAME).set(key, json.dumps(damaged).encode())
    _, tools = await new_session(world)
    assert server.echo in tools


async def test_the_listing_of_an_entry_that_is_long_gone_is_deleted(world, server, clock):
    await learn_the_tools(world)
    (old_key,) = await stored_listings(world)
    world.use(server.entry | {"name": "renamed"})
    await world.restart()
    await clock.advance(minutes=91 * 24 * 60)
    await new_session(world)

    async def is_deleted():
        await clock.advance(1)
        return old_key not in await stored_listings(world)

    await until(is_deleted)
    assert len(await stored_listings(world)) == 1
