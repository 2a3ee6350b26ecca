import asyncio

from infinity_daemon import ThreadObserver, Usage, inputs
from infinity_daemon.models.base import BrokenReply, Delta
from infinity_daemon.testing import ScriptedModel, calls, says
from tests.system.world import CHILD, ROOT, Gate, local_only

OK = says("OK.")


class Recorder(ThreadObserver):
    def __init__(self, *hooks):
        self.heard = []
        for hook in hooks:
            setattr(self, f"on_{hook}", lambda thread_id, *what, hook=hook: self.heard.append((thread_id, hook, *what)))


async def test_an_observer_hears_a_turn_in_order(world, job):
    world.observer = Recorder("thread_started", "reasoning", "text", "call", "result", "usage")
    await world.start(calls("job"), says("Built.", thinking="Hmm.", usage=Usage(output_tokens=7)), tools=[job])
    await world.say("Go.")
    await job.finish("built")
    await world.close()
    _, _, call, result, reasoning, text, usage = (what[1:] for what in world.observer.heard)
    assert world.observer.heard[0] == (ROOT, "thread_started")
    assert (call[1].name, result[1].text, result[1].call) == ("job", "built", call[1].id)
    assert (reasoning, text) == (("reasoning", "Hmm."), ("text", "Built."))
    assert usage == ("usage", "scripted/model", Usage(output_tokens=7))


async def test_an_observer_hears_a_childs_life_once(world):
    world.observer = Recorder("thread_started", "thread_closed", "status")
    await world.start(calls("spawn_thread", instructions="Go."), OK, OK, child=[calls("sleep", seconds=5), OK])
    await world.say("Go.")
    await world.clock.advance(6)
    await world.close()
    heard = [what[0].status if what else hook for thread, hook, *what in world.observer.heard if thread == CHILD]
    assert heard[0] == "thread_started"
    assert heard.count("thread_closed") == heard.count("closed") == 1
    assert "waiting" in heard


async def test_an_observer_is_told_when_a_partial_reply_is_discarded(world):
    class Stammering(ScriptedModel):
        async def complete(self, request, on_delta):
            on_delta(Delta("Well, "))
            return await super().complete(request, on_delta)

    world.observer = Recorder("text", "discard")
    await world.start(model=Stammering(BrokenReply("Cut off."), OK))
    await world.say("Go.")
    await world.clock.advance(5)
    await world.close()
    assert [what[-1] for what in world.observer.heard] == ["Well, ", "discard", "Well, ", "OK."]


async def test_a_failing_observer_holds_up_nothing_and_goes_on_hearing(world):
    world.observer = Recorder("message")
    world.observer.on_text = lambda *_: 1 / 0
    await world.start(OK)
    await world.say("Go.")
    assert await world.replies() == ["OK."]
    await world.close()
    assert [entry.text for *_, entry in world.observer.heard] == ["Go.", "OK."]


@local_only
async def test_a_slow_observer_holds_up_nothing(world):
    world.observer = ThreadObserver()
    world.observer.on_message = lambda *_: stuck()
    await world.start(OK, OK)
    stuck = Gate()
    await world.hand_over(inputs.UserMessage(text="One."))
    await asyncio.gather(stuck.reached.wait(), world.settle())
    await world.say("Two.")
    assert await world.replies() == ["OK.", "OK."]
    stuck.opened.set()
