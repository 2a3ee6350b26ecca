"""What the JSON stores promise about their files."""

import errno
import io
import json
import random
import shutil
from unittest.mock import ANY

import pytest

from infinity_daemon import JsonStores
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, NotFound, Unavailable
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.testing import calls, says
from tests.stores.commits import created, fill, said
from tests.system.world import Feed, LocalWorld


@pytest.fixture
def reopen(tmp_path):
    """The same folder, as a new process sees it."""
    return lambda disk=None: JsonStores(tmp_path, disk=disk).conversations


@pytest.fixture
async def log(tmp_path, reopen):
    await fill(reopen(), "a", created(), said(2, "two"), said(3, "three"))
    return next(tmp_path.rglob("a.jsonl"))


async def test_a_log_is_a_line_of_json_for_each_commit_and_for_its_owner_only(log):
    assert [json.loads(line) for line in log.read_bytes().splitlines()[:2]] == [
        {"seq": 1, "at": 0, "records": [{"kind": "created", "format": 2}], "crc": ANY},
        {"seq": 2, "at": 0, "records": [{"kind": "user", "text": "two", "at": 0}], "crc": ANY},
    ]
    assert (log.stat().st_mode & 0o777, log.parent.stat().st_mode & 0o777) == (0o600, 0o700)


async def test_ranges_are_found_among_lines_of_any_length(reopen):
    draw, commits = random.Random(1), [created()]
    for _ in range(40):
        texts = ['\n{"seq":1,' * draw.choice([1, 10, 5_000])] * draw.randint(1, 3)
        commits.append(said(commits[-1].last + 1, *texts))
    await fill(store := reopen(), "a", *commits)
    for start in range(commits[-1].last + 2):
        end = start + draw.randrange(4)
        assert await store.read("a", start, end) == [c for c in commits if c.seq <= end and c.last >= start]


async def test_a_range_is_read_without_the_rest(reopen):
    read = []

    class Counting(Disk):
        def reader(self, path):
            class File(io.FileIO):
                def readinto(self, buffer):
                    read.append(size := super().readinto(buffer))
                    return size

            return io.BufferedReader(File(path))

    await fill(reopen(), "a", created(), *(said(seq, "x" * 20_000) for seq in range(2, 300)))
    assert len(await reopen(Counting()).read("a", 100, 101)) == 2
    assert 40_000 < sum(read) < 1_000_000  # of 6 MB


async def test_a_torn_last_line_is_dropped_wherever_it_was_cut(log, reopen):
    whole = log.read_bytes()
    start = whole.rindex(b"\n", 0, -1) + 1
    holed = whole[: start + 5] + b"\0" * 10 + whole[start + 15 :]
    for torn in [holed, whole[:start] + b"\0" * 40_000, *(whole[:cut] for cut in range(start, len(whole), 7))]:
        log.write_bytes(torn)
        store = reopen()
        assert (await store.read("a"))[-1] == said(2, "two")
        await fill(store, "a", said(3, "three"))
        assert log.read_bytes() == whole


async def test_a_thread_whose_first_line_is_torn_never_was(log, reopen):
    log.write_bytes(log.read_bytes()[:20])
    with pytest.raises(NotFound):
        await reopen().read("a")
    assert await fill(reopen(), "a", created()) == await reopen().read("a")


@pytest.mark.parametrize(
    ("number", "line"),
    [(1, b""), (2, b"\xff rubbish\n"), (2, b"\0\0\0\n"), (2, b"\n"), (2, b""), (3, b'{"seq":3,"at":0}\n')],
    ids=["first missing", "rubbish", "zeros", "blank", "missing", "last"],
)
async def test_damage_names_the_file_and_line_and_is_left_alone(log, reopen, number, line):
    lines = log.read_bytes().splitlines(keepends=True)
    lines[number - 1] = line
    log.write_bytes(damaged := b"".join(lines))
    with pytest.raises(Damaged, match=f"{log} is damaged: line {number} "):
        await reopen().read("a")
    assert log.read_bytes() == damaged


async def test_nothing_is_added_after_a_damaged_last_line(log, reopen):
    log.write_bytes(damaged := log.read_bytes() + b"rubbish\n")
    for commit in (said(4, "four"), created()):
        with pytest.raises(Damaged, match="line 4"):
            await fill(reopen(), "a", commit)
    assert log.read_bytes() == damaged


@pytest.mark.parametrize("kind", [b'"user"', b'"hologram"'], ids=["known records", "new records"])
async def test_a_log_of_a_newer_format_is_refused_untouched(log, reopen, kind):
    log.write_bytes(newer := log.read_bytes().replace(b'"format":2', b'"format":99').replace(b'"user"', kind))
    for attempt in (reopen().read, lambda id: reopen().read(id, 3), lambda id: fill(reopen(), id, said(4, "four"))):
        with pytest.raises(Damaged, match=r"has format 99.*Upgrade"):
            await attempt("a")
    assert log.read_bytes() == newer


