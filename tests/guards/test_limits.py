"""The rows of docs/limits.md, each at its limit and just past it. test_memory.py has the large ones."""

import asyncio
import base64
import io
import json
import sys
from pathlib import Path

import pytest
from PIL import Image

from infinity_daemon.core.inputs import InputMessage, SetMetadata
from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.errors import BadInput
from infinity_daemon.features.watches import snapshot
from infinity_daemon.net import serving
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.tools.base import ToolError
from infinity_daemon.user_files.reading import read_text
from tests.guards.rig import MIB, definition, png
from tests.model_server import Call, Stall
from tests.world import until


def nested(depth):
    return json.loads("[" * depth + "1" + "]" * depth)


async def test_small_parts_of_requests_have_their_limits(world, stub, waiting):
    session, call = waiting

    async def status(method, path, body=None):
        return (await world.request(method, path, body))[0]

    messages, image = f"/threads/{session.id}/messages", png(1, 1)
    limits = [
        (64, lambda n: call.send("view_update", view_type="deep", content=nested(n - 1))),
        (128, lambda n: call.send("view_update", view_type="v" * n, content=1)),
        (1_000, lambda n: call.send("user_choice", prompt="?", choices=["a"] * n, response_url=stub.url)),
        (200, lambda n: status("POST", messages, {"text": "hi", "id": "i" * n})),
        (20, lambda n: status("POST", messages, {"text": "hi", "images": [image] * n})),
        (1_000, lambda n: status("GET", f"/sessions?limit={n}")),
        (10_000, lambda n: status("GET", f"/threads/{session.id}/history?limit={n}")),
    ]
    for limit, attempt in limits:
        assert await attempt(limit) < 300, limit
        assert await attempt(limit + 1) == 400, limit
    await world.restart()
    await session.say("still there?", interrupt=True)
    await world.model.sees("still there?")


async def test_a_body_that_stalls_loses_its_turn(waiting, monkeypatch):
    async def stalls():
        yield b"{"
        await asyncio.Event().wait()

    monkeypatch.setattr(serving, "READ_SECONDS", 0.05)
    assert await asyncio.gather(*(waiting[1].post(stalls()) for _ in range(3))) == [400] * 3


async def test_a_thread_has_a_hundred_views_and_clearing_one_makes_room(waiting):
    _, call = waiting
    statuses = [await call.send("view_update", view_type=str(n), content=1) for n in range(101)]
    assert statuses == [200] * 100 + [429]
    await call.send("view_update", view_type="0", content=None)
    assert await call.send("view_update", view_type="100", content=1) == 200


async def test_a_full_queue_refuses_input_until_there_is_room_and_still_takes_an_interrupt(world, model):
    world.configure("[limits]\nqueued_inputs = 3")
    model.queue(Stall())
    session = await world.session("hold")
    await model.sees("hold")
    answers = [await world.request("POST", f"/threads/{session.id}/messages", {"text": f"m{n}"}) for n in range(4)]
    assert [status for status, _ in answers] == [202, 202, 202, 429]
    assert "limits.queued_inputs" in answers[-1][1]["error"]["message"]
    await world.ok("POST", f"/threads/{session.id}/interrupt")
    await session.ask("m3")
    assert await session.texts("user") == ["hold", "m0", "m1", "m2", "m3"]


@pytest.mark.parametrize(
    ("setting", "call"),
    [
        ("subscriptions = 2", Call("schedule", cron="0 0 * * *")),
        ("open_threads = 3", Call("spawn_thread", instructions="wait")),
    ],
)
async def test_one_subscription_or_thread_too_many_is_an_error_result(world, model, setting, call):
    world.configure(f"[limits]\n{setting}", bundled=True)
    model.default = lambda request: Call("sleep_until_event_or_input") if "Your task" in request.text else "ok"
    model.queue([call] * 3)
    await (session := await world.session("go")).says("ok")
    assert [f"limits.{setting.split()[0]}" in text for text in await session.texts("tool")] == [False, False, True]


