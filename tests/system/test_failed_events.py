"""No job stops in silence: an event is handled, or is kept and shown, and one job's trouble holds up no other."""

import pytest

from infinity_daemon import AccessRefused, ProviderError, ProviderUnavailable, inputs, tool
from infinity_daemon.testing import FakeClock, ScriptedModel, calls, says
from tests.system.world import CHILD, ROOT, Feed, NoticeTaker, local_only

OK, WATCH = says("OK."), calls("watch")
HOURLY = calls("schedule", cron="0 * * * *", task="Brief me.")


@pytest.fixture
def sink():
    return NoticeTaker()


class Handler:
    """The model of every event's thread: it raises `trouble` while there is any."""

    def __init__(self):
        self.trouble, self.handled = None, []
        self.model = ScriptedModel(self.reply, repeat=True)

    def reply(self, request):
        if self.trouble:
            return self.trouble
        self.handled.append(request.messages[-1].text)
        return OK


@pytest.fixture
def handler():
    return Handler()


@tool(destructive=True)
def deploy() -> str:
    """Needs approval."""
    return "Deployed."


async def backlogs(world):
    root = (await world.status()).threads[0]
    return [(backlog.name, backlog.queued, backlog.failed) for backlog in root.backlogs]


async def test_an_event_whose_key_is_refused_is_tried_again_by_itself(world, feed, handler):
    await world.start(WATCH, OK, child=handler.model, tools=[feed])
    await world.say("Go.")
    handler.trouble = AccessRefused("Wrong key.")
    await feed.emit("rain", associative=False)
    await world.clock.advance(hours=1)
    assert (await world.status()).error == "Wrong key."

    handler.trouble = None
    await world.clock.advance(minutes=20)
    assert len(handler.handled) == 1
    assert await backlogs(world) == []


async def test_a_root_that_wakes_from_a_sleep_outlasts_a_refusal_too(world):
    await world.start(calls("sleep", seconds=3600), AccessRefused("Wrong key."), says("Awake."))
    await world.say("Wait.")
    await world.clock.advance(minutes=61)
    assert await world.replies() == ["Awake."]


async def test_an_event_that_fails_is_kept_notified_and_run_again_on_request(world, feed, handler, sink):
    await world.start(WATCH, OK, child=handler.model, tools=[feed], build=lambda builder: builder.feature(sink))
    await world.say("Go.")
    handler.trouble = ProviderError("Bad request.")
    for number in range(10):
        await feed.emit(f"parcel {number}", associative=False)
    await world.restart(days=30)
    assert await backlogs(world) == [("watch", 0, 10)]
    assert [thread.error for thread in (await world.status()).threads if thread.id == CHILD] == ["Bad request."]
    (notice,) = sink.about("failed")
    assert "Bad request." in notice

    handler.trouble = None
    await feed.emit("a later parcel", associative=False)
    assert len(handler.handled) == 1
    await world.post(inputs.SettleFailedEvents(action="retry"))
    assert sorted(text[-8:] for text in handler.handled[1:]) == [f"parcel {number}" for number in range(10)]
    assert await backlogs(world) == []


async def test_a_last_event_is_kept_after_its_subscription_has_ended_until_it_is_discarded(world, feed, handler):
    await world.start(WATCH, OK, child=handler.model, tools=[feed])
    await world.say("Go.")
    handler.trouble = ProviderError("Bad request.")
    await feed.emit("the last", associative=False, final=True)
    assert await backlogs(world) == [("watch", 0, 1)]
    await world.post(inputs.SettleFailedEvents(action="discard"))
    assert await backlogs(world) == []
    assert handler.handled == []


async def test_events_that_wait_for_approval_hold_up_no_other_subscription(world, feed):
    def reply(request):
        return calls("deploy") if request.messages[-1].text.endswith("build") else OK

    door = Feed(world, "door")
    await world.start([WATCH, calls("door")], OK, child=ScriptedModel(reply, repeat=True), tools=[feed, door, deploy])
    await world.say("Go.")
    for _ in range(20):
        await feed.emit("build", associative=False)
    await door.emit("knock", associative=False)
    assert len((await world.status()).prompts) == 8
    assert await backlogs(world) == [("watch", 12, 0)]
    assert await world.replies("s.9") == ["OK."]


async def test_a_root_that_waits_for_its_provider_holds_up_no_event(world, feed, handler):
    await world.start(WATCH, OK, ProviderUnavailable("Quota.", 86_400), child=handler.model, tools=[feed])
    await world.say("Go.")
    await world.say("Hello?")
    await feed.emit("rain", associative=False)
    assert len(handler.handled) == 1


