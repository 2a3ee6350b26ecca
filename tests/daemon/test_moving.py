"""Listing with filters, forking, exporting, importing and pruning."""

import json
import random
import re
from urllib.parse import urlencode

import pytest

from infinity_daemon.stores.files.salvage import fold
from infinity_daemon.system import paging
from tests.model_server import Call
from tests.world import Session, World, until


@pytest.fixture
async def elsewhere(tmp_path, model, clock):
    (tmp_path / "other").mkdir()
    world = World(tmp_path / "other", model, clock)
    await world.start()
    yield world
    await world.stop()


async def export(world, session):
    async with world.http.get(f"/v1/sessions/{session.id}/export") as response:
        return await response.read()


async def test_sessions_are_filtered_by_status_folder_and_text(world, model, tmp_path):
    model.queue("the quince is ripe", Call("sleep", seconds=600))
    first = await world.session()
    await first.ask("how is the tree?")
    second = await world.session("nap", cwd=str(tmp_path))
    await second.becomes("waiting")
    for query, found in [("status=waiting,failed", second), (f"cwd={world.project}", first), ("text=QUINCE", first)]:
        assert [session["id"] for session in (await world.ok("GET", f"/sessions?{query}"))["sessions"]] == [found.id]


async def test_a_fork_from_any_message_has_a_valid_history_and_none_of_the_work(world, model):
    source = await world.session()
    model.queue([Call("set_title", title="T"), Call("search_history", query="x")], "Long. " * 400)
    await source.ask("first")
    await source.ask("second")
    await world.ok("POST", f"/threads/{source.id}/compact")
    await until(lambda: source.texts("summary"))
    model.queue(Call("sleep", seconds=600))
    await source.say("third")
    await source.becomes("waiting")

    history = await source.history()
    for count, message in enumerate(history, 1):
        info = await world.ok("POST", f"/sessions/{source.id}/fork", {"seq": message["seq"]})
        assert (info["status"], info["usage"]["input_tokens"]) == ("idle", 0)
        fork = Session(world, info["id"])
        assert [m["text"] for m in await fork.history()][:count] == [m["text"] for m in history[:count]]
        request = await fork.ask("and now?")
        assert ("replaced by this summary" in request.text) == any(m["role"] == "summary" for m in history[:count])
    assert "second" in request.text
    assert (await world.request("POST", f"/sessions/{source.id}/fork", {"seq": 1}))[0] == 400


async def test_a_session_moves_with_its_children_files_and_timers_and_runs_nothing(world, elsewhere, model, clock):
    world.configure(bundled=True)
    model.default = lambda request: Call("sleep", seconds=3600) if "Your task" in request.last else "ok"
    model.queue(
        Call("create_webhook", signed=True),
        Call("run_command", command="true"),
        Call("spawn_thread", instructions="nap"),
    )
    source = await world.session("go")
    await source.answer(1)
    await until(lambda: any("Your task" in request.last for request in model.requests))
    await source.becomes("waiting")
    await world.daemon.services.backend.conversations.put_file(source.id, b"a file")
    tokens = re.findall("[0-9a-f]{32}", json.dumps(await source.history()))
    data = await export(world, source)
    await world.stop()
    assert tokens
    assert not any(token.encode() in data for token in tokens)

    requests = len(model.requests)
    info = await elsewhere.ok("POST", f"/sessions/import?cwd={elsewhere.project}", data)
    assert (info["id"], info["status"], info["cwd"]) == (source.id, "paused", str(elsewhere.project.resolve()))
    await elsewhere.restart()
    await clock.advance(minutes=30)
    assert (len(model.requests), elsewhere.processes) == (requests, [])
    assert (await elsewhere.daemon.system._engine.threads.state(source.id)).grants == []
    assert await elsewhere.daemon.services.backend.conversations.files(source.id) != []

    await elsewhere.ok("POST", f"/sessions/{source.id}/resume")
    await model.sees("ended when the session was moved")
    await clock.advance(minutes=29)
    assert not any("The sleep is over" in request.text for request in model.requests)
    await clock.advance(minutes=1)
    await model.sees("The sleep is over")
    await Session(elsewhere, source.id).becomes("idle")
    assert (await elsewhere.request("POST", "/sessions/import", data))[0] == 409


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: b"# A transcript", "not a session's export"),
        (lambda data: data.rpartition(b'{"end"')[0], "cut short"),
        (lambda data: data.replace(b'"kind":"user"', b'"kind":"what"'), "damaged at line 4"),
        (lambda data: data.replace(b'{"thread": "', b'{"thread": "../'), "not a new thread"),
        (lambda data: data.replace(b'"cwd":"', b'"cwd":"/nowhere'), "checksum"),
        (lambda data: data.replace(b'"format": 2', b'"format": 99'), "Upgrade"),
    ],
)
async def test_a_bad_export_is_refused_whole(world, elsewhere, spoil, words):
    source = await world.session()
    await source.ask("hello")
    status, answer = await elsewhere.request(
        "POST", f"/sessions/import?cwd={elsewhere.project}", spoil(await export(world, source))
    )
    assert status == 400
    assert words in answer["error"]["message"]
    assert list((elsewhere.home / "data").rglob("*.jsonl")) == []


