"""No input ruins a session: content that a provider always rejects, summaries that are cut off, and our own bugs."""

import asyncio
import logging

import pytest

from infinity_daemon import (
    Approval,
    BadInput,
    Image,
    InfinityError,
    ProviderUnavailable,
    Reply,
    Tool,
    Usage,
    addressed,
    inputs,
    tool,
)
from infinity_daemon.core import advance, decide
from infinity_daemon.models.base import RequestedCall, RequestRejected
from infinity_daemon.testing import ScriptedModel, calls, says
from tests.simulation.tools import PICTURE
from tests.system.world import ROOT, local_only, text_of

OK = says("OK.")


class Picky(ScriptedModel):
    """Rejects each request that `minds` objects to, a request for a summary too."""

    def __init__(self, *script, minds, **options):
        super().__init__(*script, **options)
        self.minds, self.accepted = minds, 0

    async def complete(self, request, on_delta):
        if self.minds(request):
            raise RequestRejected("The input did not pass inspection.")
        self.accepted += 1
        return await super().complete(request, on_delta)


def has_turnip(request):
    return "TURNIP" in text_of(request)


def on_request(request):
    """Calls `read` for each line of the user's that asks for it."""
    last = request.messages[-1]
    asked = [line for line in last.text.splitlines() if line.startswith("read ")]
    return [calls("read", page=line.removeprefix("read ")) for line in asked] if last.role == "user" and asked else OK


@tool
async def read(page: str) -> str:
    """Read a page."""
    return f"The page is about a {page.upper()}."


@pytest.fixture
async def picky(world):
    world.only_extends = False
    await world.start(model=(model := Picky(on_request, repeat=True, minds=has_turnip)), tools=[read])
    return model


async def test_a_result_that_is_always_rejected_is_set_aside_and_the_rest_stays(world, picky):
    await world.say("read pear")
    await world.say("read turnip\nread plum\nread fig\nread turnip")
    await world.restart()
    await world.say("Still there?")
    assert [word for word in ("PEAR", "PLUM", "FIG", "TURNIP") if word in world.seen()] == ["PEAR", "PLUM", "FIG"]
    assert world.seen().count("is left out") == 2
    assert "The page is about a TURNIP." in await world.texts("tool")
    assert await world.state() == "idle"


async def test_finding_the_newest_result_costs_one_request(world, picky):
    for _ in range(5):
        await world.say("read pear")
    before = picky.accepted
    await world.say("read turnip")
    assert picky.accepted - before == 3  # The call, the search and the reply.


async def test_an_old_result_that_is_rejected_only_now_is_found(world, picky):
    for page in ("pear", "leek", *["plum"] * 20):
        await world.say(f"read {page}")
    picky.minds = lambda request: "LEEK" in text_of(request)
    await world.say("Still there?")
    assert world.seen().count("is left out") == 1
    assert "PEAR" in world.seen()


async def test_an_image_is_set_aside_without_its_text(world, picky):
    picky.minds = lambda request: any(message.images for message in request.messages)
    await world.say("What is this?", images=(Image(**vars(PICTURE)),))
    assert "What is this?\n[Its images are left out" in world.seen()
    assert await world.replies() == ["OK."]


async def test_a_users_own_rejected_message_fails_and_their_next_one_gets_past_it(world, picky):
    await world.say("My name is Ada.")
    await world.say("TURNIP")
    assert "inspection" in (await world.status()).error
    await world.say("Are you there?")
    assert "Ada" in world.seen()
    assert await world.state() == "idle"


async def test_nothing_is_set_aside_when_every_request_is_rejected_or_the_trouble_passes(world, picky):
    await world.say("read pear")
    picky.minds = lambda request: True
    await world.say("Hello?")
    assert await world.state() == "failed"
    rejections = iter([True, True])
    picky.minds = lambda request: next(rejections, False)
    await world.say("Hello again?")
    assert "is left out" not in world.seen()
    assert await world.state() == "idle"


async def test_an_event_that_is_itself_rejected_is_kept_and_not_handled_without_its_payload(world, feed):
    world.only_extends = False
    await world.start(calls("watch"), OK, child=Picky(OK, repeat=True, minds=has_turnip), tools=[feed])
    await world.say("Go.")
    await feed.emit("TURNIP", associative=False)
    assert (await world.status()).failed_events == 1


