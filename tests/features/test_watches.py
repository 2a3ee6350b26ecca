"""A watch goes on through whatever happens to its folder, and says so while it cannot."""

import asyncio
import errno
import json
import os
import shutil
import sys
import threading

import psutil
import pytest

from infinity_daemon.features.watches import inotify_hints, snapshot, watch
from infinity_daemon.features.watches.hints import FileHints
from infinity_daemon.features.watches.monitor import Monitor
from infinity_daemon.features.watches.patterns import Patterns
from infinity_daemon.features.watches.portable_hints import PortableHints
from infinity_daemon.features.watches.snapshot import Scanner
from infinity_daemon.features.watches.state import WatchStates
from infinity_daemon.tools import blocking
from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace.own_changes import OwnChanges
from tests.daemon.test_recipes import events
from tests.model_server import Call
from tests.world import until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify, or names that are not UTF-8")


@pytest.fixture
def folder(world, inbox):
    folder = world.project / "in" / "box"
    folder.mkdir(parents=True)
    (folder / "old.txt").write_text("old")
    return folder


@pytest.fixture
def scans(monkeypatch):
    """The root of each scan that a watch has begun."""
    roots = []
    make_scanner = watch._make_scanner

    def counting(boundary, args, **options):
        roots.append(args["path"])
        return make_scanner(boundary, args, **options)

    monkeypatch.setattr(watch, "_make_scanner", counting)
    return roots


async def watching(world, path="in/box", **arguments):
    world.model.queue(Call("watch_files", path=path, **arguments), "watching")
    session = await world.session("Watch.")
    await session.says("watching")
    return session


async def a_few_more(scans):
    count = len(scans)
    await until(lambda: len(scans) >= count + 3)


async def told(session):
    """What the subscribing thread itself has been told about its watch."""
    return [text for text in await session.texts("event") if text.startswith(("The watch on", "The job"))]


def notified(inbox):
    return [note["text"] for note in inbox if note["text"].startswith(("The watch on", "The job"))]


def state_file(world):
    (path,) = (world.home / "data").rglob("_watches+*")
    return path


