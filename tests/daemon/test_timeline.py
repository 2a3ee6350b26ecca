"""A session's timeline."""

from infinity_daemon.core.inputs import UserMessage
from infinity_daemon.tools.base import addressed


async def test_a_thread_waits_until_the_last_of_its_many_timers_has_fired(world, clock):
    session = await world.session()
    for hours in range(1, 6):
        await world.daemon.system.send(addressed(session.id, UserMessage(text="now")), at=clock.now() + 3600 * hours)
    for _ in range(5):
        await clock.advance(hours=1)
    await session.becomes("idle")
    (lane,) = (await world.ok("GET", f"/sessions/{session.id}/timeline"))["lanes"]
    assert [period["status"] for period in lane["periods"]] == ["idle", *["waiting", "running"] * 5, "idle"]
