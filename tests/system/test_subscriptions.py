import asyncio

import pytest

from infinity_daemon import InfinityError, StreamEvent, StreamTool, ToolResult, inputs, tool
from infinity_daemon.models.base import ProviderError
from infinity_daemon.testing import calls, says
from tests.system.world import CHILD, local_only

WATCH, OK = calls("watch"), says("OK.")


async def test_associative_events_reach_the_thread_until_the_final_one(world, feed):
    await world.start(WATCH, OK, OK, OK, OK, tools=[feed])
    await world.say("Watch.")
    await feed.emit("rain", id="1")
    await world.restart()
    await feed.emit("rain", id="1")
    await feed.emit("rain", id="2")
    assert await world.waits() == ["subscription"]
    await feed.emit("sun", final=True)
    await feed.emit("too late")
    assert await world.texts("event") == ["rain", "rain", "sun"]
    assert await world.state() == "idle"


async def test_other_events_get_a_thread_each_which_is_silent_unless_it_reports(world, feed):
    def triage(request):
        return calls("close_thread", report_to_parent="Fire!") if "smoke" in request.messages[-1].text else OK

    await world.start(WATCH, OK, says("Calling for help."), child=[triage], tools=[feed])
    await world.say("Tell me only of fires.")
    await feed.emit("dust", associative=False)
    assert "only of fires" in world.seen(CHILD)
    assert "dust" in world.seen(CHILD)
    await feed.emit("smoke", associative=False)
    assert await world.texts("event") == ["Fire!"]
    assert "dust" not in world.seen()


async def test_a_burst_is_queued_and_few_of_its_threads_run_at_once(world, feed):
    child = calls("sleep", seconds=10), OK
    await world.start(WATCH, OK, child=child, tools=[feed], build=lambda b: b.limits(event_threads=3))
    await world.say("Watch.")
    burst = [inputs.CallEvent(call=feed.calls[0], result=ToolResult(text=str(n))) for n in range(10)]
    await asyncio.gather(*(world.hand_over(event) for event in burst))
    await world.settle()
    for open_threads in (3, 3, 3, 1, 0):
        assert (await world.waits()).count("child") == open_threads
        await world.restart(seconds=11)
    assert [await world.texts("event", f"s.{n + 1}") for n in range(10)] == [[str(n)] for n in range(10)]


async def test_a_burst_of_associative_events_keeps_its_order(world, feed):
    await world.start(WATCH, *[OK] * 5, tools=[feed])
    await world.say("Watch.")
    event = {"call": feed.calls[0], "associative": True}
    burst = [inputs.CallEvent(result=ToolResult(text=str(n)), **event) for n in range(450)]
    await asyncio.gather(*(world.hand_over(event) for event in burst))
    await world.settle()
    assert await world.texts("event") == [str(n) for n in range(450)]


async def test_a_cancelled_subscription_tells_its_tool_and_hears_no_more(world, feed):
    def cancel(request):
        return calls("cancel_subscription", tool_call_id=request.messages[1].calls[0].id)

    await world.start(WATCH, cancel, OK, tools=[feed])
    await world.say("Watch, then stop.")
    await feed.emit("too late")
    assert feed.cancelled == feed.calls
    assert await world.texts("event") == []
    assert await world.state() == "idle"


async def test_an_event_that_overtakes_its_confirmation_waits_for_it(world, job):
    await world.start(calls("job"), OK, tools=[job])
    await world.say("Go.")
    await job.emit("early")
    await world.restart()
    await job.finish("Subscribed.", subscription=True)
    assert [entry.text for entry in await world.history()][2:] == ["Subscribed.", "early", "OK."]


async def test_events_wait_behind_a_working_call(world, feed, job):
    await world.start(WATCH, calls("job"), OK, tools=[feed, job])
    await world.say("Go.")
    await feed.emit("rain")
    await world.restart(minutes=4)
    assert await world.texts("event") == []
    await job.finish("built")
    assert [entry.text for entry in await world.history()][-3:] == ["built", "rain", "OK."]


