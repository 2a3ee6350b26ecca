"""Notifications, approvals and trouble, on each service."""

import re

import pytest

from infinity_daemon.features.channels import running
from tests.channels.conftest import connect, in_time
from tests.channels.services import Slack, Telegram
from tests.model_server import Call
from tests.postgres.conftest import home, reused_database, url
from tests.world import until

__all__ = ["home", "reused_database", "url"]


def run(command):
    return Call("run_command", command=command)


async def with_buttons(app):
    (post,) = await until(lambda: [post for post in app.posts if post.buttons])
    return post


async def test_an_approval_shows_all_that_will_run_and_works_after_a_week_and_a_restart(app, world, model, clock):
    command = f"touch made # {'x' * 5000} \u202e<b>*end*</b>"
    model.queue(run(command), "ran")
    await app.say("do it")
    post = await with_buttons(app)
    assert command.replace("\u202e", "\\u202e") in "".join(app.texts)
    labels = list(post.buttons)
    assert [labels[0], labels[-1]] == ["Allow once", "Deny"]
    allow = post.buttons["Allow once"]

    clock.jump(days=8)
    await connect(world, app)
    await app.say(f"{app.prefix}status")
    await app.shows("): needs input")
    await connect(world, app)
    await app.press(post, allow, app.stranger)
    await app.press(post, "nonsense")
    await until(lambda: not app.unconfirmed)
    assert not (world.project / "made").exists()
    await app.press(post, allow)
    await app.press(post, allow)
    await app.shows("ran")
    await until(lambda: not post.buttons)
    assert post.text.endswith("✓ Allow once")
    assert (world.project / "made").exists()
    assert sum("touch made" in text for text in app.texts) == 1


async def test_any_sessions_prompt_arrives_and_is_marked_when_it_is_settled_elsewhere(service, world, model):
    world.configure(bundled=True)
    model.queue(run("touch early"), "as you wish", run("touch late"), "I see", run("touch " + "x" * 30_000))
    session = await world.session("from the terminal")
    await session.becomes("needs_input")
    await connect(world, service, '[console]\nport = 1\npublic_url = "https://Box.example:443/"')
    post = await with_buttons(service)
    assert "from the terminal" in post.text
    assert post.text.endswith(f"\nhttps://box.example/#/s/{session.id}")
    await session.answer(None)
    await service.shows("Settled elsewhere.")
    await service.shows("has finished\nas you wish")

    await session.say("again")
    await service.say("Deny: not on a Friday", reply_to=await with_buttons(service))
    assert "not on a Friday" in (await model.sees("Friday")).last
    await service.shows("✓ Deny")
    await session.becomes("idle")
    await session.say("too long")
    await until(lambda: [list(post.buttons) for post in service.posts if post.buttons] == [["Deny"]])


async def test_a_reply_to_a_jobs_message_reaches_a_conversation_that_knows_the_run(app, world, model):
    (world.project / "prices").write_text("tin is at 31")
    definition = {"task": "Watch the metals.", "folder": str(world.project), "schedule": "0 0 1 1 *"}
    job = await world.ok("POST", "/jobs", {"name": "metals", "definition": definition})
    model.queue(Call("read_file", path="prices"), Call("notify_user", message="One has **moved**."), "done", "Tin.")
    await world.ok("POST", "/jobs/metals/run")
    post = await app.shows("One has moved.")
    await until(lambda: len(model.requests) == 3)
    await app.say("which one?", reply_to=post)
    answer = await app.shows("Tin.")
    assert "tin is at 31" in model.requests[-1].text
    assert "Watch the metals." in model.requests[-1].text
    await app.say("and then?", reply_to=answer)
    assert "which one?" in (await model.sees("and then?")).text
    await app.shows("ok")

    # What is said in that session from elsewhere is no longer the chat's conversation, but a notification.
    model.queue("for the terminal")
    await world.ok("POST", f"/threads/{job['session_id']}/messages", {"text": "typed at the desk"})
    await app.shows("has finished\nfor the terminal")
    await app.say("hello")
    assert "which one?" not in (await model.sees("hello")).text
    assert "for the terminal" not in app.texts


async def check_of(world, service):
    return next(check for check in (await world.ok("GET", "/doctor"))["checks"] if check["name"] == service.name)


async def test_a_revoked_token_is_named_once_and_a_good_one_needs_no_restart(app, world, clock, caplog):
    assert (await check_of(world, app))["ok"]
    app.is_revoked = True
    await world.restart()
    session = await world.session()
    for _ in range(5):
        await until(session.warnings)
        await clock.advance(minutes=2)
    assert "wrong or revoked" in await session.warnings()
    assert "environment.toml" in (await check_of(world, app))["detail"]
    assert caplog.text.count("wrong or revoked") == 1
    await app.say("are you back?")
    app.is_revoked = False
    await in_time(clock, lambda: "ok" in app.texts, 30)


async def test_a_user_who_cannot_be_reached_holds_up_no_other(service, world, model, clock, caplog):
    settings = service.settings(world.project).replace("users = [", f"users = [{service.stranger!r}, ")
    world.configure(settings)
    service.blocked.add(service.stranger)
    model.queue("first", "second")
    session = await world.session()
    await session.ask("one")
    await session.ask("two")
    await service.shows("second")
    assert re.search("unblock it|Invite it", await session.warnings())
    service.blocked.clear()

    def arrived():
        return [post.text for post in service.posts if post.chat == service.chat_of(service.stranger)]

    await in_time(clock, lambda: len(arrived()) == 3)
    assert [text.split("\n")[1] for text in arrived() if "finished" in text] == ["first", "second"]


@pytest.mark.parametrize("service", [Telegram], indirect=True)
async def test_a_second_poller_is_named(app, world, clock):
    app.has_rival = True
    await world.restart()
    await app.shows("Another program polls this bot")
    await in_time(clock, lambda: app.conflicts > 3, 30)
    assert len(app.posts) == 1


@pytest.mark.parametrize("service", [Slack], indirect=True)
async def test_a_connection_that_slack_turns_away_is_named_and_not_made_again_at_once(app, world):
    session = await world.session()
    await app.sockets[0].send_json({"type": "disconnect", "reason": "too_many_websockets"})
    assert "too_many_websockets" in await until(session.warnings)
    await until(lambda: not app.sockets)


async def test_the_session_of_a_user_who_is_shut_out_reaches_the_others(app, world, model, clock):
    await app.say((await world.ok("POST", "/pairings"))["code"], app.stranger)
    await app.shows("You are paired")
    model.queue(Call("sleep", seconds=60), Call("notify_user", message="Awake."))
    await app.say("nap", app.stranger)
    await model.sees("nap")
    await world.ok("DELETE", f"/pairings/{app.stranger}")
    await in_time(clock, lambda: any("Awake." in text for text in app.texts), 30)
    assert (await app.shows("Awake.")).chat == app.chat_of(app.owner)


async def test_of_two_daemons_one_polls_and_the_other_takes_over(home, model, monkeypatch):
    monkeypatch.setattr(running, "LEASE_SECONDS", 1.5)
    async with Telegram() as app:
        daemons = [home("one"), home("two")]
        for daemon in daemons:
            daemon.configure(app.settings(daemon.project))
            await daemon.start()
            await until(lambda: app.polls)
        await app.say("first")
        await app.shows("ok")
        await daemons[0].stop()
        model.queue("from the other")
        await app.say("second")
        await app.shows("from the other")
        await daemons[1].stop()
    assert app.texts == ["ok", "from the other"]
    assert app.conflicts == 0
