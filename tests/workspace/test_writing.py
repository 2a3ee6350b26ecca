import asyncio
import os
import random
import subprocess

import pytest


async def test_a_new_file_gets_its_folders_and_nothing_else_is_left(workspace, folder):
    result = await workspace.result("write_file", path="a/b/c.txt", content="é\n")
    assert result["text"] == "Wrote 3 bytes to a/b/c.txt."
    patch = "--- a/a/b/c.txt\n+++ b/a/b/c.txt\n@@ -0,0 +1 @@\n+é\n"
    assert result["display_as"] == [{"type": "diff", "content": {"path": "a/b/c.txt", "patch": patch}}]
    assert [path.read_text() for path in (folder / "a/b").iterdir()] == ["é\n"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"content": "one\n2\n\\1\n"}),
        ("edit_file", {"old_text": "two\nthree", "new_text": "2\n\\1"}),
        ("edit_file", {"old_text": "\ntwo\r\nthree", "new_text": "\n2\r\n\\1"}),
    ],
)
async def test_a_change_keeps_mode_line_ends_bom_and_links(workspace, folder, tool, arguments):
    workspace.create({"a": "\ufeffone\r\ntwo\r\nthree\r\n"})
    (folder / "a").chmod(0o751)
    (folder / "link").symlink_to("a")
    await workspace("read_file", path="a")
    await workspace(tool, path="link", **arguments)
    assert (folder / "a").read_bytes() == "\ufeffone\r\n2\r\n\\1\r\n".encode()
    assert (folder / "a").stat().st_mode & 0o777 == 0o751
    assert (folder / "link").is_symlink()


async def test_an_edit_leaves_every_other_byte_alone(workspace, folder):
    workspace.create({"a": "café\r\nx\ny x\n"})
    assert (
        await workspace("edit_file", path="a", old_text="x", new_text="", replace_all=True) == "Edited a in 2 places."
    )
    assert (folder / "a").read_bytes() == "café\r\n\ny \n".encode()


@pytest.mark.parametrize(
    ("path", "old_text", "why"),
    [
        ("a", "y", "is not in a"),
        ("a", "x", "more than once"),
        ("a", "", "old_text"),
        ("locked", "x", "read-only"),
        ("binary", "x", "not a text file"),
        ("pipe", "x", "is a pipe"),
        ("no/file", "x", "does not exist"),
    ],
)
async def test_an_edit_that_cannot_be_made_changes_nothing(workspace, folder, path, old_text, why):
    files = {"a": "x x", "locked": "x", "binary": "x\0"}
    workspace.create(files)
    (folder / "locked").chmod(0o444)
    os.mkfifo(folder / "pipe")
    assert why in await workspace("edit_file", path=path, old_text=old_text, new_text="z")
    assert {path.name: path.read_text() for path in folder.iterdir() if not path.is_fifo()} == files


async def test_a_write_that_fails_leaves_the_old_file(workspace, folder, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    workspace.create({"a": "old"})
    await workspace("read_file", path="a")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in await workspace("write_file", path="a", content="new")
    assert [path.read_text() for path in folder.iterdir()] == ["old"]


async def test_edits_made_at_once_all_land(workspace, folder):
    workspace.create({"a": "".join(f"<{n}>" for n in range(20))})
    await workspace.serve()
    await asyncio.gather(*(workspace("edit_file", path="a", old_text=f"<{n}>", new_text=".") for n in range(20)))
    assert (folder / "a").read_text() == "." * 20


async def test_git_can_undo_a_change_with_its_diff(workspace, folder):
    chance = random.Random(1)
    for _ in range(30):
        old = chance.choices(["a\n", "b\n", "@@ -1\n", "\f\n"], k=chance.choice([2, 10, 20_000]))
        new, at = old.copy(), chance.randrange(len(old))
        new[at : at + chance.randrange(3)] = ["new\n"] * chance.randrange(3)
        old, new = "".join(old) + "end", "".join(new) + "end"
        workspace.create({"a": old})
        await workspace("read_file", path="a")
        result = await workspace.result("write_file", path="a", content=new)
        assert (folder / "a").read_text() == new
        for diff in result["display_as"]:
            subprocess.run(["git", "apply", "-R"], input=diff["content"]["patch"].encode(), cwd=folder, check=True)
        assert (folder / "a").read_text() == old


CHANGES = [("write_file", {"content": "price: 2 €\n"}), ("edit_file", {"old_text": "1", "new_text": "2 €"})]


@pytest.mark.parametrize(("tool", "arguments"), CHANGES)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "cp850"])
async def test_a_file_in_another_encoding_is_never_changed(workspace, folder, tool, arguments, encoding):
    content = "price: 1\ncafé\n".encode(encoding)
    workspace.create({"a": content})
    await workspace("read_file", path="a", limit=1)
    text = await workspace(tool, path="a", **arguments)
    assert text.startswith("Error: ")
    assert "UTF-8" in text
    assert (folder / "a").read_bytes() == content


@pytest.mark.parametrize(("tool", "arguments"), CHANGES)
async def test_a_hard_link_can_be_read_and_is_never_split(workspace, folder, outside, tool, arguments):
    workspace.create({"a": "price: 1\n"})
    (outside / "twin").hardlink_to(folder / "a")
    assert await workspace("read_file", path="a") == "price: 1\n"
    assert "a is a hard link" in await workspace(tool, path="a", **arguments)
    assert (folder / "a").samefile(outside / "twin")
    assert (folder / "a").read_text() == "price: 1\n"
