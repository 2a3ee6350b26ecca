"""The real daemon, with the test as its service manager."""

import asyncio
import signal
import socket
import tempfile

import pytest

from tests.model_server import Call, Stall
from tests.world import tool_server, until


@pytest.fixture
def hears(infinity):
    """Gives a function that waits for a message with some text, and returns all up to it."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"{folder}/notify")
        listener.setblocking(False)
        infinity.env["NOTIFY_SOCKET"] = f"{folder}/notify"

        async def hears(text):
            heard = ""
            async with asyncio.timeout(60):
                while text not in heard:
                    heard += (await asyncio.get_running_loop().sock_recv(listener, 4096)).decode() + "\n"
            return heard

        yield hears


async def test_it_is_ready_only_once_it_serves_and_says_when_it_reloads_and_stops(infinity, hears):
    daemon = await infinity.spawn("serve")
    await hears("READY=1")
    assert infinity.is_up()
    infinity.settings.write_text("broken")
    daemon.send_signal(signal.SIGHUP)
    heard = await hears("READY=1")
    assert heard.startswith("RELOADING=1\nMONOTONIC_USEC=")
    assert "not valid TOML" in heard
    daemon.terminate()
    assert await hears("STOPPING=1") == "STOPPING=1\n"
    assert await daemon.wait() == 0


async def test_the_watchdog_is_fed_and_tools_cannot_speak_for_the_daemon(infinity, hears, model):
    infinity.env["WATCHDOG_USEC"] = "300000"
    infinity.settings.with_name("rap.json").write_text(f"{{tool_sets: [{tool_server()}]}}")
    daemon = await infinity.spawn("serve")
    await hears("READY=1")
    for _ in range(3):
        await hears("WATCHDOG=1")
    model.queue(Call("about"))
    await infinity.ok("run", "hello")
    assert "INFINITY_HOME" in model.requests[-1].last
    assert "NOTIFY_SOCKET" not in model.requests[-1].last
    daemon.send_signal(signal.SIGABRT)
    assert b"most recent call first" in (await daemon.communicate())[1]


async def test_a_round_that_is_under_way_finishes_after_sigterm(infinity, hears, model):
    model.queue(stall := Stall("all done"))
    await infinity.serve()
    await infinity.ok("run", "--detach", "hello")
    await until(lambda: model.requests)
    infinity.daemon.terminate()
    await hears("STOPPING=1")
    stall.go.set()
    assert await infinity.daemon.wait() == 0
    await infinity.serve()
    assert "all done" in infinity.client.history(infinity.newest)[-1]["text"]
    assert len(model.requests) == 1


async def test_a_daemon_that_cannot_start_is_never_ready_and_its_log_says_why(infinity, hears):
    infinity.settings.with_name("environment.toml").write_text("KEY = 7")
    assert (await infinity("serve")).code == 1
    assert "environment.toml: write KEY" in (await infinity.ok("logs")).out
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(hears("READY=1"), 0.05)
