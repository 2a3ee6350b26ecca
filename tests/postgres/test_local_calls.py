"""A thread goes to the node that has its folder for the calls that need that, and for nothing else."""

import asyncio

import pytest

from infinity_daemon import Approval, Conflict, Instructions, Tool, tool
from infinity_daemon.testing import calls, says
from tests.postgres.cluster import Shifted, becomes, has, texts
from tests.world import until


class Stamp(Tool):
    """A local tool that is not safe to repeat. It notes which node judges and runs each call."""

    name = "stamp"
    description = "Stamp the folder."
    parameters = {"type": "object"}
    is_local = True

    def __init__(self, node, done, *, hangs_at=None, asks=False):
        self._node = node
        self._done = done
        self._hangs_at = hangs_at
        self._asks = asks

    async def _note(self, what):
        self._done.append(f"{self._node} {what}")
        if what == self._hangs_at:
            await asyncio.Event().wait()

    async def approval(self, args):
        await self._note("judges")
        return Approval() if self._asks else None

    async def execute_synchronous(self, args, id, call_id, context):
        await self._note("runs")
        return "Stamped."


@pytest.fixture
def done():
    return []


async def session_of_home(node):
    return await node.launch({"cwd": "/project", "node": "home"}, id="s")


async def says_that_it_waits(thread):
    async def probe():
        return "waits for the node home" in ((await thread.status()).error or "")

    await until(probe)


async def ask_for_later(cluster, thread, reply):
    """Have a round begin on the nodes that run now. It gives that reply once the returned event is set."""
    is_released = asyncio.Event()
    asked_before = len(cluster.asked)

    async def held(on_delta):
        await is_released.wait()
        return reply

    cluster.queue(held)
    await thread.send("Go.")
    await until(lambda: len(cluster.asked) > asked_before)
    return is_released


async def test_a_call_moves_with_no_second_round_and_the_next_turn_is_free_again(cluster, done):
    thread = await session_of_home(await cluster.node("worker", Stamp("worker", done)))
    is_released = await ask_for_later(cluster, thread, calls("stamp"))
    home = await cluster.node("home", Stamp("home", done))
    is_released.set()
    await has(thread, "assistant", "home")
    assert done == ["home judges", "home runs"]
    assert cluster.asked == ["worker", "home"]
    await until(lambda: cluster.sql("select coalesce(node, awaits, machine) from threads") == [None])

    await cluster.stop(home)
    assert await thread.ask("Who?") == "worker"


async def test_a_session_whose_node_is_down_chats_on_while_its_call_waits(cluster, done, monkeypatch):
    monkeypatch.setattr("infinity_daemon.core.advance.PATIENCE_SECONDS", {"user": 0, "event": 0, "thread": 0})
    thread = await session_of_home(await cluster.node("worker", Stamp("worker", done)))
    cluster.queue(calls("stamp"))
    await thread.send("Go.")
    await says_that_it_waits(thread)
    assert await thread.ask("Are you there?") == "worker"
    assert "waiting for the machine that has your folder" in (await texts(thread, "tool"))[0]

    await cluster.node("home", Stamp("home", done))
    await has(thread, "event", "Stamped.")
    assert done == ["home judges", "home runs"]
    assert (await becomes(thread, "idle")).error is None


async def test_a_call_that_is_interrupted_while_it_waits_never_runs(cluster, done):
    thread = await session_of_home(await cluster.node("worker", Stamp("worker", done)))
    cluster.queue(calls("stamp"))
    await thread.send("Go.")
    await says_that_it_waits(thread)
    await thread.interrupt()
    await cluster.node("home", Stamp("home", done))
    await thread.ask("And now?")
    assert await texts(thread, "tool") == ["Cancelled: the user interrupted."]
    assert done == []


