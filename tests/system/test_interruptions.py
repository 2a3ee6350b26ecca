import pytest

from infinity_daemon import inputs, tool
from infinity_daemon.testing import calls, says
from tests.system.world import CHILD, Gate, local_only

JOB, OK = calls("job"), says("OK.")


async def test_a_message_during_a_round_waits_for_its_end(world):
    await world.start(first := Gate(says("One.")), says("Two."))
    await world.hand_over(inputs.UserMessage(text="First."))
    await first.reached.wait()
    await world.hand_over(inputs.UserMessage(text="Second."))
    first.opened.set()
    await world.settle()
    assert [entry.text for entry in await world.history()] == ["First.", "One.", "Second.", "Two."]


async def test_a_message_during_a_slow_call_is_answered_and_the_result_is_an_event(world, job):
    await world.start(JOB, says("Not yet."), says("It is built."), tools=[job])
    await world.say("Build it.")
    await world.say("Is it done?")
    await world.clock.advance(2)
    assert await world.replies() == ["Not yet."]
    assert "still running" in world.seen()

    await world.restart()
    await job.finish("built")
    await job.finish("built again")
    assert await world.texts("event") == ["built"]
    assert await world.replies() == ["Not yet.", "It is built."]
    assert len(job.calls) == 1
    assert job.cancelled == []


async def test_an_interrupt_cancels_calls_and_leaves_subscriptions_and_children(world, job, feed):
    script = [calls("watch"), calls("spawn_thread", instructions="Wait.")], JOB, OK
    await world.start(*script, child=[calls("sleep", seconds=99)], tools=[job, feed])
    await world.say("Go.")
    await world.say("Do something else.", interrupt=True)
    await job.finish("too late")
    assert job.cancelled == job.calls
    assert "the user interrupted" in world.seen()
    assert await world.waits() == ["subscription", "child"]
    assert await world.texts("event") == []


async def test_an_interrupt_with_no_message_asks_the_model_nothing(world, job):
    await world.start(JOB, OK, tools=[job])
    await world.say("Go.")
    await world.post(inputs.Interrupt())
    await world.restart()
    assert await world.state() == "idle"
    assert len(world.requests) == 1
    await world.say("Hello.")
    assert await world.replies() == ["OK."]


@local_only
async def test_an_interrupt_cancels_the_round(world):
    await world.start(first := Gate(says("Never.")), OK)
    await world.hand_over(inputs.UserMessage(text="First."))
    await first.reached.wait()
    await world.say("Second.", interrupt=True)
    assert first.cancelled.is_set()
    assert [entry.text for entry in await world.history()] == ["First.", "Second.", "OK."]


@local_only
async def test_an_interrupt_cancels_a_running_function(world):
    await world.start(JOB, OK, tools=[tool(name="job")((work := Gate()).__call__)])
    await world.hand_over(inputs.UserMessage(text="Go."))
    await work.reached.wait()
    await world.say("Stop that.", interrupt=True)
    assert work.cancelled.is_set()
    assert await world.replies() == ["OK."]


async def test_a_stop_ends_all_work_below_and_a_message_resumes_the_session(world, job, feed):
    script = [calls("watch"), calls("spawn_thread", instructions="Build.")], calls("sleep", seconds=60), OK
    await world.start(*script, child=[JOB], tools=[job, feed])
    await world.say("Go.")
    await world.post(inputs.Stop())
    assert job.cancelled == job.calls != []
    assert feed.cancelled == feed.calls != []

    await job.finish("too late")
    await feed.emit("too late")
    await world.restart(hours=1)
    assert [thread.status for thread in (await world.status()).threads] == ["stopped", "closed"]
    assert len(world.requests) == 3
    assert "too late" not in await world.texts("tool", CHILD)
    await world.say("Carry on.")
    assert await world.replies() == ["OK."]
    assert await world.state() == "idle"


async def test_one_call_can_be_cancelled(world, job):
    await world.start([JOB, JOB], OK, tools=[job])
    await world.say("Go.")
    await job.tell(inputs.Cancel, 0)
    await job.finish("built", 1)
    assert await world.texts("tool") == ["Cancelled by the user.", "built"]
    assert job.cancelled == job.calls[:1]


@local_only
async def test_a_round_that_a_restart_cut_off_is_asked_again(world):
    await world.start(first := Gate(), OK)
    await world.hand_over(inputs.UserMessage(text="Go."))
    await first.reached.wait()
    await world.restart()
    assert await world.replies() == ["OK."]


@local_only
@pytest.mark.parametrize(("idempotent", "runs", "result"), [(True, 2, "paid"), (False, 1, "Outcome unknown")])
async def test_a_call_that_a_restart_cut_off_runs_again_only_if_that_is_harmless(world, idempotent, runs, result):
    started, gate = [], Gate()

    @tool(idempotent=idempotent)
    async def job():
        started.append(True)
        return "paid" if started[1:] else await gate()

    await world.start(JOB, OK, tools=[job])
    await world.hand_over(inputs.UserMessage(text="Pay."))
    await gate.reached.wait()
    await world.restart()
    assert len(started) == runs
    assert result in world.seen()
    assert await world.state() == "idle"


async def test_a_result_that_comes_after_outcome_unknown_is_an_event(world, job):
    await world.start(JOB, OK, OK, tools=[job])
    await world.say("Pay.")
    await job.tell(inputs.CallLost, reason="The server died.")
    assert "Outcome unknown. The server died." in world.seen()
    await job.finish("paid")
    assert await world.texts("event") == ["paid"]
    assert len(job.calls) == 1
