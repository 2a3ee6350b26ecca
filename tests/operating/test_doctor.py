import json
import os
import socket
from pathlib import Path

import pytest
from aiohttp import web

from infinity_daemon.daemon.ops import doctor
from tests.model_server import KEY
from tests.world import tool_server


async def faults(world, cwd=None):
    if not world.daemon:
        await world.start()
    return {check.name: check.detail for check in await world.daemon.health.checks(cwd) if not check.ok}


def listing(*ids):
    return {"data": [{"id": id} for id in ids]}


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


async def test_a_healthy_daemon_has_no_fault_spends_nothing_and_leaves_no_server_up(world, model):
    model.pages["/v1/models"] = listing("one", "two")
    world.configure(bundled=True)
    world.use(tool_server(name="kit"))
    await world.start()
    checks = {check.name: check for check in await world.daemon.health.checks(None)}
    assert [check for check in checks.values() if not check.ok] == []
    assert checks.keys() == {
        *("settings", "permissions", "disk", "stores", "default model", "provider test"),
        *("tool server kit", "sandbox", "memory", "callback port"),
    }
    assert checks["tool server kit"].detail == "It offers 5 tools."
    assert model.requests == world.processes == []


async def test_a_provider_without_a_key_is_a_fault_only_once_it_is_in_use(world, model):
    asked = []
    model.pages["/spare/models"] = lambda: asked.append(True)
    spare = f'[providers.spare]\napi = "openai"\nbase_url = "{model.url}/spare"\napi_key_env = "SPARE_KEY"'
    world.configure(spare)
    assert await faults(world) == {}
    world.configure(spare, top='fallback_models = ["spare/x"]')
    assert "SPARE_KEY" in (await faults(world))["provider spare"]
    assert asked == []


@pytest.mark.parametrize("api", ["openai", "anthropic", "bedrock"])
async def test_a_refused_key_is_named_but_not_shown(world, model, aiohttp_server, api):
    async def refuse(request):
        return web.json_response({"error": {"message": f"{KEY} is wrong"}}, status=401)

    (app := web.Application()).router.add_get("/v1/models", refuse)
    url = (await aiohttp_server(app, host="127.0.0.1")).make_url("/v1" if api == "openai" else "")
    world.configure(f'[providers.other]\napi = "{api}"\nbase_url = "{url}"\napi_key_env = "TEST_MODEL_KEY"')
    detail = (await faults(world))["provider other"]
    assert "Check the provider's key" in detail
    assert KEY not in detail


async def test_a_provider_that_is_down_and_a_model_that_it_lacks_are_faults(world, model, closed_port):
    model.pages["/v1/models"] = listing("three", "four")
    down = f'[providers.down]\napi = "openai"\nbase_url = "http://127.0.0.1:{closed_port}/v1"'
    world.configure(down, top='fallback_models = ["down/x"]')
    found = await faults(world)
    assert "no model one" in found["provider test"]
    assert "three, four" in found["provider test"]
    assert f"no answer from 127.0.0.1:{closed_port}" in found["provider down"]


async def test_a_server_that_fails_to_boot_shows_its_last_words(world):
    world.use({"type": "toolset_command", "name": "broken", "command": "echo no such module >&2; exit 3"})
    assert "no such module" in (await faults(world))["tool server broken"]


async def test_two_servers_with_the_same_tool_are_a_fault(world):
    world.use(tool_server("echo", name="a"), tool_server("echo", "more", name="b"))
    assert "echo is left out: a and b each define it" in (await faults(world))["tool servers"]


async def test_a_server_with_a_bundled_tools_name_is_a_fault(world):
    world.configure(bundled=True)
    world.use(tool_server("grep"))
    assert "tools.bundled = false" in (await faults(world))["tool servers"]


async def test_an_untrusted_project_is_named_and_nothing_of_it_runs(world):
    world.use({"type": "toolset_command", "command": f"touch {world.project}/ran"}, project=True)
    assert "infinity trust" in (await faults(world, str(world.project)))["tool servers"]
    assert not (world.project / "ran").exists()


async def test_open_files_a_full_disk_and_a_taken_port_each_have_a_cure(world, closed_port, monkeypatch):
    world.configure(f"[callbacks]\nport = {closed_port}")
    await world.start()
    os.chmod(world.paths.data, 0o755)
    monkeypatch.setattr(doctor, "LEAST_FREE_BYTES", 10**20)
    found = await faults(world)
    assert f"chmod go-rwx {world.paths.data}" in found["permissions"]
    assert "infinity rm" in found["disk"]
    assert "callbacks.port" in found["callback port"]


async def test_a_sandbox_that_is_wanted_and_missing_is_a_fault(infinity, tmp_path):
    infinity.env["PATH"] = str(tmp_path)
    infinity.settings.write_text(infinity.settings.read_text() + "[permissions]\nsandbox = true")
    await infinity.serve()
    done = await infinity("doctor")
    assert done.code == 1
    assert "FAULT  sandbox: bwrap is not on the daemon's PATH" in done.out


async def test_without_a_daemon_it_says_so_starts_none_and_still_finds_bad_settings(infinity):
    assert "not running" in (await infinity.ok("doctor")).out
    infinity.settings.write_text("defualt_model = 'a/b'")
    infinity.settings.with_name("rap.json").write_text("{]")
    done = await infinity("doctor")
    assert done.code == 1
    assert "Write default_model" in done.out
    assert "rap.json, line 1" in done.out
    assert "Found 2 faults." in done.out
    assert not os.path.exists(infinity.paths.data)


@pytest.mark.parametrize("running", [True, False])
async def test_a_damaged_log_is_found_and_repaired(infinity, running):
    await infinity.serve()
    await infinity.ok("run", "hello")
    await infinity.ok("shutdown")
    (log,) = Path(infinity.paths.data).glob("sessions/*/*/*.jsonl")
    first, rest = log.read_bytes().split(b"\n", 1)
    log.write_bytes(first + b"\nrubbish\n" + rest)
    if running:
        await infinity.serve()
    done = await infinity("doctor", "--json")
    (fault,) = [check for check in json.loads(done.out)["checks"] if not check["ok"]]
    assert done.code == 1
    assert str(log) in fault["detail"]
    assert "--repair" in fault["detail"]
    report = await infinity.json("doctor", "--repair")
    assert report["ok"]
    assert "Repaired" in report["repairs"][0]
