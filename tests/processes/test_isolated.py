"""Work that crashes, hangs or eats memory fails alone, and the next call gets a new child."""

import os
import sys
import time

import psutil
import pytest

from infinity_daemon.processes import isolated
from infinity_daemon.processes.isolated import IsolatedFailure, run_isolated
from tests.world import until


async def test_calls_share_one_child_whose_exceptions_come_back():
    child = await run_isolated(os.getpid)
    assert child != os.getpid()
    with pytest.raises(ValueError, match="invalid literal"):
        await run_isolated(int, "seven")
    assert await run_isolated(os.getpid) == child


async def test_large_values_pass_both_ways():
    assert await run_isolated(bytes.upper, b"a" * 2**23) == b"A" * 2**23


async def test_a_crash_fails_one_call_and_the_next_child_has_no_secrets(monkeypatch):
    with pytest.raises(IsolatedFailure, match="crashes"):
        await run_isolated(os.abort)
    monkeypatch.setenv("SOME_KEY", "swordfish")
    assert await run_isolated(os.getenv, "SOME_KEY") is None


async def test_work_that_hangs_is_ended():
    child = await run_isolated(os.getpid)
    with pytest.raises(IsolatedFailure, match=r"over 0\.05 seconds"):
        await run_isolated(time.sleep, 1_000, seconds=0.05)
    assert not psutil.pid_exists(child)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
async def test_work_that_needs_too_much_memory_is_refused():
    with pytest.raises(IsolatedFailure, match="MiB of memory"):
        await run_isolated(bytearray, isolated.MEMORY_BYTES)


async def test_an_idle_child_is_ended(monkeypatch):
    monkeypatch.setattr(isolated, "IDLE_SECONDS", 0.01)
    child = await run_isolated(os.getpid)
    await until(lambda: not psutil.pid_exists(child))
    assert await run_isolated(os.getpid) != child
