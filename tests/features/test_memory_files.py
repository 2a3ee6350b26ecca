"""The memory's files, as people edit them and as several writers change them."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from infinity_daemon.errors import BadInput, Conflict, NotFound, Unavailable
from infinity_daemon.features.memory.entries import parse_entries
from infinity_daemon.features.memory.folder import MemoryFolder

DAY = "2030-01-01"
BY_HAND = """\
# About me

* Likes tea
+ 2029-05-06: Has a cat,
  and a dog
1. 2029-05-07 (user): Lives in Lyon
\t• Near the river
---
Prefers short answers.
"""


@pytest.fixture
def memory(tmp_path):
    (tmp_path / "memory").mkdir()
    return MemoryFolder(str(tmp_path / "memory"))


@pytest.fixture
def index(memory):
    return Path(memory.index_path)


def texts(memory):
    return [entry.text for entry in parse_entries(memory.read().index_text)]


def test_a_file_that_was_written_by_hand_is_understood_and_keeps_its_form(memory, index):
    def as_on_windows(text):
        return text.replace("\n", "\r\n").encode("utf-8-sig")

    index.write_bytes(as_on_windows(BY_HAND.rstrip()))
    assert [(entry.date, entry.source, entry.text) for entry in parse_entries(memory.read().index_text)] == [
        (None, None, "Likes tea"),
        ("2029-05-06", None, "Has a cat, and a dog"),
        ("2029-05-07", "user", "Lives in Lyon"),
        (None, None, "Near the river"),
        (None, None, "Prefers short answers."),
    ]
    memory.remove("a dog")
    memory.add("Rises early", DAY, "user")
    kept = BY_HAND.replace("+ 2029-05-06: Has a cat,\n  and a dog\n", "")
    assert index.read_bytes() == as_on_windows(f"{kept}- {DAY} (user): Rises early\n")


@pytest.mark.parametrize("text", ["Likes tea", "Likes tea. " * 100])
def test_a_repeat_adds_nothing(memory, index, text):
    first = memory.add(text, DAY, "session a")
    files = {path: path.read_text() for path in index.parent.iterdir()}
    assert memory.add(text, "2030-01-02", "session a") == first
    assert {path: path.read_text() for path in index.parent.iterdir()} == files


def test_an_ambiguous_text_removes_nothing_and_a_whole_entry_is_never_ambiguous(memory, index):
    index.write_text(f"- Likes tea\n- Likes tea with milk\n- {DAY} (user): Has a cat\n")
    with pytest.raises(Conflict, match=r"\n- Likes tea\n- Likes tea with milk$"):
        memory.remove("tea")
    with pytest.raises(NotFound):
        memory.remove("coffee")
    with pytest.raises(BadInput, match="empty"):
        memory.remove(" ")
    memory.remove("likes tea")
    memory.remove(f"- {DAY} (user): Has a cat")
    assert texts(memory) == ["Likes tea with milk"]


def test_writers_that_share_only_the_folder_lose_nothing(memory):
    facts = [f"Fact {number}" for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda fact: MemoryFolder(memory.path).add(fact, DAY, "user"), facts))
    assert sorted(texts(memory)) == sorted(facts)


def test_what_an_editor_saves_during_a_write_is_kept(memory, index, monkeypatch):
    index.write_text("- Likes tea\n")
    saves = ["- Likes coffee\n"]
    sync = os.fsync

    def save_while_the_draft_is_synced(descriptor):
        if saves and list(index.parent.glob(".*.tmp")):
            index.write_text(saves.pop())
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", save_while_the_draft_is_synced)
    memory.add("Has a cat", DAY, "user")
    assert texts(memory) == ["Likes coffee", "Has a cat"]


def test_an_edit_keeps_what_was_remembered_and_forgotten_meanwhile(memory, index):
    original = "- Likes tea\n- Has a cat\n"
    index.write_text(original)
    memory.remove("cat")
    memory.add("Rises early", DAY, "session a")
    memory.save_edit(original, original.replace("tea", "coffee"))
    assert texts(memory) == ["Likes coffee", "Rises early"]


def test_a_broken_index_keeps_its_last_text_and_is_not_written(memory, index):
    index.write_text("- Likes tea\n")
    memory.read()
    broken = "- Likes café\n".encode("cp1252")
    index.write_bytes(broken)
    assert texts(memory) == ["Likes tea"]
    assert "line 1: this is not UTF-8" in memory.read().problems[0]
    with pytest.raises(BadInput, match="not UTF-8"):
        memory.add("Has a cat", DAY, "user")
    assert index.read_bytes() == broken


def test_an_index_that_is_a_link_stays_one(memory, index, tmp_path):
    (tmp_path / "kept.md").write_text("")
    index.symlink_to(tmp_path / "kept.md")
    memory.add("Likes tea", DAY, "user")
    assert "Likes tea" in (tmp_path / "kept.md").read_text()
    assert str(tmp_path / "kept.md") in memory.real_paths()


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "memory").touch()
    memory = MemoryFolder(str(tmp_path / "memory"))
    assert "Not a directory" in memory.read().problems[0]
    with pytest.raises(Unavailable, match="Not a directory"):
        memory.add("Likes tea", DAY, "user")
