import asyncio
import json
import subprocess
import sys

import psutil
import pytest

from infinity_daemon import InfinityError, Supervisor
from infinity_daemon.mcp import content
from infinity_daemon.mcp.host import McpServer
from tests.mcp.agent import program, until
from tests.mcp.older import TOOLS

OLDER = pytest.mark.parametrize("kind", ["stdio", "http", "sse"])


def test_offering_known_tools_does_not_load_the_sdk():
    known = {"tools": [{"name": "t"}], "greeting": "probe", "resources": True, "subscribe": True}
    code = (
        "import sys; from infinity_daemon.daemon.sessions.hosts import McpServer; "
        f"McpServer.url('a', 'b').tools({known}); sys.exit('mcp' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@OLDER
async def test_every_page_of_tools_is_offered_and_a_huge_result_arrives(start, reach, kind):
    agent = await start(await reach(kind))
    assert list(agent.tools) == [*TOOLS, "list_resources", "read_resource", "subscribe_resource"]
    assert (await agent.call("say", text="héllo 🧀")).text == "héllo 🧀"
    assert "2,976,000 characters are left out" in (await agent.call("say", text="x", times=3_000_000)).text


async def test_a_banner_and_a_flood_of_errors_go_to_the_log(start, tmp_path):
    agent = await start(program("older", "noisy", supervisor=Supervisor(str(tmp_path))))
    assert (await agent.call("say", text="hello")).text == "hello"
    log = (tmp_path / "s.log").read_text()
    assert "Starting..." in log
    assert "jsonrpc" not in log


async def test_a_server_that_dies_of_the_probe_is_greeted_the_old_way_from_then_on(start):
    agent = await start(program("older", "fragile"))
    async with program("older", "fragile") as later:
        later.tools(json.loads(json.dumps(await agent.server.fetch())))
        assert later._greeting == "initialize"
    assert (await agent.heard())[0] == "initialize"


async def test_kept_definitions_boot_nothing_until_a_call_and_a_stop_leaves_no_process(start):
    agent = await start(program("older", supervisor=(supervisor := Supervisor())))
    kept, pid = await agent.server.fetch(), supervisor.children[0].pid
    await agent.server.stop()
    assert agent.server.tools(kept)
    assert not agent.server.is_up
    assert not psutil.pid_exists(pid)
    assert (await agent.call("say", text="back")).text == "back"
    assert agent.server.is_up
    assert not agent.server.calls


async def test_a_server_that_dies_settles_its_calls_and_boots_again(start):
    agent = await start(program("older"))
    await agent.begin(("hang", {}), ("die", {}))
    for result in await agent.results():
        assert "Outcome unknown. s exited with status 3" in result.text
        assert "out of cheese" in result.text
    assert not {"hang", "die"} & set(await agent.heard())


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["sh", "-c", "echo no licence >&2; exit 3"], "(?s)^s exited with status 3.*no licence"),
        (["nonesuch"], "nonesuch"),
    ],
)
async def test_a_server_that_cannot_start_is_named_with_its_last_words(command, expected):
    async with McpServer.command("s", command) as server:
        with pytest.raises(InfinityError, match=expected):
            await server.load()


async def test_a_silent_server_runs_out_of_time_and_one_that_is_starting_can_be_stopped(monkeypatch):
    supervisor = Supervisor()
    server = McpServer.command("s", ["sh", "-c", "echo thinking; exec sleep 60"], supervisor=supervisor)
    loading = asyncio.create_task(server.load())
    await until(lambda: supervisor.children)
    await server.stop()
    with pytest.raises(InfinityError, match="stopped"):
        await loading
    monkeypatch.setattr("infinity_daemon.mcp.connection.BOOT_SECONDS", 0.3)
    with pytest.raises(InfinityError, match=r"(?s)^s did not answer within.*thinking"):
        await server.load()
    assert not supervisor.children


async def test_an_odd_answer_ends_its_call_and_nothing_else(start):
    odd_answers = [
        ('"result": {"content": [{"type": "text", "text": "a\\ud83d \xff"}]}', "a\ufffd \ufffd"),
        ('"result": 7', "not valid MCP"),
        ('"result": {"content": "words"}', "not valid MCP"),
        ('"result": {"deep": ' + "[" * 100 + "]" * 100 + "}", "nested more than"),
        ('"error": {"code": -32602, "message": "No such city"}', "s answered with an error: No such city"),
    ]
    agent = await start(program("older"))
    for rest, expected in odd_answers:
        assert expected in (await agent.call("print", line='{"jsonrpc": "2.0", "id": ID, ' + rest + "}")).text
    assert (await agent.heard()).count("print") == len(odd_answers)


