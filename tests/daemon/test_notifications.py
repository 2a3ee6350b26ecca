"""The user hears once of what happens while nobody is watching."""

import json
import sys

import pytest
from aiohttp import web

from tests.model_server import Call, Fail
from tests.world import until


@pytest.fixture
async def inbox(aiohttp_server, world):
    class Inbox(list):
        status = 200

    async def take(request):
        if inbox.status == 200:
            inbox.append(await request.json())
        return web.Response(status=inbox.status)

    inbox, app = Inbox(), web.Application()
    app.router.add_post("/", take)
    inbox.settings = f'[notify]\nurl = "{(await aiohttp_server(app)).make_url("/")}"\n'
    world.configure(inbox.settings + "[limits]\nrounds_per_turn = 3", bundled=True)
    return inbox


@pytest.mark.parametrize(
    ("reply", "status", "about", "words"),
    [
        ("all done", "idle", "finished", "all done"),
        (Fail(401, "bad key"), "failed", "failed", "bad key"),
        (Call("sleep", seconds=0), "paused", "paused", "rounds_per_turn"),
        (Call("run_command", command="git push"), "needs_input", "needs_input", "git push"),
    ],
)
async def test_each_ending_is_told_once_even_across_a_restart(world, model, inbox, clock, reply, status, about, words):
    model.default = reply
    session = await world.session("Ship it")
    await session.becomes(status)
    await until(lambda: list((world.home / "data" / "kept").glob("notices-sent+*")))
    await world.restart()
    await clock.advance(hours=1)
    assert [(note["about"], note["session"]) for note in inbox] == [(about, session.id)]
    assert words in inbox[0]["text"]
    assert "Ship it" in inbox[0]["title"]


async def test_a_watched_session_and_a_quiet_scheduled_run_say_nothing_until_the_agent_speaks(
    world, model, inbox, clock
):
    model.queue(Call("schedule", cron="0 * * * *"), "scheduled", "nothing new", Call("notify_user", message="news"))
    session = await world.session()
    async with session.events() as next_event:
        await next_event()
        await session.say("Check hourly")
        await session.says("scheduled")
    for _ in range(2):
        await session.becomes("waiting")
        await clock.advance(hours=1)
    await until(lambda: inbox)
    await session.becomes("waiting")
    assert [note["text"] for note in inbox] == ["news"]


async def test_a_notification_that_fails_is_kept_and_tried_again(world, inbox, clock):
    inbox.status = 503
    session = await world.session("go")
    assert "status 503" in await until(session.warnings)
    await world.restart()
    await until(session.warnings)
    inbox.status = 200
    await clock.advance(minutes=1)
    await until(lambda: inbox)


async def test_text_stays_text_in_a_command_and_in_slack(world, model, inbox, tmp_path):
    script = "import json, sys; open(sys.argv[1], 'w').write(json.dumps([sys.argv[2:], json.load(sys.stdin)['text']]))"
    command = [sys.executable, "-c", script, str(heard := tmp_path / "heard"), "{text}", "echo {text}"]
    world.configure(inbox.settings + f'format = "slack"\ncommand = {json.dumps(command)}')
    model.queue(text := "--help $(reboot) <!channel>")
    await world.session("go")
    await until(lambda: inbox and heard.exists() and heard.read_text())
    assert json.loads(heard.read_text()) == [[f" {text}", "echo {text}"], text]
    assert "&lt;!channel&gt;" in inbox[0]["text"]


async def test_a_prompt_that_its_watcher_leaves_open_is_told(world, model, inbox, clock):
    model.queue(Call("run_command", command="git push"))
    session = await world.session()
    async with session.events() as next_event:
        await next_event()
        await session.say("go")
        await session.becomes("needs_input")
    await until(lambda: not world.daemon.system.is_watched(session.id))
    assert inbox == []
    await clock.advance(10)
    await until(lambda: inbox)
    assert [note["about"] for note in inbox] == ["needs_input"]


async def test_one_that_is_refused_does_not_hold_up_the_next(world, model, tmp_path):
    script = f'test "$INFINITY_TEXT" != bad && touch {tmp_path}/heard'
    world.configure(f"[notify]\ncommand = {json.dumps(['sh', '-c', script])}")
    model.queue("bad", "good")
    await until((await world.session("one")).warnings)
    await world.session("two")
    await until((tmp_path / "heard").exists)


async def test_a_sessions_later_notification_does_not_overtake_one_that_was_refused(world, clock, tmp_path):
    script = f'test -e {tmp_path}/up -o "$INFINITY_TEXT" != fails && echo "$INFINITY_TEXT" >> {tmp_path}/heard'
    world.configure(f"[notify]\ncommand = {json.dumps(['sh', '-c', script])}")
    session = await world.session()
    for text in ("fails", "works"):
        await world.daemon.system.notify("message", text, thread_id=session.id)
    await until(session.warnings)
    (tmp_path / "up").touch()

    async def heard():
        await clock.advance(seconds=1)
        return (tmp_path / "heard").exists() and len((tmp_path / "heard").read_text().split()) == 2

    await until(heard)
    assert (tmp_path / "heard").read_text() == "fails\nworks\n"


async def test_notifications_that_format_1_kept_as_files_are_sent_once(world, inbox, clock):
    await world.stop()
    folder = world.home / "data" / "notices"
    folder.mkdir(parents=True)
    for name, text in [("aa.url", "waits"), ("bb.url.sent", "was sent")]:
        fields = {"id": name[:2], "about": "failed", "session": "s", "title": "t", "text": text, "at": clock.now()}
        (folder / name).write_text(json.dumps(fields))
    await world.start()
    await until(lambda: inbox)
    await clock.advance(hours=1)
    assert [note["text"] for note in inbox] == ["waits"]
    assert not folder.exists()
