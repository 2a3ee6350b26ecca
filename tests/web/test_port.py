"""The console's port, its command and the routes that it leans on, without a browser."""

import asyncio
import hmac
import os
import socket
import sys
from pathlib import Path

import aiohttp
import pytest
from yarl import URL

from tests.model_server import Call
from tests.world import until


def token_of(url):
    return url.partition("#token=")[2]


async def fetch(url, path, key=None, **headers):
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    async with aiohttp.request("GET", URL(f"{URL(url).origin()}{path}", encoded=True), headers=headers) as response:
        await response.read()
        return response


async def test_the_api_needs_the_token_and_the_consoles_own_host_and_origin(url):
    token = token_of(url)
    assert URL(url).host == "127.0.0.1"
    assert (await fetch(url, "/v1/sessions", token)).status == 200
    for path in ("/v1/sessions", "/v1/health", f"/v1/status?token={token}", "/v1/threads/x/events"):
        assert (await fetch(url, path)).status == (await fetch(url, path, "wrong")).status == 401
    for path in ("/", "/v1/sessions"):
        for headers in ({"Host": "elsewhere.invalid"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}):
            assert (await fetch(url, path, token, **headers)).status == 403
    for path in ("/../paths.py", "/%2e%2e/paths.py", "/%761/status/x/.."):
        assert (await fetch(url, path)).status in (401, 404)
    policy = (await fetch(url, "/")).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


async def test_the_address_outlives_a_restart_and_the_pages_key_does_not(world, url):
    boot = (await (await fetch(url, "/hello")).json())["boot"]
    key = hmac.new(token_of(url).encode(), f"key {boot}".encode(), "sha256").hexdigest()
    assert (await fetch(url, "/v1/health", key)).status == 200
    await world.restart()
    assert (await fetch(url, "/v1/health", key)).status == 401
    assert (await fetch(url, "/v1/health", token_of(url))).status == 200


async def test_the_token_is_void_once_the_port_is_found_taken(world, url):
    await world.stop()
    with socket.create_server(("127.0.0.1", URL(url).port)):
        await world.start()
        fresh = (await world.ok("PUT", "/console"))["url"]
    assert (await fetch(fresh, "/v1/health", token_of(url))).status == 401


async def test_a_console_that_format_1_left_on_keeps_its_address_until_it_is_stopped(world):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/#token=old-token"
    old_file = Path(world.paths.data, "console.json")
    old_file.parent.mkdir()
    old_file.write_text(f'{{"port":{port},"token":"old-token"}}')

    for _ in range(2):
        await world.restart()
        assert (await fetch(url, "/v1/health", "old-token")).status == 200
    assert not old_file.exists()

    await world.ok("DELETE", "/console")
    await world.restart()
    with pytest.raises(aiohttp.ClientConnectorError):
        await fetch(url, "/")


@pytest.mark.parametrize("store", ["files"])  # A node has its own name in place of "local".
async def test_a_damaged_address_turns_the_console_off_and_the_daemon_starts(world, url):
    await world.daemon.system.values("console").set("local", b"rubbish")
    await world.restart()
    with pytest.raises(aiohttp.ClientConnectorError):
        await fetch(url, "/")
    fresh = (await world.ok("PUT", "/console"))["url"]
    assert (await fetch(fresh, "/v1/health", token_of(fresh))).status == 200


async def test_the_command_keeps_the_token_off_the_browsers_command_line_and_stops_for_good(world, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/opened\n')
    browser.chmod(0o700)

    async def web(*options):
        env = os.environ | {"INFINITY_HOME": str(world.home), "BROWSER": str(browser)}
        command = sys.executable, "-m", "infinity_daemon", "web", *options
        process = await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE)
        output, _ = await process.communicate()
        assert process.returncode == 0
        return output.decode().strip()

    await world.start()
    url = await web("--print-url")
    assert not (tmp_path / "opened").exists()
    assert token_of(url) not in await web()
    launcher = Path(URL((tmp_path / "opened").read_text().strip()).path)
    assert url in launcher.read_text()
    assert not launcher.stat().st_mode & 0o077
    await web("--stop")
    for _ in range(2):
        with pytest.raises(aiohttp.ClientConnectorError):
            await fetch(url, "/")
        await world.restart()


async def test_changes_name_new_forked_and_deleted_sessions_without_watching_them(world):
    await world.start()
    first = await world.ok("GET", "/changes")
    waiting = asyncio.create_task(world.ok("GET", f"/changes?after={first['next']}"))
    session = await world.session()
    changes = await waiting
    assert first["reset"]
    assert [found["id"] for found in changes["sessions"]] == [session.id]
    assert not world.daemon.system.is_watched(session.id)
    fork = await world.ok("POST", f"/sessions/{session.id}/fork", {})
    await world.ok("DELETE", f"/sessions/{session.id}")
    changes = await world.ok("GET", f"/changes?after={changes['next']}")
    assert ([found["id"] for found in changes["sessions"]], changes["deleted"]) == ([fork["id"]], [session.id])
    await world.restart()
    assert (await world.ok("GET", f"/changes?after={changes['next']}"))["reset"]


async def test_the_inbox_has_prompts_from_before_a_restart_and_reads_all_sessions_only_once(world, model, monkeypatch):
    async def asking():
        model.queue(Call("run_command", command="touch a"))
        await (session := await world.session("go")).becomes("needs_input")
        return session

    async def inbox():
        return {session["id"] for session in (await world.ok("GET", "/inbox"))["sessions"]}

    world.configure(bundled=True)
    old = await asking()
    await world.restart()
    assert await inbox() == {old.id}
    monkeypatch.setattr(world.daemon.services.backend.conversations, "sessions", None)
    new = await asking()
    assert await inbox() == {old.id, new.id}
    await old.answer(0)
    assert await inbox() == {new.id}


async def test_the_timeline_says_when_a_thread_slept_and_woke(world, model, clock):
    model.queue(Call("sleep", seconds=3600), "awake")
    await (session := await world.session("go")).becomes("waiting")
    await clock.advance(3600)
    await session.says("awake")
    await until(lambda: not world.daemon.system.running_threads)
    timeline = await world.ok("GET", f"/sessions/{session.id}/timeline")
    *_, slept, woke, rested = timeline["lanes"][0]["periods"]
    assert [period["status"] for period in (slept, woke, rested)] == ["waiting", "running", "idle"]
    assert woke["start"] - slept["start"] == pytest.approx(3600, abs=1)
    assert len(timeline["usage"]) == 2


async def test_behind_a_proxy_it_answers_its_public_address_and_no_other(world, unused_tcp_port):
    world.configure(f'[console]\nport = {unused_tcp_port}\npublic_url = "https://box.example"')
    await world.start()
    public, _, token = (await world.ok("PUT", "/console"))["public_url"].partition("/#token=")

    async def status(**headers):
        async with aiohttp.request("GET", f"http://127.0.0.1:{unused_tcp_port}/v1/health", headers=headers) as response:
            return response.status

    bearer = f"Bearer {token}"
    assert await status(Host="box.example", Origin=public, Authorization=bearer) == 200
    assert await status(Origin=public, Authorization=bearer) == 200
    assert await status(Host="box.example") == 401
    assert await status(Host="other.example", Authorization=bearer) == 403
    assert await status(Host="box.example", Origin="http://box.example", Authorization=bearer) == 403
