"""What one node does, another sees and steers."""

import asyncio

import pytest

from infinity_daemon import Delta, Discarded, Entry, NoAnswer, Prompt, ProviderError, SessionStatus, tool
from infinity_daemon.testing import calls, says
from tests.postgres.cluster import Writing, becomes, has, reading, texts
from tests.system.world import Gate
from tests.world import until

BEFORE_A_BEAT = 3
"""Seconds. Every five, the nodes make up for any broadcast that was lost."""


@tool(destructive=True)
async def deploy() -> str:
    """Ship it."""
    return "shipped"


async def test_a_node_without_slots_gets_its_answers_and_failures_from_another(cluster):
    async def refuse(_):
        raise ProviderError("The key is wrong.")

    _, thread = await cluster.front()
    await cluster.node("a")
    assert [await thread.ask("Who?") for _ in range(3)] == ["a"] * 3
    cluster.queue(refuse)
    with pytest.raises(NoAnswer, match="The key is wrong"):
        await thread.ask("And now?")
    assert set(cluster.asked) == {"a"}


async def test_a_reader_elsewhere_gets_each_piece_as_it_is_written_and_then_the_message(cluster):
    _, thread = await cluster.front()
    await cluster.node("a")
    async with reading(thread) as seen:
        reply = await cluster.writing(thread)
        for piece in ["plain ", "x" * 30_000, "nul \0 ", "🙂" * 5_000, "'\\\"\n\u2028", "0 1 "]:
            reply.write(piece)
            await until(lambda: seen.draft == reply.text, BEFORE_A_BEAT)
        reply.end()
        await until(lambda: len(seen.of(Entry)) == 2 and seen.of(SessionStatus)[-1].status == "idle")
    assert seen.of(Entry) == await thread.history()
    assert await texts(thread, "assistant") == [reply.text]
    assert reply.text.startswith(seen.draft)
    assert not seen.of(Discarded)


async def test_readers_who_join_mid_reply_get_all_of_it_once(cluster):
    _, thread = await cluster.front()
    elsewhere = await (await cluster.node("other", slots=0)).thread("s")
    await cluster.node("a")
    (reply := await cluster.writing(thread)).write("one ")
    async with reading(thread) as first:
        await until(lambda: first.draft == "one ")
        reply.write("two ")
        async with reading(thread) as second, reading(elsewhere) as third:
            reply.write("three")
            await until(lambda: all(seen.draft.endswith("three") for seen in (first, second, third)))
    assert first.draft == second.draft == third.draft == "one two three"


async def test_a_reader_who_leaves_and_returns_mid_reply_misses_nothing(cluster):
    _, thread = await cluster.front()
    await cluster.node("a")
    reply = await cluster.writing(thread)
    for number in range(3):
        reply.write(f"{number} ")
        async with reading(thread) as seen:
            reply.write("more ")
            await until(lambda: seen.draft == reply.text, BEFORE_A_BEAT)


async def test_a_reader_is_told_to_discard_the_draft_of_a_node_that_stopped(cluster):
    _, thread = await cluster.front()
    first = await cluster.node("a")
    async with reading(thread) as seen:
        (await cluster.writing(thread)).write("lost")
        await until(lambda: seen.draft, BEFORE_A_BEAT)
        cluster.queue(again := Writing())
        await cluster.stop(first)
        await cluster.node("b")
        await until(again.reached.is_set)
        again.write("kept")
        await until(lambda: seen.draft == "kept", BEFORE_A_BEAT)
    assert [getattr(event, "text", None) for event in seen.of(Delta | Discarded)] == ["lost", None, "kept"]


@pytest.mark.parametrize(("control", "status"), [("interrupt", "idle"), ("stop", "stopped")])
async def test_a_reply_is_cut_off_from_another_node(cluster, control, status):
    _, thread = await cluster.front()
    await cluster.node("a")
    reply = await cluster.writing(thread)
    await getattr(thread, control)()
    assert (await thread.status()).status == status
    await until(reply.cancelled.is_set)
    assert await thread.ask("Go on.") == "a"


async def test_a_message_interrupts_a_tool_on_another_node(cluster):
    _, thread = await cluster.front()
    await cluster.node("a", tool(name="slow")((slow := Gate()).__call__))
    cluster.queue(calls("slow"))
    await thread.send("Go.")
    await until(slow.reached.is_set)
    await thread.send("No, wait.", interrupt=True)
    await until(slow.cancelled.is_set)
    await has(thread, "assistant", "a")


async def test_a_prompt_is_shown_on_one_node_and_answered_on_another(cluster):
    _, thread = await cluster.front()
    other = await (await cluster.node("a", deploy)).thread("s")
    cluster.queue(calls("deploy"))
    async with reading(thread) as seen:
        await other.send("Ship it.")
        (prompt,) = await until(lambda: seen.of(Prompt))
    await thread.answer(prompt.id, 0)
    assert (await thread.settled()).status == "idle"
    assert await texts(thread, "tool") == ["shipped"]


async def test_a_session_is_never_idle_between_an_acknowledgement_and_its_work(cluster):
    _, thread = await cluster.front()
    other = await (await cluster.node("other", slots=0)).thread("s")
    await thread.send("Nobody works yet.")
    assert (await other.status()).status == "running"
    await asyncio.gather(cluster.node("a"), cluster.node("b"))
    await becomes(other, "idle")
    for count in range(2, 14):
        await thread.send("Again.")
        if count % 2:
            await other.settled()
        while (await other.status()).status != "idle":
            pass
        assert len(await texts(other, "assistant")) == count


async def test_a_session_is_not_settled_until_its_children_have_reported(cluster):
    _, thread = await cluster.front()
    await asyncio.gather(cluster.node("a", slots=1), cluster.node("b", slots=1))
    cluster.default = says("Done.")
    for count in range(1, 4):
        cluster.queue(calls("spawn_thread", instructions="Go."))
        await thread.send("Delegate.")
        assert (await thread.settled()).status == "idle"
        assert await texts(thread, "event") == ["Done."] * count
