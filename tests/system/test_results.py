"""Calls, and what may come back from models and tools."""

import asyncio
import base64
import errno
import io
import re
import threading

import pytest
from PIL import Image as Pillow

from infinity_daemon import Image, InfinityError, ThreadConfig, ToolError, ToolResult, inputs, tool
from infinity_daemon.models.base import Reply, RequestedCall
from infinity_daemon.testing import calls, says
from tests.system.world import CHILD, ROOT, Remote, local_only

OK, JOB = says("OK."), calls("job")
ODD = "half \ud83d, NUL \0, separators \u2028\x85\r, an escape \x1b[2J, \U0001f950"
CLEANED = ODD.replace("\ud83d", "\ufffd")


def picture(size, format="PNG"):
    Pillow.new("RGB", size, "red").save(data := io.BytesIO(), format)
    return Image(media_type="image/png", data=base64.b64encode(data.getvalue()).decode())


async def test_the_calls_of_one_reply_run_at_once_and_the_next_round_waits_for_all(world, job):
    await world.start([JOB, JOB], OK, tools=[job])
    await world.say("Go.")
    await job.finish("second", 1)
    await world.restart()
    assert len(job.calls) == 2
    assert len(world.requests) == 1
    await job.finish("first", 0)
    assert {m.call: m.text for m in world.last_request().messages[2:]} == dict(
        zip(job.calls, ["first", "second"], strict=True)
    )


async def test_slow_plain_functions_hold_up_neither_each_other_nor_another_thread(world):
    everyone = threading.Barrier(51, timeout=10)

    @tool
    def meet():
        everyone.wait()

    script = [*[calls("meet")] * 50, calls("spawn_thread", instructions="Come.")], OK, OK
    await world.start(*script, child=[calls("meet"), OK], tools=[meet])
    await world.say("Go.")
    assert (await world.texts("tool")).count("Done.") == 50


@pytest.mark.parametrize(
    "error",
    [ToolError("No stock."), KeyError("No stock."), SystemExit("No stock."), asyncio.CancelledError("No stock.")],
)
async def test_an_exception_in_a_tool_is_an_error_result(world, error):
    @tool
    async def job():
        raise error

    await world.start(JOB, OK, tools=[job])
    await world.say("Go.")
    assert world.last_request().messages[-1].error
    assert "No stock." in world.seen()


@pytest.mark.parametrize(
    ("name", "arguments", "told"),
    [
        ("job", '{"cut": "sho', "cut short"),
        ("job", "[1]", "not a JSON object"),
        ("job", '{"a":' * 5_000, "not run"),
        ("no such.tool", "", "There is no tool"),
        ("", "{}", "There is no tool"),
        ("receive_event__injected", "{}", "Events arrive by themselves"),
    ],
    ids=["cut", "list", "deep", "unknown", "nameless", "event"],
)
async def test_a_malformed_call_is_never_run(world, job, name, arguments, told):
    await world.start(Reply(calls=[RequestedCall(name, arguments)]), OK, tools=[job])
    await world.say("Go.")
    assert told in world.seen()
    assert job.calls == []


async def test_a_tool_whose_name_providers_refuse_is_called_by_its_alias(world):
    await world.start(lambda request: calls(request.tools[-1].name), tools=[dotted := Remote(world, "files.read")])
    await world.say("Go.")
    assert len(dotted.calls) == 1
    assert world.last_request().tools[-1].name.startswith("files_read_")


async def test_odd_text_is_cleaned_once_and_otherwise_kept(world, job):
    await world.start([says(ODD), calls("job", **{ODD: ODD})], OK, OK, tools=[job])
    await world.say(ODD)
    await job.finish(ODD)
    await world.restart()
    await world.say("Again.")
    assert [entry.text for entry in await world.history()][:3] == [CLEANED] * 3
    assert world.last_request().messages[1].calls[0].arguments == {CLEANED: CLEANED}


async def test_blank_replies_and_results_never_reach_the_provider(world, job):
    await world.start(says(""), says(" \n", thinking="Hmm."), [says("\n"), JOB], OK, tools=[job])
    for _ in range(3):
        await world.say("Hello?")
    await job.finish(" ")
    assert [message.role for message in world.last_request().messages] == ["user"] * 3 + ["assistant", "tool"]


