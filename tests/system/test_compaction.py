import pytest

from infinity_daemon import inputs, tool
from infinity_daemon.models.base import ContextOverflow
from infinity_daemon.testing import ScriptedModel, calls, says
from tests.system.world import CHILD, ROOT, text_of

OK, WINDOW = says("OK."), 8_000


@tool(read_only=True)
async def page():
    """About a thousand tokens."""
    return "word " * 800


async def chat(world, turns):
    for n in range(turns):
        await world.say(f"Message {n}. " + "filler " * 400)


async def test_a_long_history_is_summarised_before_it_fills_the_window(world):
    await world.start(OK, repeat=True, context_window=WINDOW, summary="They talked.")
    await chat(world, 5)
    assert world.summaries == []
    await chat(world, 5)
    await world.restart()
    await world.say("And now?")
    assert await world.texts("summary") == ["They talked."]
    assert world.summaries[0].tools == ()
    assert "They talked." in world.last_request().messages[0].text
    assert "Message 4. filler" in world.seen()
    assert max(len(text_of(request)) // 4 for request in world.requests) < WINDOW * 0.75
    assert len(await world.texts("user")) == len(await world.replies()) == 11


async def test_a_providers_overflow_error_leads_to_a_summary(world):
    world.true_window = 3_000
    await world.start(OK, repeat=True)
    await chat(world, 12)
    assert await world.texts("summary")
    assert len(await world.replies()) == 12
    assert await world.state() == "idle"


async def test_compacting_by_hand_asks_for_a_summary_and_no_reply(world):
    await world.start(OK, OK, OK, summary="They talked.")
    await world.post(inputs.Compact())
    assert world.summaries == []
    assert await world.state() == "idle"
    await chat(world, 2)
    await world.post(inputs.Compact())
    assert (await world.history())[-1].role == "summary"
    await world.say("And now?")
    summary, *kept = world.last_request().messages
    assert "They talked." in summary.text
    assert not any("Message 0" in message.text for message in kept)


async def test_one_long_turn_is_cut_only_between_calls_and_their_results(world):
    await world.start(*[[calls("page"), calls("page")]] * 12, OK, tools=[page], context_window=WINDOW)
    await world.say("Read the book.")
    assert len(await world.texts("summary")) > 2
    assert await world.replies() == ["OK."]
    assert "Read the book." in world.seen()


async def test_a_child_compacts_on_its_own_and_keeps_its_task(world):
    script = calls("spawn_thread", instructions="Find the murderer."), OK, OK
    child = *[calls("page")] * 12, calls("sleep", seconds=5), says("The butler.")
    await world.start(*script, child=child, tools=[page], context_window=WINDOW)
    await world.say("Go.")
    await world.restart(seconds=6)
    assert await world.texts("summary", CHILD)
    assert await world.texts("summary", ROOT) == []
    assert "Find the murderer." in world.seen(CHILD)
    assert await world.texts("event") == ["The butler."]


async def test_a_child_keeps_its_history_when_its_parent_compacts(world):
    script = OK, calls("spawn_thread", instructions="Wait."), OK, OK
    await world.start(*script, child=[calls("sleep", seconds=5), OK], summary="They talked.")
    await chat(world, 2)
    await world.post(inputs.Compact())
    await world.restart(seconds=6)
    assert "Message 0" in world.seen(CHILD)
    assert "They talked." not in world.seen(CHILD)


async def test_a_history_larger_than_the_window_is_summarised_in_parts(world):
    await world.start(OK, repeat=True)
    await chat(world, 30)
    world.model = ScriptedModel(says("Small."), context_window=4_000)
    await world.say("And now?")
    assert (await world.replies())[-1] == "Small."
    assert len(world.summaries) > 4
    read = "".join(text_of(request) for request in world.summaries) + world.seen()
    assert sum(f"Message {n}." in read for n in range(30)) >= 29  # One may straddle two parts.


async def test_one_message_larger_than_the_window_is_answered(world):
    await world.start(OK, context_window=WINDOW)
    await world.say("filler " * 10_000 + "Who did it?")
    assert await world.replies() == ["OK."]
    assert "Who did it?" in text_of(world.summaries[-1])


@pytest.mark.parametrize("padding", ["", "Some background. " * 150], ids=["short", "in a long first message"])
async def test_standing_instructions_outlive_any_number_of_poor_summaries(world, padding):
    await world.start(OK, repeat=True, context_window=32_000, summary="They talked.")
    await world.say(f"Always answer in French. {padding}")
    for _ in range(6):
        await chat(world, 2)
        await world.post(inputs.Compact())
    await world.restart()
    await world.say("And now?")
    assert len(await world.texts("summary")) == 6
    assert "Always answer in French." in world.seen()
    assert "They talked." in text_of(world.summaries[-1])


async def test_open_work_is_listed_beside_the_summary_and_goes_on(world, feed, job):
    work = [calls("watch"), calls("job"), calls("spawn_thread", instructions="Wait.")]
    child = calls("sleep", seconds=60), says("Waited.")
    await world.start(work, *[OK] * 6, child=child, tools=[feed, job])
    await world.say("Go.")
    await world.clock.advance(2)
    await chat(world, 2)
    await world.post(inputs.Compact())
    await world.restart()
    await feed.emit("rain")
    assert all(id in world.last_request().messages[0].text for id in (*feed.calls, *job.calls, CHILD))
    await job.finish("built")
    await world.clock.advance(60)
    assert await world.texts("event") == ["rain", "built", "Waited."]


async def test_compacting_during_a_call_keeps_that_call_for_its_result(world, job):
    await world.start(OK, calls("job"), OK, tools=[job])
    await chat(world, 2)
    await world.post(inputs.Compact())
    await job.finish("built")
    assert await world.texts("summary")
    assert world.last_request().messages[-1].text == "built"


async def test_when_nothing_can_be_cut_the_thread_fails_and_names_the_cause(world):
    await world.start(ContextOverflow("Too long."), repeat=True)
    await chat(world, 1)
    status = await world.status()
    assert status.status == "failed"
    assert "fewer tools" in status.error
    assert len(world.requests) < 4
