"""The large limits of docs/limits.md, against a daemon that has 1 GiB. Its sessions must stay usable."""

import asyncio
import gzip
import io
import json
import resource
import sys
from contextlib import contextmanager

import psutil
import pytest
from yarl import URL

from tests.guards.rig import MIB, definition, png
from tests.model_server import Call, Stall
from tests.workspace.test_commands import working_in
from tests.world import until


@pytest.fixture(autouse=True)
def many_sockets():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4_096), hard))


@contextmanager
def quickly(world):
    """By the daemon's CPU time, which a busy machine does not stretch much."""
    daemon = psutil.Process(world.daemon.pid)
    before = sum(daemon.cpu_times()[:2])
    yield
    assert sum(daemon.cpu_times()[:2]) - before < 2


async def still_works(session):
    await session.say(text := f"Is {session.id} still there?", interrupt=True)
    await session.world.model.sees(text)


async def test_bodies_have_32_mebibytes_however_they_are_sent(capped, stub, model):
    capped.configure(bundled=True)
    model.queue(Call("create_webhook"))
    session, call = await stub.called_by(capped)
    webhook, event = (await session.texts("tool"))[0].split()[-1], call.body("subscription_event", text="news")

    async def to_api(body):
        async with capped.http.post(f"/v1/threads/{session.id}/messages", data=body) as response:
            return response.status

    async def chunks():
        yield event.ljust(32 * MIB + 1)

    for post, body in ((to_api, b'{"text": "hi"}'), (call.post, event), (lambda b: call.post(b, webhook), b"news")):
        assert await post(io.BytesIO(body.ljust(32 * MIB))) < 300
        with quickly(capped):
            assert await post(io.BytesIO(body.ljust(32 * MIB + 1))) == 413
    with quickly(capped):
        assert await call.post(chunks()) == 413
        assert await call.post(gzip.compress(event.ljust(64 * MIB), 1), **{"Content-Encoding": "gzip"}) == 413
    await still_works(session)


async def test_json_that_would_swell_in_memory_is_refused_quickly(capped, stub):
    session, call = await stub.called_by(capped)
    assert await call.send("view_update", view_type="v", content=[0] * 199_990) == 200
    assert await call.send("view_update", view_type="v", content=[0] * 200_001) == 400
    for body in (b"[" * 32 * MIB, b"[%s]" % b",".join([b"[" * 60 + b"]" * 60] * 199_000), b"1" * 32 * MIB):
        with quickly(capped):
            assert await call.post(io.BytesIO(body)) == 400
    await still_works(session)


async def test_many_large_bodies_at_once_all_get_through_and_none_stays_in_memory(capped, stub):
    session, call = await stub.called_by(capped)
    body = call.body("tool_result", text="a" * 30_000_000)
    before = (daemon := psutil.Process(capped.daemon.pid)).memory_info().rss
    assert await asyncio.gather(*(call.post(io.BytesIO(body)) for _ in range(8))) == [200] * 8
    assert sys.platform != "linux" or daemon.memory_info().rss - before < 200 * MIB
    await still_works(session)


async def test_a_server_cannot_fill_memory_or_the_disk_with_what_no_model_reads(capped, stub):
    session, call = await stub.called_by(capped)
    for size, status in ((MIB - 1_000, 200), (MIB + 1, 413)):
        assert await call.send("view_update", view_type="v", content="a" * size) == status
        assert await call.send("user_choice", prompt="a" * size, choices=["a"], response_url=stub.url) == status
    display = [{"type": "text", "content": "a" * 30_000_000}]
    assert await call.post(io.BytesIO(call.body("tool_result", text="done", display_as=display))) == 200
    await session.becomes("idle")
    assert await call.post(io.BytesIO(call.body("tool_result", text="late" * 5_000_000))) == 200
    assert sum(path.stat().st_size for path in capped.home.rglob("*")) < 10 * MIB
    assert await session.texts("tool") == ["done"]


async def test_a_queue_of_large_messages_is_full_before_memory_is(capped, model):
    model.queue(Stall())
    session = await capped.session("hold")
    await model.sees("hold")
    body = json.dumps({"text": "a" * 30_000_000}).encode()
    posts = [await capped.http.post(f"/v1/threads/{session.id}/messages", data=io.BytesIO(body)) for _ in range(4)]
    assert posts[0].status == 202
    assert posts[-1].status == 429
    await still_works(await capped.session())


async def test_an_image_has_80_million_pixels(capped):
    session = await capped.session()
    await session.say("look", images=[png(10_000, 8_000)])
    body = {"text": "look", "images": [png(10_000, 8_001)]}
    with quickly(capped):
        status, answer = await capped.request("POST", f"/threads/{session.id}/messages", body)
    assert status == 400
    assert "80,000,000 pixels" in answer["error"]["message"]
    await still_works(session)


async def test_a_toolset_that_would_swamp_the_daemon_or_the_model_is_left_out(capped, stub, model):
    doubling = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(30)} | {"d30": False}
    for tools in (
        [definition("work", inputSchema={"$ref": "#/$defs/d0", "$defs": doubling})],
        [definition("work", description="a" * 2 * MIB)],
        [definition(f"tool_{n}") for n in range(1_001)],
    ):
        stub.tools = tools
        session = await capped.session()
        assert tools[0]["name"] not in (await session.ask("hello")).tools
        assert stub.url in await session.warnings()


async def test_a_thousand_streams_are_served_and_a_closed_one_makes_room(capped):
    session = await capped.session()

    async def listen():
        return await capped.http.get(f"/v1/threads/{session.id}/events")

    streams = [await listen() for _ in range(1_001)]
    assert [stream.status for stream in streams] == [200] * 1_000 + [429]
    await still_works(session)
    streams[0].close()
    while (stream := await listen()).status != 200:
        stream.close()


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_idle_connections_to_the_callback_port_cannot_use_up_the_daemons_files(capped, stub):
    session, call = await stub.called_by(capped)
    resource.prlimit(capped.daemon.pid, resource.RLIMIT_NOFILE, (1_500, 1_500))
    idle = [await asyncio.open_connection("127.0.0.1", URL(call.url).port) for _ in range(2_000)]
    assert await call.send("tool_result", text="done") == 200
    await still_works(session)
    for _, writer in idle:
        writer.close()


async def test_a_command_that_floods_holds_up_nobody_and_dies_with_a_killed_daemon(capped, model):
    capped.configure('[permissions]\nallow = ["run_command"]', bundled=True)
    model.queue(Call("run_command", command="trap '' TERM; touch up; yes"))
    await capped.session("flood")
    await until((capped.project / "up").exists)
    await still_works(await capped.session())
    capped.daemon.kill()
    await until(lambda: not working_in(capped.project))
