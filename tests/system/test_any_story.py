"""Seeded stories in which anything may follow anything. The world checks every request and every redelivery."""

import random

import pytest

from infinity_daemon import inputs
from infinity_daemon.models.base import ProviderError, ProviderUnavailable
from infinity_daemon.testing import ScriptedModel, calls, says

LONG = "filler " * 300
CALLS = [
    calls("job"),
    calls("watch"),
    calls("sleep", seconds=100),
    calls("sleep_until_event_or_input"),
    calls("spawn_thread", instructions=LONG),
    calls("report_to_parent", report=LONG),
    calls("send_message_to_child", thread_id="s.1", message="More."),
    calls("close_thread"),
]
ENDINGS = [says(LONG), says("OK."), says("OK."), says(""), ProviderUnavailable("Down."), ProviderError("Refused.")]


@pytest.mark.parametrize("seed", range(8))
async def test_no_story_ruins_a_session(world, job, feed, seed):
    draw = random.Random(seed)

    def reply(request):
        return draw.choices(CALLS, k=draw.randint(1, 3)) if draw.random() < 0.45 else draw.choice(ENDINGS)

    moves = [
        lambda: world.say(LONG),
        lambda: world.say("Now.", interrupt=True),
        lambda: world.post(draw.choice([inputs.Compact(), inputs.Compact(), inputs.Interrupt(), inputs.Stop()])),
        lambda: world.clock.advance(draw.choice([2, 400])),
        lambda: world.restart(seconds=draw.choice([0, 400])),
        lambda: job.calls and job.finish(LONG, draw.randrange(len(job.calls))),
        lambda: feed.calls and feed.emit(LONG, associative=draw.random() < 0.5),
    ]
    await world.start(model=ScriptedModel(reply, repeat=True, context_window=5_000), tools=[job, feed])
    for _ in range(40):
        if move := draw.choice(moves)():
            await move

    await world.post(inputs.Stop())
    world.model = ScriptedModel(says("Still here."), context_window=5_000)
    await world.say("Are you there?")
    assert (await world.replies())[-1] == "Still here."
    assert await world.state() == "idle"
    assert len(job.calls) == len(set(job.calls))
