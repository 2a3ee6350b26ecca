import pytest

from infinity_daemon import inputs
from infinity_daemon.models.base import ProviderError
from infinity_daemon.testing import ScriptedModel, calls, says
from tests.system.world import CHILD, GRANDCHILD, ROOT

SPAWN, OK = calls("spawn_thread", instructions="Count the pears."), says("OK.")
WAIT = calls("sleep_until_event_or_input")


async def test_a_child_inherits_the_history_is_told_who_it_is_and_reports_once(world):
    child = calls("sleep", seconds=5), says("Seven.")
    await world.start(SPAWN, says("Counting."), says("Seven pears."), child=child)
    await world.say("The pears are in the cellar.")
    assert await world.waits() == ["child"]
    assert "in the cellar" in world.seen(CHILD)
    assert "Count the pears." in world.seen(CHILD)
    assert f"You are now the child thread {CHILD}" in world.seen(CHILD)
    assert "Count the pears." not in world.seen(ROOT)
    assert await world.texts("user", CHILD) == []

    await world.restart(seconds=6)
    await world.restart()
    assert await world.texts("event") == ["Seven."]
    assert await world.replies() == ["Counting.", "Seven pears."]
    assert [(t.id, t.parent, t.status) for t in (await world.status()).threads] == [
        (ROOT, None, "idle"),
        (CHILD, ROOT, "closed"),
    ]


async def test_children_of_one_reply_see_only_their_own_task(world, job):
    fan_out = [calls("spawn_thread", instructions=task) for task in ("apples", "plums")]
    await world.start([*fan_out, calls("job")], OK, child=[says("Done.")], tools=[job])
    await world.say("Go.")
    await job.finish("the parent's result")
    assert "apples" in world.seen("s.1")
    assert "plums" not in world.seen("s.1")
    assert "plums" in world.seen("s.2")
    assert "the parent's result" not in world.seen("s.2")
    assert len(job.calls) == 1
    assert await world.texts("event") == ["Done.", "Done."]


async def test_parent_and_child_talk_while_the_child_works(world):
    root = SPAWN, OK, calls("send_message_to_child", thread_id=CHILD, message="Red ones."), WAIT, says("Three.")
    ask = [calls("report_to_parent", report="Which?"), WAIT]
    child = calls("sleep", seconds=5), ask, calls("sleep", seconds=5), calls("close_thread", report_to_parent="3")
    await world.start(*root, child=child)
    await world.say("Go.")
    await world.clock.advance(11)
    assert await world.texts("event", CHILD) == ["Red ones."]
    assert await world.texts("event") == ["Which?", "3"]
    assert await world.state() == "idle"


@pytest.mark.parametrize(
    ("ending", "report"),
    [
        (ProviderError("The key is wrong."), "The thread failed: The key is wrong."),
        (says("  "), "The thread ended without a report."),
        (calls("close_thread"), "The thread closed without a report."),
        (WAIT, "The thread was stopped before it finished."),
    ],
    ids=["fails", "is silent", "closes", "is stopped"],
)
async def test_every_ending_reaches_a_busy_parent_once(world, job, ending, report):
    await world.start([SPAWN, calls("job")], OK, child=[ending], tools=[job])
    await world.say("Go.")
    await world.post(inputs.Stop(), CHILD)
    await world.restart()
    await job.finish("built")
    assert await world.texts("event") == [report]
    assert await world.state() == "idle"


async def test_closing_a_child_ends_all_that_is_below_it(world, feed):
    def branch(request):
        return [SPAWN, calls("sleep", seconds=5)] if request.thread_id == CHILD else calls("watch")

    def then(request):
        return calls("close_thread", report_to_parent="Enough.") if request.thread_id == CHILD else OK

    await world.start(SPAWN, OK, OK, child=[branch, then], tools=[feed])
    await world.say("Go.")
    assert await world.waits(GRANDCHILD) == ["subscription"]
    await world.clock.advance(6)
    assert feed.cancelled == feed.calls
    assert await world.texts("event") == ["Enough."]
    assert [thread.status for thread in (await world.status()).threads] == ["idle", "closed", "closed"]


async def test_threads_nest_five_deep(world):
    await world.start(model=ScriptedModel(SPAWN, WAIT, says("Done.")))
    await world.say("Go.")
    deepest = "s.1.1.1.1.1"
    assert (await world.status()).threads[-1].id == deepest
    assert "at most 5 deep. Do this work yourself." in world.seen(deepest)


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (calls("close_thread"), "Just answer the user."),
        (calls("report_to_parent", report="x"), "Just answer the user."),
        (calls("send_message_to_child", thread_id="other", message="x"), "Open children: none."),
        (calls("cancel_subscription", tool_call_id="call_1"), "It has: none."),
        (calls("spawn_thread"), "instructions"),
        (calls("spawn_thread", instructions=" "), "instructions"),
    ],
)
async def test_misuse_is_an_error_result_with_a_cure(world, call, cure):
    await world.start(call, OK)
    await world.say("Go.")
    result = world.last_request().messages[-1]
    assert result.error
    assert cure in result.text


async def test_writing_to_a_closed_child_is_an_error_result(world):
    write = calls("send_message_to_child", thread_id=CHILD, message="More.")
    await world.start(SPAWN, WAIT, write, OK, child=[calls("sleep", seconds=5), says("Seven.")])
    await world.say("Go.")
    await world.clock.advance(6)
    assert "Use spawn_thread for new work." in world.seen()


async def test_a_child_uses_the_model_that_is_resolved_for_each_round(world):
    await world.start(SPAWN, OK, child=[calls("sleep", seconds=5)])
    await world.say("Go.")
    world.model = ScriptedModel(says("From the new model."))
    await world.clock.advance(6)
    assert await world.texts("event") == ["From the new model."]


async def test_built_in_tools_can_be_left_out(world):
    await world.start(SPAWN, OK, build=lambda builder: builder.without_builtin_tools())
    await world.say("Go.")
    assert [tool.name for tool in world.last_request().tools] == ["sleep", "sleep_until"]
    assert "There is no tool named spawn_thread" in world.seen()
