"""Forking, pruning, and moving sessions between files and PostgreSQL."""

import base64
import io
import time

import PIL.Image
import pytest

from infinity_daemon import ToolResult, UserMessage, addressed, inputs
from tests.model_server import Call
from tests.postgres.cluster import Shifted, sql
from tests.world import Session, until


def picture():
    PIL.Image.new("RGB", (4, 4)).save(png := io.BytesIO(), "PNG")
    return [{"media_type": "image/png", "data": base64.b64encode(png.getvalue()).decode()}]


async def export(session):
    async with session.world.http.get(f"/v1/sessions/{session.id}/export") as response:
        return await response.read()


async def move(session, to):
    info = await to.ok("POST", f"/sessions/import?cwd={to.project}", await export(session))
    return Session(to, info["id"])


async def test_a_fork_made_on_one_node_goes_on_on_another_and_outlives_its_source(front, back):
    await back.start()
    source = await front.session()
    await source.say("first", images=picture())
    await source.says("ok")
    await source.ask("second")
    seq = (await source.history())[1]["seq"]
    fork = Session(front, (await front.ok("POST", f"/sessions/{source.id}/fork", {"seq": seq}))["id"])
    await front.ok("DELETE", f"/sessions/{source.id}")
    request = await fork.ask("third")
    assert await fork.texts("user") == ["first", "third"]
    assert request.turns[0].images == 1


@pytest.mark.parametrize("slots", [(None, 8), (8, None)], ids=["into PostgreSQL", "out of it"])
async def test_a_session_moves_with_its_children_files_and_timers_and_runs_once_resumed(home, model, slots):
    origin, target = map(home, ("origin", "target"), slots)
    target.clock = Shifted(600 + 60)
    await target.start()
    model.default = lambda request: Call("sleep", seconds=3600) if "Your task" in request.last else "ok \0 🙂"
    model.queue(Call("spawn_thread", instructions="nap"))
    source = await origin.session()
    await source.say("go", images=picture())
    before = await source.becomes("waiting")
    await origin.daemon.system.send(addressed(source.id, UserMessage(text="the alarm")), at=time.time() + 600)
    await source.becomes("waiting")
    histories = [await Session(origin, thread["id"]).history() for thread in before["threads"]]

    moved, requests = await move(source, target), len(model.requests)
    await origin.stop()
    await target.restart()
    assert (await moved.info())["status"] == "paused"
    assert len(model.requests) == requests
    assert [await Session(target, thread["id"]).history() for thread in before["threads"]] == histories
    await target.ok("POST", f"/sessions/{moved.id}/resume")
    assert (await model.sees("the alarm")).turns[0].images == 1
    assert (await moved.becomes("waiting"))["threads"][1]["waits"] == before["threads"][1]["waits"]
    assert (await target.request("POST", "/sessions/import", await export(moved)))[0] == 409


async def test_inputs_that_are_still_in_the_inbox_move_too(front, home, model):
    source = await front.session("one")
    await source.say("two", id="2", images=picture())
    await front.daemon.system.send(addressed(source.id, UserMessage(text="three")), at=time.time())
    await (files := home("files", slots=None)).start()
    moved = await move(source, files)
    assert model.requests == []
    await files.ok("POST", f"/sessions/{moved.id}/resume")
    await model.sees("three")
    await moved.say("two", id="2")
    await moved.becomes("idle")
    assert await moved.texts("user") == ["one", "two", "three"]
    assert sum(turn.images for turn in model.requests[-1].turns) == 1


async def test_a_session_that_comes_back_is_not_mistaken_for_what_a_node_remembers(front, back, home):
    await back.start()
    await (files := home("files", slots=None)).start()
    await (session := await front.session()).ask("one")
    await (away := await move(session, files)).ask("two")
    await front.ok("DELETE", f"/sessions/{session.id}")
    request = await (await move(away, front)).ask("three")
    assert "two" in request.text
    assert await Session(back, session.id).texts("user") == ["one", "two", "three"]


async def test_an_export_that_is_cut_short_leaves_no_row(front, home, url):
    await (source := await home("files", slots=None).session()).ask("hello")
    await front.start()
    status, answer = await front.request("POST", "/sessions/import", (await export(source)).rpartition(b'{"end"')[0])
    assert status == 400
    assert "cut short" in answer["error"]["message"]
    assert sql(url, "select id from threads") == []


async def test_pruning_on_one_node_removes_only_closed_event_threads_for_all(front, back, model, url):
    back.configure(bundled=True)
    await front.start()
    model.queue([Call("create_webhook"), Call("spawn_thread", instructions="help")])
    session = await back.session("go")
    (hook,) = (await session.becomes("waiting"))["threads"][0]["waits"]
    event = inputs.CallEvent(call=hook["id"], result=ToolResult(text="news"))
    await front.daemon.system.send(addressed(session.id, event))
    assert len((await session.becomes("waiting"))["threads"]) == 3
    await until(lambda: not back.daemon.system.running_threads)

    assert await front.ok("POST", "/prune", {"days": 1}) == {"threads": 0}
    assert await front.ok("POST", "/prune", {"days": 0}) == {"threads": 1}
    assert sql(url, "select distinct thread from commits order by 1") == [session.id, f"{session.id}.1"]
    assert (await back.request("GET", f"/threads/{session.id}.2/history"))[0] == 404
    await session.say("still there?")
    await model.sees("still there?")
