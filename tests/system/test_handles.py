"""A local system as a program uses it."""

import asyncio
from contextlib import aclosing

import pytest
from pydantic import BaseModel

from infinity_daemon import Delta, Entry, InfinityError, NoAnswer, Prompt, SessionStatus, View, inputs
from infinity_daemon.models.base import ProviderError
from infinity_daemon.testing import calls, says
from tests.system.world import CHILD, Gate, LocalWorld, local_only

pytestmark, OK = local_only, says("OK.")


class City(BaseModel):
    name: str
    people: int


async def until_status(events, wanted):
    seen = []
    async for event in events:
        seen.append(event)
        if isinstance(event, SessionStatus) and event.status == wanted:
            break
    return seen


async def test_ask_returns_the_answer_to_its_own_message(world):
    await world.start(lambda request: says(request.messages[-1].text[-3:]), repeat=True)
    thread = await world.thread()
    await thread.send("one")
    assert await thread.ask("two") == "two"


@pytest.mark.parametrize("reply", ['{"name": "Oslo", "people": 7}', 'So:\n```json\n{"name": "Oslo", "people": 7}\n```'])
async def test_a_typed_answer_is_parsed_and_a_wrong_one_is_asked_for_again(world, reply):
    await world.start(says('{"name": "Oslo"}'), says(reply))
    assert await (await world.thread()).ask("Which city?", output=City) == City(name="Oslo", people=7)
    assert '"people"' in world.requests[0].messages[0].text
    assert "people: Field required" in world.seen()
    assert (await world.texts("user"))[0] == "Which city?"


async def test_a_typed_answer_is_given_up_after_three_tries(world):
    await world.start(OK, OK, OK)
    with pytest.raises(NoAnswer, match="3 times"):
        await (await world.thread()).ask("Which?", output=list[int])


@pytest.mark.parametrize(
    ("line", "cause"), [(ProviderError("The key is wrong."), "The key is wrong"), (calls("x"), "rounds_per_turn")]
)
async def test_ask_raises_when_the_thread_fails_or_pauses(world, line, cause):
    await world.start(line, build=lambda builder: builder.limits(rounds_per_turn=1))
    with pytest.raises(NoAnswer, match=cause):
        await (await world.thread()).ask("Go.")


@pytest.mark.parametrize("ending", ["stop", "interrupt", "delete", "exit"])
async def test_ask_never_hangs_on_work_that_has_ended(world, ending):
    await world.start(gate := Gate())
    thread = await world.thread()
    asking = asyncio.create_task(thread.ask("Go."))
    await gate.reached.wait()
    endings = {"stop": thread.stop, "interrupt": thread.interrupt, "exit": world.close}
    await (world.system.delete(thread.id) if ending == "delete" else endings[ending]())
    with pytest.raises(InfinityError):
        await asking


async def test_events_replay_and_then_follow(world, job):
    await world.start(OK, calls("job"), says("Built."), tools=[job])
    await world.say("One.")
    await world.post(inputs.ViewUpdate(view_type="plan", content=["build"]))
    await world.restart()
    async with aclosing((await world.thread()).events()) as events:
        *entries, view, _ = await until_status(events, "idle")
        assert entries == await world.history()
        assert view == View("plan", ["build"])

        await world.say("Two.")
        await job.tell(inputs.CallQuestion, question=inputs.Question(kind="choice", text="Which?", choices=("a",)))
        assert [type(event) for event in await until_status(events, "needs_input")] == [
            Entry,
            Entry,
            Prompt,
            SessionStatus,
        ]
        await job.finish("built")
        result, delta, reply, _ = await until_status(events, "idle")
        assert (result.text, delta, reply.text) == ("built", Delta("Built."), "Built.")


async def test_readers_that_join_at_any_moment_miss_and_repeat_nothing(world):
    async def read(after):
        entries = []
        async with aclosing(thread.events(after)) as events:
            async for event in events:
                entries += [event] if isinstance(event, Entry) else []
                if entries and entries[-1].text == "OK.":
                    break
        return after, entries

    def join(request):
        readers.append(asyncio.create_task(read(after=len(readers) % 3)))
        return calls("nothing") if len(readers) < 30 else OK

    await world.start(join, repeat=True)
    thread, readers = await world.thread(), []
    await world.say("Go.")
    for after, entries in await asyncio.gather(*readers):
        assert entries == [entry for entry in await thread.history() if entry.seq > after]


async def test_history_is_paged_from_the_newest(world):
    await world.start(*[calls("nothing")] * 20, OK)
    await world.say("Go.")
    thread, everything = await world.thread(), await world.history()
    assert await thread.history(5) == everything[-5:]
    assert await thread.history(30, before=everything[-5].seq) == everything[-35:-5]


async def test_a_repeated_id_is_ignored_even_after_a_restart(world):
    await world.start(OK)
    await world.say("Go.", id="m1")
    await world.restart()
    await world.say("Go.", id="m1")
    assert await world.texts("user") == ["Go."]


async def test_a_session_is_found_again_with_its_metadata_until_it_is_deleted(world):
    await world.start()
    thread = await world.system.launch({"customer": 7, "draft": True}, id="order-17")
    await thread.set_metadata(draft=None, title="Pears")
    await world.restart()
    assert await (await world.system.launch(id="order-17")).metadata() == {"customer": 7, "title": "Pears"}
    await world.system.delete("order-17")
    with pytest.raises(InfinityError, match="There is no thread order-17"):
        await world.system.thread("order-17")


@pytest.mark.parametrize(
    ("misuse", "cure"),
    [
        (lambda system, thread: system.launch(id="Order 17"), "lower-case"),
        (lambda system, thread: system.thread("Order 17"), "There is no thread"),
        (lambda system, thread: system.launch({"when": object()}), "JSON"),
        (lambda system, thread: system.delete(CHILD), "Delete its session"),
        (lambda system, thread: system.delete("Order 17"), "There is no thread"),
        (lambda system, thread: thread.set_metadata(when=object()), "JSON"),
        (lambda system, thread: thread.answer("nonsense", 0), "There is no"),
        (lambda system, thread: thread.cancel("call_1"), "no open call"),
    ],
)
async def test_misuse_gets_one_clear_error(world, misuse, cure):
    await world.start()
    with pytest.raises(InfinityError, match=cure):
        await misuse(world.system, await world.thread())


async def test_a_second_system_on_the_same_stores_is_refused(world):
    await world.start()
    with pytest.raises(InfinityError, match="already running"):
        await LocalWorld(world.folder).start()
