"""Whole stories on a stack, also when deliveries repeat, writes are throttled and functions are killed."""

import base64
import json
import random

import aiohttp
import pytest

from infinity_daemon import ToolsetLoader, UserMessage, addressed, tool
from infinity_daemon.aws import SigV4, ToolHandler
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.testing import ScriptedModel, calls, says
from tests.aws.cloud import Cloud

DAY = 86_400


def by_last_message(**replies):
    """A model that a repeated round does not confuse. Its reply goes by the first word found in the last message."""

    def reply(request):
        return next((reply for word, reply in replies.items() if word in request.messages[-1].text), says("Fine."))

    return ScriptedModel(reply, repeat=True)


def simple(model, *tools):
    async def agent(stack):
        return stack.builder(model).tools(tools).with_sleep_tools()

    return agent


def at_each_write(fault):
    """Strike each write the first time that it is tried."""
    struck = set()

    def strike(operation, parameters):
        if "TransactItems" in parameters:
            write = (
                str(parameters["TransactItems"][0]["Put"]["Item"]["sk"]),
                str(parameters["TransactItems"][0]["Put"].get("ExpressionAttributeValues")),
            )
        elif "MessageBody" in parameters:
            body = parameters["MessageBody"]
            write = body.partition('"at"')[0] if body.startswith("{") else "large"
        else:
            write = operation
        if write not in struck:
            struck.add(write)
            return fault
        return None

    return strike


def now_and_then():
    dice = random.Random(7)
    return lambda *_: dice.choices([None, "throttle", "kill before", "kill after"], [8, 1, 1, 1])[0]


FAULTS = {
    "twice": lambda: lambda *_: None,
    "mixed": now_and_then,
    "kill before": lambda: at_each_write("kill before"),
    "kill after": lambda: at_each_write("kill after"),
}


@pytest.mark.parametrize("faults", FAULTS)
async def test_a_child_a_months_sleep_an_approval_a_callback_and_a_large_input(moto, faults):
    paid = []

    @tool(destructive=True)
    async def pay() -> str:
        """Pay the bill."""
        paid.append(1)
        return "receipt"

    async def agent(stack):
        return stack.builder(model).tools(await loader.load(tools_url)).with_sleep_tools()

    model = by_last_message(
        delegate=calls("spawn_thread", instructions="count"),
        count=says("forty-two"),
        nap=calls("sleep", seconds=30 * DAY),
        settle=calls("pay"),
    )
    async with Cloud(moto, agent) as cloud, ToolsetLoader() as loader:
        tools = ToolHandler(cloud.outside, "bank", [pay])
        tools_url = await cloud.function_url(tools.handle)
        cloud.functions[cloud.resources.tool_queue] = tools
        cloud.wire.fault, cloud.delivers_twice = FAULTS[faults](), faults == "twice"
        client = cloud.client

        async def texts(role):
            return [entry.text for entry in await client.history("s") if entry.role == role]

        await client.send("s", "delegate")
        await cloud.settle()
        assert await texts("event") == ["forty-two"]

        await client.send("s", "nap")
        await cloud.advance(30 * DAY - 1)
        assert (await client.status("s")).status == "waiting"
        await cloud.advance(1)
        assert (await client.status("s")).status == "idle"
        assert await cloud.schedules() == []

        await client.send("s", "settle")
        await cloud.advance(3600)  # An output that could not be sent is tried again by a timer.
        (prompt,) = [output for output in await cloud.outputs() if output.about == "needs_input"]
        assert (prompt.choices[0], paid) == ("Allow once", [])
        await client.answer(prompt.id, 0)
        await cloud.settle()
        result = (await texts("tool"))[-1]
        assert (result, paid) == ("receipt", [1]) or ("Outcome unknown" in result and len(paid) <= 1)
        assert result == "receipt" or faults != "twice"

        large = "word " * 2_000_000
        cloud.wire.fault = FAULTS[faults]() if faults == "mixed" else lambda *_: None
        await client.send("s", large)
        await cloud.settle()
        assert await texts("user") == ["delegate", "nap", "settle", large]
        assert (cloud.failed_batches > 0) == (faults != "twice")


