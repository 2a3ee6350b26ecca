"""A session's timeline."""

from infinity_daemon.core.inputs import UserMessage
from infinity_daemon.daemon.api import timeline
from infinity_daemon.tools.base import addressed
from tests.model_server import Call


async def test_a_thread_waits_until_the_last_of_its_many_timers_has_fired(world, clock):
    session = await world.session()
    for hours in range(1, 6):
        await world.daemon.system.send(addressed(session.id, UserMessage(text="now")), at=clock.now() + 3600 * hours)
    for hour in range(1, 6):
        await clock.advance(hours=1)
        await session.becomes("idle" if hour == 5 else "waiting")
    (lane,) = (await world.ok("GET", f"/sessions/{session.id}/timeline"))["lanes"]
    assert [period["status"] for period in lane["periods"]] == ["idle", *["waiting", "running"] * 5, "idle"]


async def test_a_long_job_shows_its_latest_runs_and_that_it_waits(world, model, clock, monkeypatch):
    monkeypatch.setattr(timeline, "RECORDS_OF_A_LANE", 20)
    monkeypatch.setattr(timeline, "MAX_CHILDREN", 3)
    world.configure(bundled=True)
    session = await world.session()
    model.queue(Call("schedule", every="1h", task="Look."))
    await session.say("Every hour, please.")
    await session.becomes("waiting")
    for _ in range(6):
        await clock.advance(hours=1)
    await session.becomes("waiting")
    root, *runs = (await world.ok("GET", f"/sessions/{session.id}/timeline"))["lanes"]
    assert [run["thread"] for run in runs] == [f"{session.id}.{number}" for number in (4, 5, 6)]
    assert {period["status"] for period in root["periods"]} == {"running", "waiting"}
