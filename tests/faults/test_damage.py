"""Damage fails one thread and is left alone. Repair keeps a copy, and leaves a session that goes on."""

import asyncio
import json
import shutil
from itertools import cycle
from pathlib import Path

import pytest

from infinity_daemon import InfinityError, JsonStores
from infinity_daemon.daemon.storage.repair import check_stores
from tests.daemon.test_tool_servers import received
from tests.model_server import Call
from tests.world import Session, tool_server, until


def agent(request):
    last = request.last
    if "Your task" in last or last.endswith("nap"):
        return Call("sleep", seconds=3600)
    if last.endswith("delegate"):
        return Call("spawn_thread", instructions="Count the stock.")
    if "Count the stock." in request.text:
        return "counted"
    return "awake" if "sleep is over" in last else "ok"


@pytest.fixture(autouse=True)
def scripted(model):
    model.default = agent


def log_of(world, thread_id):
    return next(world.home.rglob(f"{thread_id}.jsonl"))


def spoil(path, text, change=lambda line: b"rubbish\n"):
    """Changes the first line that has this text. Returns its number."""
    lines = path.read_bytes().splitlines(keepends=True)
    number = next(n for n, line in enumerate(lines) if text.encode() in line)
    lines[number] = change(lines[number])
    path.write_bytes(b"".join(lines))
    return number + 1


async def repair(world, running):
    """Leaves the daemon running."""
    if running:
        report = await world.ok("POST", "/stores/repair")
    else:
        await world.stop()
        report = (await check_stores(JsonStores(world.paths.data), None, repair=True)).model_dump(mode="json")
        await world.start()
    assert report["faults"] == (await world.ok("GET", "/stores"))["faults"] == []
    return "\n".join(report["repairs"])


async def sleeper(world):
    session = await world.session()
    for text in ("alpha", "beta"):
        await session.ask(text)
    await session.say("nap")
    await session.becomes("waiting")
    return session


async def family(world):
    """An idle parent, and its child, which sleeps for an hour."""
    parent = await world.session()
    await parent.ask("alpha")
    await parent.say("delegate")
    await parent.becomes("waiting")
    await world.stop()
    return parent, Session(world, f"{parent.id}.1")


DAMAGE = {
    "first line": ('"created"', lambda line: b"rubbish" + line[7:], []),
    "first line deleted": ('"created"', lambda line: b"", []),
    "middle line": ("beta", lambda line: line[:30] + b"\n", ["beta"]),
    "last line": ("asleep", lambda line: b"rubbish\n", []),
    "fused lines": ("beta", lambda line: line[:-1], []),
    "zeros": ("beta", lambda line: bytes(len(line)), ["beta"]),
    "deleted line": ("beta", lambda line: b"", ["beta"]),
    "bad byte in a text": ("beta", lambda line: line.replace(b"beta", b"bet\xff"), ["beta"]),
    "changed letter": ("beta", lambda line: line.replace(b"beta", b"zeta"), ["beta"]),
}


@pytest.mark.parametrize(("kind", "running"), [*zip(DAMAGE, cycle([True, False])), ("first line", False)])
async def test_damage_fails_one_thread_and_repair_lets_it_go_on(world, model, clock, kind, running):
    text, change, lost = DAMAGE[kind]
    session, other = await sleeper(world), await sleeper(world)
    await world.stop()
    number = spoil(path := log_of(world, session.id), text, change)
    damaged, where = path.read_bytes(), f"{path} is damaged: line {number} "

    await world.start()
    await clock.advance(minutes=61)
    await other.says("awake")
    listed = {s["id"]: s for s in (await world.ok("GET", "/sessions"))["sessions"]}
    status, refusal = await world.request("POST", f"/threads/{session.id}/messages", {"text": "hello?"})
    (fault,) = (await world.ok("GET", "/stores"))["faults"]
    assert (status, refusal["error"]["code"]) == (500, "damaged")
    assert where in refusal["error"]["message"]
    assert where in fault
    assert path.read_bytes() == damaged

    report = await repair(world, running)
    (copy,) = path.parent.glob("*.damaged-*")
    assert copy.read_bytes() == damaged
    assert copy.name in report
    if kind == "last line":  # The sleep itself is lost, so the model is told, and asked again.
        await model.sees("has been repaired")
    else:
        await session.says("awake")
    kept = [text for text in ("alpha", "beta", "nap") if text not in lost]
    assert await session.texts("user") == kept
    assert "alpha" in (await session.ask("still there?")).text
    folder = world.home / "recovered" / session.id if kind == "first line deleted" else world.project
    assert (await session.info())["cwd"] == str(folder.resolve())
    assert folder.is_dir()
    assert len((await world.ok("GET", "/sessions"))["sessions"]) == 2
    assert listed[session.id]["status"] == "failed"
    assert where in listed[session.id]["error"]


