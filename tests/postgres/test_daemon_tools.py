"""Callbacks reach any daemon, servers given by URL serve all, and a session with servers of its own stays put."""

import hmac
import re
import socket
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from infinity_daemon import ToolServer, tool
from infinity_daemon.daemon.config import trust
from tests.mcp.older_site import Site
from tests.model_server import Call
from tests.postgres.cluster import sql
from tests.world import Session, tool_server, until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def callbacks(port, public_port=None):
    return f"[callbacks]\nport = {port}\n" + (f'public_url = "http://127.0.0.1:{public_port}"' if public_port else "")


async def post(url, to=None, **options):
    """`to` is the daemon that a load balancer picks."""
    url = URL(url).with_port(to.daemon.callbacks.port) if to else url
    async with aiohttp.ClientSession() as http, http.post(url, **options) as response:
        return response.status


@pytest.fixture
async def server(aiohttp_server):
    """A RAP server that keeps its calls, and leaves the answers to the test."""

    async def toolset(request):
        tools = [{"name": "build", "description": "Builds.", "inputSchema": {"type": "object"}}]
        return web.json_response({"name": "ci", "endpoint": f"{request.url.origin()}/invoke", "tools": tools})

    async def invoke(request):
        calls.append(await request.json())
        return web.Response()

    app, calls = web.Application(), []
    app.add_routes([web.get("/.well-known/rap-toolset", toolset), web.post("/invoke", invoke)])
    url = str((await aiohttp_server(app)).make_url(""))
    return SimpleNamespace(entry={"type": "toolset_server", "server_url": url}, calls=calls)


@pytest.mark.parametrize("is_public", [False, True])
async def test_any_node_takes_a_callback_even_while_the_caller_is_down(front, back, model, server, is_public):
    public = free_port()
    front.configure(callbacks(public))
    back.configure(callbacks(free_port(), is_public and public))
    back.use(server.entry)
    await back.start()
    model.queue(Call("build"))
    session = await front.session("go")
    (call,) = await until(lambda: server.calls)
    assert URL(call["callback_url"]).port == (public if is_public else back.daemon.callbacks.port)
    await until(lambda: not back.daemon.system.running_threads)
    await back.stop()

    result = {"type": "tool_result", "group_id": call["group_id"], "id": call["id"], "text": "built"}
    assert await post(call["callback_url"] + "0", front, json=result) == 403
    assert [await post(call["callback_url"], front, json=result) for _ in range(2)] == [200, 200]
    await back.start()
    await session.becomes("idle")
    assert await session.texts("tool") == ["built"]
    assert len(server.calls) == 1


async def test_any_node_takes_a_signed_webhook_and_a_delivery_counts_once(front, back, model):
    front.configure(callbacks(public := free_port()))
    back.configure(callbacks(free_port(), public), bundled=True)
    await front.start()
    model.queue(Call("create_webhook", signed=True), "listening")
    await (session := await back.session("listen")).says("listening")
    url, secret = re.findall(r"is (\S+)", (await session.history())[2]["display"][0]["content"])

    def deliver(to=None, key=secret):
        signature = f"sha256={hmac.digest(key.encode(), b'it broke', 'sha256').hex()}"
        return post(url, to, data=b"it broke", headers={"X-Hub-Signature-256": signature, "X-GitHub-Delivery": "1"})

    assert [await deliver(key="wrong"), await deliver(), await deliver(back), await deliver()] == [403, 202, 202, 202]
    await model.sees("it broke")
    assert len((await session.becomes("waiting"))["threads"]) == 2
    await back.ok("POST", f"/sessions/{session.id}/stop")
    assert await deliver() == 410


async def test_rap_and_mcp_servers_given_by_url_serve_each_worker_in_turn(front, back, model):
    @tool(read_only=True)
    async def echo(text: str) -> str:
        """Say it back."""
        return text

    async with AsyncExitStack() as exits:
        await (site := Site()).start()
        exits.push_async_callback(site.stop)
        rap = await exits.enter_async_context(ToolServer("kit", [echo]))
        mcp = {"type": "http_mcp_server", "name": "s", "url": f"{site.origin}/mcp"}
        for world in (front, back):
            world.use({"type": "toolset_server", "server_url": rap.url}, mcp)
        session = await front.session()
        for number in (1, 2):
            async with back.worker(number):
                model.queue(Call("echo", text=f"rap {number}"), Call("s__say", text=f"mcp {number}"))
                await session.ask("go")
    results = await session.texts("tool")
    assert results[:3] == ["rap 1", "mcp 1", "rap 2"]
    assert results[3].startswith("mcp 2\n\n[s was restarted or reconnected")  # Each worker has its own HTTP session.
    assert not await session.warnings()


