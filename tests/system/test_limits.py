"""Limits, and providers that fail."""

from dataclasses import replace

import pytest

from infinity_daemon import StaticModel, Usage
from infinity_daemon.models.base import BrokenReply, ProviderError, ProviderUnavailable
from infinity_daemon.testing import ScriptedModel, calls, says

OK, LOOP, SPAWN = says("OK."), calls("nothing"), calls("spawn_thread", instructions="Go.")


async def test_a_loop_pauses_at_the_limit_until_a_message(world):
    await world.start(LOOP, repeat=True, build=lambda b: b.limits(rounds_per_turn=5))
    await world.say("Go.")
    await world.restart(days=2)
    status = await world.status()
    assert status.status == "paused"
    assert "limits.rounds_per_turn" in status.error
    assert len(world.requests) == 5
    await world.say("Go on.")
    assert len(world.requests) == 10


async def test_short_sleeps_count_as_one_turn(world):
    await world.start(calls("sleep", seconds=1), repeat=True, build=lambda b: b.limits(rounds_per_turn=5))
    await world.say("Go.")
    await world.clock.advance(hours=8)
    assert len(world.requests) == 5
    assert await world.state() == "paused"


async def test_rounds_count_across_the_tree_and_a_message_resumes_all_of_it(world):
    child = *[LOOP] * 6, says("Done.")
    await world.start(SPAWN, OK, OK, OK, child=child, build=lambda b: b.limits(rounds_per_turn=6))
    await world.say("Go.")
    assert await world.state() == "paused"
    assert len(world.requests) <= 7
    await world.say("Go on.")
    assert await world.texts("event") == ["Done."]
    assert await world.state() == "idle"


@pytest.mark.parametrize(
    ("usage", "setting"),
    [(Usage(cost=60), "session_cost_per_day"), (Usage(output_tokens=600), "session_tokens_per_day")],
)
async def test_a_days_budget_pauses_the_session_until_midnight(world, usage, setting):
    costly = replace(LOOP, usage=usage)
    await world.start(costly, costly, OK, build=lambda b: b.limits(session_tokens_per_day=1_000))
    await world.say("Go.")
    await world.restart(hours=23)
    assert await world.state() == "paused"
    assert f"limits.{setting}" in (await world.status()).error
    await world.clock.advance(minutes=61)
    assert await world.replies() == ["OK."]


async def test_usage_adds_up_over_the_tree(world):
    usage = Usage(input_tokens=10, output_tokens=1, cost=0.25)
    child = replace(calls("sleep", seconds=5), usage=usage), says("Done.", usage=usage)
    await world.start(replace(SPAWN, usage=usage), *[says("OK.", usage=usage)] * 2, child=child)
    await world.say("Go.")
    await world.restart(seconds=6)
    assert (await world.status()).usage == Usage(input_tokens=50, output_tokens=5, cost=1.25)


async def test_threads_and_subscriptions_beyond_their_limits_are_error_results(world, feed):
    script, child = [SPAWN, SPAWN, calls("watch"), calls("watch")], [calls("sleep", seconds=5)]
    await world.start(script, OK, child=child, tools=[feed], build=lambda b: b.limits(open_threads=2, subscriptions=1))
    await world.say("Go.")
    assert "limits.open_threads" in world.seen()
    assert "limits.subscriptions" in world.seen()
    assert await world.waits() == ["subscription", "child"]
    assert len(feed.cancelled) == 1


async def test_an_outage_of_hours_is_waited_out_with_few_tries(world):
    back = world.clock.now() + 6 * 3600
    await world.start(lambda _: OK if world.clock.now() > back else ProviderUnavailable("No network."), repeat=True)
    await world.say("Go.")
    await world.clock.advance(hours=3)
    await world.restart()
    assert await world.waits() == ["provider"]
    assert (await world.status()).error == "No network."
    await world.clock.advance(hours=4)
    assert await world.replies() == ["OK."]
    assert len(world.requests) < 40
    assert (await world.status()).error is None


async def test_a_retry_after_of_days_is_kept_across_a_restart(world):
    await world.start(ProviderUnavailable("Quota spent.", retry_after_seconds=3 * 86_400), OK)
    await world.say("Go.")
    await world.restart(days=2)
    assert len(world.requests) == 1
    await world.clock.advance(days=1, seconds=1)
    assert await world.replies() == ["OK."]


async def test_broken_replies_are_tried_a_few_times_only(world):
    await world.start(BrokenReply("The stream stalled."), repeat=True)
    await world.say("Go.")
    await world.clock.advance(days=1)
    assert await world.state() == "failed"
    assert len(world.requests) == 5


async def test_a_refusal_fails_the_thread_until_a_message(world):
    await world.start(ProviderError("The key is wrong."), OK)
    await world.say("Go.")
    await world.restart(days=1)
    assert (await world.state(), (await world.status()).error) == ("failed", "The key is wrong.")
    await world.say("Try again.")
    assert await world.replies() == ["OK."]


async def test_a_fallback_takes_only_the_rounds_that_the_first_model_cannot(world):
    first = await ScriptedModel(ProviderUnavailable("Down."), says("First.")).resolve("s")
    await world.start(model=StaticModel(replace(first, fallback=await ScriptedModel(says("Spare.")).resolve("s"))))
    await world.say("One.")
    await world.say("Two.")
    assert await world.replies() == ["Spare.", "First."]