@pytest.mark.parametrize(("text", "running"), [('"created"', True), ("asleep", False)], ids=["first line", "last line"])
async def test_a_damaged_child_spares_its_parent_and_reports_after_repair(world, clock, text, running):
    parent, child = await family(world)
    number = spoil(path := log_of(world, child.id), text)
    await world.start()
    await clock.advance(minutes=61)
    root, below = (await parent.info())["threads"]
    assert (root["status"], below["status"]) == ("waiting", "failed")
    assert f"{path} is damaged: line {number} " in below["error"]
    assert await parent.texts("user") == ["alpha", "delegate"]

    await repair(world, running)
    await parent.becomes("idle")
    assert await parent.texts("event") == ["counted"]


@pytest.mark.parametrize("due", [False, True], ids=["asleep", "due meanwhile"])
@pytest.mark.parametrize(("text", "running"), [("alpha", False), ("spawn_thread", True)])
async def test_a_child_outlives_damage_to_its_parents_log(world, clock, text, due, running):
    parent, _ = await family(world)
    spoil(path := log_of(world, parent.id), text)
    damaged = path.read_bytes()
    await world.start()
    await clock.advance(3601 if due else 0)
    assert path.read_bytes() == damaged

    await repair(world, running)
    await clock.advance(minutes=61)
    await parent.becomes("idle")
    assert "counted" in await parent.texts("event")


@pytest.mark.parametrize("loss", ["child deleted", "child emptied", "parent deleted", "parent cut short"])
async def test_a_lost_log_is_noticed_by_its_relatives(world, clock, loss):
    parent, child = await family(world)
    path = log_of(world, child.id if "child" in loss else parent.id)
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[: 2 * ("cut" in loss)]))
    if "deleted" in loss:
        path.unlink()
    await world.start()
    (fault,) = (await world.ok("GET", "/stores"))["faults"]
    assert str(path) in fault

    await repair(world, running=True)
    await clock.advance(minutes=61)
    await parent.becomes("idle")
    assert ("its log is lost" if "child" in loss else "counted") in (await parent.texts("event"))[-1]


async def test_a_call_whose_end_is_lost_is_not_run_again(world, model):
    world.use(tool_server())
    model.queue(Call("hang"))
    session = await world.session("go")
    await until(lambda: received(world, "hang"))
    await session.becomes("waiting")
    await world.stop()
    spoil(log_of(world, session.id), '"accepted"')
    await repair(world, running=False)
    assert "Outcome unknown" in (await model.sees("has been repaired")).text
    await session.becomes("idle")
    assert len(received(world, "hang")) == 1


async def test_a_result_that_was_lost_long_ago_is_unknown_and_the_rest_of_the_conversation_stays(world, model):
    world.use(tool_server())
    model.queue(Call("echo", text="first"))
    session = await world.session()
    await session.ask("go")
    await session.ask("beta")
    await world.stop()
    spoil(log_of(world, session.id), '"kind":"tool"')

    await repair(world, running=False)
    await model.sees("has been repaired")
    text = (await session.ask("still there?")).text
    assert text.index("Outcome unknown") < text.index("beta")
    assert "parent thread" not in text
    assert len(received(world, "echo")) == 1