async def test_a_schedule_has_one_run_at_a_time_and_what_it_misses_is_one_late_run(world, handler):
    await world.start(HOURLY, OK, child=handler.model, build=lambda builder: builder.with_schedule_tool())
    await world.say("Go.")
    handler.trouble = ProviderUnavailable("Overloaded.", 3 * 3600)
    await world.clock.advance(days=10, minutes=30)
    assert await world.waits() == ["subscription", "child"]

    handler.trouble = None
    await world.clock.advance(minutes=150)
    stalled, late, *punctual = handler.handled
    assert "due (Mon 2030-01-07 01:00" in stalled
    assert "stands for all that were missed" in late
    assert [text for text in punctual if "late" in text] == []
    assert len(punctual) <= 2


async def test_a_schedules_next_run_stands_for_one_that_failed(world, handler, sink):
    await world.start(HOURLY, OK, child=handler.model, build=lambda b: b.with_schedule_tool().feature(sink))
    await world.say("Go.")
    handler.trouble = ProviderError("Bad request.")
    await world.clock.advance(hours=5)
    assert await backlogs(world) == [("schedule", 0, 1)]
    assert len(sink.about("failed")) == 1
    handler.trouble = None
    await world.clock.advance(hours=1)
    assert await backlogs(world) == []


async def test_a_call_that_stays_unanswered_is_reported_once_and_its_result_still_arrives(world, job, sink):
    await world.start(calls("job"), says("Waiting."), says("Done."), tools=[job], build=lambda b: b.feature(sink))
    await world.say("Go.")
    await world.clock.advance(hours=5.9)
    assert await world.replies() == []
    await world.clock.advance(days=3)
    assert "no answer for 6 hours" in (await world.texts("tool"))[0]
    assert len(sink.about("paused")) == 1
    await job.finish("42")
    assert await world.texts("event") == ["42"]
    assert await world.replies() == ["Waiting.", "Done."]


@pytest.mark.parametrize(
    "call", [calls("schedule", cron="30 7 * * *"), calls("sleep_until", date="2030-01-08", time="7:30")], ids=str
)
async def test_a_time_with_no_zone_is_the_users(world, call):
    world.clock.timezone = "Asia/Tokyo"
    await world.start(call, OK, build=lambda builder: builder.with_schedule_tool())
    await world.say("Go.")
    (wait,) = (await world.status()).threads[0].waits
    assert wait.until == FakeClock().now() + 22.5 * 3600


@local_only
@pytest.mark.parametrize("restart", [False, True], ids=["while it runs", "over a restart"])
async def test_a_schedule_recovers_from_a_clock_that_was_a_year_ahead(world, handler, restart):
    await world.start(HOURLY, OK, child=handler.model, build=lambda builder: builder.with_schedule_tool())
    await world.say("Go.")
    world.clock.jump(days=365)
    await world.clock.advance(minutes=5)
    assert len(handler.handled) == 1
    if restart:
        await world.restart(days=-365)
    else:
        world.clock.jump(days=-365)
    await world.clock.advance(hours=2)
    assert len(handler.handled) == 3


@local_only
async def test_a_sleep_that_began_under_a_wrong_clock_is_ended(world):
    await world.start(calls("sleep", seconds=600), says("Awake."))
    world.clock.jump(days=365)
    await world.say("Wait.")
    world.clock.jump(days=-365)
    await world.clock.advance(minutes=1)
    assert "The clock was wrong" in world.seen(ROOT)


async def test_each_event_has_its_own_rounds_and_one_that_runs_away_is_kept(world, feed):
    def work(request):
        rounds = sum(message.role == "assistant" for message in request.messages)
        is_runaway = any("runaway" in message.text for message in request.messages)
        return calls("sleep", seconds=1) if is_runaway or rounds < 8 else OK

    child = ScriptedModel(work, repeat=True)
    await world.start(WATCH, OK, child=child, tools=[feed], build=lambda builder: builder.limits(rounds_per_turn=10))
    await world.say("Go.")
    for text in ("runaway", *"abcde"):
        await feed.emit(text, associative=False)
    await world.clock.advance(minutes=1)
    assert await backlogs(world) == [("watch", 0, 1)]
    assert await world.state() == "waiting"


async def test_a_child_with_a_subscription_outlasts_a_failure_of_its_own(world, feed):
    lines = [WATCH, ProviderError("Bad request.")]
    child = ScriptedModel(lambda request: lines.pop(0) if lines else OK, repeat=True)
    await world.start(calls("spawn_thread", instructions="Watch."), OK, OK, OK, child=child, tools=[feed])
    await world.say("Go.")
    assert await world.state() == "failed"
    assert "It keeps its subscriptions" in (await world.texts("event"))[0]
    await feed.emit("rain", associative=False)
    assert await world.replies("s.1.1") == ["OK."]
    assert await world.state() == "waiting"
