"""An input is refused at once, as a local system would, or else it is taken: once, and in order."""

import asyncio
import base64
import io

import PIL.Image
import pytest

from infinity_daemon import (
    BadInput,
    Conflict,
    Image,
    InfinityError,
    LimitExceeded,
    NotFound,
    Unavailable,
    UserMessage,
    addressed,
    tool,
)
from infinity_daemon.testing import calls, says
from tests.postgres.cluster import becomes, has, texts
from tests.world import until


@tool(destructive=True)
async def deploy() -> str:
    """Ship it."""
    return "shipped"


async def refusals(cluster, system, id):
    thread = await system.launch(id=id)
    cluster.queue(calls("spawn_thread", instructions="Go."))
    await thread.send("Delegate.")
    await thread.settled()
    child = await system.thread(f"{id}.1")
    cluster.queue(calls("deploy"))
    await thread.send("Ship it.")
    (prompt,) = (await thread.settled()).prompts
    before, found = await thread.history(), []
    for kind, attempt in [
        (NotFound, lambda: system.thread("nobody")),
        (NotFound, lambda: system.send(addressed("nobody", UserMessage(text="Hello?")))),
        (NotFound, lambda: system.send(addressed(f"{id}.9", UserMessage(text="Hello?")))),
        (NotFound, lambda: system.send(addressed("nobody", UserMessage(text="Hello?")), at=1)),
        (Conflict, lambda: child.send("Hello?")),
        (Conflict, child.compact),
        (BadInput, lambda: thread.answer(prompt.id, 99)),
        (BadInput, lambda: thread.answer(prompt.id, "yes please")),
        (NotFound, lambda: thread.answer(f"{prompt.id}0", 0)),
        (NotFound, lambda: thread.cancel("nothing")),
        (BadInput, lambda: thread.send("Look.", images=[Image(media_type="image/png", data="bm90IGFuIGltYWdl")])),
        (BadInput, lambda: thread.send("Look.", images=[Image(media_type="image/png", data="%%%")])),
        (BadInput, lambda: system.delete(child.id)),
    ]:
        with pytest.raises(kind) as refusal:
            await attempt()
        found.append(str(refusal.value).replace(prompt.id, "PROMPT").replace(id, "ID"))
    assert await thread.history() == before
    assert (await thread.status()).status == "needs_input"
    return found


async def test_a_node_refuses_what_a_local_system_does_in_the_same_words(cluster):
    wanted = await refusals(cluster, local := await cluster.node("local", deploy, local=True), "first-id")
    await cluster.stop(local)
    await cluster.node("a", deploy)
    assert await refusals(cluster, await cluster.node("front", slots=0), "second-id") == wanted
    assert cluster.sql("select message from inbox") == []


async def test_of_two_answers_to_one_prompt_only_one_is_acknowledged(cluster):
    _, thread = await cluster.front()
    other = await (await cluster.node("a", deploy)).thread("s")
    cluster.queue(calls("deploy"))
    await thread.send("Ship it.")
    (prompt,) = (await thread.settled()).prompts
    answers = thread.answer(prompt.id, 0), other.answer(prompt.id, len(prompt.choices) - 1)
    allowed, denied = await asyncio.gather(*answers, return_exceptions=True)
    await thread.settled()
    assert isinstance(denied if await texts(thread, "tool") == ["shipped"] else allowed, InfinityError)


async def test_a_full_queue_refuses_more_and_drops_nothing_that_it_acknowledged(cluster):
    def build(builder):
        return builder.limits(queued_inputs=5)

    _, thread = await cluster.front(build=build)
    handles = thread, await (await cluster.node("other", slots=0, build=build)).thread("s")
    outcomes = await asyncio.gather(*(handles[n % 2].send(str(n)) for n in range(20)), return_exceptions=True)
    taken = [str(n) for n, outcome in enumerate(outcomes) if not isinstance(outcome, LimitExceeded)]
    assert len(taken) == outcomes.count(None) == 5

    await cluster.node("a", build=lambda builder: builder.limits(queued_inputs=1))
    await thread.settled()
    assert sorted(await texts(thread, "user")) == sorted(taken)
    assert await thread.ask("Is there room again?") == "a"


