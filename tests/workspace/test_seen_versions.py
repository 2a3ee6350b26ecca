"""No thread erases a change that it has not seen."""

import os
from collections import Counter

import pytest

from infinity_daemon import InMemoryConversationStore, Values
from infinity_daemon.workspace import seen_versions
from infinity_daemon.workspace.seen_versions import SeenVersions

CHANGES = [("write_file", {"content": "eggs\nflour\n"}), ("edit_file", {"old_text": "eggs", "new_text": "flour"})]


@pytest.fixture
def shopping(folder):
    path = folder / "list"
    path.write_text("eggs\n")
    return path


@pytest.mark.parametrize(("tool", "arguments"), CHANGES)
async def test_a_change_after_the_users_edit_is_refused_until_the_file_is_read_again(
    workspace, shopping, tool, arguments
):
    await workspace("read_file", path="list")
    shopping.write_text("eggs\ntea\n")
    for _ in range(2):
        assert "has changed since you read it" in await workspace(tool, path="list", **arguments)
    assert shopping.read_text() == "eggs\ntea\n"

    await workspace("read_file", path="./list")
    await workspace(tool, path="list", **arguments)
    assert "flour" in shopping.read_text()


async def test_only_the_content_counts_and_not_its_time(workspace, shopping):
    await workspace("read_file", path="list")
    before = shopping.stat()
    shopping.write_text("figs\n")
    os.utime(shopping, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "has changed" in await workspace("write_file", path="list", content="x")
    shopping.write_text("eggs\n")
    assert "Wrote" in await workspace("write_file", path="list", content="x")


async def test_a_threads_own_writes_count_as_reads(workspace, folder):
    await workspace("write_file", path="new", content="one")
    await workspace("edit_file", path="new", old_text="one", new_text="two")
    await workspace("write_file", path="new", content="three")
    assert (folder / "new").read_text() == "three"


async def test_a_file_that_was_never_read_can_be_edited_but_not_replaced(workspace, shopping):
    assert "you have not read it" in await workspace("write_file", path="list", content="x")
    await workspace("edit_file", path="list", old_text="egg", new_text="fig")
    assert "you have not read it" in await workspace("write_file", path="list", content="x")
    assert shopping.read_text() == "figs\n"


async def test_where_nothing_can_be_lost_no_read_is_needed(workspace, folder, shopping):
    (folder / "empty").touch()
    await workspace("read_file", path="list")
    shopping.unlink()
    for name in ("empty", "list"):
        await workspace("write_file", path=name, content="x")
        assert (folder / name).read_text() == "x"


@pytest.mark.parametrize(("old", "content"), [("\ufeffa\r\n", "b\nc\n"), ("a", "b\0")])
async def test_a_write_that_is_repeated_after_a_crash_succeeds(workspace, folder, old, content):
    workspace.create({"a": old})
    await workspace("read_file", path="a")
    first = await workspace("write_file", path="a", content=content)
    await workspace.serve()  # A server that remembers nothing.
    assert first.startswith("Wrote")
    assert await workspace("write_file", path="a", content=content) == first


async def test_an_edit_that_is_saved_in_the_middle_of_a_write_is_kept(workspace, folder, shopping, monkeypatch):
    await workspace("read_file", path="list")
    monkeypatch.setattr(os, "fsync", lambda descriptor: shopping.write_text("eggs\ntea\n"))
    assert "changed just now" in await workspace("write_file", path="list", content="x")
    assert [path.read_text() for path in folder.iterdir()] == ["eggs\ntea\n"]


async def test_children_start_from_their_parents_read_and_do_not_erase_each_other(workspace, shopping):
    await workspace("read_file", path="list")
    assert "Wrote" in await workspace("write_file", thread="t.1.1", path="list", content="eggs\ntea\n")
    for thread in ("t.2", "t.1", "t"):
        assert "has changed" in await workspace("write_file", thread=thread, path="list", content="x")
    assert "have not read" in await workspace("write_file", thread="other", path="list", content="x")


@pytest.fixture
def values():
    return Values(InMemoryConversationStore(), "seen")


@pytest.fixture
def children():
    return Counter()


@pytest.fixture
def seen(values, children):
    async def count_children(thread_id):
        return children[thread_id]

    return SeenVersions(lambda session_id: values, count_children)


async def test_a_child_knows_only_what_its_parent_had_seen_when_it_was_spawned(seen, children):
    for version in ("first", "second"):
        children["s"] += 1
        await seen.remember("s", "/a", version)
    versions = [await seen.last_seen(thread, "/a") for thread in ["s", "s.1", "s.2", "s.2.7", "s.3"]]
    assert versions == ["second", None, "first", "first", "second"]


async def test_the_record_is_bounded_and_a_damaged_one_is_started_anew(seen, values, monkeypatch):
    monkeypatch.setattr(seen_versions, "MAX_SIGHTINGS", 3)
    await values.set("s", b'[["s", 0')
    for path in "abcaaad":
        await seen.remember("s", path, "v")
    assert [await seen.last_seen("s", path) for path in "abcd"] == ["v", None, "v", "v"]
