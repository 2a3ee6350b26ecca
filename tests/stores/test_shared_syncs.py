"""Appends that arrive together share their syncs, and none is acknowledged without one."""

import asyncio
import errno
import os
import sys
import threading

import pytest

from infinity_daemon import JsonStores, Unavailable
from infinity_daemon.core.records import FORMAT, Commit, Created, ReplyWaived
from infinity_daemon.stores.files import disk_threads, syncfs
from infinity_daemon.stores.files.disk import Disk

IDS = [f"t{number}" for number in range(20)]
FIRST = Commit(seq=1, at=1, records=(Created(format=FORMAT),))
SECOND = Commit(seq=2, at=1, records=(ReplyWaived(),))


class Watched(Disk):
    """Knows which logs have bytes that no sync has covered."""

    def __init__(self):
        self.paths = {}
        self.unsynced = set()
        self.syncs = 0
        self.shared_syncs = 0
        self.failing = None
        self.shared_sync = lambda targets: True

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

    def sync_together(self, targets):
        if not self.shared_sync(targets):
            return False
        self.shared_syncs += 1
        self.unsynced.clear()
        return True


@pytest.fixture
def disk():
    return Watched()


@pytest.fixture
async def store(tmp_path, disk, monkeypatch):
    # The threads that do the work are the whole process's, and a refusal in an earlier test may have paused batching.
    monkeypatch.setattr(disk_threads, "UNBATCHED_SECONDS", 0)
    disk_threads._workers().batching.unbatched_until = 0
    store = JsonStores(tmp_path, disk=disk).conversations
    await asyncio.gather(*(store.append(id, FIRST, busy=True) for id in IDS))
    disk.unsynced.clear()
    disk.syncs = 0
    disk.shared_syncs = 0
    return store


@pytest.fixture
def quiet_machine(monkeypatch):
    """However much other programs write just now, it does not rule a shared sync out."""
    monkeypatch.setattr(syncfs, "MOST_DIRTY_KB", float("inf"))


@pytest.fixture
def trusted_file_system(tmp_path):
    if not syncfs.is_trusted(os.stat(tmp_path).st_dev):
        pytest.skip("This needs ext4 or XFS on Linux.")


def log_of(folder, thread_id):
    return str(next(folder.rglob(f"{thread_id}.jsonl")))


async def append_together(store, disk):
    """The worker is kept busy until all are queued."""
    blocked = threading.Event()
    go = threading.Event()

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


async def test_one_sync_serves_them_all(store, disk):
    assert await append_together(store, disk) == [None] * len(IDS)
    assert (disk.shared_syncs, disk.syncs) == (1, 0)


@pytest.mark.usefixtures("trusted_file_system", "quiet_machine")
async def test_the_real_shared_sync_serves_them_all_where_the_file_system_is_trusted(store, disk):
    disk.shared_sync = Disk().sync_together
    assert await append_together(store, disk) == [None] * len(IDS)
    assert (disk.shared_syncs, disk.syncs) == (1, 0)


async def test_where_it_cannot_each_gets_its_own_and_a_failure_is_only_its_own(store, disk):
    disk.shared_sync = lambda targets: False
    disk.failing = "t7.jsonl"
    failures = {
        id: type(outcome) for id, outcome in zip(IDS, await append_together(store, disk), strict=True) if outcome
    }
    assert failures == {"t7": Unavailable}
    assert await store.read("t7") == [FIRST]


async def test_a_log_that_another_process_has_locked_is_waited_for_and_holds_up_no_other(store, tmp_path):
    held = Disk().open(log_of(tmp_path, "t3"))
    appending = asyncio.ensure_future(store.append("t3", SECOND, busy=True))
    assert not (await asyncio.wait([appending], timeout=0.05))[0]
    assert await asyncio.gather(*(store.append(id, SECOND, busy=True) for id in IDS[4:])) == [None] * len(IDS[4:])
    assert not appending.done()
    os.close(held)
    await appending


async def test_a_log_that_stays_locked_is_passing_trouble(store, tmp_path, monkeypatch):
    monkeypatch.setattr("infinity_daemon.stores.files.folder.LOCK_PAUSES_SECONDS", (0, 0))
    held = Disk().open(log_of(tmp_path, "t3"))
    with pytest.raises(Unavailable, match="locked"):
        await store.append("t3", SECOND, busy=True)
    os.close(held)
    await store.append("t3", SECOND, busy=True)


async def test_a_read_comes_after_an_append_that_was_begun_before_it(store):
    _, commits = await asyncio.gather(store.append("t1", SECOND, busy=True), store.read("t1"))
    assert commits == [FIRST, SECOND]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has syncfs.")
@pytest.mark.usefixtures("quiet_machine")
@pytest.mark.parametrize("obstacle", ["another device", "other programs' writes", "an untrusted file system"])
def test_a_shared_sync_is_refused_where_it_would_be_unsafe_or_slow(tmp_path, monkeypatch, obstacle):
    targets = [str(tmp_path)]
    monkeypatch.setattr(syncfs, "is_trusted", lambda device: True)
    assert syncfs.sync_file_system(targets)

    if obstacle == "another device":
        targets.append("/proc")
    elif obstacle == "other programs' writes":
        monkeypatch.setattr(syncfs, "MOST_DIRTY_KB", -1)
    else:
        monkeypatch.setattr(syncfs, "is_trusted", lambda device: False)
    assert not syncfs.sync_file_system(targets)


async def test_a_shared_sync_that_fails_acknowledges_nothing(store, disk):
    def fail(files):
        raise OSError(errno.EIO, "I/O error")

    disk.shared_sync = fail
    assert {type(outcome) for outcome in await append_together(store, disk)} == {Unavailable}
    assert await store.read("t7") == [FIRST]


async def test_a_claim_that_is_cancelled_leaves_no_lock(store):
    claiming = asyncio.ensure_future(store.claim().__aenter__())
    await asyncio.sleep(0)
    claiming.cancel()
    await asyncio.wait([claiming])
    async with store.claim():
        assert await store.busy() == sorted(IDS)
