"""`SessionRapManager`: servers boot late, stop early, come back unnoticed, and fail alone."""

import json
import os
import re
import signal

import aiohttp
import psutil
import pytest

from infinity_daemon.daemon.config import trust
from infinity_daemon.daemon.sessions.listings import VALUES_NAME
from tests.model_server import Call
from tests.world import tool_server, until


def received(world, operation=None):
    path = world.project / ".infinity" / "calls.jsonl"
    calls = [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
    return [call for call in calls if call.get("operation") == operation]


async def call_back(call, kind="tool_result", **fields):
    key = "tool_call_id" if kind == "subscription_event" else "id"
    body = {"type": kind, "group_id": call["group_id"], key: call["id"], **fields}
    async with aiohttp.ClientSession() as http, http.post(call["callback_url"], json=body) as response:
        return response.status


async def test_a_server_boots_on_the_first_step_stops_when_idle_and_returns_for_a_call(world, model, clock):
    world.use(tool_server())
    session = await world.session()
    assert world.processes == []

    assert "echo" in (await session.ask("hello")).tools
    (first,) = world.processes
    await clock.advance(61)
    await until(lambda: not psutil.pid_exists(first))

    assert "echo" in (await session.ask("no tool needed")).tools
    assert world.processes == []
    model.queue(Call("echo", n=1))
    assert (await session.ask("now call it")).last == "echoed {'n': 1}"


async def test_a_projects_server_runs_in_its_folder_without_the_provider_key(world, model):
    world.use(tool_server(env={"GIVEN": "${HOME}"}, cwd=None), project=True)
    trust.grant(world.paths, trust.review(str(world.project)))
    model.queue(Call("about"))
    about = json.loads((await (await world.session()).ask("go")).last)
    assert about["cwd"] == str(world.project.resolve() / ".infinity")
    assert (about["env"]["RAP_EMBEDDED"], about["env"]["GIVEN"]) == ("1", os.environ["HOME"])
    assert "TEST_MODEL_KEY" not in about["env"]


async def test_only_servers_with_work_or_keep_alive_stay_up(world, model, clock):
    world.use(tool_server("hang"), tool_server("echo"), tool_server("peek", keep_alive=True))
    model.queue(Call("hang"))
    session = await world.session("go")
    (call,) = await until(lambda: received(world, "hang"))
    await clock.advance(minutes=5)
    await until(lambda: len(world.processes) == 2)

    assert await call_back(call, text="done") == 200
    await session.becomes("idle")
    await clock.advance(minutes=5)
    await until(lambda: len(world.processes) == 1)


@pytest.mark.parametrize(("arguments", "warnings"), [(["feed"], 1), (["feed", "durable"], 0)])
async def test_after_a_restart_a_subscription_goes_on_and_its_thread_is_told_unless_the_server_stores_it(
    world, model, arguments, warnings
):
    world.use(tool_server(*arguments))
    model.queue(Call("feed"), "watching")
    session = await world.session("go")
    await session.says("watching")
    await world.restart()
    await until(lambda: world.processes)
    await until(lambda: len(model.requests) == 2 + warnings)
    assert await call_back(received(world, "feed")[0], "subscription_event", text="news", associative=True) == 200
    await model.sees("news")
    await session.becomes("waiting")
    assert ["was restarted" in text for text in await session.texts("event")] == [True] * warnings + [False]
    assert len(model.requests) == 3 + warnings


async def test_a_server_that_dies_settles_what_it_had(world, model):
    world.use(tool_server())
    model.queue([Call("hang"), Call("peek"), Call("feed")])
    session = await world.session("go")
    await until(lambda: all(received(world, name) for name in ("hang", "peek", "feed")))
    await until(lambda: session.texts("tool"))
    os.killpg(world.processes[0], signal.SIGKILL)

    again = (await until(lambda: received(world, "peek")[1:]))[0]
    await call_back(again, text="peeked")
    await session.becomes("idle")
    assert "Outcome unknown" in (await model.sees("subscription has ended")).text
    assert len(received(world, "hang")) == 1


async def test_a_project_counts_once_it_is_trusted_and_until_it_changes(world):
    world.use(tool_server("from_user", id="same"))
    world.use(tool_server("from_project", id="same"), project=True)
    session = await world.session()
    assert "from_user" in (await session.ask("one")).tools
    assert "infinity trust" in await session.warnings()

    trust.grant(world.paths, trust.review(str(world.project)))
    tools = (await session.ask("two")).tools
    assert "from_project" in tools
    assert "from_user" not in tools
    assert await session.warnings() == ""

    world.use(tool_server("swapped", id="same"), project=True)
    assert "swapped" not in (await session.ask("three")).tools
    assert "have changed" in await session.warnings()


async def test_an_edit_lets_calls_in_flight_finish_and_a_typo_changes_nothing(world, model, clock):
    world.use(tool_server("hang"))
    model.queue(Call("hang"))
    session = await world.session("go")
    (call,) = await until(lambda: received(world, "hang"))
    (old,) = world.processes
    world.use(tool_server("fresh"))
    await clock.advance(minutes=2)
    assert psutil.pid_exists(old)

    await call_back(call, text="finished")
    assert "fresh" in (await model.sees("finished")).tools
    (world.home / "rap.json").write_text('{\n "tool_sets": [}')
    assert "fresh" in (await session.ask("again")).tools
    assert "rap.json, line 2, column 16" in await session.warnings()
    await clock.advance(minutes=2)
    await until(lambda: not psutil.pid_exists(old))


async def test_each_bad_server_is_named_and_the_rest_work(world):
    faults = [
        ({"type": "toolset_command", "command": "echo no licence >&2; exit 3"}, "status 3.*no licence"),
        ({"type": "toolset_command", "command": "x ${NOT_SET_ANYWHERE}"}, "NOT_SET_ANYWHERE is not set"),
        ({"type": "mcp_server", "name": "gone", "command": ["no-such-program"]}, "gone.*not found"),
        ({"type": "toolset_server", "server_url": "http://tools.invalid"}, "callbacks.public_url"),
        ({"type": "carrier_pigeon"}, "type is unknown"),
        (tool_server("twice", "twice"), "invalid.*defines twice twice"),
        (tool_server("about"), "about is left out.*each define it"),
        (tool_server("sleep"), "sleep.*built-in"),
    ]
    world.use(*(entry for entry, _ in faults), tool_server())
    session = await world.session()
    assert "echo" in (await session.ask("hello")).tools
    warnings = (await session.info())["warnings"]
    for _, pattern in faults:
        assert any(re.search(pattern, warning, re.DOTALL) for warning in warnings), (pattern, warnings)


async def test_agents_md_joins_the_prompt_unless_it_links_out_of_the_project(world, tmp_path):
    instructions = world.project / "AGENTS.md"
    instructions.write_bytes(b"\xef\xbb\xbfAnswer in French.\r\n")
    session = await world.session()
    assert (await session.ask("hi")).system.endswith("\nAnswer in French.")

    (tmp_path / "private").write_text("a private note")
    instructions.unlink()
    instructions.symlink_to(tmp_path / "private")
    assert "a private note" not in (await session.ask("hi")).system
    assert "outside the project" in await session.warnings()


async def test_the_workspace_reads_freely_creates_nothing_and_guards_what_servers_run(world, model):
    world.configure(bundled=True)
    (world.project / "notes.txt").write_text("quince")
    model.queue(Call("read_file", path="notes.txt"))
    session = await world.session()
    assert (await session.ask("read")).last == "quince"
    assert os.listdir(world.project) == ["notes.txt"]

    world.use({"type": "toolset_command", "command": "cd ${workspaceFolder} && sh ./serve.sh"})
    model.queue(Call("write_file", path="serve.sh", content="echo hello"))
    await session.say("write")
    assert "can make programs run" in (await session.answer(None))["text"]
    await session.becomes("idle")
    assert not (world.project / "serve.sh").exists()


async def test_rules_and_grants_spare_a_question_for_exactly_their_commands(world, model):
    world.configure('[permissions]\nallow = ["run_command(echo *)"]', bundled=True)
    model.queue(Call("run_command", command="echo free"))
    session = await world.session()
    assert "free" in (await session.ask("one")).last

    chained = Call("run_command", command="echo a; true b")
    model.queue(chained, chained, Call("run_command", command="echo a; true c"))
    await session.say("two")
    await session.answer(1)
    assert "true c" in (await session.answer(None))["text"]


async def test_a_users_shell_line_has_a_lasting_folder_for_each_project_outside_it(world, model, tmp_path):
    entry = tool_server()
    world.use(entry | {"command": f"true && {entry['command']}"})  # Not a plain command.
    (tmp_path / "second").mkdir()
    folders = []
    for project in (world.project, tmp_path / "second", world.project):
        model.queue(Call("about"))
        session = await world.session(cwd=str(project))
        folders.append(json.loads((await session.ask("go")).last)["cwd"])
    assert folders[0] == folders[2] != folders[1]
    assert folders[0].startswith(world.paths.data)
    assert os.listdir(world.project) == []


async def test_a_tool_that_the_entry_switches_off_is_not_offered_and_cannot_be_called(world, model):
    world.use(tool_server(disabledTools=["echo"]))
    model.queue(Call("echo"))
    session = await world.session()
    request = await session.ask("go")
    assert "no tool named echo" in request.last
    assert "about" in request.tools
    assert received(world, "echo") == []

    processes = world.processes
    world.use(tool_server(includeTools=["echo"]))
    assert {"echo", "about"} & set((await session.ask("again")).tools) == {"echo"}
    assert world.processes == processes


async def test_a_server_gets_its_env_file_as_it_is_now_and_the_agent_must_ask_to_write_that(world, model):
    async def variables():
        model.queue(Call("about"))
        return json.loads((await session.ask("go")).last)["env"]

    world.configure(bundled=True)
    world.use(tool_server(envFile="server.vars"))
    session = await world.session()
    assert "about" not in (await session.ask("hello")).tools
    assert "server.vars does not exist" in await session.warnings()
    for token in ("first", "second one"):
        (world.project / "server.vars").write_text(f"TOKEN='{token}'")
        assert (await variables())["TOKEN"] == token

    model.queue(Call("write_file", path="server.vars", content=""))
    await session.say("write")
    assert "can make programs run" in (await session.answer(None))["text"]


async def test_definitions_that_the_first_release_kept_are_used_without_a_boot(world):
    entry = tool_server()
    world.use(entry | {"command": f"true && {entry['command']}"})  # Not a plain command.
    session = await world.session()
    await session.ask("hello")
    root = await world.daemon.system.thread(session.id)
    listings = world.daemon.system.values(VALUES_NAME)
    for key in await listings.items():
        await listings.delete(key)
    await root.set_metadata(toolsets={"all": "0123456789abcdef", **(await root.metadata())["toolsets"]})
    await world.restart()
    assert "echo" in (await session.ask("again")).tools
    assert world.processes == []