async def test_only_event_threads_that_closed_long_ago_are_pruned(world, model, clock):
    world.configure(bundled=True)
    model.queue([Call("schedule", cron="0 12 * * *"), Call("spawn_thread", instructions="help")])
    session = await world.session("go")
    for _ in range(3):
        await session.becomes("waiting")
        await clock.advance(days=1)
    await session.becomes("waiting")
    assert await world.ok("POST", "/prune", {"days": 1}) == {"threads": 2}
    left = await world.daemon.services.backend.conversations.threads(session.id)
    assert left == [session.id, f"{session.id}.1", f"{session.id}.4"]


async def test_the_openapi_document_and_the_manual_list_the_same_routes(world, request):
    await world.start()
    document = await world.ok("GET", "/openapi.json")
    routes = {f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods}
    manual = (request.config.rootpath / "docs" / "api.md").read_text()
    assert routes == set(re.findall(r"^\| `([A-Z]+ /\S+)`", manual, re.MULTILINE))
    named = set(re.findall(r"#/components/schemas/([\w-]+)", json.dumps(document)))
    assert "Session" in named
    assert named <= document["components"]["schemas"].keys()


@pytest.mark.parametrize("text", ['SAY "HI"', "c:\\temp", "one\ntwo", "STRASSE", "日本", "three temp", "my title"])
async def test_text_is_found_however_the_log_spells_it(world, model, text):
    model.queue(Call("set_title", title="My Title"))
    wanted = await world.session()
    await wanted.ask('one\ntwo\tthree: say "hi" in C:\\Temp, Straße, 日本')
    await (await world.session()).ask("three and two, with no title")
    found = await world.ok("GET", f"/sessions?{urlencode({'text': text})}")
    assert [session["id"] for session in found["sessions"]] == [wanted.id]


async def test_a_search_pages_through_more_sessions_than_it_reads_at_once(world):
    await world.start()
    system, wanted = world.daemon.system, []
    for number in range(230):
        session = await system.launch({"title": "rare" if number % 70 == 0 else "common"})
        wanted += [session.id] if number % 70 == 0 else []
    first = await world.ok("GET", "/sessions?text=rare&limit=3")
    second = await world.ok("GET", f"/sessions?{urlencode({'text': 'rare', 'limit': 3, 'cursor': first['next']})}")
    assert sorted(session["id"] for session in first["sessions"] + second["sessions"]) == sorted(wanted)
    assert second["next"] is None


async def test_a_session_of_many_pages_and_a_large_file_is_forked_and_moved_whole(world, elsewhere, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_RECORDS", 7)
    source = await world.session()
    for number in range(60):
        await source.ask(f"message {number}")
    name = await world.daemon.services.backend.conversations.put_file(
        source.id, data := random.Random(1).randbytes(2_000_000)
    )
    fork = await world.ok("POST", f"/sessions/{source.id}/fork", {})
    await elsewhere.ok("POST", f"/sessions/import?cwd={elsewhere.project}", await export(world, source))

    assert await elsewhere.daemon.services.backend.conversations.get_file(source.id, name) == data
    texts = [message["text"] for message in await source.history()]
    for place, id in [(world, fork["id"]), (elsewhere, source.id)]:
        assert [message["text"] for message in await Session(place, id).history()] == texts
        stores = place.daemon.services.backend
        assert await stores.state.load(id) == fold(id, await stores.conversations.read(id))


async def test_a_fork_is_told_only_of_the_subscriptions_that_are_still_open(world, model):
    world.configure(bundled=True)
    source = await world.session()
    model.queue([Call("schedule", cron="0 9 * * *"), Call("create_webhook")])
    await source.say("subscribe")
    await source.becomes("waiting")
    ended, _ = (await source.info())["threads"][0]["waits"]
    model.queue(Call("cancel_subscription", tool_call_id=ended["id"]))
    await source.say("cancel one")
    await source.becomes("waiting")
    fork = Session(world, (await world.ok("POST", f"/sessions/{source.id}/fork", {}))["id"])
    assert [message["tool"] for message in await fork.history() if message["role"] == "event"] == ["create_webhook"]
