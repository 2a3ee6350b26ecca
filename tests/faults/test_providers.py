"""Providers that are down or busy, as the daemon's user meets them."""

import errno
import os

import pytest

from infinity_daemon.core.decide import MAX_RESTARTS
from infinity_daemon.processes import groups
from tests.model_server import Call, Fail, HangUp, Raw, Stall
from tests.world import until


async def test_an_outage_parks_the_thread_with_its_reason_and_ends_by_itself(world, model, clock):
    model.default = Fail(503, "down for repairs")
    session = await world.session("hello")

    async def is_parked():
        await clock.advance(5)
        return (await session.info())["status"] == "waiting"

    await until(is_parked)
    await world.restart()
    info = await session.info()
    (wait,) = info["threads"][0]["waits"]
    assert "down for repairs" in info["error"]
    assert wait["kind"] == "provider"
    assert len(model.requests) < 10
    assert (await world.ok("GET", "/status"))["running_threads"] == 0

    model.default = "back"
    await clock.advance(wait["until"] - clock.now() + 1)
    await session.says("back")
    assert (await session.becomes("idle"))["error"] is None


async def test_an_overload_inside_the_stream_is_waited_out_however_long_it_lasts(world, model, clock):
    model.default = Raw({"error": {"type": "overloaded_error", "message": "Overloaded"}})
    session = await world.session("hello")

    async def has_tried_twenty_times():
        await clock.advance(hours=1)
        return len(model.requests) >= 20

    await until(has_tried_twenty_times)
    assert "Overloaded" in (await session.becomes("waiting"))["error"]
    model.default = "back"
    await clock.advance(hours=1)
    await session.says("back")


async def test_a_spent_quota_is_left_alone_for_as_long_as_the_provider_says(world, model, clock):
    model.queue(Fail(429, "quota spent", {"Retry-After": str(2 * 86_400)}))
    session = await world.session("hello")
    assert "quota spent" in (await session.becomes("waiting"))["error"]
    await world.restart()
    await clock.advance(hours=47)
    assert len(model.requests) == 1
    await clock.advance(minutes=61)
    await session.says("ok")


@pytest.mark.parametrize(
    "trouble", [Fail(503), Fail(429, headers={"Retry-After": "9999"}), HangUp()], ids=["503", "429", "hang-up"]
)
async def test_a_fallback_answers_only_while_the_chosen_model_cannot(world, model, trouble):
    world.configure(top='fallback_models = ["test/unlisted", "test/two"]')
    model.default = lambda request: trouble if request.model == "one" else "ok"
    session = await world.session()
    await session.ask("one")
    model.default = "ok"
    await session.ask("two")
    assert [message["model"] for message in await session.history() if "model" in message] == ["test/two", "test/one"]


async def test_a_busy_session_cannot_starve_the_one_that_a_person_types_in(world, model):
    settings = world.home / "config.toml"
    settings.write_text(settings.read_text().replace('api = "openai"', 'api = "openai"\nmax_requests = 3'))
    stall, crowd = Stall("done"), [Call("spawn_thread", instructions="Toil.")] * 10
    model.default = lambda request: "answered" if "typed" in request.text else stall
    model.queue(crowd)
    busy = await world.session("delegate")
    await until(lambda: len(model.requests) == 3 and world.daemon.system.running_threads == 11)

    person = await world.session("typed")
    await person.says("answered")
    assert len(model.requests) == 4
    stall.go.set()
    await busy.becomes("idle")
    assert await busy.texts("event") == ["done"] * 10


async def test_a_thread_that_gets_nowhere_over_ten_restarts_is_failed_until_a_message(world, model):
    model.default = Stall()
    session = await world.session("hello")
    for tries in range(1, MAX_RESTARTS + 1):
        await until(lambda tries=tries: len(model.requests) == tries)
        await world.restart()
    assert "10 restarts" in (await session.becomes("failed"))["error"]
    assert len(model.requests) == 10
    model.default = "ok"
    await session.ask("try again")


async def test_the_settings_say_how_long_a_provider_may_be_silent(world, model):
    settings = world.home / "config.toml"
    settings.write_text(settings.read_text().replace('api = "openai"', 'api = "openai"\nsilence_seconds = 0.2'))
    model.default = Stall()
    session = await world.session("hello")

    async def error():
        return (await session.info())["error"]

    await until(error)
    assert "nothing came for 0.2 seconds" in await error()


async def test_a_provider_that_cannot_be_booted_for_want_of_descriptors_is_waited_for(world, monkeypatch):
    def no_descriptors(*arguments, **options):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    settings = world.home / "config.toml"
    settings.write_text(settings.read_text().replace('api = "openai"', 'api = "openai"\ncommand = ["true"]'))
    monkeypatch.setattr(groups, "Popen", no_descriptors)
    session = await world.session("hello")

    async def error():
        return (await session.info())["error"]

    await until(error)
    assert "short of file descriptors" in await error()
    assert (await session.info())["status"] != "failed"