async def test_a_folder_of_a_newer_format_is_refused_untouched(tmp_path, reopen):
    (tmp_path / "format.json").write_text('{"format": 99}')
    with pytest.raises(Damaged, match="Upgrade"):
        await fill(reopen(), "a", created())
    assert [path.name for path in tmp_path.iterdir()] == ["format.json"]


async def test_a_write_that_fills_the_disk_is_cut_back(log, reopen):
    class Full(Disk):
        def write(self, fd, data, offset):
            super().write(fd, data[:10], offset)
            raise OSError(errno.ENOSPC, "No space left on device")

    before = log.read_bytes()
    with pytest.raises(Unavailable, match="No space left"):
        await fill(reopen(Full()), "a", said(4, "four"))
    assert log.read_bytes() == before


async def test_two_openers_of_one_folder_see_each_others_commits(log, reopen):
    both = reopen(), reopen()
    for seq in range(4, 9):
        await fill(both[seq % 2], "a", said(seq, "x"))
    assert len(await both[0].read("a")) == len(await both[1].read("a")) == 8


async def test_the_index_outlives_the_process_and_ignores_stray_files(tmp_path, reopen):
    for id in ("a", "b"):
        await fill(reopen(), id, created(), busy=True)
    await reopen().mark_idle("b", 1, 5_000)
    for folder in [path for path in tmp_path.rglob("*") if path.is_dir()]:
        (folder / ".DS_Store").touch()
    store = reopen()
    assert await store.busy() == ["a"]
    assert (await store.take_due(5_001, 9)).threads == ["b"]
    assert await reopen().busy() == await store.find("a") + await store.find("b") == ["a", "b"]
    assert [session.id for session in await store.sessions(9)] == ["b", "a"]


@pytest.fixture
async def world(tmp_path):
    """A session that is long enough for a checkpoint, and has a subscription."""
    world = LocalWorld(tmp_path)
    world.feed = Feed(world, "watch")
    await world.start(calls("watch"), *[says("OK.")] * 200, tools=[world.feed])
    await talk(world, 0)
    yield world
    await world.close()
    assert world.faults == []


async def talk(world, start):
    for n in range(start, start + 60):
        await world.say(str(n), id=str(n))
    await world.restart()


@pytest.mark.parametrize("fault", ["stale", "missing", "empty", "cut", "of another version"])
async def test_a_bad_checkpoint_loses_nothing(world, tmp_path, fault):
    stale = (checkpoint := next(tmp_path.rglob("*.state.json"))).read_bytes()
    await talk(world, 60)
    before = await world.status()
    await world.close()
    new = checkpoint.read_bytes()
    assert new != stale
    checkpoint.unlink()
    if fault != "missing":
        faults = {"stale": stale, "empty": b"", "cut": new[:-9], "of another version": b'["0/1", {"id": "s"}]'}
        checkpoint.write_bytes(faults[fault])
    await world.boot()
    await world.say("119", id="119")
    assert await world.status() == before
    await world.feed.emit("rain")
    assert await world.texts("event") == ["rain"]


async def test_a_checkpoint_that_is_ahead_of_a_restored_log_is_ignored(world, tmp_path):
    backup = (log := next(tmp_path.rglob("s.jsonl"))).read_bytes()
    await talk(world, 60)
    await world.close()
    log.write_bytes(backup)
    world.requests.clear()
    await world.boot()
    await world.say("Again.", id="119")
    assert (await world.texts("user"))[-2:] == ["59", "Again."]


async def test_a_damaged_session_lets_the_others_run(world, tmp_path):
    await world.close()
    with next(tmp_path.rglob("s.jsonl")).open("ab") as log:
        log.write(b"rubbish\n")
    await world.boot()
    with pytest.raises(Damaged, match=r"s\.jsonl is damaged"):
        await world.say("Hello?")
    assert await (await world.system.launch()).ask("Hello?") == "OK."


async def test_a_lost_index_is_rebuilt(tmp_path):
    await (world := LocalWorld(tmp_path)).start(calls("sleep", seconds=60), says("Awake."))
    await world.say("Wait.")
    await world.close()
    shutil.rmtree(tmp_path / "index")
    await world.restart(minutes=2)
    listed = await world.system._store.sessions(9)
    replies = await world.replies()
    await world.close()
    assert replies == ["Awake."]
    assert [session.id for session in listed] == ["s"]


async def test_a_checkpoint_that_mixes_two_versions_is_ignored(tmp_path):
    stores = JsonStores(tmp_path)
    await fill(stores.conversations, "a", created())
    await stores.state.save(Thread("a", seq=1, spawned=1))
    assert await stores.state.load("a")
    (path,) = tmp_path.rglob("*.state.json")
    path.write_bytes(path.read_bytes().replace(b'"spawned":1', b'"spawned":0'))
    assert await stores.state.load("a") is None
