"""A long-lived job's history: what `search_history` finds in it, and how little of it has to be read."""

import pytest

from infinity_daemon.features.history.feature import HistorySearch
from infinity_daemon.system import thread_log
from infinity_daemon.testing import calls, says
from tests.features.test_jobs import JobWorld
from tests.system.world import ROOT


class SearchingWorld(JobWorld):
    def more_features(self):
        return [HistorySearch(self.system)]

    async def search(self, query):
        self.chat.append(calls("search_history", query=query))
        await self.say("Look it up.")
        return (await self.texts("tool"))[-1]


@pytest.fixture
async def world(tmp_path):
    world = SearchingWorld(tmp_path)
    await world.boot()
    yield world
    await world.close()
    assert world.faults == []


async def test_a_conversation_finds_what_its_runs_did_also_once_they_are_pruned(world):
    await world.from_conversation(every="1d", task="Read the news.")
    world.lines = [calls("look", path="quinces.txt"), says("Quinces cost 4 euros."), says("Pears cost 2 euros.")]
    await world.clock.advance(days=2, hours=1)
    assert 'assistant in thread s.1: look({"path": "quinces.txt"})' in await world.search("QUINCES.txt look")
    pears, quinces = (await world.search("cost euros")).split("\n\n")
    assert "thread s.2: Pears" in pears
    assert "thread s.1: Quinces" in quinces

    await world.system.prune(world.clock.now())
    assert (await world.search("quinces")).endswith("summary of the run s.1: Quinces cost 4 euros.")
    assert (await world.search("plums")).startswith("No message")


async def test_a_run_and_a_reader_skip_the_records_of_all_earlier_runs(world, monkeypatch):
    monkeypatch.setattr(thread_log, "CHECKPOINT_RECORDS", 1)
    await world.from_conversation(every="1h", task="Read the news.", inherit=True)
    await world.clock.advance(hours=40)
    await world.restart()
    store = world.system._store
    real_read = store.read
    read = []

    async def counting_read(thread_id, start=0, end=None):
        commits = await real_read(thread_id, start, end)
        read.extend(record for commit in commits if thread_id == ROOT for record in commit.records)
        return commits

    monkeypatch.setattr(store, "read", counting_read)
    await world.clock.advance(hours=1)
    assert "Set it up." in world.seen("s.41")
    root = await world.system.thread(ROOT)
    assert [entry.role for entry in await root.history(50)] == ["user", "assistant", "tool", "assistant"]
    assert len(read) < (await root.status()).threads[0].seq / 5
