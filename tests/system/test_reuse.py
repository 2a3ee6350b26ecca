"""What a request says of the next one that will begin as it does."""

import pytest

from infinity_daemon.models.base import Reuse
from infinity_daemon.testing import calls, says


def with_schedule(builder):
    return builder.with_schedule_tool()


async def test_a_thread_that_has_slept_is_expected_to_sleep_as_long_again(world):
    sleep = calls("sleep", seconds=1_800)
    await world.start(sleep, sleep, says("Done."), says("Hello."))
    await world.say("Look in every half hour.")
    await world.clock.advance(hours=1)
    await world.say("Hello.")
    assert [request.reuse for request in world.requests] == [
        Reuse(),
        Reuse(after_seconds=1_800),
        Reuse(after_seconds=1_800, is_only_round=True),
        Reuse(),
    ]


@pytest.mark.parametrize(("inherit", "shared"), [(False, 1), (True, 4)])
async def test_a_run_tells_when_the_next_is_due_and_what_that_begins_with(world, inherit, shared):
    schedule = calls("schedule", every="20m", task="Look.", inherit=inherit)
    await world.start(schedule, says("Set up."), child=[says("Nothing new.")], build=with_schedule)
    await world.say("Look every 20 minutes.")
    await world.clock.advance(minutes=40)
    first = world.last_request("s.1")
    second = world.last_request("s.2")
    assert first.reuse == second.reuse
    assert first.reuse.key is not None
    assert first.reuse.after_seconds == 1_200
    assert first.reuse.messages == shared
    assert [m.text for m in first.messages[:shared]] == [m.text for m in second.messages[:shared]]
