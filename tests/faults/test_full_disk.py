"""The real daemon on a small file system that really fills, in a mount namespace of its own."""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.daemon.test_tool_servers import call_back, received
from tests.faults.process import ProcessWorld
from tests.model_server import Call, ModelServer, Stall
from tests.world import tool_server, until

BLOCK, BLOCKS, FILES = 4096, 1024, 200
LONG = "x" * 2 * BLOCK  # A short line might fit in the last block of its log.
MOUNT = f'mount -t tmpfs -o size={BLOCK * BLOCKS},nr_inodes={FILES} tmpfs "$0" && exec "$@"'


def fill(home):
    assert os.path.ismount(home)
    (filler := home / "filler").mkdir(exist_ok=True)
    with suppress(OSError), open(filler / "bytes", "ab", buffering=0) as file:
        for _ in range(BLOCKS):
            file.write(bytes(BLOCK))
    with suppress(OSError):
        for number in range(FILES):
            (filler / str(number)).touch()
    assert os.statvfs(home).f_bavail == os.statvfs(home).f_favail == 0


async def refused(world, path, body):
    status, answer = await world.request("POST", path, body)
    assert (status, answer["error"]["code"]) == (503, "unavailable"), answer
    assert "No space left" in answer["error"]["message"]
    assert "Make room" in answer["error"]["message"]


async def work_under_way(world, model):
    world.use(tool_server())
    model.queue(Call("hang"))
    calling = await world.session("call")
    (call,) = await until(lambda: received(world, "hang"))
    await calling.becomes("waiting")
    model.queue(reply := Stall(LONG))
    replying = await world.session("reply")
    await model.sees("reply")

    fill(world.home)
    reply.go.set()
    assert await call_back(call, text=f"result {LONG}") == 503  # And this server never tries again.
    await refused(world, f"/threads/{calling.id}/messages", {"text": LONG, "id": "m"})
    await refused(world, "/sessions", {"cwd": str(world.project)})
    assert len((await world.ok("GET", "/sessions"))["sessions"]) == 2
    assert await replying.texts("user") == ["reply"]
    assert await replying.texts("assistant") == []
    async with replying.events() as next_event:
        assert (await next_event())[2]["text"] == "reply"

    shutil.rmtree(world.home / "filler")
    await replying.says(LONG)
    assert sum("reply" in request.text for request in model.requests) == 1
    assert (await model.sees("result", seconds=10)).last == f"result {LONG}"
    await calling.say(LONG, id="m")
    await calling.becomes("idle")
    assert await calling.texts("user") == ["call", LONG]
    assert (await world.ok("GET", "/stores"))["faults"] == []


async def start_up(world, model):
    spare = await world.session(LONG * 8)
    await spare.becomes("idle")
    model.default = lambda request: Stall() if len(model.requests) == 2 else LONG
    session = await world.session("cut off")
    await model.sees("cut off")
    await world.stop()

    fill(world.home)
    await world.start()
    assert await spare.texts("assistant") == ["ok"]
    await refused(world, f"/threads/{spare.id}/messages", {"text": LONG})
    await world.ok("DELETE", f"/sessions/{spare.id}")
    await session.says(LONG)
    shutil.rmtree(world.home / "filler")
    await (await world.session()).ask("There is room again.")
    assert (await world.ok("GET", "/stores"))["faults"] == []
    assert "Traceback" not in Path(world.paths.log).read_text()


@pytest.mark.parametrize("story", [work_under_way, start_up])
def test_a_full_disk_refuses_input_serves_reads_loses_nothing_and_recovers(tmp_path, story):
    (tmp_path / "home").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, tmp_path / "home"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("a file system cannot be mounted in a private namespace here")
    command = [*private, sys.executable, "-m", "tests.faults.test_full_disk", story.__name__, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


async def main(story, root):
    async with asyncio.timeout(100), ModelServer() as model, ProcessWorld(Path(root), model) as world:
        await globals()[story](world, model)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