# Summaries


class Summariser(ScriptedModel):
    def __init__(self, *summaries, **options):
        super().__init__(says("Quite so. " * 100), repeat=True, **options)
        self.summaries = list(summaries)

    async def complete(self, request, on_delta):
        if not request.is_summary or not self.summaries:
            return await super().complete(request, on_delta)
        summary = self.summaries.pop(0)
        if isinstance(summary, Exception):
            raise summary
        return summary


async def chat_and_compact(world, model):
    await world.start(model=model)
    for number in range(6):
        await world.say(f"Chat {number}.")
    await world.post(inputs.Compact())


CUT = Reply(text="The user began by sa", is_whole=False)


async def test_a_summary_that_is_cut_off_is_asked_for_again_in_fewer_words(world):
    await chat_and_compact(world, Summariser(CUT, summary="A whole summary."))
    assert await world.texts("summary") == ["A whole summary."]
    assert [request.messages[-1].text.split()[7] for request in world.summaries] == ["3000", "1500"]


@pytest.mark.parametrize(
    "summary", [CUT, Reply(text="The us", is_whole=False, was_filtered=True)], ids=["cut", "filtered"]
)
async def test_with_no_whole_summary_the_history_stays(world, summary):
    await chat_and_compact(world, Summariser(*[summary] * 50))
    await world.say("Go on.")
    assert await world.texts("summary") == []
    assert world.seen().count("Quite so. " * 100) == 6


async def test_compacting_during_an_outage_does_not_lift_a_stop(world):
    await world.start(model=Summariser(ProviderUnavailable("Down.")))
    for number in range(6):
        await world.say(f"Chat {number}.")
    await world.post(inputs.Stop())
    await world.post(inputs.Compact())
    await world.clock.advance(minutes=5)
    assert await world.state() == "stopped"


async def test_a_root_just_under_the_threshold_is_compacted_once_for_all_its_events(world, feed):
    await world.start(calls("watch"), *[says("word " * 1_000)] * 12, child=[OK], tools=[feed], context_window=20_000)
    for number in range(11):
        await world.say(f"Chat {number}.")
    assert world.summaries == []
    event = inputs.CallEvent(call=feed.calls[0], result=inputs.ToolResult(text="news " * 1_000))
    await asyncio.gather(*(world.hand_over(event) for _ in range(20)))
    await world.settle()
    assert [request.thread_id for request in world.summaries] == [ROOT]
    assert await world.replies("s.20") == ["OK."]


# Bad inputs, and bugs


async def test_a_cron_number_of_thousands_of_digits_is_an_error_result(world):
    await world.start(calls("schedule", cron=f"{'1' * 5_000} * * * *"), OK, build=lambda b: b.with_schedule_tool())
    await world.say("Go.")
    assert "invalid" in (await world.texts("tool"))[0]


@local_only
async def test_a_bad_input_is_refused_alone(world):
    await world.start(OK)
    bad, good = inputs.UserMessage(text="Bad.", output_schema=True), inputs.UserMessage(text="Good.")
    refusal, done = await asyncio.gather(world.hand_over(bad), world.hand_over(good), return_exceptions=True)
    await world.settle()
    assert (type(refusal), done) == (BadInput, None)
    assert await world.texts("user") == ["Good."]


@local_only
async def test_a_timed_answer_that_cannot_work_is_refused_or_dropped_and_the_session_goes_on(world, job):
    job.destructive = True
    await world.start(calls("job"), OK, tools=[job])
    soon = world.clock.now() + 60
    await world.send(addressed(ROOT, inputs.Answer(prompt="s@5", selected="Deny")), soon)
    await world.say("Go.")
    (prompt,) = (await world.status()).prompts
    with pytest.raises(BadInput, match="number"):
        await world.send(addressed(ROOT, inputs.Answer(prompt=prompt.id, selected="Deny")), soon)
    await world.clock.advance(minutes=2)
    await world.choose(2)
    assert await world.state() == "idle"


