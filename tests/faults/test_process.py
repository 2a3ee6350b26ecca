"""What happens around the daemon: stale files, long paths, suspended machines, slow clients and unruly servers."""

import asyncio
import os
import shlex
import socket
import time
from functools import partial
from types import SimpleNamespace

import psutil
import pytest

from infinity_daemon.daemon.api import event_stream
from infinity_daemon.daemon.process import take_home
from infinity_daemon.errors import Conflict
from infinity_daemon.processes import on_demand, supervisor
from infinity_daemon.rap import command as rap_command
from infinity_daemon.system import clock as real_clock
from tests.daemon.test_tool_servers import call_back, received
from tests.faults.process import ProcessWorld
from tests.faults.soak import is_alive
from tests.model_server import Call, Stall
from tests.world import World, tool_server, until

STUBBORN = "sh -c \"trap '' INT TERM HUP; sleep 100\" & "


def stubborn_server():
    """Behind a shell, and with a grandchild that only SIGKILL ends."""
    entry = tool_server(cwd="${workspaceFolder}/.infinity")
    return entry | {"command": STUBBORN + entry["command"]}


def descendants(pid):
    return psutil.Process(pid).children(recursive=True)


async def test_stale_files_stop_no_daemon_and_a_second_one_leaves_the_first_alone(world):
    with open(world.paths.lock, "w") as lock, socket.socket(socket.AF_UNIX) as stale:
        lock.write(str(os.getpid()))
        stale.bind(world.paths.socket)
    await world.start()
    with pytest.raises(Conflict, match="already running"):
        take_home(world.paths)
    await world.ok("GET", "/health")


async def test_a_home_too_long_for_a_socket_gets_a_short_private_one(world, model, tmp_path):
    (deep := tmp_path / ("long" * 40)).mkdir()
    await (far := World(deep, model)).start()
    try:
        path = (await far.ok("GET", "/status"))["socket"]
        assert len(path) <= 100
        assert os.stat(os.path.dirname(path)).st_mode & 0o777 == 0o700
    finally:
        await far.stop()


async def test_the_real_clock_notices_a_deadline_that_passed_during_a_suspend(monkeypatch):
    monkeypatch.setattr(real_clock, "RECHECK_SECONDS", 0.01)
    rung, tomorrow = asyncio.Event(), time.time() + 86_400
    real_clock.Clock().call_at(tomorrow, rung.set)
    await asyncio.sleep(0.03)
    assert not rung.is_set()
    monkeypatch.setattr(real_clock, "time", SimpleNamespace(time=lambda: tomorrow))
    await asyncio.wait_for(rung.wait(), 10)


async def test_deltas_are_not_stored_and_a_client_that_reads_nothing_is_dropped(world, model, monkeypatch):
    monkeypatch.setattr(event_stream, "SLOW_CLIENT_SECONDS", 0.05)
    model.queue(Stall("half a thought"))
    session = await world.session("think")
    await model.sees("think")
    async with session.events() as next_event:
        while (await next_event())[0] != "delta":
            pass
        assert b"half" not in next(world.home.rglob(f"{session.id}.jsonl")).read_bytes()
        await world.ok("POST", f"/threads/{session.id}/interrupt")

    with socket.socket(socket.AF_UNIX) as client:
        client.connect(world.paths.socket)
        client.sendall(f"GET /v1/threads/{session.id}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        await until(lambda: world.daemon.system.is_watched(session.id))
        model.queue("y" * 2_000_000)
        await session.ask("write a lot")
        await until(lambda: not world.daemon.system.is_watched(session.id))


async def test_a_server_that_ignores_signals_is_ended_when_idle(world, clock, monkeypatch):
    monkeypatch.setattr(supervisor, "STOP_SECONDS", 0.1)
    world.use(stubborn_server())
    await (await world.session()).ask("hello")
    processes = descendants(world.processes[0])
    assert "sleep" in [process.name() for process in processes]
    await clock.advance(61)
    await until(lambda: not any(map(is_alive, processes)))


async def test_a_tool_that_kills_the_daemon_runs_once_and_no_process_outlives_it(tmp_path, model):
    async with ProcessWorld(tmp_path, model) as world:
        world.use(stubborn_server())
        model.queue(Call("hang"))
        session = await world.session("restart yourself")
        await until(lambda: received(world, "hang"))
        processes = descendants(world.daemon.pid)
        await world.restart()
        await session.becomes("idle")
        assert "Outcome unknown" in model.requests[-1].last
        assert len(received(world, "hang")) == 1
        await until(lambda: not any(map(is_alive, processes)))


async def test_a_server_that_never_prints_its_port_runs_out_of_time(world, monkeypatch):
    monkeypatch.setattr(rap_command, "booted", partial(on_demand.booted, seconds=0.5))
    world.use({"type": "toolset_command", "command": shlex.join(["sh", "-c", "echo warming up >&2; exec sleep 100"])})
    session = await world.session()
    await session.ask("hello")
    assert "not ready" in await session.warnings()
    assert "warming up" in await session.warnings()
    await until(lambda: not world.processes)


async def test_a_server_that_dies_when_a_thread_closes_is_booted_for_the_next_call(world, model):
    world.use(tool_server())
    model.queue(Call("spawn_thread", instructions="Answer."))
    session = await world.session("delegate")
    await until(lambda: [call for call in received(world) if call["path"] == "/close_thread"])
    os.killpg(world.processes[0], 9)
    await until(lambda: not world.processes)
    await session.becomes("idle")
    model.queue(Call("hang"))
    await session.say("call")
    (call,) = await until(lambda: received(world, "hang"))
    assert await call_back(call, text="done") == 200
    await model.sees("done")