async def test_a_full_queue_can_still_be_stopped(cluster):
    system, thread = await cluster.front(build=lambda builder: builder.limits(queued_inputs=2))
    await cluster.node("a")
    for _ in range(2):
        await system.send(addressed("s", UserMessage(text="Later.")), at=4e9)
    await thread.settled()
    with pytest.raises(LimitExceeded, match=r"limits\.queued_inputs"):
        await thread.send("More.")
    await thread.stop()
    assert (await thread.status()).status == "stopped"


async def test_a_message_to_a_child_that_closes_before_it_is_taken_is_not_lost(cluster, hurry):
    system, thread = await cluster.front()
    first = await cluster.node("a", slots=1)
    cluster.default = calls("sleep", seconds=600)
    cluster.queue(calls("spawn_thread", instructions="Go."))
    await thread.send("Delegate.")
    await thread.settled()
    await cluster.stop(first)
    await (child := await system.thread("s.1")).stop()
    await child.send("One more thing.")
    cluster.default = None
    await cluster.node("b")
    await thread.settled()
    assert "One more thing." in await texts(child, "user")


async def test_an_image_sent_to_one_node_reaches_the_model_on_another(cluster):
    PIL.Image.new("RGB", (4, 4)).save(png := io.BytesIO(), "PNG")
    _, thread = await cluster.front()
    await cluster.node("a")
    await thread.ask("Look.", images=[Image(media_type="image/png", data=base64.b64encode(png.getvalue()).decode())])
    assert base64.b64decode(cluster.requests[0].messages[0].images[0].data) == png.getvalue()


async def test_messages_keep_their_order_and_a_repeated_id_counts_once_on_any_node(cluster):
    nodes = await asyncio.gather(*(cluster.node(name, slots=2) for name in "abc"))
    handles = await asyncio.gather(*(node.launch(id="s") for node in nodes))
    wanted = [f"{n} \0 🙂" for n in range(40)]
    for n, text in enumerate(wanted):
        await asyncio.gather(handles[n % 3].send(text, id=str(n)), handles[(n + 1) % 3].send(text, id=str(n)))
    await handles[0].settled()
    await handles[1].send("a late repeat", id="0")
    assert (await handles[2].settled()).status == "idle"
    assert await texts(handles[2], "user") == wanted


async def test_a_backlog_of_many_batches_is_taken_whole_and_in_order(cluster):
    _, thread = await cluster.front()
    wanted = [str(n) for n in range(1_200)]
    await asyncio.gather(*map(thread.send, wanted))
    assert cluster.sql("select count(*) from procrastinate_jobs") == [1]
    await cluster.node("a")
    await becomes(thread, "idle")
    assert await texts(thread, "user") == wanted


async def test_a_thread_runs_on_one_node_at_a_time_and_others_run_beside_it(cluster):
    system, thread = await cluster.front()
    await asyncio.gather(cluster.node("a"), cluster.node("b"))
    reply = await cluster.writing(thread)
    for text in ("one", "two"):
        await thread.send(text)
    await (await system.launch(id="beside")).ask("Hello.")
    assert [request.thread_id for request in cluster.requests] == ["s", "beside"]
    assert cluster.sql("select count(*) from procrastinate_jobs where args->>'thread_id' = 's'") == [1]
    cluster.queue(says("both"))
    reply.end()
    await has(thread, "assistant", "done", "both")


async def test_a_node_runs_no_more_threads_than_it_has_slots(cluster):
    system, thread = await cluster.front()
    await cluster.node("a", slots=1)
    await cluster.writing(thread)
    await (second := await system.launch()).send("Hello.")
    await cluster.node("b", slots=1)
    await has(second, "assistant", "b")


@pytest.mark.parametrize("table", ["inbox", "procrastinate_jobs"])
async def test_an_input_and_its_ticket_are_stored_together_or_not_at_all(cluster, database, table):
    cluster.url = database
    _, thread = await cluster.front()
    counts = "select array[(select count(*) from inbox), (select count(*) from procrastinate_jobs)]"
    cluster.sql(f"alter table {table} add constraint broken check (false)")
    with pytest.raises(Unavailable):
        await thread.send("Hello.", id="1")
    assert cluster.sql(counts) == [[0, 0]]
    assert (await thread.status()).status == "idle"

    cluster.sql(f"alter table {table} drop constraint broken")
    await thread.send("Hello.", id="1")
    assert cluster.sql(counts) == [[1, 1]]
    await cluster.node("a")
    await has(thread, "assistant", "a")
    await until(lambda: cluster.sql(counts) == [[0, 0]])