async def test_a_long_result_is_cut_and_the_model_can_read_on(world, job):
    def read_on(request):
        return calls("read_result", file=re.search(r'file="(\w+)"', request.messages[-1].text)[1], offset=1_000_000)

    await world.start(JOB, read_on, OK, tools=[job])
    await world.say("Go.")
    await job.finish("start" + "." * 1_000_000 + "middle" + "." * 1_000_000 + "end")
    cut, more = await world.texts("tool")
    assert cut.startswith("start")
    assert cut.endswith("end")
    assert len(cut) < 30_000
    assert "middle" in more


async def test_images_come_back_after_a_restart_in_a_form_that_providers_take(world, job):
    await world.start(JOB, OK, OK, tools=[job])
    await world.say("Look.", images=[small := picture((4, 4))])
    await job.finish(
        "", images=[picture((9_000, 20)), picture((4, 4), "BMP"), Image(media_type="image/png", data="AA")]
    )
    await world.restart()
    await world.say("Again.")
    asked, _, result, *_ = world.last_request().messages
    sent = [Pillow.open(io.BytesIO(base64.b64decode(image.data))) for image in result.images]
    assert [image.data for image in asked.images] == [small.data]
    assert "An image is left out" in result.text
    assert [(image.format, image.width) for image in sent] == [("JPEG", 2_000), ("JPEG", 4)]


@local_only
async def test_an_unusable_message_is_refused(world):
    await world.start()
    thread = await world.thread()
    with pytest.raises(InfinityError, match="empty"):
        await thread.send(" ")
    with pytest.raises(InfinityError, match="image cannot be used"):
        await thread.send("Look.", images=[Image(media_type="image/png", data="not base64")])
    assert await world.history() == []


async def test_execute_can_send_its_result_for_later(world):
    class Timer(Remote):
        async def execute(self, args, id, call_id, context):
            await context.send_result(id, ToolResult(text="Ring."), at=world.clock.now() + 600)

    await world.start(JOB, OK, tools=[Timer(world, "job")])
    await world.say("Go.")
    await world.restart(seconds=601)
    assert (await world.texts("tool"), await world.replies()) == (["Ring."], ["OK."])


async def test_each_thread_gets_its_own_configuration_and_only_when_it_runs(world, job):
    asked, closed = [], []

    class Source:
        async def resolve(self, thread_id):
            asked.append(thread_id)
            tools = [job] if thread_id == CHILD else []
            return ThreadConfig(tools=tools, extra_system_prompt=f"You are {thread_id}.", rap_notifier=self)

        async def thread_closed(self, thread_id):
            closed.append(thread_id)

    script = calls("spawn_thread", instructions="Go."), OK, OK
    await world.start(*script, child=[JOB, OK], build=lambda builder: builder.thread_config(Source()))
    assert asked == []
    await world.say("Go.")
    for thread in (ROOT, CHILD):
        request = world.last_request(thread)
        assert request.system.endswith(f"You are {thread}.")
        assert (request.tools[-1].name == "job") == (thread == CHILD)

    asked.clear()
    await world.restart(hours=1)
    await world.post(inputs.SetMetadata(values={"title": "Pears"}))
    assert asked == []
    await job.finish("built")
    assert closed == [CHILD]


async def test_a_configuration_that_cannot_be_resolved_fails_the_thread_with_its_reason(world):
    class Source:
        async def resolve(self, thread_id):
            raise InfinityError("No such customer.")

    await world.start(build=lambda builder: builder.thread_config(Source()))
    await world.say("Go.")
    assert (await world.state(), (await world.status()).error) == ("failed", "No such customer.")


@local_only
async def test_a_call_that_is_safe_to_repeat_waits_out_a_want_of_descriptors(world):
    failures = [OSError(errno.EMFILE, "Too many open files")] * 3

    @tool(read_only=True)
    def look() -> str:
        """Read something."""
        if failures:
            raise failures.pop()
        return "Found."

    await world.start(calls("look"), says("OK."), tools=[look])
    await world.hand_over(inputs.UserMessage(text="Look."))
    while not await world.replies():
        await world.clock.advance(1)
    assert await world.texts("tool") == ["Found."]
