import asyncio
import gc
import os
from datetime import UTC, datetime

import pytest

from infinity_daemon import ModelMessage, UserMessage, addressed
from infinity_daemon.testing import calls, says
from tests.system.world import local_only

AWAKE = says("Awake.")


async def test_a_sleeping_agent_wakes_on_time_after_a_restart(world):
    await world.start(calls("sleep", seconds=3600), AWAKE)
    await world.say("Give the bread an hour.")
    await world.clock.advance(minutes=59)
    await world.restart()
    assert await world.replies() == []
    assert await world.waits() == ["sleep"]

    await world.clock.advance(minutes=1)
    assert await world.replies() == ["Awake."]


async def test_after_a_suspend_the_agent_wakes_once_and_is_told_the_time(world):
    await world.start(calls("sleep", seconds=3600), AWAKE)
    await world.say("Give the bread an hour.")
    world.clock.jump(days=7)
    await world.clock.advance()
    assert await world.replies() == ["Awake."]
    assert "Mon 2030-01-07 00:00:00 UTC" in world.seen()
    assert "Mon 2030-01-14 00:00:00 UTC" in world.seen()
    assert "2030" not in world.last_request().system


@pytest.mark.parametrize(
    ("date", "time", "utc"),
    [
        ("2030-03-30", "9:00", "2030-03-30 08:00"),
        ("2030-03-31", "09:00", "2030-03-31 07:00"),
        ("2030-03-31", "02:30", "2030-03-31 01:30"),
        ("2030-10-27", "02:30:00", "2030-10-27 00:30"),
    ],
    ids=["winter", "summer", "a skipped time", "a repeated time"],
)
async def test_sleep_until_follows_daylight_saving(world, date, time, utc):
    await world.start(calls("sleep_until", date=date, time=time, timezone="Europe/Paris"), AWAKE)
    await world.say("Wake me.")
    await world.restart(days=30)
    await world.clock.advance(days=365)
    woken = datetime.fromtimestamp((await world.history())[-1].at, UTC)
    assert await world.replies() == ["Awake."]
    assert f"{woken:%F %R}" == utc


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (calls("sleep", seconds=-1), "from zero"),
        (calls("sleep", seconds=10**400), "from zero"),
        (calls("sleep", seconds=float("nan")), "seconds"),
        (calls("sleep", seconds="soon"), "number"),
        (calls("sleep_until", date="2029-01-01", time="09:00"), "It is now Mon 2030-01-07"),
        (calls("sleep_until", date="tomorrow", time="09:00"), "YYYY-MM-DD"),
        (calls("sleep_until", date="2030-02-01", time="25:00"), "HH:MM"),
        (calls("sleep_until", date="2030-02-01", time=""), "HH:MM"),
        (calls("sleep_until", date="2030-02-01", time="9"), "HH:MM"),
        (calls("sleep_until", date="2030-02-01", time="09:00", timezone="Mars/Olympus"), "IANA"),
        (calls("sleep_until", date="2030-02-01", time="09:00", timezone="Europe"), "IANA"),
    ],
)
async def test_a_bad_sleep_is_an_error_result_with_a_cure(world, call, cure):
    await world.start(call, AWAKE)
    await world.say("Wait.")
    result = world.last_request().messages[-1]
    assert result.error
    assert cure in result.text


async def test_a_message_ends_a_sleep_and_its_timer_does_nothing_later(world):
    await world.start(calls("sleep", seconds=3600), AWAKE)
    await world.say("Wait.")
    await world.say("Never mind.")
    await world.clock.advance(hours=2)
    assert (await world.texts("tool"))[0].startswith("A message from the user ended the wait")
    assert await world.replies() == ["Awake."]
    assert await world.state() == "idle"


async def test_hourly_sleeps_do_not_count_toward_the_limit_on_rounds(world):
    await world.start(calls("sleep", seconds=3600), repeat=True, build=lambda b: b.limits(rounds_per_turn=3))
    await world.say("Look every hour.")
    await world.clock.advance(days=1, minutes=1)
    assert len(world.requests) == 25
    assert await world.state() == "waiting"


async def test_a_message_can_be_sent_for_later(world):
    await world.start(AWAKE)
    await world.send(addressed("s", UserMessage(text="Ring.")), world.clock.now() + 600)
    await world.restart(minutes=9)
    assert await world.history() == []
    await world.clock.advance(61)
    assert await world.replies() == ["Awake."]


@local_only
async def test_waiting_is_free(world, feed, job):
    def held():
        gc.collect()
        history = sum(type(thing) is ModelMessage and "marker" in thing.text for thing in gc.get_objects())
        return len(asyncio.all_tasks()), len(os.listdir("/dev/fd")), history

    script = calls("watch"), [calls("job"), calls("sleep", seconds=30 * 86_400)]
    await world.start(*script, tools=[feed, job])
    before = held()
    await world.say("A marker in the history.")
    world.requests.clear(), world.model.requests.clear()
    await world.clock.advance(days=29)
    assert await world.waits() == ["subscription", "call", "sleep"]
    assert held() == before
    assert world.requests == []


async def schedule(world, cron):
    script = calls("schedule", cron=cron, timezone="Europe/Paris", task="Water the pears."), says("Scheduled.")
    await world.start(*script, child=[AWAKE], build=lambda builder: builder.with_schedule_tool())
    await world.say("Water them daily.")


async def runs(world):
    return [(await world.history(thread.id))[0] for thread in (await world.status()).threads[1:]]


@pytest.mark.parametrize(
    ("start", "utc"),
    [("2030-03-30", ["30 01:30", "31 01:00", "01 00:30"]), ("2030-10-26", ["26 00:30", "27 00:30", "28 01:30"])],
    ids=["spring", "autumn"],
)
async def test_a_daily_schedule_runs_once_a_day_when_the_clocks_change(world, start, utc):
    world.clock.jump(datetime.fromisoformat(f"{start}T00:00Z").timestamp() - world.clock.now())
    await schedule(world, "30 2 * * *")
    await world.clock.advance(days=3)
    assert [f"{datetime.fromtimestamp(run.at, UTC):%d %R}" for run in await runs(world)] == utc


async def test_missed_runs_of_a_schedule_become_one_that_is_marked_late(world):
    await schedule(world, "0 * * * *")
    await world.restart(days=7, minutes=10)
    (run,) = await runs(world)
    assert "late" in run.text
    assert "Water the pears." in world.seen("s.1")
    assert await world.waits() == ["subscription"]


@pytest.mark.parametrize("cron", ["daily", "* * * * * *", "0 0 30 2 *", "61 * * * *"])
async def test_a_bad_schedule_is_an_error_result_with_a_cure(world, cron):
    await schedule(world, cron)
    assert "Give five fields" in world.seen()
    assert await world.state() == "idle"
