import asyncio
import json
import os
import signal
import sys
import threading
import time
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from infinity_daemon.core.inputs import CallQuestion, Question, ToolResult, ViewUpdate
from infinity_daemon.errors import BadInput
from infinity_daemon.net.serving import MAX_BODY_BYTES
from infinity_daemon.rap import server_callbacks
from infinity_daemon.rap.protocol import DISCOVERY_PATH, Toolset
from infinity_daemon.rap.server import ToolServer
from infinity_daemon.tools.base import Approval, Tool, ToolContext, ToolError
from infinity_daemon.tools.function import tool


class Runtime:
    """The other end of RAP. `statuses` are its next answers to callbacks; 0 drops the connection."""

    def __init__(self, http, stack):
        self.http, self.stack = http, stack
        self.stored, self.keys, self.statuses = asyncio.Queue(), [], []

    async def take(self, request):
        body = await request.json()
        self.keys.append(request.headers["Idempotency-Key"])
        status = self.statuses.pop(0) if self.statuses else 200
        if status == 0:
            request.transport.abort()
        elif status == 200:
            self.stored.put_nowait(body)
        return web.Response(status=status or 500)

    async def serve(self, *tools, **options):
        self.base = (await self.stack.enter_async_context(ToolServer("test", tools, **options))).url

    async def post(self, path, headers=None, **body):
        async with self.http.post(path if "://" in path else self.base + path, json=body, headers=headers) as response:
            return response.status

    async def call(self, operation, id="c1", thread="t1", headers=None, **arguments):
        address = {"id": id, "group_id": thread, "callback_url": self.callback_url}
        return await self.post("/invoke", headers, operation=operation, arguments=arguments, **address)

    async def next(self):
        return await asyncio.wait_for(self.stored.get(), 20)


@pytest.fixture
async def runtime(aiohttp_server, monkeypatch):
    monkeypatch.setattr(server_callbacks, "FIRST_RETRY_SECONDS", 0.001)
    async with aiohttp.ClientSession() as http, AsyncExitStack() as stack:
        runtime, app = Runtime(http, stack), web.Application()
        app.router.add_post("/callback", runtime.take)
        runtime.callback_url = str((await aiohttp_server(app)).make_url("/callback"))
        yield runtime