async def test_after_five_minutes_the_call_gets_a_placeholder_and_its_result_is_an_event(world, feed, job):
    await world.start(WATCH, calls("job"), OK, OK, tools=[feed, job])
    await world.say("Go.")
    await feed.emit("rain")
    await world.clock.advance(minutes=5, seconds=1)
    assert "still running" in world.seen()
    await job.finish("built")
    assert await world.texts("event") == ["rain", "built"]
    assert job.cancelled == []


async def test_an_event_ends_a_sleep(world, feed):
    await world.start(WATCH, calls("sleep_until_event_or_input"), OK, tools=[feed])
    await world.say("Go.")
    await feed.emit("rain")
    assert "An event ended the wait" in world.seen()
    assert await world.waits() == ["subscription"]


async def test_one_failed_round_does_not_end_a_subscription(world, feed):
    await world.start(WATCH, OK, ProviderError("Refused."), says("Seen."), tools=[feed])
    await world.say("Go.")
    await feed.emit("rain")
    assert await world.state() == "failed"
    await feed.emit("sun")
    assert await world.replies() == ["OK.", "Seen."]


@local_only
async def test_a_full_queue_refuses_events_but_not_results(world, feed, job):
    await world.start(WATCH, calls("job"), OK, tools=[feed, job], build=lambda b: b.limits(queued_inputs=1))
    await world.say("Go.")
    await feed.emit("one")
    with pytest.raises(InfinityError, match=r"limits\.queued_inputs"):
        await feed.emit("two")
    await job.finish("built")
    assert await world.texts("event") == ["one"]


def bell(queue, **marks):
    @tool(name="watch", **marks)
    async def ring():
        try:
            while isinstance(item := await queue.get(), str):
                yield item
                queue.task_done()
            raise item
        finally:
            queue.closed = True

    return ring


@local_only
async def test_an_async_generator_is_a_subscription_and_starts_anew_if_it_is_read_only(world):
    await world.start(WATCH, OK, OK, OK, tools=[bell(queue := asyncio.Queue(), read_only=True)])
    await world.say("Go.")
    for sound in ("ding", "dong"):
        queue.put_nowait(sound)
        await queue.join()
        await world.settle()
        await world.restart()
    queue.closed = False
    await world.post(inputs.Stop())
    assert await world.texts("event") == ["ding", "dong", "Cancelled: the user stopped the session."]
    assert queue.closed


@local_only
async def test_any_other_generator_ends_at_a_restart_with_an_event_that_says_so(world):
    await world.start(WATCH, OK, OK, tools=[bell(asyncio.Queue())])
    await world.say("Go.")
    await world.restart()
    (event,) = await world.texts("event")
    assert "has ended" in event
    assert "restarted" in event
    assert await world.state() == "idle"


@local_only
async def test_a_generator_that_raises_ends_with_its_error(world):
    await world.start(WATCH, OK, OK, tools=[bell(queue := asyncio.Queue())])
    await world.say("Go.")
    queue.put_nowait(OSError("The bell broke."))
    async for event in (await world.thread()).events():
        if getattr(event, "status", None) == "idle":
            break
    assert "The bell broke." in world.seen()


@local_only
async def test_a_generator_that_yields_at_once_loses_nothing(world):
    @tool
    async def watch():
        for n in range(3):
            yield {"n": n}

    await world.start(WATCH, *[OK] * 5, tools=[watch])
    await world.say("Go.")
    async for event in (await world.thread()).events():
        if getattr(event, "status", None) == "idle":
            break
    assert await world.texts("event") == ['{"n":0}', '{"n":1}', '{"n":2}', "The subscription has ended."]


@local_only
async def test_a_stream_that_starts_anew_repeats_no_event_and_hides_none_of_another_stream(world):
    class Mail(StreamTool):
        name, description, parameters, repeatable = "watch", "Watch a mailbox.", {"type": "object"}, True

        async def stream(self, args, id, context):
            yield StreamEvent(f"first in {args['box']}", id="1")
            await everyone.wait()
            await asyncio.Future()

    everyone = asyncio.Barrier(3)
    await world.start([calls("watch", box="a"), calls("watch", box="b")], *[OK] * 3, tools=[Mail()])
    await world.say("Go.")
    for _ in range(2):
        await everyone.wait()
        await world.settle()
        await world.restart()
    assert sorted(await world.texts("event")) == ["first in a", "first in b"]
