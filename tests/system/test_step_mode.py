"""What only step mode promises. The other stories run in it too."""

import asyncio

import pytest

from infinity_daemon import AgentSystemBuilder, InfinityError, UserMessage, addressed, inputs, tool
from infinity_daemon.testing import ScriptedModel, calls, says
from tests.system.world import ROOT, Gate, step_only

pytestmark, OK = step_only, says("OK.")


async def test_one_step_serves_many_threads_and_a_first_message_makes_a_session(world):
    await world.start(OK)
    await world.system.step([addressed(id, UserMessage(text="Go.")) for id in ("a", "b")])
    assert await world.replies("a") == await world.replies("b") == ["OK."]


async def test_a_step_that_could_not_send_raises_and_its_redelivery_sends(world):
    async def fail(message, at=None):
        raise ConnectionError("The queue is down.")

    await world.start(calls("spawn_thread", instructions="Go."), *[OK] * 3, child=[says("Done.")])
    batch, world.send = [addressed(ROOT, UserMessage(text="Go."))], fail
    with pytest.raises(ConnectionError):
        await world.system.step(batch)
    del world.send
    for message in batch:
        await world.send(message)
    await world.settle()
    assert await world.texts("user") == ["Go."]
    assert await world.texts("event") == ["Done."]


async def test_a_call_in_a_step_that_died_is_not_run_again(world):
    await world.start(calls("pay"), OK, tools=[tool(name="pay")((pay := Gate()).__call__)])
    batch = [addressed(ROOT, UserMessage(text="Go."))]
    step = asyncio.create_task(world.system.step(batch))
    await pay.reached.wait()
    step.cancel()
    await asyncio.wait([step])
    await world.system.step(batch)
    assert "Outcome unknown" in world.seen()


async def test_of_two_steps_at_once_only_one_commits_a_reply(world):
    await world.start(slow := Gate(says("Slow.")), says("Quick."), OK)
    batch = [addressed(ROOT, UserMessage(text="Go."))]
    first = asyncio.create_task(world.system.step(batch))
    await slow.reached.wait()
    await world.system.step(batch)
    slow.opened.set()
    with pytest.raises(InfinityError, match="another step"):
        await first
    assert await world.replies() == ["Quick."]


async def test_a_repeated_batch_does_not_undo_its_own_later_inputs(world):
    await world.start()
    await world.post(inputs.SetMetadata(values={"stage": 1}))
    for stage in (1, 2):
        await world.hand_over(inputs.SetMetadata(values={"stage": stage}))
    await world.settle()
    assert (await world.status()).metadata == {"stage": 2}


async def test_a_timer_that_comes_early_is_set_again(world):
    async def at_most_15_minutes(message, at=None):
        await send(message, at and min(at, world.clock.now() + 900))

    send, world.send = world.send, at_most_15_minutes
    await world.start(calls("sleep", seconds=3600), OK)
    await world.say("Wait.")
    await world.clock.advance(3599)
    assert await world.replies() == []
    await world.clock.advance(1)
    assert await world.replies() == ["OK."]


async def test_a_builder_refuses_what_cannot_work(world):
    @tool
    async def watch():
        yield "rain"

    parts = *world.stores, ScriptedModel()
    for build, cure in [
        (AgentSystemBuilder.new(*parts, world).tool(watch).build, "outlive a step"),
        (AgentSystemBuilder.new(*parts, world).build_local, "new_local"),
        (AgentSystemBuilder.new_local(*parts).build, "build_local"),
        (AgentSystemBuilder.new_local(*parts).tools([watch, watch]).build_local, "Two tools are named watch"),
        (AgentSystemBuilder.new_local(*parts).tool(print).build_local, "Put @tool above"),
        (lambda: AgentSystemBuilder.new_local(*parts).limits(rounds=3), "rounds"),
        (lambda: AgentSystemBuilder.new_local(*parts).allow("shell(git"), "not a rule"),
    ]:
        with pytest.raises(InfinityError, match=cure):
            build()


async def test_more_inputs_reach_a_running_round(world):
    async def more(thread_id):
        await slow.reached.wait()
        return [await arriving.get()]

    await world.start(slow := Gate(says("Slow.")), says("Quick."), OK)
    (arriving := asyncio.Queue()).put_nowait(addressed(ROOT, UserMessage(text="No, wait.", interrupt=True)))
    await world.system.step([addressed(ROOT, UserMessage(text="Go."))], more=more)
    assert await world.texts("user") == ["Go.", "No, wait."]
    assert await world.replies() == ["Quick."]
