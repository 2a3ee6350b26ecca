"""A session with many tools gets a search, and what it finds is checked and approved as itself."""

import json

import pytest

from infinity_daemon import ThreadConfig, ToolGroup, ToolSearch, tool
from infinity_daemon.core.job_values import JobSettings
from tests.daemon.test_known_servers import Server, definition, learn_the_tools, new_session
from tests.model_server import Call

MANY = [definition(f"tool_{number}") | {"description": "Does a thing. " * 20} for number in range(116)]
WIPE = definition("wipe", {}, properties={"disk": {"type": "integer"}}) | {"description": "Erases a disk."}


@pytest.fixture
def server(world, tmp_path):
    server = Server("mcp", tmp_path)
    server.lists(*MANY, WIPE)
    world.use(server.entry)
    return server


async def test_many_tools_cost_little_and_a_search_boots_nothing(world, model, server):
    await learn_the_tools(world)
    session, tools = await new_session(world)
    many = model.requests[-1]
    assert tools[-2:] == ["search_tools", "call_tool"]
    assert "s (117)" in many.text
    assert "Be brief." not in many.text

    model.queue(Call("search_tools", query='erasing "disks'), Call("search_tools", query="s__tool_7"))
    await session.ask("find")
    by_words, by_name = await session.texts("tool")
    assert json.loads(by_words.splitlines()[0])["name"] == "s__wipe"
    assert 'The server s says: "Be brief."' in by_words
    assert by_name.count('"name"') == 1
    assert server.boots == 1

    world.use()
    await new_session(world)
    assert len(json.dumps(many.body)) - len(json.dumps(model.requests[-1].body)) < 4_000


async def test_a_found_tool_is_checked_and_approved_as_itself_across_a_restart(world, model, server):
    session, _ = await new_session(world)
    model.queue(*(Call("call_tool", name="s__wipe", arguments={"disk": disk}) for disk in ("all", 1)))
    await session.say("wipe")
    await session.becomes("needs_input")
    await world.restart()
    prompt = await session.answer(0)
    await session.says("ok")
    await session.becomes("idle")
    invalid, done = await session.texts("tool")
    assert "s__wipe" in prompt["text"]
    assert "Invalid arguments" in invalid
    assert done.endswith("done")


async def test_a_few_tools_are_listed_with_their_servers_instructions(world, model, server):
    server.lists(WIPE)
    _, tools = await new_session(world)
    assert "s__wipe" in tools
    assert "search_tools" not in tools
    assert 'The server s says: "Be brief."' in model.requests[-1].text


async def test_a_jobs_list_limits_what_is_found_and_keeps_the_front_tools():
    def named(name):
        def look() -> str:
            """Look."""
            return name

        look.__name__ = name
        return tool(look)

    group = ToolGroup("shop", [named("refund"), *(named(f"read_{number}") for number in range(130))])
    run = ThreadConfig().for_run_of([JobSettings(tools=("read_*",))])
    config = await ToolSearch(group).configure(None, "s.1", run)
    tools = {given.name: given for given in config.tools}
    assert "call_tool" in tools
    assert "refund" not in tools
    answer = await tools["search_tools"].execute_synchronous({"query": "refund"}, "c", None, None)
    assert answer.startswith("No tool matches.")
    assert "refund" not in answer


async def test_an_allow_rule_goes_by_the_real_tool(world, model, server):
    world.configure('[permissions]\nallow = ["s__wipe"]')
    session, _ = await new_session(world)
    model.queue(Call("call_tool", name="s__wipe"))
    assert (await session.ask("wipe")).last.endswith("done")