async def test_threads_nest_only_so_deep(world, model):
    world.configure("[limits]\nthread_depth = 2")
    model.default = lambda r: Call("spawn_thread", instructions="go") if r.last.endswith("go") else "ok"
    await (session := await world.session()).ask("go")
    assert max(thread["id"].count(".") for thread in (await session.info())["threads"]) == 2
    await model.sees("Threads nest at most 2 deep")


async def test_events_beyond_their_threads_queue(world, model, waiting):
    session, call = waiting
    await call.send("tool_result", text="subscribed", subscription=True)
    await session.says("ok")
    model.default = stall = Stall("handled")
    for number in range(9):
        await call.send("subscription_event", text=f"event {number}")
    await model.sees("event 7")
    assert len((await session.info())["threads"]) == 1 + 8
    stall.go.set()
    await model.sees("event 8")


@pytest.mark.parametrize(
    "setting",
    ["rounds_per_turn", *(f"{scope}_{unit}_per_day" for scope in ("session", "daemon") for unit in ("tokens", "cost"))],
)
async def test_a_budget_that_is_used_up_pauses_the_session_until_it_is_raised(world, model, setting):
    priced = f'[providers.openai]\napi = "openai"\nbase_url = "{model.base_url("openai")}"\n'
    world.configure(f"{priced}[limits]\n{setting} = {1e-6 if 'cost' in setting else 1}")
    model.queue(Call("sleep", seconds=0))
    session = await world.session("go", model="openai/gpt-4o" if "cost" in setting else "test/one")
    assert f"limits.{setting}" in (await session.becomes("paused"))["error"]
    assert len(model.requests) == 1
    world.configure(f"{priced}[limits]\n{setting} = 1_000_000")
    assert "go on" in (await session.ask("go on")).text


async def test_a_long_description_is_cut(world, stub):
    stub.tools = [definition("fits", description="a" * 10_000), definition("over", description="a" * 10_001)]
    world.use(stub.entry)
    # Tools of this size are listed only for a model that names them.
    world.configure('[providers.test.models.three]\ncontext_window = 100000\ntools = ["fits", "over"]')
    offered = (await (await world.session(model="test/three")).ask("hello")).body["tools"]
    assert [tool["function"]["description"] for tool in offered] == ["a" * 10_000, "a" * 9_999 + "…"]


async def test_calls_beyond_128_in_one_reply_are_dropped(world, model):
    model.queue([Call("unknown")] * 129)
    await (session := await world.session()).ask("go")
    assert len(await session.texts("tool")) == 128


@pytest.mark.parametrize("length", [50_000, 50_001])
async def test_a_long_result_goes_to_a_file_and_the_model_gets_its_ends(world, model, waiting, length):
    session, call = waiting
    await call.send("tool_result", text=(text := "start".ljust(length - 3, ".") + "end"))
    shown = (await model.sees("start")).last
    if length == 50_000:
        assert shown == text
    else:
        assert shown.startswith("start")
        assert shown.endswith("end")
        assert len(shown) < 25_000
        name = (await session.history())[2]["file"]
        assert await (await world.http.get(f"/v1/sessions/{session.id}/files/{name}")).text() == text


@pytest.mark.parametrize(
    ("width", "size", "stored"), [(2_000, 3_700_000, "PNG"), (2_001, 0, "JPEG"), (2_000, 3_700_001, "JPEG")]
)
async def test_a_wide_or_heavy_image_is_scaled(world, width, size, stored):
    data = base64.b64encode(base64.b64decode(png(width, 10)["data"]).ljust(size)).decode()
    await (session := await world.session()).say("look", images=[{"media_type": "image/png", "data": data}])
    name = (await session.history())[0]["images"][0]["file"]
    image = Image.open(io.BytesIO(await (await world.http.get(f"/v1/sessions/{session.id}/files/{name}")).read()))
    assert (image.width, image.format) == (2_000, stored)


