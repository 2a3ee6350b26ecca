"""Deadlines, and what a thread costs while it waits for one."""

import asyncio
import gc
import time
from contextlib import suppress

import pytest

from infinity_daemon import BadInput, ModelMessage, UserMessage, addressed
from infinity_daemon.testing import calls
from tests.postgres.cluster import Shifted, becomes, has, texts
from tests.world import until

DELAYED = "select count(*) from procrastinate_jobs where status = 'todo' and scheduled_at > now()"
TICKETS = "select id from procrastinate_jobs"


async def test_a_near_deadline_is_a_delayed_ticket_that_another_node_runs_on_time(cluster):
    _, thread = await cluster.front()
    first, _ = await cluster.node("a"), cluster.queue(calls("sleep", seconds=1.5))
    await thread.send("Nap.")
    await until(lambda: cluster.sql(DELAYED) == [1])
    (sleep,) = (await thread.status()).threads[0].waits
    await cluster.stop(first)
    await cluster.node("b")
    await has(thread, "assistant", "b")
    assert 0 <= (await thread.history())[-1].at - sleep.until < 3


async def test_a_far_deadline_has_no_ticket_until_it_is_near(cluster):
    system, thread = await cluster.front(takeover_seconds=2)
    await cluster.node("a", takeover_seconds=2)
    await system.send(addressed("s", UserMessage(text="Later.")), at=(at := time.time() + 31))
    await until(lambda: cluster.sql("select id from threads where wake_at is not null"))
    assert not cluster.sql(TICKETS) or time.time() > at - 30
    await until(lambda: cluster.sql(DELAYED) == [1])
    assert (
        at - 0.001 < cluster.sql("select extract(epoch from scheduled_at)::float8 from procrastinate_jobs")[0] < at + 1
    )
    assert (await thread.status()).status == "waiting"
    assert cluster.requests == []


async def test_a_far_deadline_that_passed_while_no_node_ran_fires_at_the_next_start(cluster):
    cluster.queue(calls("sleep", seconds=86_400))
    past = await cluster.node("a", local=True, build=lambda builder: builder.clock(Shifted(-7 * 86_400)))
    thread = await past.launch(id="s")
    await thread.send("Sleep for a day.")
    await past.settle()
    await cluster.stop(past)
    assert cluster.sql(TICKETS) == []
    await has(await (await cluster.node("b")).thread("s"), "assistant", "b")


async def test_a_delayed_ticket_holds_up_no_message_and_goes_with_its_sleep(cluster):
    _, thread = await cluster.front()
    await cluster.node("a")
    cluster.queue(calls("sleep", seconds=25))
    await thread.send("Nap.")
    await until(lambda: cluster.sql(DELAYED) == [1])
    assert await asyncio.wait_for(thread.ask("Wake up."), 10) == "a"
    await until(lambda: not cluster.sql(TICKETS), 10)


async def test_messages_sent_for_later_come_once_each_in_the_order_of_their_times(cluster):
    await cluster.node("a")
    system, thread = await cluster.front()
    now = time.time()
    times = [("third", now + 0.6), ("second", now + 0.3), ("third", now + 0.6), ("first", 0), ("never", 4e9)]
    await asyncio.gather(*(system.send(addressed("s", UserMessage(text=text), text), at=at) for text, at in times))
    await has(thread, "user", "first", "second", "third")
    assert [entry.at for entry in await thread.history() if entry.role == "user"][-1] >= now + 0.6
    (timer,) = (await becomes(thread, "waiting")).threads[0].waits
    await thread.cancel(timer.id)
    assert (await thread.settled()).status == "idle"
    assert len(await texts(thread, "user")) == 3


async def test_sleeping_threads_hold_no_task_ticket_or_history(cluster, monkeypatch):
    monkeypatch.setattr("infinity_daemon.system.cache.CACHED_SECONDS", 0.05)
    (system, _), worker = await cluster.front(), await cluster.node("a")
    cluster.default = calls("sleep", seconds=86_400)
    threads = [await system.launch() for _ in range(40)]
    tasks = len(asyncio.all_tasks())
    await asyncio.gather(*(thread.send("A long nap.") for thread in threads))
    assert {status.status for status in await asyncio.gather(*(thread.settled() for thread in threads))} == {"waiting"}

    await until(lambda: not (system._engine.threads.logs or worker._engine.threads.logs or worker.running_threads))
    assert cluster.sql(TICKETS) == []
    assert len(asyncio.all_tasks()) < tasks + 20
    cluster.requests.clear()
    gc.collect()
    assert not [found for found in gc.get_objects() if type(found) is ModelMessage and "A long nap." in found.text]
    cluster.default = None
    assert await threads[0].ask("Wake up.") == "a"
    assert "A long nap." in cluster.requests[0].messages[0].text


async def test_a_node_whose_clock_is_behind_the_databases_does_not_spin_until_a_deadline(cluster):
    thread = await (await cluster.node("a", build=lambda builder: builder.clock(Shifted(-5)))).launch()
    newest = "select nextval(pg_get_serial_sequence('procrastinate_jobs', 'id'))"
    (before,) = cluster.sql(newest)
    cluster.queue(calls("sleep", seconds=0.8))
    assert await thread.ask("Nap.") == "a"
    assert cluster.sql(newest)[0] - before < 10


@pytest.mark.parametrize("at", [float("inf"), float("nan"), 1e300, -1e300])
async def test_an_absurd_time_is_refused_or_kept_and_jams_nothing(cluster, at):
    system, thread = await cluster.front()
    worker = await cluster.node("a")
    with suppress(BadInput):
        await system.send(addressed("s", UserMessage(text="Later.")), at=at)
    await until(lambda: cluster.sql("select count(*) from inbox") == [0] and not worker.running_threads, 5)
    assert await asyncio.wait_for(thread.ask("Hello."), 5) == "a"