@pytest.fixture
def expected_errors(caplog):
    """Takes what is logged out of the sight of the check that nothing is."""
    yield
    assert [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    caplog.get_records("call").clear()


async def test_an_input_that_meets_a_bug_fails_alone(world, monkeypatch, expected_errors):
    take = decide.take

    def with_a_bug(d, incoming, admission=None):
        take(d, incoming, admission)
        assert getattr(getattr(incoming, "content", None), "text", "") != "Bad."

    monkeypatch.setattr(decide, "take", with_a_bug)
    await world.start(OK, OK)
    sends = (world.hand_over(inputs.UserMessage(text=text)) for text in ("One.", "Bad.", "Two."))
    await asyncio.gather(*sends, return_exceptions=True)
    await world.settle()
    assert await world.texts("user") == ["One.", "Two."]
    assert await world.state() == "idle"


@local_only
async def test_a_broken_step_shows_as_failed_is_tried_again_and_can_be_deleted(world, monkeypatch, expected_errors):
    await world.start(calls("sleep", seconds=60), calls("sleep", seconds=600))
    await world.say("Wait.")
    with monkeypatch.context() as bug:
        bug.setattr(decide, "keep_deadlines", lambda d: 1 / 0)
        await world.clock.advance(minutes=2)
        assert await world.state() == "failed"
        assert "ZeroDivisionError" in (await world.status()).error
    await world.clock.advance(minutes=5)
    assert await world.state() == "waiting"

    monkeypatch.setattr(advance, "_nearest_deadline", lambda d: 1 / 0)
    with pytest.raises(InfinityError, match="bug"):
        await world.say("Hello?")
    await world.system.delete(ROOT)
    assert await world.system._store.sessions(9) == []


async def test_too_few_descriptors_is_passing_trouble(world):
    await world.start(OSError(24, "Too many open files"), OK)
    await world.say("Go.")
    await world.clock.advance(5)
    assert await world.replies() == ["OK."]


# Arguments


@tool
async def order(count: int, sizes: list[int] = (), note: str = "none", gift: bool = False) -> list:
    """Place an order."""
    return [count, list(sizes), note, gift]


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ('{"count": "5"}', '[5,[],"none",false]'),
        ('{"count": 5, "note": null, "gift": "True"}', '[5,[],"none",true]'),
        ('{"count": 5, "sizes": "[1, \\"2\\"]"}', '[5,[1,2],"none",false]'),
        ('{"count": "5", "note": "7"}', '[5,[],"7",false]'),
        ('{"count": 5, "note": 7}', "Error: Invalid arguments. note"),
        ('"{\\"count\\": 5}"', '[5,[],"none",false]'),
        ('{"count": "five"}', "Error: Invalid arguments. count"),
        ('{"count": null}', "Error: Invalid arguments. count"),
    ],
)
async def test_arguments_are_taken_as_they_were_plainly_meant(world, arguments, result):
    await world.start(Reply(calls=[RequestedCall("order", arguments)], usage=Usage()), OK, tools=[order])
    await world.say("Go.")
    assert (await world.texts("tool"))[0].startswith(result)


async def test_a_built_in_tool_takes_them_so_too(world):
    await world.start(calls("sleep", seconds="60"), says("Awake."))
    await world.say("Wait.")
    await world.clock.advance(seconds=60)
    assert await world.replies() == ["Awake."]


async def test_what_was_shown_and_approved_is_what_runs(world):
    class Wipe(Tool):
        name, description, parameters = "wipe", "Wipe.", {"type": "object"}

        async def approval(self, args):
            return Approval(arguments={})

        async def execute_synchronous(self, args, id, call_id, context):
            return f"Ran with {args}."

    await world.start(calls("wipe", everything=True), OK, tools=[Wipe()])
    await world.say("Go.")
    assert (await world.status()).prompts[0].text == "Run wipe with {}"
    await world.choose(0)
    assert await world.texts("tool") == ["Ran with {}."]


async def test_summaries_that_are_cut_off_are_paid_for(world):
    cut = Reply(text="The user began by sa", is_whole=False, usage=Usage(cost=1))
    await chat_and_compact(world, Summariser(cut, cut, cut))
    assert (await world.status()).usage.cost == 3