async def test_a_step_that_runs_long_stops_between_rounds_and_goes_on_in_the_next(moto):
    @tool()
    async def slow() -> str:
        """Take two minutes."""
        ran.append(1)
        await cloud.clock.advance(120)
        return "again" if len(ran) < 3 else "over"

    ran = []
    async with Cloud(moto, simple(by_last_message(again=calls("slow"), over=says("x" * 300_000)), slow)) as cloud:
        await cloud.client.send("s", "again")
        for number in (1, 2, 3):
            await cloud.deliver(cloud.resources.input_queue)
            assert len(ran) == number
        await cloud.settle()
        assert [(output.about, output.text) for output in await cloud.outputs()] == [("finished", "x" * 300_000)]
        assert cloud.failed_batches == 0


async def test_only_the_group_that_fails_comes_again_and_an_input_can_be_for_later(moto):
    async with Cloud(moto, simple(by_last_message())) as cloud:
        await cloud.outside.inputs.send({"not": "an input"}, group="bad")
        await cloud.client.send("good", "Hello \ufffe")
        await cloud.outside.sender.send(addressed("good", UserMessage(text="Later")), cloud.clock.now() + 60)
        await cloud.deliver(cloud.resources.input_queue)
        (left,) = await cloud.outside.inputs.receive(0)
        assert "an input" in left["Body"]
        await cloud.advance(59)
        assert len(await cloud.client.history("good")) == 2
        await cloud.advance(1)
        assert (await cloud.client.history("good"))[2].text == "Later"


async def test_a_failed_set_up_comes_again_and_a_full_thread_can_still_be_resumed(moto):
    async def agent(stack):
        tries.append(1)
        if len(tries) == 1:
            raise ConnectionError
        return stack.builder(by_last_message()).limits(queued_inputs=1)

    tries = []
    async with Cloud(moto, agent) as cloud:
        await cloud.client.send("s", "Hello")
        await cloud.settle()
        assert cloud.failed_batches == 1
        for text in ("one", "two"):
            await cloud.outside.sender.send(addressed("s", UserMessage(text=text)), cloud.clock.now() + 60)
        await cloud.settle()
        assert await cloud.outside.inputs.receive(0) == []
        await cloud.advance(900)
        texts = [entry.text for entry in await cloud.client.history("s") if entry.role == "user"]
        assert texts == ["Hello", "one", "two"]


async def test_a_result_outlasts_a_throttled_url_and_one_that_is_too_large_becomes_an_error(moto):
    @tool()
    async def report() -> str:
        """Make a report."""
        return "long"

    async def runtime(event, _):
        posted.append(json.loads(base64.b64decode(event["body"]))["text"])
        return {"statusCode": [429, 413, 200][len(posted) - 1], "body": "{}"}

    posted = []
    async with Cloud(moto, None) as cloud:
        call = {"operation": "report", "arguments": {}, "id": "c", "group_id": "s"}
        await cloud.outside.tool_calls.send(call | {"callback_url": await cloud.function_url(runtime)}, group="c")
        cloud.functions = {cloud.resources.tool_queue: ToolHandler(cloud.outside, "office", [report])}
        await cloud.settle()
    assert posted[:2] == ["long", "long"]
    assert "too many to deliver" in posted[2]


async def test_bad_requests_are_refused_at_once(moto):
    async with Cloud(moto, simple(by_last_message())) as cloud, aiohttp.ClientSession() as http:
        for path, status in [("s/call_1/wrong", 403), ("", 404)]:
            async with http.post(cloud.resources.callback_url + path, json={}) as response:
                assert response.status == status
        with pytest.raises(BadInput):
            await cloud.client.send("Not an id", "Hello")
        with pytest.raises(NotFound):
            await cloud.client.answer("s@3", 0)
        assert await cloud.outside.inputs.receive(0) == []


async def test_only_the_named_server_gets_a_signature(moto):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    async def note(event, _):
        heard.append(event["headers"])
        return {"statusCode": 200, "body": "{}"}

    heard = []
    async with Cloud(moto, None) as cloud:
        ours, other = await cloud.function_url(note), await cloud.function_url(note)
        async with ToolsetLoader(middlewares=[SigV4(cloud.stack, ours)]) as loader:
            for url in (ours, other):
                (await loader.http.post(url, data=b"body")).release()
    assert "authorization" not in heard[1]
    request = AWSRequest("POST", ours, {"X-Amz-Date": heard[0]["x-amz-date"]}, b"body")
    request.context["timestamp"] = heard[0]["x-amz-date"]
    auth = SigV4Auth(moto.session.get_credentials(), "lambda", "us-east-1")
    signature = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    assert heard[0]["authorization"].endswith(signature)