async def test_a_worker_in_the_daemons_home_shares_its_port_and_runs_its_sessions(back, model):
    session = await back.session()
    async with back.worker() as worker:
        assert (worker.callbacks.port, worker.health.warnings()) == (back.daemon.callbacks.port, [])
        await back.stop()
        await (await worker.system.thread(session.id)).ask("hello")
    await back.start()
    assert await session.texts("assistant") == ["ok"]


def with_a_command_server(world):
    world.use(tool_server("own_tool"))
    return "own_tool"


def with_a_projects_server(world):
    world.use(tool_server("projects_tool"), project=True)
    trust.grant(world.paths, trust.review(str(world.project)))
    return "projects_tool"


@pytest.mark.parametrize("equip", [with_a_command_server, with_a_projects_server])
async def test_a_session_with_servers_of_its_own_waits_for_its_daemon_and_says_so(home, back, model, equip):
    mark = equip(owner := home("owner"))
    await back.start()
    session, node = Session(back, (await owner.session()).id), owner.daemon.system.node
    await owner.stop()
    await session.say("hello")
    await (await back.session()).ask("a later one")
    assert len(model.requests) == 1
    assert node in (await session.info())["error"]

    await owner.start()
    assert (await session.becomes("idle"))["error"] is None
    assert mark in f"{model.requests[1].tools} {model.requests[1].system}"


async def test_children_stay_with_their_sessions_daemon(home, back, model):
    mark = with_a_command_server(owner := home("owner", slots=1))
    await back.start()
    model.queue([Call("spawn_thread", instructions="help")] * 4)
    await (await owner.session()).ask("go")
    assert len(model.requests) > 5
    assert all(mark in request.tools for request in model.requests)


@pytest.mark.parametrize("equip", [with_a_command_server, with_a_projects_server])
async def test_a_message_pins_a_session_that_has_come_to_have_servers_of_its_own(home, back, model, equip):
    owner = home("owner", slots=0)  # It runs no round, so only the message can show it the change.
    session = await owner.session()
    await back.start()
    await session.ask("one")
    equip(owner)
    await session.say("two")
    assert owner.daemon.system.node in (await session.info())["error"]
    assert len(model.requests) == 1


async def test_a_new_server_pins_all_sessions_of_a_folder_without_a_message(front, url, monkeypatch):
    monkeypatch.setattr("infinity_daemon.postgres.folders.FOLLOW_SECONDS", 0.05)
    await front.session()
    await front.session()
    with_a_command_server(front)
    node = front.daemon.system.node
    await until(lambda: sql(url, "select machine from threads") == [node, node])


async def test_servers_that_an_editor_gives_pin_their_session_and_outlast_a_restart(home, back):
    owner = home("owner")
    session = await owner.session()
    await owner.ok("PUT", f"/sessions/{session.id}/servers", {"tool_sets": [tool_server("own")]})
    await owner.stop()
    await back.start()
    await Session(back, session.id).say("hello")
    await owner.start()
    await session.becomes("idle")
    assert "own" in owner.model.requests[0].tools


async def test_a_session_that_needs_a_daemon_without_slots_is_refused_or_says_so(front, back, model):
    with_a_command_server(front)
    await back.start()
    await front.start()
    status, answer = await front.request("POST", "/sessions", {"cwd": str(front.project)})
    if status == 201:
        await (session := Session(front, answer["id"])).say("hello")
        answer = await session.info()
    assert "slots" in str(answer["error"]) + str(answer.get("warnings"))


async def test_always_is_stored_on_the_node_that_has_the_folder_whichever_is_told(front, back, model):
    for world in (front, back):
        world.configure(bundled=True)
    await front.start()
    model.queue([Call("run_command", command=f"touch {name}") for name in "ab"], "made")
    session = await back.session("go")
    first, _ = (await session.becomes("needs_input"))["prompts"]
    await front.ok("POST", f"/prompts/{first['id']}", {"selected": 2})
    await session.says("made")
    assert sorted(path.name for path in back.project.iterdir()) == ["a", "b"]
    assert ["touch *" in (world.home / "config.toml").read_text() for world in (front, back)] == [False, True]
