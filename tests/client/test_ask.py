"""`Client.ask` means what `ThreadHandle.ask` means, so each story is told to both."""

import asyncio
import re

import aiohttp
import pytest

import infinity_daemon
from infinity_daemon import client
from infinity_daemon.errors import NoAnswer, NotFound
from infinity_daemon.rap.server import ToolServer
from tests.cli.conftest import deploy, echo
from tests.model_server import Call, Fail, Stall
from tests.world import until

ALLOW_ONCE = 0
DENY = 2
NEEDS_INPUT = (client.NeedsInput, infinity_daemon.NeedsInput)


class ThroughClient:
    def __init__(self, session):
        self.session = session
        self._client = client.Client(session.world.paths.socket)

    async def ask(self, text, **options):
        return await asyncio.to_thread(self._client.ask, self.session.id[:6], text, **options)

    async def answer_and_wait(self, prompt_id, selected):
        return await asyncio.to_thread(self._client.answer_and_wait, self.session.id, prompt_id, selected)


class ThroughLibrary:
    def __init__(self, session):
        self.session = session

    async def ask(self, text, **options):
        return await (await self._thread()).ask(text, **options)

    async def answer_and_wait(self, prompt_id, selected):
        return await (await self._thread()).answer_and_wait(prompt_id, selected)

    async def _thread(self):
        return await self.session.world.daemon.system.thread(self.session.id)


@pytest.fixture
def clock():
    """The real one, which a shared database needs."""


@pytest.fixture(params=["library", "client", "client on postgres"])
def way(request, world):
    if request.param == "client on postgres":
        world.store = f'[store]\nurl = "{request.getfixturevalue("database")}"'
        world.configure()
    return ThroughLibrary if request.param == "library" else ThroughClient


@pytest.fixture
async def asker(way, world):
    async with ToolServer("kit", [echo, deploy]) as tools:
        world.use({"type": "toolset_server", "server_url": tools.url})
        yield way(await world.session())
        await world.stop()  # This ends a wait that a failed test has left behind.


async def prompts_raised_by(asking):
    with pytest.raises(NEEDS_INPUT) as raised:
        await asking
    return [dict(prompt) for prompt in raised.value.prompts]


async def test_the_reply_is_the_first_after_the_message_that_makes_no_call(asker, model):
    async def root_seq():
        return (await asker.session.info())["threads"][0]["seq"]

    async def has_queued_it():
        return await root_seq() > seq_before

    stall = Stall("To the earlier message.")
    model.queue(stall, ["Let me see.", Call("echo", text="hi")], "To ours.")
    await asker.session.say("earlier")
    await model.sees("earlier")
    seq_before = await root_seq()
    asking = asyncio.create_task(asker.ask("ours"))
    await until(has_queued_it)
    stall.go.set()
    assert await asking == "To ours."


async def test_each_open_approval_is_raised_and_an_answer_goes_on_from_there(asker, model):
    model.queue([Call("deploy", version="v1"), Call("deploy", version="v2")], "One is live.")
    first, second = await prompts_raised_by(asker.ask("ship"))
    assert "v1" in first["text"]
    assert await prompts_raised_by(asker.answer_and_wait(first["id"], ALLOW_ONCE)) == [second]
    assert await asker.answer_and_wait(second["id"], DENY) == "One is live."
    with pytest.raises(NotFound):
        await asker.answer_and_wait(first["id"], ALLOW_ONCE)


async def test_on_prompt_answers_though_one_answer_settles_several(asker, model):
    def allow_for_the_session(prompt):
        return 1

    model.queue([Call("deploy", version="v1"), Call("deploy", version="v2")], "Both are live.")
    assert await asker.ask("ship", on_prompt=allow_for_the_session) == "Both are live."
    assert sorted(await asker.session.texts("tool")) == ["shipped v1", "shipped v2"]


async def test_an_earlier_approval_holds_up_no_reply_and_hides_no_failure(asker, model):
    model.queue(Call("deploy", version="v1"), "Meanwhile, yes.", Fail(401, "bad key"))
    await prompts_raised_by(asker.ask("ship"))
    assert await asker.ask("Are you there?") == "Meanwhile, yes."
    with pytest.raises(NoAnswer, match=r"has failed.*bad key"):
        await asker.ask("And now?")


async def test_a_late_answer_waits_for_the_reply_to_its_result(asker, model):
    model.queue(Call("deploy", version="v1"), "Meanwhile, yes.", "It is live.")
    (prompt,) = await prompts_raised_by(asker.ask("ship"))
    await asker.ask("Are you there?")
    assert await asker.answer_and_wait(prompt["id"], ALLOW_ONCE) == "It is live."


async def test_the_approval_of_a_child_that_is_waited_for_is_raised(asker, model):
    def reply(request):
        if len(request.turns) == 1:
            return Call("spawn_thread", instructions="ship it yourself")
        if "ship it yourself" in request.last:
            return Call("deploy", version="v1")
        if "shipped v1" in request.last:
            return "Shipping is done."
        if "Shipping is done." in request.last:
            return "My child has shipped."
        return Call("sleep_until_event_or_input")

    model.default = reply
    (prompt,) = await prompts_raised_by(asker.ask("delegate"))
    assert prompt["thread_id"] == f"{asker.session.id}.1"
    assert await asker.answer_and_wait(prompt["id"], ALLOW_ONCE) == "My child has shipped."


async def test_the_approval_of_a_thread_that_handles_an_event_is_not_ours(asker, world, model):
    model.queue(Call("create_webhook"), "Listening.", Call("deploy", version="v1"), Call("sleep", seconds=0.3), "Yes.")
    world.configure(bundled=True)
    await asker.ask("listen")
    (result,) = await asker.session.texts("tool")
    async with aiohttp.ClientSession() as http:
        await http.post(re.search(r"http://\S+", result)[0], json={})
    await asker.session.becomes("needs_input")
    assert await asker.ask("Are you there?") == "Yes."


@pytest.mark.parametrize("route", ["/threads/{}/interrupt", "/sessions/{}/stop"])
async def test_a_thread_that_is_stopped_gives_no_answer(asker, world, model, route):
    model.queue(Stall())
    asking = asyncio.create_task(asker.ask("think"))
    await model.sees("think")
    await world.ok("POST", route.format(asker.session.id))
    with pytest.raises(NoAnswer, match="was stopped before it answered"):
        await asking


async def test_a_thread_that_pauses_gives_no_answer(asker, world, model):
    world.configure("[limits]\nrounds_per_turn = 2")
    model.default = Call("echo", text="again")
    with pytest.raises(NoAnswer, match=r"has paused.*rounds_per_turn"):
        await asker.ask("loop")


async def test_the_client_waits_across_a_restart(world, model):
    model.queue(Stall("Half an ans"), "The whole answer.")
    asker = ThroughClient(await world.session())
    asking = asyncio.create_task(asker.ask("think"))
    await until(lambda: model.requests and world.daemon.system.is_watched(asker.session.id))
    await world.restart()
    assert await asking == "The whole answer."
