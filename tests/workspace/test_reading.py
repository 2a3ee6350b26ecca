import base64
import os
import re

import pytest
from PIL import Image

from infinity_daemon.workspace import ripgrep
from infinity_daemon.workspace.output import MAX_OUTPUT_CHARACTERS

LONGEST = MAX_OUTPUT_CHARACTERS + 200


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("the word is quince\n", "the word is quince\n"),
        ("\ufeffnaïve\u2028\r\nend", "naïve\u2028\r\nend"),
        ("caf\ufffd", "caf\ufffd"),
        ("", "[a.txt is empty.]"),
    ],
)
async def test_a_small_file_is_just_its_text(workspace, content, text):
    workspace.create({"a.txt": content})
    assert await workspace("read_file", path="a.txt") == text


async def test_bytes_that_are_not_utf8_are_named_and_the_lines_around_them_can_be_read(workspace):
    workspace.create({"old.ini": "one\ncafé\nthree\n".encode("cp1252")})
    assert (await workspace("read_file", path="old.ini")).startswith("Error: old.ini is not UTF-8: line 2 ")
    assert "line 2 " in await workspace("read_file", path="old.ini", offset=2)
    assert await workspace("read_file", path="old.ini", offset=3) == "three\n"


async def test_a_range_of_lines_says_how_to_read_on(workspace):
    workspace.create({"a": "1\n2\n3\n4\n"})
    assert await workspace("read_file", path="a", offset=2, limit=2) == "2\n3\n[Lines 2 to 3. Read on with offset=4.]"
    assert await workspace("read_file", path="a", offset=3, limit=2) == "3\n4\n"
    assert "smaller offset" in await workspace("read_file", path="a", offset=5)


async def test_following_the_hints_reads_all_of_a_large_file_in_bounded_pages(workspace):
    text = "".join(f"line {n}\n" for n in range(5000)) + "é" * 60_000 + "\n" + ("x" * 999 + "\n") * 50 + "end"
    workspace.create({"big": text})
    read, position = "", {}
    while True:
        page = await workspace("read_file", path="big", **position)
        assert len(page) < LONGEST
        body, _, hint = page.rpartition("\n[")
        if not body:
            break
        position = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", hint)}
        read += body + "\n" * ("column" not in position)
    assert read + page == text


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
async def test_an_image_is_known_by_its_content(workspace, folder, kind):
    Image.new("RGB", (2, 2)).save(folder / "scan", kind)
    image = (await workspace.result("read_file", path="scan"))["content"][1]
    assert (image["mediaType"], base64.b64decode(image["data"])) == (f"image/{kind}", (folder / "scan").read_bytes())


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("binary", "binary file of 3 bytes"),
        ("pipe", "is a pipe"),
        (".", "is a folder"),
        ("missing", "does not exist"),
        ("loop", "goes in a circle"),
        ("binary/x", "Not a directory"),
        ("a\0b", "NUL"),
        pytest.param("x" * 5000, "too long", id="long"),
    ],
)
async def test_what_cannot_be_read_is_an_error_that_says_why(workspace, folder, path, why):
    workspace.create({"binary": b"a\0b"})
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to("loop")
    text = await workspace("read_file", path=path)
    assert text.startswith("Error: ")
    assert why in text


async def test_searches_respect_ignore_files_and_see_other_dot_files(workspace, folder):
    names = [".env.example", "b.py", "a/c.py", "a/d.txt", "a/made.py", "build/e.py", "x/.git/config"]
    workspace.create(dict.fromkeys(names, "word\n") | {".gitignore": "build/\n/a/made.py\n"})
    os.mkfifo(folder / "pipe")
    assert await workspace("list_files") == ".env.example\n.gitignore\nb.py\na/c.py\na/d.txt"
    assert await workspace("list_files", path="a") == "a/c.py\na/d.txt"
    assert await workspace("list_files", glob="**/*.{py,rs}") == "b.py\na/c.py"
    assert await workspace("list_files", glob="*.rs") == "No files."
    assert await workspace("grep", pattern="word", glob="*.py") == "a/c.py:1:word\nb.py:1:word"
    assert await workspace("grep", pattern="word", glob="*.rs") == "No matches."
    assert await workspace("grep", pattern="word", path="build/e.py") == "build/e.py:1:word"
    assert "is a pipe" in await workspace("grep", pattern="word", path="pipe")


async def test_grep_takes_patterns_and_names_as_text_and_shows_context(workspace):
    workspace.create({"-": "one\r\n--Two\r\nthree\r\nfour\r\n"})
    found = await workspace("grep", pattern="--two$", path="-", ignore_case=True, context=1)
    assert found == "-:1-one\n-:2:--Two\n-:3-three"


async def test_no_pattern_can_hang_grep(workspace):
    workspace.create({"a": "a" * 100_000 + "!\n"})
    assert await workspace("grep", pattern="(a+)+$") == "No matches."
    assert "unclosed group" in await workspace("grep", pattern="(a")
    assert "size limit" in await workspace("grep", pattern="((a{1000}){1000}){1000}")


async def test_a_search_that_takes_too_long_is_ended(workspace, monkeypatch):
    monkeypatch.setattr(ripgrep, "SEARCH_SECONDS", 0)
    assert "Give a narrower path" in await workspace("grep", pattern="x")


async def test_search_results_are_bounded_and_say_what_to_do(workspace):
    workspace.create({f"{n:03}": ("word " * 200 + "\n") * 5 for n in range(600)})
    found = await workspace("grep", pattern="word")
    assert len(found) < LONGEST
    assert found.endswith("Narrow the pattern, or give a path or glob.]")
    assert (await workspace("list_files")).endswith("of 600. Give a path or glob, or go on with offset=500.]")
    assert (await workspace("list_files", offset=500)).split() == [str(n) for n in range(500, 600)]
