"""An index that has lost entries is noticed and made whole, with nobody asking."""

import os
import shutil

import pytest

from infinity_daemon.stores.files import index_audit
from infinity_daemon.testing import calls, says
from tests.system.world import LocalWorld

SESSIONS = [f"s{number}" for number in range(5)]


def remove_empty(data, backup):
    for path in sorted(data.rglob("*"), reverse=True):
        if path.is_file() and not path.stat().st_size:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def remove_one_deadline(data, backup):
    next(data.glob("index/due/*/*_s3")).unlink()


def remove_deadlines(data, backup):
    shutil.rmtree(data / "index/due")


def restore_older_index(data, backup):
    shutil.rmtree(data / "index")
    shutil.copytree(backup, data / "index")


@pytest.fixture
async def world(tmp_path):
    """Five sessions that sleep for an hour and have left memory, and a copy of the index from before."""
    world = LocalWorld(tmp_path / "data")
    await world.start(calls("sleep", seconds=3600), says("Awake."))
    await world.system.delete("s")
    await world.settle()
    shutil.copytree(tmp_path / "data/index", tmp_path / "older")
    for id in SESSIONS:
        await (await world.system.launch(id=id)).send("Wait.")
    await world.clock.advance(minutes=5)
    yield world
    await world.close()
    assert world.faults == []


async def all_wake(world):
    await world.clock.advance(minutes=56)
    assert [await world.replies(id) for id in SESSIONS] == [["Awake."]] * len(SESSIONS)
    assert sorted(session.id for session in await world.system._store.sessions(9)) == SESSIONS


@pytest.mark.parametrize("loss", [remove_empty, remove_one_deadline, remove_deadlines, restore_older_index])
@pytest.mark.parametrize("after_crash", [False, True], ids=["clean stop", "crash"])
async def test_a_start_finds_what_was_lost(world, tmp_path, monkeypatch, loss, after_crash):
    monkeypatch.setattr(index_audit, "SESSIONS_AT_ONCE", 2)
    await world.close()
    if after_crash:
        (world.folder / "index-seal.json").unlink()
    loss(world.folder, tmp_path / "older")
    await world.boot()
    await all_wake(world)


@pytest.mark.parametrize("loss", [remove_empty, remove_deadlines])
async def test_a_running_system_outlasts_a_cleaner(world, loss):
    loss(world.folder, None)
    await all_wake(world)
    await (await world.system.launch(id="new")).send("Wait.")
    await world.system.delete("new")
    assert await world.system._store.find("new") == []


async def test_a_start_after_a_clean_stop_reads_no_log(world, monkeypatch):
    await world.close()
    monkeypatch.setattr(index_audit, "load_thread", None)
    await world.restart()
    await world.restart()
    await all_wake(world)


async def test_no_entry_is_older_than_the_canaries(world, tmp_path):
    await world.close()
    for path in (tmp_path / "data/index").rglob("*"):
        os.utime(path, (0, 0))
        if path.name == ".canary":
            path.unlink()
    await world.restart()
    files = [path for path in (tmp_path / "data/index").rglob("*") if path.is_file()]
    newest_canary = max(path.stat().st_mtime for path in files if path.name == ".canary")
    assert all(path.stat().st_mtime >= newest_canary for path in files if path.name != ".canary")
