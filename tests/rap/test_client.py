"""The runtime's side of RAP, as a library user puts it together, against a server that the test plays."""

import asyncio
import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from infinity_daemon import AgentSystemBuilder, CallbackServer, InfinityError, JsonStores, ToolsetLoader
from infinity_daemon.testing import FakeClock, ScriptedModel, calls, says
from tests.world import until

SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}}}


class Server:
    def __init__(self):
        self.tools = [{"name": "ship.it", "description": "Ships.", "inputSchema": SCHEMA}]
        self.statuses, self.posts = [], asyncio.Queue()

    async def handle(self, request):
        if request.method == "GET":
            return web.json_response({"name": "s", "endpoint": f"{self.url}/invoke", "tools": self.tools})
        self.posts.put_nowait((request.path, await request.json()))
        if (status := self.statuses.pop(0) if self.statuses else 200) is None:
            request.transport.close()
        return web.Response(status=status or 200, text="plain text")


@pytest.fixture
async def server(aiohttp_server):
    server, app = Server(), web.Application()
    app.router.add_route("*", "/{path:.*}", server.handle)
    server.url = str((await aiohttp_server(app)).make_url("")).rstrip("/")
    return server


@pytest.fixture
def run(server, tmp_path):
    model = ScriptedModel(lambda request: calls(request.tools[-1].name, to="prod"), says("done"), says("again"))

    @asynccontextmanager
    async def run():
        stores = JsonStores(tmp_path)
        async with ToolsetLoader(run.clock) as loader:
            builder = AgentSystemBuilder.new_local(stores.conversations, stores.state, model)
            system = builder.tools(await loader.load(server.url)).rap_notifier(loader.notifier).build_local()
            async with CallbackServer(system) as run.callbacks, system:
                yield await system.launch(id="main")

    run.clock = FakeClock()
    return run


async def post(call, url=None, headers=None, **fields):
    body = {"type": "tool_result", "group_id": call["group_id"], "id": call["id"], "tool_call_id": call["id"], **fields}
    async with aiohttp.ClientSession() as http, http.post(url or call["callback_url"], json=body, headers=headers) as r:
        return r.status


async def texts(thread, role, count=1):
    async def probe():
        found = [entry.text for entry in await thread.history() if entry.role == role]
        return found if len(found) >= count else None

    return await until(probe)


async def test_a_result_reaches_its_old_url_after_a_restart_and_only_once(run, server):
    async with run() as thread:
        await thread.send("go")
        _, call = await server.posts.get()
    assert (call["operation"], call["arguments"], call["group_id"]) == ("ship.it", {"to": "prod"}, "main")
    async with run() as thread:
        assert await post(call, call["callback_url"][:-4] + "0000", text="forged") == 403
        assert await post(call, id="call_other", text="misdirected") == 403
        assert await post(call, type="nonsense") == await post(call) == 400
        assert await post(call, text="shipped") == await post(call, text="repeated") == 200
        await texts(thread, "assistant", 2)
        assert await texts(thread, "tool") == ["shipped"]
    assert server.posts.empty()


@pytest.mark.parametrize(("status", "words"), [(400, "status 400"), (None, "Outcome unknown")])
async def test_a_refusal_or_a_reset_is_never_retried(run, server, status, words):
    server.statuses = [status]
    async with run() as thread:
        await thread.ask("go")
        assert words in (await texts(thread, "tool"))[0]
    assert server.posts.qsize() == 1


async def test_a_busy_server_is_tried_again_with_backoff(run, server):
    server.statuses = [503, 500]
    async with run() as thread:
        await thread.send("go")

        async def third_try():
            await run.clock.advance(0.1)
            return server.posts.qsize() == 3

        await until(third_try)
        await post((await server.posts.get())[1], text="shipped")
        assert await texts(thread, "tool") == ["shipped"]


async def test_events_are_told_apart_by_their_key_alone_and_a_stop_reaches_the_server(run, server):
    async with run() as thread:
        await thread.send("go")
        _, call = await server.posts.get()
        for key in ("a", "a", "b", None, None):
            await post(
                call, headers=key and {"Idempotency-Key": key}, type="subscription_event", text="same", associative=True
            )
        await post(call, text="subscribed", subscription=True)
        assert await texts(thread, "event") == ["same"] * 4
        await thread.stop()
        assert await server.posts.get() == ("/cancel_tool_call", {"thread_id": "main", "tool_call_id": call["id"]})
        assert await post(call, type="subscription_event", text="too late") == 200


async def test_a_choice_survives_a_restart_and_a_dismissal_sends_its_default(run, server):
    async with run() as thread:
        await thread.send("go")
        _, call = await server.posts.get()
        choice = {"prompt": "Where?", "choices": ["a", "b"], "default": 1, "response_url": f"{server.url}/chosen"}
        assert await post(call, type="user_choice", **choice) == 200
    async with run() as thread:
        (prompt,) = (await thread.status()).prompts
        await thread.answer(prompt.id, None)
        assert await server.posts.get() == ("/chosen", {"id": call["id"], "selected": 1})


async def test_a_taken_port_is_kept_and_tried_again_and_no_call_is_made_meanwhile(run, server):
    async with run():
        port = run.callbacks.port
    stranger = socket.create_server(("127.0.0.1", port))
    async with run() as thread:
        assert str(port) in run.callbacks.error
        await thread.ask("go")
        assert server.posts.empty()
        stranger.close()
        await until(lambda: run.callbacks.error is None)
        assert run.callbacks.port == port


@pytest.mark.parametrize(
    "bad", [{"name": ""}, {"inputSchema": {"type": "wrong"}}, {"inputSchema": {"$ref": "file:///dev/null"}}]
)
async def test_one_invalid_tool_rejects_its_toolset(server, bad):
    server.tools.append({"name": "other", "description": "", "inputSchema": SCHEMA, **bad})
    async with ToolsetLoader() as loader:
        with pytest.raises(InfinityError, match="is invalid"):
            await loader.load(server.url)


async def test_content_of_an_unknown_type_does_not_cost_the_result(run, server):
    async with run() as thread:
        await thread.send("go")
        content = [{"type": "text", "text": "shipped"}, {"type": "audio", "data": "AAAA"}]
        assert await post((await server.posts.get())[1], content=content) == 200
        assert await texts(thread, "tool") == ["shipped\n[Content of the type audio is left out.]"]