def delete_and_make(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def rename_and_make(folder):
    folder.rename(folder.with_name("aside"))
    folder.mkdir()


def replace_the_parent(folder):
    folder.parent.rename(folder.parent.with_name("aside"))
    folder.mkdir(parents=True)


def link_to_another(folder):
    folder.with_name("next").mkdir()
    folder.rename(folder.with_name("aside"))
    folder.symlink_to("next")


@pytest.mark.parametrize("replace", [delete_and_make, rename_and_make, replace_the_parent, link_to_another])
async def test_a_watch_hears_its_folder_after_that_is_replaced(world, model, folder, replace):
    session = await watching(world)
    (folder / "first.txt").touch()
    await model.sees("first.txt")
    replace(folder)
    await model.sees("deleted")
    (folder / "second.txt").touch()
    await model.sees("second.txt")
    assert await told(session) == []


async def test_a_folder_that_is_gone_for_a_moment_costs_no_round(world, model, folder, clock, scans):
    session = await watching(world)
    away = folder.rename(folder.with_name("away"))
    await a_few_more(scans)
    await clock.advance(4)
    await a_few_more(scans)
    (away / "new.txt").touch()
    away.rename(folder)
    await model.sees("new.txt")
    assert events(model) == ['added: "in/box/new.txt"']
    assert await told(session) == []


async def test_a_long_absence_is_told_once_and_so_is_its_end_whatever_restarts(
    world, model, folder, clock, inbox, scans
):
    session = await watching(world)
    away = folder.rename(folder.with_name("away"))
    for _ in range(2):
        await a_few_more(scans)
        await clock.advance(days=8)
        await a_few_more(scans)
        assert "box is not there" in (await session.info())["error"]
        await until(lambda: notified(inbox))
        await world.restart()

    (away / "new.txt").touch()
    away.rename(folder)
    await model.sees("new.txt")
    await until(lambda: len(notified(inbox)) == 2)
    await session.becomes("waiting")
    began, ended = await told(session)
    assert "box is not there" in began
    assert "works again" in ended
    assert notified(inbox) == [began, ended]
    assert events(model) == ['added: "in/box/new.txt"']
    assert (await session.info())["error"] is None


async def test_a_link_out_of_the_sessions_folder_is_not_followed(world, model, folder, clock, inbox, scans, tmp_path):
    await watching(world)
    (tmp_path / "private").mkdir()
    (tmp_path / "private" / "diary.txt").touch()
    folder.rename(folder.with_name("away"))
    folder.symlink_to(tmp_path / "private")
    await a_few_more(scans)
    await clock.advance(60)
    await until(lambda: "outside the session's folder" in " ".join(notified(inbox)))
    assert events(model) == []


@pytest.mark.parametrize("damage", [None, "", "[]", '{"files": {"a": [1]}, "events": {}}'])
async def test_a_lost_record_is_told_and_the_watch_starts_afresh(world, model, folder, inbox, damage):
    session = await watching(world)
    await world.stop()
    if damage is None:
        state_file(world).unlink()
    else:
        state_file(world).write_text(damage)
    await world.start()
    await until(lambda: "may have missed something" in " ".join(notified(inbox)))
    (folder / "new.txt").touch()
    await model.sees("new.txt")
    await until(lambda: notified(inbox))
    assert events(model) == ['added: "in/box/new.txt"']
    assert len(await told(session)) == 1


@pytest.mark.parametrize("path", ["in/box", "in/box/old.txt"])
async def test_a_record_of_version_0_1_goes_on_with_its_unsent_events(world, model, folder, path):
    session = await watching(world, path)
    await world.stop()
    status = (folder / "old.txt").stat()
    files = {"old.txt": [status.st_size, status.st_mtime_ns, status.st_ino]}
    unsent = {"0123456789abcdef": 'Files have changed:\nadded: "in/box/old.txt"'}
    old_file = world.home / "data" / "watches" / f"{state_file(world).name.partition('+')[2]}.json"
    old_file.parent.mkdir()
    old_file.write_text(json.dumps({"files": files, "events": unsent}))
    state_file(world).unlink()
    (folder / "old.txt").unlink()
    await world.start()
    await until(lambda: len(events(model)) == 2)
    assert events(model) == ['added: "in/box/old.txt"', 'deleted: "in/box/old.txt"']
    assert await told(session) == []


@on_linux
async def test_names_that_are_not_utf8_are_reported_and_remembered(world, model, folder):
    await watching(world)
    subfolder = folder / os.fsdecode(b"r\xe9sum\xe9s")
    subfolder.mkdir()
    (subfolder / "a.txt").touch()
    await model.sees(r"r\xe9sum\xe9s/a.txt")
    await world.restart()
    (subfolder / os.fsdecode(b"\xff.txt")).touch()
    assert "not UTF-8" in (await model.sees(r"\xff.txt")).last
    assert len(events(model)) == 2


@pytest.mark.parametrize(
    ("owner", "function", "number"), [(os, "scandir", errno.EMFILE), (WatchStates, "save", errno.ENOSPC)]
)
async def test_a_failure_to_read_or_save_neither_invents_nor_loses_a_change(
    world, model, folder, clock, inbox, monkeypatch, owner, function, number
):
    session = await watching(world)
    failures = []

    def fail(*_):
        failures.append(number)
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(owner, function, fail)
        (folder / "sub").mkdir()
        (folder / "sub" / "new.txt").touch()
        await a_few_more(failures)
        await clock.advance(60)
        await until(lambda: os.strerror(number) in " ".join(notified(inbox)))
    await model.sees("new.txt")
    await session.becomes("waiting")
    assert events(model) == ['added: "in/box/sub/new.txt"']
    assert len(await told(session)) == 2


async def test_a_tree_that_outgrows_the_limit_is_trouble_until_it_shrinks(
    world, model, folder, clock, inbox, scans, monkeypatch
):
    monkeypatch.setattr(snapshot, "MAX_FILES", 2)
    await watching(world)
    for name in "ab":
        (folder / name).touch()
    await a_few_more(scans)
    await clock.advance(60)
    await until(lambda: "Watch a smaller folder" in " ".join(notified(inbox)))
    (folder / "a").unlink()
    await model.sees('added: "in/box/b"')


@on_linux
@pytest.mark.parametrize("function", ["__init__", "add_watch"])
async def test_a_watch_that_the_system_refuses_reads_its_folder_instead(world, model, folder, monkeypatch, function):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(inotify_hints.INotify, function, refuse)
    await watching(world)
    for name in ("first.txt", "second.txt"):
        (folder / name).touch()
        await model.sees(name)


@on_linux
async def test_two_hundred_watches_share_one_inotify_instance_and_give_it_back(world, model):
    def instances():
        links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
        return sum(link.endswith(":inotify") for link in links)

    world.configure(bundled=True)
    await (await world.session()).ask("Hello.")
    before = instances()
    sessions = []
    for start in range(0, 200, 10):  # Each event's request has all of its session's calls, so small ones are quicker.
        numbers = range(start, start + 10)
        for number in numbers:
            (world.project / str(number)).mkdir()
        model.queue([Call("watch_files", path=str(number)) for number in numbers], "watching")
        sessions.append(await world.session("Watch."))
        await sessions[-1].says("watching")
    for number in range(200):
        (world.project / str(number) / "new.txt").touch()
    await until(lambda: len(events(model)) == 200)
    assert instances() == before + 1
    # The burst leaves idle threads behind for a few seconds. No watch keeps one busy.
    await until(lambda: threading.active_count() - len(blocking._idle_inboxes) < 40 + psutil.cpu_count())

    for session in sessions:
        await world.ok("POST", f"/sessions/{session.id}/stop")
    await until(lambda: instances() == before)


@on_linux
async def test_changes_to_files_are_found_without_reading_the_tree_again(world, model, folder, scans):
    await watching(world, ignore=["*.log"])
    (folder / "first.txt").touch()
    await model.sees("first.txt")
    scans.clear()
    for name in ("busy.log", "second.txt", "busy.log", "third.txt"):
        (folder / name).write_text("x")
    await model.sees("third.txt")
    assert scans == []


@pytest.mark.parametrize("hints", [FileHints(), FileHints(PortableHints)], ids=["platform", "portable"])
async def test_each_source_of_hints_follows_new_folders_for_several_listeners(tmp_path, hints):
    async def next_changes(monitor):
        while not (changes := await monitor.look({})):
            await monitor.wait_for_change()
        return changes

    monitors = [Monitor(hints, str(tmp_path), lambda: Scanner(str(tmp_path), None, (), ())) for _ in range(2)]
    for monitor in monitors:
        assert await monitor.look({}) == {}
    monitors[0].close()
    async with asyncio.timeout(20):
        (tmp_path / "sub").mkdir()
        await monitors[1].wait_for_change()
        assert await monitors[1].look({}) == {}
        (tmp_path / "sub" / "a.txt").touch()
        assert list(await next_changes(monitors[1])) == ["sub/a.txt"]
    monitors[1].close()


@pytest.mark.parametrize(
    ("glob", "name", "is_wanted"),
    [
        ("*.part", "film.part", True),
        ("*.tmp", "a/b.tmp", True),
        ("*.part", "node_modules/a.part", False),
        ("*", "film.part", False),
        ("*.docx", "~$letter.docx", False),
        ("*.{pdf,png}", "a.png", True),
        ("node_modules/**/*.js", "node_modules/a/b.js", True),
        ("dist/*.js", "dist/a.js", True),
        ("*.js", "dist/a.js", False),
        ("*.log", "a.log", True),
        ("*.log", "private.log", False),
        (None, "a.log", False),
    ],
)
def test_a_glob_gets_what_it_asks_for_even_if_that_is_ignored_by_default(glob, name, is_wanted):
    patterns = Patterns(glob, ignore=["private.*"], gitignore=["dist/", "*.log"])
    folder = os.path.dirname(name)
    assert (patterns.wants_file(name) and (not folder or patterns.wants_folder(folder))) == is_wanted


@pytest.mark.parametrize("glob", ["!*.pdf", "#a", " ", "*a*b*c*d"])
def test_a_glob_that_could_never_fire_is_refused(glob):
    with pytest.raises(ToolError, match="Give a simpler one"):
        Patterns(glob, (), ())


@pytest.mark.parametrize(
    ("command", "explains"),
    [
        ("rm in/a.csv", True),
        ("ls && /bin/rm -f -- './in/a.csv' 2>/dev/null", True),
        ("cd in\ngit mv a.csv b.csv", True),
        ("mv -t done in/a.csv", True),
        ("rm -r in/", True),
        ("cat in/data.csv", False),
        ("cat in/a.csv", False),
        ("rm in/data.csv", False),
        ("rm a.csv", False),
        ("rm b.csv; wc in/a.csv", False),
        ("rm -r i", False),
        ("mv b.csv in", False),
        ("echo rm in/a.csv", False),
        ("rm 'in/a.csv", False),
    ],
)
def test_a_command_explains_only_a_file_that_it_moves_or_deletes(tmp_path, command, explains):
    folder = os.path.realpath(tmp_path)
    own = OwnChanges()
    own.ran("mine", command)
    assert own.of_session("mine", folder).explains_removal(f"{folder}/in/a.csv") == explains
    assert not own.of_session("other", folder).explains_removal(f"{folder}/in/a.csv")


async def test_the_sessions_own_move_is_left_out_and_the_users_deletion_is_not(world, model, folder):
    world.configure('[permissions]\nallow = ["run_command"]', bundled=True)
    for name in ("a.csv", "data.csv"):
        (folder / name).write_text(name)
    session = await watching(world)
    model.queue(Call("run_command", command="cat in/box/data.csv; mv in/box/old.txt in/box/moved.txt"), "moved")
    await session.say("Tidy up.")
    await session.says("moved")
    (folder / "a.csv").unlink()
    await model.sees("deleted")
    assert events(model) == ['deleted: "in/box/a.csv"']
