"""Appends that arrive together share their syncs, and none is acknowledged without one."""

import asyncio
import errno
import os
import threading

import pytest

from infinity_daemon import JsonStores, Unavailable
from infinity_daemon.core.records import FORMAT, Commit, Created, Rested
from infinity_daemon.stores import volume, workers
from infinity_daemon.stores.disk import Disk

IDS = [f"t{number}" for number in range(20)]
FIRST, SECOND = Commit(seq=1, at=1, records=(Created(format=FORMAT),)), Commit(seq=2, at=1, records=(Rested(),))


class Watched(Disk):
    """Knows which logs have bytes that no sync has covered."""

    def __init__(self):
        self.paths, self.unsynced, self.syncs, self.failing = {}, set(), 0, None

    def open(self, path, **options):
        self.paths[fd := super().open(path, **options)] = os.path.basename(path)
        return fd

    def write(self, fd, data, offset):
        self.unsynced.add(self.paths[fd])
        super().write(fd, data, offset)

    def sync(self, fd):
        self.syncs += 1
        if self.paths[fd] == self.failing:
            self.failing = None
            raise OSError(errno.EIO, "I/O error")
        self.unsynced.discard(self.paths[fd])

    def sync_volume(self, files):
        self.syncs += 1
        self.unsynced.clear()
        return True


@pytest.fixture
async def store(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "APART_SECONDS", 0)
    workers._workers()[0].apart_until = 0
    store = JsonStores(tmp_path, disk=Watched()).conversations
    await asyncio.gather(*(store.append(id, FIRST, busy=True) for id in IDS))
    store._disk.unsynced.clear()
    store._disk.syncs = 0
    return store


async def append_together(store):
    """The worker is kept busy until all are queued."""
    disk, blocked, go = store._disk, threading.Event(), threading.Event()

    async def append(id):
        await store.append(id, SECOND, busy=True)
        assert f"{id}.jsonl" not in disk.unsynced

    def block():
        yield from ()
        blocked.set()
        go.wait()

    tasks = [asyncio.ensure_future(disk.run_together("block", block()))]
    await asyncio.to_thread(blocked.wait)
    tasks += [asyncio.ensure_future(append(id)) for id in IDS]
    await asyncio.sleep(0)
    go.set()
    return (await asyncio.gather(*tasks, return_exceptions=True))[1:]


async def test_one_sync_serves_them_all(store, monkeypatch):
    monkeypatch.setattr(workers, "sync_volume", store._disk.sync_volume)
    assert await append_together(store) == [None] * len(IDS)
    assert store._disk.syncs < 5


async def test_where_it_cannot_each_gets_its_own_and_a_failure_is_only_its_own(store, monkeypatch):
    monkeypatch.setattr(workers, "sync_volume", lambda files: False)
    store._disk.failing = "t7.jsonl"
    failures = {id: type(outcome) for id, outcome in zip(IDS, await append_together(store), strict=True) if outcome}
    assert failures == {"t7": Unavailable}
    assert await store.read("t7") == [FIRST]


async def test_a_log_that_another_process_has_locked_is_waited_for(store):
    held = Disk().open(store._folder.log("t3"))
    appending = asyncio.ensure_future(store.append("t3", SECOND, busy=True))
    assert not (await asyncio.wait([appending], timeout=0.05))[0]
    os.close(held)
    await appending


async def test_a_read_comes_after_an_append_that_was_begun_before_it(store):
    _, commits = await asyncio.gather(store.append("t1", SECOND, busy=True), store.read("t1"))
    assert commits == [FIRST, SECOND]


def test_the_volume_is_not_synced_as_a_whole_across_devices_or_behind_other_programs_writes(tmp_path, monkeypatch):
    assert not volume.sync_volume([str(tmp_path), "/dev"])
    monkeypatch.setattr(volume, "MOST_DIRTY_KB", -1)
    assert not volume.sync_volume([str(tmp_path)])


async def test_a_shared_sync_that_fails_acknowledges_nothing(store, monkeypatch):
    def fail(files):
        raise OSError(errno.EIO, "I/O error")

    monkeypatch.setattr(workers, "sync_volume", fail)
    assert {type(outcome) for outcome in await append_together(store)} == {Unavailable}
    assert await store.read("t7") == [FIRST]


async def test_a_claim_that_is_cancelled_leaves_no_lock(store):
    claiming = asyncio.ensure_future(store.claim().__aenter__())
    await asyncio.sleep(0)
    claiming.cancel()
    await asyncio.wait([claiming])
    async with store.claim():
        assert await store.busy() == sorted(IDS)