@tool(read_only=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
async def count(to: int):
    for number in range(to):
        yield number


class Manual(Tool):
    """Leaves all sending to the test."""

    name, description = "manual", ""

    def __init__(self):
        self.parameters, self.contexts, self.cancelled = {"type": "object"}, asyncio.Queue(), asyncio.Queue()

    async def execute(self, args, id, call_id, context):
        self.contexts.put_nowait(context)

    async def cancel(self, id, context):
        self.cancelled.put_nowait((context.thread_id, id))

    async def answer(self, id, selected, reply_to, context):
        await context.send_result(id, f"{reply_to} {selected}")


@pytest.fixture
async def manual(runtime):
    manual = Manual()
    await runtime.serve(manual, add)
    await runtime.call("manual")
    manual.context = await manual.contexts.get()
    return manual


async def test_discovery_describes_each_tool_and_marks_those_that_need_consent(runtime):
    class Picky(Manual):
        async def approval(self, args):
            return Approval() if args else None

    await runtime.serve(add, tool(name="wipe", destructive=True)(lambda: None), Picky())
    async with runtime.http.get(runtime.base + DISCOVERY_PATH) as response:
        body = await response.json()
    assert Toolset.model_validate(body).endpoint == f"{runtime.base}/invoke"
    assert (body["tools"][0]["description"], body["tools"][0]["inputSchema"]) == ("Add two numbers.", add.parameters)
    marks = [(t["annotations"]["idempotent"], t["annotations"]["destructive"]) for t in body["tools"]]
    assert marks == [(True, False), (False, True), (False, True)]


@pytest.mark.parametrize(("tools", "why"), [([], "at least 1"), ([add, add], "add twice"), ([print], "Put @tool")])
def test_an_invalid_toolset_is_refused_at_once(tools, why):
    with pytest.raises(BadInput, match=why):
        ToolServer("test", tools)


async def test_a_result_comes_back_as_a_callback(runtime):
    await runtime.serve(add)
    assert await runtime.call("add", a=2, b=3) == 200
    assert {"type": "tool_result", "group_id": "t1", "id": "c1", "text": "5"}.items() <= (await runtime.next()).items()


@pytest.mark.parametrize(
    ("outcome", "text"),
    [
        (ToolError("No ink."), "Error: No ink."),
        (KeyError("ink"), "Error: KeyError: 'ink'"),
        (ToolResult(text="No ink.", error=True), "Error: No ink."),
        (ToolResult(text="x" * MAX_BODY_BYTES), "Error: The tool sent more than the 32 MiB that one message may have."),
    ],
)
async def test_a_failure_is_an_error_result(runtime, outcome, text):
    @tool
    def fail():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    await runtime.serve(fail)
    await runtime.call("fail")
    assert (await runtime.next())["text"] == text


async def test_a_request_that_makes_no_sense_gets_400(runtime):
    await runtime.serve(add)
    assert await runtime.call("subtract") == 400
    assert await runtime.call("add", thread="../x") == 400
    for path in ("/invoke", "/answer", "/cancel_tool_call", "/close_thread"):
        for body in (b"{", b"[]", b"{}", b"[" * 100_000):
            async with runtime.http.post(runtime.base + path, data=body) as response:
                assert response.status == 400


async def test_a_web_page_is_not_served(runtime):
    await runtime.serve(add)
    assert await runtime.call("add", headers={"Origin": "null"}, a=1, b=1) == 403


async def test_functions_that_block_hold_up_no_other_call(runtime):
    release = threading.Event()
    await runtime.serve(add, tool(name="block")(lambda: release.wait()))
    for number in range(50):
        await runtime.call("block", id=f"b{number}")
    await runtime.call("add", a=1, b=1)
    assert (await runtime.next())["text"] == "2"
    release.set()


async def test_a_generators_events_arrive_in_order_through_failures_each_with_its_own_key(runtime):
    await runtime.serve(count)
    runtime.statuses = [503, 200, 0, 500, 200]
    await runtime.call("count", to=2)
    assert (await runtime.next())["subscription"]
    events = [await runtime.next() for _ in range(3)]
    assert [(e["tool_call_id"], e["text"], e["associative"], e["final"]) for e in events] == [
        ("c1", "0", True, False),
        ("c1", "1", True, False),
        ("c1", "The subscription has ended.", True, True),
    ]
    assert [runtime.keys.index(key) for key in runtime.keys] == [0, 0, 2, 2, 2, 5, 6]


async def test_events_sent_side_by_side_keep_their_order(runtime, manual):
    runtime.statuses = [500, 500]
    await asyncio.gather(*(manual.context.send_event("c1", str(number)) for number in range(5)))
    assert [(await runtime.next())["text"] for _ in range(5)] == list("01234")


async def test_a_generator_that_fails_ends_its_subscription_with_the_error(runtime):
    await runtime.serve(count)
    await runtime.call("count", to="many")
    await runtime.next()
    event = await runtime.next()
    assert event["final"]
    assert event["text"].startswith("Error: Invalid arguments. to:")


async def test_a_refused_callback_is_not_repeated_and_a_call_that_is_gone_is_cancelled(runtime, manual):
    runtime.statuses = [400, 404]
    for text in ("refused", "gone", "never sent"):
        await manual.context.send_event("c1", text)
    assert await manual.cancelled.get() == ("t1", "c1")
    assert len(runtime.keys) == 2


@pytest.mark.parametrize("path", ["/cancel_tool_call", "/close_thread"])
async def test_cancelling_ends_that_work_and_no_other(runtime, path):
    ended = asyncio.Queue()

    @tool
    async def watch(context: ToolContext):
        try:
            yield "watching"
            await asyncio.Event().wait()
        finally:
            ended.put_nowait(context.thread_id)

    await runtime.serve(watch, add)
    for thread in ("t1", "t2"):
        await runtime.call("watch", thread=thread)
        await runtime.next(), await runtime.next()
    assert await runtime.post(path, thread_id="t2", tool_call_id="c1") == 200
    assert await ended.get() == "t2"
    await runtime.call("add", id="c2", a=1, b=1)
    assert (await runtime.next())["text"] == "2"
    assert ended.empty()


async def test_a_call_that_is_handed_over_twice_runs_once(runtime, manual):
    await runtime.call("manual")
    await runtime.call("add", id="c2", a=1, b=1)
    await runtime.next()
    assert manual.contexts.empty()


async def test_a_choice_is_answered_once(runtime, manual):
    question = Question(kind="choice", text="Where?", choices=("test", "live"), reply_to="note")
    await manual.context.send(CallQuestion(call="c1", question=question))
    asked = await runtime.next()
    assert (asked["type"], asked["prompt"], asked["choices"]) == ("user_choice", "Where?", ["test", "live"])
    assert [await runtime.post(asked["response_url"], id="c1", selected=n) for n in (2, 1, 0)] == [400, 200, 200]
    assert (await runtime.next())["text"] == "note 1"


async def test_sign_in_links_views_and_timed_results_become_callbacks(runtime, manual):
    await manual.context.send_result("c1", "later", at=time.time() + 0.5)
    question = Question(kind="oauth", text="Sign in", url="http://127.0.0.1/in")
    await manual.context.send(CallQuestion(call="c1", question=question))
    assert (await runtime.next())["auth_url"] == question.url
    assert (await runtime.next())["text"] == "later"
    await manual.context.send(ViewUpdate(view_type="progress", content={"done": None}))
    view = {"type": "view_update", "group_id": "t1", "view_type": "progress", "content": {"done": None}}
    assert await runtime.next() == view


async def test_a_server_that_stops_cancels_its_calls_and_says_so(runtime, manual):
    await runtime.stack.aclose()
    assert await manual.cancelled.get() == ("t1", "c1")
    assert "outcome is unknown" in (await runtime.next())["text"]


PROGRAM = """
import os, time
from infinity_daemon.rap.server import serve_tools
from infinity_daemon.tools.function import tool

secret = tool(name="secret")(lambda: os.environ.get("RAP_SECRET", "gone"))
serve_tools("test", [secret, tool(name="block")(lambda: time.sleep(1000))])
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_program_prints_its_port_guards_its_secret_and_exits_cleanly(runtime, number):
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PROGRAM, env=os.environ | {"RAP_SECRET": "dummy"}, **pipes
    )
    try:
        runtime.base = f"http://127.0.0.1:{json.loads(await process.stdout.readline())['port']}"
        for headers in ({}, {"Authorization": "Bearer dümmy"}):
            assert await runtime.call("secret", headers=headers) == 401
            assert await runtime.post(DISCOVERY_PATH, headers) == 401
        await runtime.call("block", id="c0", headers={"Authorization": "Bearer dummy"})
        await runtime.call("secret", headers={"Authorization": "Bearer dummy"})
        assert (await runtime.next())["text"] == "gone"
    finally:
        process.send_signal(number)
    assert (await process.communicate(), process.returncode) == ((b"", b""), 0)