async def test_a_message_over_the_limit_stops_the_server_rather_than_hang_its_call(start, monkeypatch):
    agent = await start(program("older"))
    monkeypatch.setattr("infinity_daemon.mcp.stdio.LONGEST_LINE_BYTES", 5_000)
    assert "sent a message of over" in (await agent.call("print", line="x" * 6_000)).text


async def test_hints_decide_what_asks_first_and_what_may_run_again(start):
    agent = await start(program("older"), allow=["s__grow"])
    hints = {"plain": None, "read": {"readOnlyHint": True}, "add": {"destructiveHint": False}}
    hints |= {"put": {"idempotentHint": True}, "odd": {"readOnlyHint": "yes", "destructiveHint": None}}
    await agent.call("grow", tools=[{"name": name, "annotations": marks} for name, marks in hints.items()])
    await agent.begin(("plain", {}))
    assert (await agent.prompt()).kind == "approval"
    assert [name for name in hints if agent.tools[name].destructive] == ["plain", "put", "odd"]
    assert [name for name in hints if agent.tools[name].repeatable] == ["read", "put"]


async def test_a_changed_list_is_followed_and_only_its_invalid_tools_are_left_out(start):
    agent = await start(program("older"))
    broken = {"name": "broken", "inputSchema": {"type": "object", "properties": {"a": {"type": "word"}}}}
    await agent.call("grow", tools=[broken, {"name": "listy", "inputSchema": [1]}, 7, {"name": "fresh"}])
    assert (await agent.call("fresh")).text == "done"
    first, second, third = agent.server.problems
    assert "s__broken" in first
    assert "listy" in second
    assert "no name" in third
    assert not {"broken", "listy"} & set(agent.tools)


@pytest.mark.parametrize("kind", ["newer stdio", "newer http"])
async def test_a_newer_server_is_asked_for_changes_of_its_list(start, reach, kind):
    agent = await start(await reach(kind))
    await agent.call("grow")
    await until(lambda: agent.server.tools_changed or "fresh" in agent.tools)
    assert (await agent.call("fresh", date="today")).text == "today"


@OLDER
async def test_progress_is_one_view_that_a_cancel_clears_and_the_server_is_told(start, reach, kind):
    agent = await start(await reach(kind))
    await agent.begin(("hang", {"steps": 300}))
    (view,) = (await until(agent.views)).values()
    assert view["tool"] == "s__hang"
    assert agent.server.calls == {view["call"]}
    await agent.thread.cancel(view["call"])
    await until(lambda: not agent.server.calls)
    assert "notifications/cancelled" in await agent.heard()
    assert await agent.views() == {}
    assert (await agent.thread.status()).threads[0].seq < 40


async def test_a_newer_server_sees_a_cancel_too(start, newer_site):
    server, url = await newer_site()
    agent = await start(McpServer.url("s", url))
    await agent.begin(("hang", {}))
    (view,) = (await until(agent.views)).values()
    assert (view["progress"], view["total"], view["message"]) == (1, 2, "half")
    await agent.thread.interrupt()
    await until(server.cancelled.is_set)


def text(words):
    return {"type": "text", "text": words}


def blob(kind, data):
    return {"type": "resource", "resource": {"uri": "f://a", "mimeType": kind, "blob": data}}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": [text("no city")], "isError": True}, "Error: no city"),
        ({"structuredContent": {"é": 1}}, '{"é": 1}'),
        ({"content": [text('{ "a": 1 }')], "structuredContent": {"a": 1}}, '{ "a": 1 }'),
        ({"content": [text("1"), text("2")], "structuredContent": {"result": [1, 2]}}, "1\n2"),
        ({"content": [text("Found one.")], "structuredContent": {"ids": [4]}}, 'Found one.\n{"ids": [4]}'),
        ({"content": [{"type": "audio", "mimeType": "audio/wav"}]}, "[Content of the type audio/wav is left out.]"),
        ({"content": [blob("application/json", "e30=")]}, "[f://a]\n{}"),
        ({"content": [blob("application/zip", "////")]}, "[f://a is left out: it is application/zip, about 3 bytes.]"),
    ],
)
def test_a_result_says_everything_once(result, expected):
    given = content.from_call(result)
    assert (given.text, given.error) == (expected, "isError" in result)
