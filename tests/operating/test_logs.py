import asyncio
from pathlib import Path

import pytest


@pytest.fixture
def folder(infinity):
    (servers := Path(infinity.paths.server_logs)).mkdir(parents=True)
    return servers.parent


async def test_the_last_lines_span_a_rotation_and_are_escaped(infinity, folder):
    (folder / "daemon.log.1").write_text("one\ntwo\n")
    (folder / "daemon.log").write_bytes(b"\x1b]0;title\x07 \xff")
    assert (await infinity.ok("logs", "-n", "2")).out == "two\n\\x1b]0;title\\x07 \ufffd\n"


async def test_a_server_is_found_by_a_part_of_its_name_and_never_by_a_path(infinity, folder):
    for name in ("daemon.log", "servers/git_hub.log.1", "servers/gitlab.log"):
        (folder / name).write_text(name)
    assert (await infinity.ok("logs", "git hub")).out == "servers/git_hub.log.1\n"
    assert (await infinity.ok("logs", "lab")).out == "servers/gitlab.log\n"
    for name in ("git", "../daemon"):
        assert "one of: git_hub, gitlab." in (await infinity("logs", name)).err


async def test_following_misses_nothing_across_rotations(infinity, folder):
    log, follower = folder / "daemon.log", await infinity.spawn("logs", "-f")

    async def line():
        return (await asyncio.wait_for(follower.stdout.readline(), 30)).decode()

    assert b"Nothing has been logged" in await follower.stderr.readline()
    log.write_bytes(b"first\ncaf\xc3")
    assert await line() == "first\n"
    with log.open("ab") as file:
        log.rename(folder / "daemon.log.1")
        file.write(b"\xa9\n")
    log.write_text("a new file\n")
    assert [await line(), await line()] == ["café\n", "a new file\n"]
    log.write_text("cut\n")
    assert await line() == "cut\n"