async def test_the_latest_two_thousand_ids_are_remembered(world):
    session = await world.session()

    async def others(numbers):
        changes = (InputMessage(thread_id=session.id, content=SetMetadata(values={"n": n}), id=str(n)) for n in numbers)
        await asyncio.gather(*map(world.daemon.system.send, changes))
        await session.say("again", id="first")
        await session.becomes("idle")
        return await session.texts("user")

    await session.say("once", id="first")
    assert await others(range(1_999)) == ["once"]
    assert await others(range(1_999, 2_500)) == ["once", "again"]


def test_a_users_file_has_limits_on_size_servers_commands_and_nesting(tmp_path):
    def read(size):
        (tmp_path / "file").write_bytes(b" " * size)
        assert len(read_text(str(tmp_path / "file"))) == size

    def servers(count=1, **entry):
        text = json.dumps({"mcpServers": {str(n): {"command": "x", **entry} for n in range(count)}})
        for problem in parse_servers(text, "rap.json").problems:
            raise BadInput(problem)

    for limit, attempt, words in [
        (MIB, read, "at most 1 MiB"),
        (100, servers, "over 100 servers"),
        (4_000, lambda n: servers(command="x" * n), "over 4,000 characters"),
        (32, lambda n: servers(more=nested(n - 3)), "nested too deeply"),
    ]:
        attempt(limit)
        with pytest.raises(BadInput, match=words):
            attempt(limit + 1)


async def test_long_instructions_lose_their_middle(world):
    session = await world.session()
    for length, is_cut in ((64_000, False), (64_001, True)):
        (world.project / "AGENTS.md").write_text("x" * length)
        assert ("left out here" in (await session.ask("hello")).system) == is_cut


@pytest.mark.parametrize(("limit", "add", "room"), [("MAX_FILES", Path.touch, 5), ("MAX_FOLDERS", Path.mkdir, 4)])
def test_a_watch_refuses_a_tree_that_is_too_large(tmp_path, monkeypatch, limit, add, room):
    monkeypatch.setattr(snapshot, limit, 5)
    scanner = snapshot.Scanner(str(tmp_path), None, (), ())
    for number in range(room):
        add(tmp_path / str(number))
    scanner.scan()
    add(tmp_path / "one more")
    with pytest.raises(ToolError, match="Watch a smaller folder"):
        scanner.scan()


def test_a_watch_skips_patterns_that_are_too_many_or_have_too_many_stars(tmp_path):
    for name in ("abc", "wxyz", "late"):
        (tmp_path / name).touch()
    ignore = ["*a*b*c", "*w*x*y*z", *["#"] * 2_000, "late"]
    assert snapshot.Scanner(str(tmp_path), None, ignore, ()).scan().keys() == {"wxyz", "late"}


async def test_a_servers_log_keeps_two_files_of_about_a_mebibyte(tmp_path):
    program = "[print('x' * 999) for _ in range(9000)]; print('y' * 3_000_000); print('the end')"
    async with Supervisor(str(tmp_path)).run("loud", [sys.executable, "-c", program]) as child:
        ending = await child.ending()
    assert ending.endswith("the end")
    assert len(ending) < 1_600
    assert 0 < len(logs := list(tmp_path.iterdir())) <= 2
    assert all(log.stat().st_size <= 2 * MIB for log in logs)


async def test_the_daemons_log_is_rotated_at_five_mebibytes(capped):
    (log := Path(capped.paths.log)).parent.mkdir()
    log.write_bytes(b"x" * 5 * MIB)
    log.with_suffix(".log.1").write_text("older")
    await capped.start()
    await until(lambda: 0 < log.stat().st_size < 1_000)
    assert log.with_suffix(".log.1").stat().st_size == 5 * MIB
