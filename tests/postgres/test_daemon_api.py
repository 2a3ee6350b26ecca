"""Each daemon's API speaks for all the nodes."""

from urllib.parse import urlencode

import pytest
from aiohttp import web

from tests.model_server import Call, Stall
from tests.postgres.cluster import sql
from tests.postgres_server import PASSWORD
from tests.world import Session, until


async def test_usage_and_the_daily_budget_count_all_nodes(home, front, back, model):
    await back.start()
    await (first := await front.session()).ask("one")
    await back.stop()
    await (other := home("other")).start()
    await (second := await front.session()).ask("two")

    async def both_are_reported():
        return (report := await front.ok("GET", "/usage"))["sessions"].keys() == {first.id, second.id} and report

    total = (await until(both_are_reported))["total"]
    assert total["input_tokens"] == sum([(await s.info())["usage"]["input_tokens"] for s in (first, second)]) > 0
    await other.stop()
    back.configure(f"[limits]\ndaemon_tokens_per_day = {total['input_tokens']}")
    await back.start()
    assert "daemon_tokens_per_day" in (await (await front.session("three")).becomes("paused"))["error"]
    assert len(model.requests) == 2


async def test_each_daemon_keeps_its_own_console(front, back):
    async def console_of(world):
        return (await world.ok("PUT", "/console"))["url"]

    await front.start()
    await back.start()
    front_url = await console_of(front)
    assert await console_of(back) != front_url

    await back.ok("DELETE", "/console")
    await front.restart()
    assert await console_of(front) == front_url


async def test_a_running_node_learns_that_another_has_spent_the_budget(home, back, model):
    back.configure("[limits]\ndaemon_tokens_per_day = 30_000")
    (back.project / "AGENTS.md").write_text("Stay here.")
    await (session := await back.session()).ask("one")
    (spender := home("spender")).configure(bundled=True)
    await (await spender.session()).ask("word " * 30_000)

    async def is_paused():
        await session.say("again")
        return (await (await back.daemon.system.thread(session.id)).settled()).status == "paused"

    await until(is_paused, 5)


async def test_changes_and_the_inbox_hear_of_work_on_other_nodes(front, back, model):
    async def hears(wanted):
        nonlocal cursor
        while True:
            changes = await front.ok("GET", f"/changes?after={cursor}&wait=10")
            cursor, statuses = changes["next"], {session["id"]: session["status"] for session in changes["sessions"]}
            assert not changes["reset"]
            assert statuses or changes["deleted"]
            if (statuses | dict.fromkeys(changes["deleted"], "deleted")).get(session.id) == wanted:
                return

    back.configure(bundled=True)
    await front.start()
    cursor = (await front.ok("GET", "/changes"))["next"]
    assert await front.ok("GET", "/inbox") == {"sessions": []}
    session = await back.session()
    await hears("idle")
    model.queue(Call("run_command", command="echo hello"))
    await session.say("go")
    await hears("needs_input")
    assert [found["id"] for found in (await front.ok("GET", "/inbox"))["sessions"]] == [session.id]
    await Session(front, session.id).answer(0)
    assert await front.ok("GET", "/inbox") == {"sessions": []}
    await hears("idle")
    await back.ok("DELETE", f"/sessions/{session.id}")
    await hears("deleted")


async def test_changes_hear_of_a_fork_that_another_node_made(front, back):
    await front.start()
    cursor = (await front.ok("GET", "/changes"))["next"]
    await (source := await back.session()).ask("hello")
    fork = await back.ok("POST", f"/sessions/{source.id}/fork", {})

    async def is_listed():
        return fork["id"] in [found["id"] for found in (await front.ok("GET", f"/changes?after={cursor}"))["sessions"]]

    await until(is_listed, 5)


async def test_an_event_stream_follows_and_interrupts_a_reply_on_another_node(front, back, model):
    await back.start()
    model.queue(Stall("Once upon"))
    session = await front.session()
    async with session.events() as next_event:
        await session.say("tell a story")
        while (event := await next_event())[0] != "delta":
            pass
        assert event[2]["text"] == "Once upon"
        await front.ok("POST", f"/threads/{session.id}/interrupt")
        assert (await session.info())["status"] == "idle"


async def test_nobody_is_notified_while_a_client_of_another_node_watches(front, back, model, aiohttp_server):
    async def take(request):
        notes.append((await request.json())["text"])
        return web.Response()

    notes, app = [], web.Application()
    app.router.add_post("/", take)
    url = (await aiohttp_server(app)).make_url("/")
    for world in (front, back):
        world.configure(f'[notify]\nurl = "{url}"')
    await back.start()
    model.queue("watched", "unwatched")
    session = await front.session()
    async with session.events() as next_event:
        await next_event()
        await session.ask("one")
    await until(lambda: not back.daemon.system.is_watched(session.id))
    await session.ask("two")
    assert await until(lambda: notes) == ["unwatched"]


async def test_text_is_found_however_it_is_spelt_and_stays_text(front, back):
    await back.start()
    await (plain := await front.session()).ask('one\ntwo: say "hi" in C:\\Temp, 100%_ it\'s\0here')
    await (foreign := await front.session()).ask("Straße, 日本, ΣΟΦΟΣ")
    wanted = dict.fromkeys(['SAY "HI"', "c:\\temp", "one\ntwo", "%_", "it's", "s\0h"], (plain.id,))
    wanted |= dict.fromkeys(["STRASSE", "日本", "σοφος"], (foreign.id,)) | dict.fromkeys(
        ["o_e", "t%o", "{", "kind"], ()
    )
    for text, ids in wanted.items():
        found = await front.ok("GET", f"/sessions?{urlencode({'text': text})}")
        assert [session["id"] for session in found["sessions"]] == list(ids), text


@pytest.mark.parametrize(
    ("path", "statuses"),
    [
        ("/sessions/a%00b", {404}),
        ("/sessions/%25", {404}),
        ("/sessions/_", {404}),
        ("/sessions/{id}/files/a%00b", {404}),
        ("/sessions?cursor=a%00b", {200, 400}),
        ("/threads/{id}/history?before=99999999999999999999999", {200, 400}),
    ],
)
async def test_an_odd_name_is_the_clients_fault_and_not_the_databases(front, path, statuses):
    session = await front.session()
    status, answer = await front.request("GET", path.format(id=session.id))
    assert status in statuses, answer


async def test_doctor_names_a_damaged_thread_and_status_names_the_store_without_its_password(back, url):
    await (sound := await back.session()).ask("hello")
    await (damaged := await back.session()).ask("hello")
    (stores,) = [check for check in (await back.ok("GET", "/doctor"))["checks"] if check["name"] == "stores"]
    assert stores["ok"]
    assert "2 in all" in stores["detail"]

    await back.stop()
    sql(url, "update commits set line = 'torn' where thread = %s and seq > 1", damaged.id)
    await back.start()
    doctor, status = await back.ok("GET", "/doctor"), await back.ok("GET", "/status")
    (stores,) = [check for check in doctor["checks"] if check["name"] == "stores"]
    assert not stores["ok"]
    assert damaged.id in stores["detail"]
    assert any("chmod go-rwx" in check["detail"] and "config.toml" in check["detail"] for check in doctor["checks"])
    assert "PostgreSQL at 127.0.0.1" in status["store"]
    assert PASSWORD not in f"{doctor} {status}"
    assert {found["id"] for found in (await back.ok("GET", "/sessions"))["sessions"]} == {sound.id, damaged.id}
