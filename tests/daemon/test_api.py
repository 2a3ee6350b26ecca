"""The socket API, as docs/api.md describes it."""

import base64
import io

import pytest
from PIL import Image

from tests.model_server import Call, Stall
from tests.world import until


async def test_sessions_are_listed_newest_first_in_pages_and_can_be_deleted(world, clock):
    ids = []
    for _ in range(5):
        ids.insert(0, (await world.session()).id)
        clock.jump(minutes=7)
    await world.ok("DELETE", f"/sessions/{ids.pop(1)[:8]}")
    first = await world.ok("GET", "/sessions?limit=3")
    second = await world.ok("GET", f"/sessions?limit=3&cursor={first['next']}")
    assert [session["id"] for session in first["sessions"] + second["sessions"]] == ids
    assert second["next"] is None
    assert len(list((world.home / "data").rglob("*.jsonl"))) == 4


async def test_a_session_is_titled_by_its_first_message_until_the_agent_names_it(world, model):
    session = await world.session()
    await session.ask("Plan the\n  trip")
    assert (await session.info())["title"] == "Plan the trip"
    model.queue(Call("set_title", title="Lisbon"))
    await session.ask("name it")
    assert (await session.info())["title"] == "Lisbon"


async def test_a_stream_replays_goes_live_and_resumes_by_id(world, model):
    session = await world.session()
    await session.ask("first")
    model.queue(stall := Stall("half"))
    await session.say("second")
    async with session.events() as next_event:
        seen = [await next_event() for _ in range(4)]
    assert [(name, data["text"]) for name, _, data in seen[:3]] == [("message", t) for t in ("first", "ok", "second")]

    async with session.events(after=seen[2][1]) as next_event:
        stall.go.set()
        rest = []
        while (event := await next_event())[2].get("status") != "idle":
            rest.append(event)
    assert [data["text"] for name, _, data in rest if name == "message"] == ["half"]


async def test_a_repeated_id_counts_once_across_a_restart(world):
    session = await world.session()
    await session.say("once", id="m")
    await world.restart()
    await session.say("once", id="m")
    await session.ask("next")
    assert await session.texts("user") == ["once", "next"]


async def test_a_child_follows_its_parents_model_until_it_has_its_own(world, model):
    def reply(request):
        if "child thread" in request.text and "Your task" in request.text:
            return Call("sleep_until_event_or_input")
        return Call("spawn_thread", instructions="wait") if request.last.endswith("go") else "ok"

    model.default = reply
    session = await world.session("go")
    child = (await session.becomes("waiting"))["threads"][1]["id"]
    for thread, name in ((session.id, "two"), (child, "one")):
        await world.ok("PUT", f"/threads/{thread}/model", {"model": f"test/{name}"})
        await world.ok("POST", f"/threads/{child}/messages", {"text": f"use {name}"})
        assert (await model.sees(f"use {name}")).model == name


async def test_search_history_finds_what_was_compacted_away(world, model):
    session = await world.session()
    model.queue("The locker code is 4711. " + "Filler. " * 300)
    await session.ask("What is the code?")
    await session.ask("Thanks")
    await world.ok("POST", f"/threads/{session.id}/compact")
    await until(lambda: session.texts("summary"))
    assert "4711" not in (await session.ask("Anything?")).text
    model.queue(Call("search_history", query="LOCKER code"))
    assert "code is 4711" in (await session.ask("Look it up")).last


async def test_an_attached_image_is_stored_as_a_file_and_reaches_the_model(world, model):
    Image.new("RGB", (4, 4)).save(png := io.BytesIO(), "PNG")
    session = await world.session()
    await session.say("look", images=[{"media_type": "image/png", "data": base64.b64encode(png.getvalue()).decode()}])
    assert (await model.sees("look")).turns[0].images == 1
    (image,) = (await session.history())[0]["images"]
    async with world.http.get(f"/v1/sessions/{session.id}/files/{image['file']}") as response:
        assert await response.read() == png.getvalue()


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "/sessions", b"{oops", 400, "not JSON"),
        ("POST", "/sessions", {"cwd": "relative"}, 400, "absolute path"),
        ("POST", "/sessions", {"cwd": "/", "model": "nobody/x"}, 400, "provider/model"),
        ("POST", "/sessions", {"cwd": "/", "model": "test/unlisted"}, 400, "context_window"),
        ("POST", "/sessions", {"cwd": "/", "model": "anthropic/any"}, 400, "ANTHROPIC_API_KEY"),
        ("POST", "/threads/{id}/messages", {"text": " "}, 400, "empty"),
        ("POST", "/threads/{id}/messages", {"txt": "hi"}, 400, "text"),
        ("POST", "/threads/{id}/messages", {"text": "x", "images": [{"media_type": "x", "data": "AA"}]}, 400, "image"),
        ("POST", "/threads/{id}.7/messages", {"text": "hi"}, 404, "no thread"),
        ("GET", "/threads/..%2F..%2Fconfig/history", None, 404, "no session"),
        ("GET", "/threads/{id}/history?limit=0", None, 400, "limit"),
        ("GET", "/sessions/{id}/files/..%2F..%2Fformat.json", None, 404, "no file"),
        ("DELETE", "/threads/{id}/calls/none", None, 404, "no open call"),
        ("POST", "/prompts/{id}@9", {"selected": 0}, 404, "no open prompt"),
        ("PUT", "/health", None, 405, "Not Allowed"),
    ],
)
async def test_a_bad_request_gets_its_cause(world, method, path, body, status, words):
    session = await world.session()
    got, answer = await world.request(method, path.format(id=session.id), body)
    assert got == status
    assert words in answer["error"]["message"]