async def test_an_approval_that_a_worker_takes_starts_the_call_on_its_own_node(cluster, done):
    home = await cluster.node("home", Stamp("home", done, asks=True))
    cluster.queue(calls("stamp"))
    await (await session_of_home(home)).send("Go.")
    (prompt,) = (await becomes(await home.thread("s"), "needs_input")).prompts
    await cluster.stop(home)

    thread = await (await cluster.node("worker", Stamp("worker", done))).thread("s")
    await thread.answer(prompt.id, 0)
    await says_that_it_waits(thread)
    await cluster.node("home", Stamp("home", done, asks=True))
    await has(thread, "tool", "Stamped.")
    assert done == ["home judges", "home runs"]


async def test_a_kill_on_either_side_of_the_hand_over_repeats_no_round_and_no_call(cluster, done, monkeypatch):
    is_letting_go = asyncio.Event()

    async def hang(*arguments, **options):
        is_letting_go.set()
        await asyncio.Event().wait()

    worker = await cluster.node("worker", Stamp("worker", done))
    monkeypatch.setattr(worker._tickets._services.queries, "release", hang)
    cluster.queue(calls("stamp"))
    await (await session_of_home(worker)).send("Go.")
    await until(is_letting_go.is_set)
    await cluster.crash(worker)

    home = await cluster.node("home", Stamp("home", done, hangs_at="judges"))
    thread = await (await cluster.node("worker", Stamp("worker", done))).thread("s")
    await until(lambda: done)
    await cluster.crash(home)

    await cluster.node("home", Stamp("home", done))
    await becomes(thread, "idle")
    assert await texts(thread, "tool") == ["Stamped."]
    assert done == ["home judges", "home judges", "home runs"]
    assert len(cluster.asked) == 2


async def test_a_safe_call_that_is_cut_off_is_repeated_only_on_its_own_node(cluster, done):
    def safe(node, **options):
        stamp = Stamp(node, done, **options)
        stamp.repeatable = True
        return stamp

    home = await cluster.node("home", safe("home", hangs_at="runs"))
    cluster.queue(calls("stamp"))
    await (await session_of_home(home)).send("Go.")
    await until(lambda: "home runs" in done)
    await cluster.stop(home)

    thread = await (await cluster.node("worker", safe("worker"))).thread("s")
    await says_that_it_waits(thread)
    await cluster.node("home", safe("home"))
    await has(thread, "tool", "Stamped.")
    assert done == ["home judges", "home runs", "home runs"]


async def test_a_stream_on_a_worker_goes_along_with_its_thread(cluster, done):
    listening = []

    def ticker(node):
        @tool(read_only=True)
        async def ticks():
            """Tick."""
            listening.append(node)
            try:
                await asyncio.Event().wait()
                yield "Tick."
            finally:
                listening.remove(node)

        return ticks

    thread = await session_of_home(await cluster.node("worker", Stamp("worker", done), ticker("worker")))
    cluster.queue(calls("ticks"), calls("stamp"), says("Done."))
    await thread.send("Go.")
    await says_that_it_waits(thread)
    assert listening == ["worker"]
    await cluster.node("home", Stamp("home", done), ticker("home"))
    await has(thread, "assistant", "Done.")
    await until(lambda: listening == ["home"])


async def test_a_program_cannot_have_a_local_call_judged_on_another_node(cluster, done):
    thread = await session_of_home(await cluster.node("worker", Stamp("worker", done)))
    with pytest.raises(Conflict, match="on the node home"):
        await thread.subscribe("stamp")
    assert done == []


class InTokyo(Shifted):
    timezone = "Asia/Tokyo"


async def test_a_worker_goes_by_the_time_zone_of_the_sessions_node(cluster, tmp_path):
    home = await cluster.node("home", build=lambda builder: builder.clock(InTokyo(0)), features=[Instructions], slots=0)
    await cluster.node("worker", features=[Instructions])
    thread = await home.launch(home.metadata_for(str(tmp_path)))
    cluster.queue(calls("sleep_until", date="2100-01-01", time="09:00"))
    await thread.send("Wait.")
    (wait,) = (await becomes(thread, "waiting")).threads[0].waits
    assert wait.until == 4_102_444_800  # Midnight in UTC.
    assert "Asia/Tokyo" in cluster.requests[0].system