async def long_session(world):
    """Long enough for a checkpoint."""
    session = await world.session()
    await asyncio.gather(*(session.say(f"message {n}.") for n in range(110)))
    await session.becomes("idle")
    await session.say("nap")
    await session.becomes("waiting")
    await world.stop()
    return session, next(world.home.rglob("*.state.json"))


async def test_damage_behind_a_checkpoint_shows_when_the_history_is_read(world, clock):
    session, _ = await long_session(world)
    number = spoil(path := log_of(world, session.id), "message 5.")
    damaged = path.read_bytes()
    await world.start()
    await clock.advance(minutes=61)
    assert f"{path} is damaged: line {number} " in (await session.info())["error"]
    assert path.read_bytes().startswith(damaged)
    await repair(world, running=True)
    assert (await session.becomes("idle"))["error"] is None
    assert "sleep is over" in world.model.requests[-1].text


async def test_a_damaged_checkpoint_costs_nothing_and_is_rebuilt(world, clock):
    session, checkpoint = await long_session(world)
    checkpoint.write_bytes(b"\0\xff rubbish")
    await world.start()
    await clock.advance(minutes=61)
    await session.says("awake")
    assert await repair(world, running=True) == ""
    assert json.loads(checkpoint.read_bytes())[1]["id"] == session.id


async def test_zeros_across_the_last_lines_are_not_taken_for_a_torn_write(world):
    session = await sleeper(world)
    await world.stop()
    spoil(path := log_of(world, session.id), '"nap"', lambda line: line[:-20] + bytes(20))
    await world.start()
    assert f"{path} is damaged" in ((await session.info())["error"] or "")


@pytest.mark.parametrize(("part", "running"), [("index", True), ("index", False), ("index/due", True)])
async def test_a_deleted_index_is_rebuilt(world, clock, part, running):
    session = await sleeper(world)
    await clock.advance(minutes=1)
    if not running:
        await world.stop()
    shutil.rmtree(f"{world.paths.data}/{part}")
    await repair(world, running)
    await clock.advance(hours=1)
    await session.says("awake")
    await session.say("nap")
    await session.becomes("waiting")
    await clock.advance(minutes=1)
    await world.restart()
    await clock.advance(hours=1)
    assert (await session.texts("assistant")).count("awake") == 2
    assert [listed["id"] for listed in (await world.ok("GET", "/sessions"))["sessions"]] == [session.id]


@pytest.mark.parametrize("name", ["format.json", "kept/callback-port", "kept/callback-key"])
async def test_a_damaged_small_file_is_named_and_set_aside(world, clock, name):
    session = await sleeper(world)
    await world.stop()
    (path := Path(world.paths.data, name)).write_bytes(content := b"\xff rubbish")
    (fault,) = (await check_stores(JsonStores(world.paths.data), None, repair=False)).faults
    assert str(path) in fault
    assert path.read_bytes() == content

    await repair(world, running=False)
    assert [copy.read_bytes() for copy in path.parent.glob("*.damaged-*")] == [content]
    await clock.advance(minutes=61)
    await session.says("awake")


@pytest.mark.parametrize("name", ["format.json", "kept/callback-port", "kept/callback-key"])
async def test_an_emptied_small_file_is_never_used_as_it_is(world, name):
    await world.session()
    await world.stop()
    Path(world.paths.data, name).write_bytes(b"")
    with pytest.raises(InfinityError, match=name.removeprefix("kept/")):
        await world.start()
        await world.daemon.system.callbacks.token("any")


async def test_repair_leaves_a_newer_format_alone(world):
    session = await sleeper(world)
    await world.stop()
    spoil(path := log_of(world, session.id), '"created"', lambda line: line.replace(b'"format":2', b'"format":99'))
    spoil(path, "asleep")
    newer = path.read_bytes()
    report = await check_stores(JsonStores(world.paths.data), None, repair=True)
    assert "Upgrade" in report.faults[0]
    assert not report.repairs
    assert path.read_bytes() == newer
