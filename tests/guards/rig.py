"""A daemon in a process of its own with little memory, and a tool server that leaves every answer to the test."""

import asyncio
import base64
import io
import json
import os
import resource
import sys
from contextlib import AsyncExitStack, suppress

import aiohttp
from aiohttp import web
from PIL import Image

from tests.forked import ForkedDaemon
from tests.model_server import KEY, Call
from tests.world import World, until

MIB = 2**20
MEMORY_CAP = 1024 * MIB


class CappedWorld(World):
    """Only Linux enforces the cap. The umask is 0, so that a private file is private by the daemon's own doing."""

    async def start(self):
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home.parent), "INFINITY_HOME": str(self.home)}
        self.env["TEST_MODEL_KEY"] = KEY
        self._exits, self.stderr = AsyncExitStack(), self.home.parent / "stderr"
        self.daemon = ForkedDaemon(self.env, "/", output=self.stderr, umask=0)
        self._exits.push_async_callback(self.daemon.wait)
        self._exits.callback(self.daemon.kill)
        if sys.platform == "linux":
            resource.prlimit(self.daemon.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        http = aiohttp.ClientSession("http://localhost", connector=aiohttp.UnixConnector(self.paths.socket, limit=0))
        self.http = await self._exits.enter_async_context(http)
        await until(self._is_up)

    async def _is_up(self):
        assert self.daemon.returncode is None, self.stderr.read_text()
        with suppress(aiohttp.ClientError):
            return await self.ok("GET", "/health")


def definition(name, **more):
    return {"name": name, "description": name, "inputSchema": {"type": "object"}, **more}


class Stub:
    """A RAP server that takes every call and answers none."""

    async def __aenter__(self):
        self.tools = [definition("work"), definition("wipe", annotations={"destructive": True})]
        self.calls, self.http = asyncio.Queue(), aiohttp.ClientSession()
        app = web.Application()
        app.add_routes([web.get("/.well-known/rap-toolset", self._describe), web.post("/invoke", self._take)])
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.entry = {"type": "toolset_server", "server_url": self.url}
        return self

    async def __aexit__(self, *_):
        await self.http.close()
        await self._runner.cleanup()

    async def _describe(self, request):
        return web.json_response({"name": "stub", "endpoint": f"{self.url}/invoke", "tools": self.tools})

    async def _take(self, request):
        self.calls.put_nowait(OpenCall(self.http, await request.json()))
        return web.Response()

    async def called_by(self, world):
        """A new session, and the call that it now waits for."""
        world.model.queue(Call("work"))
        session = await world.session("go")
        return session, await asyncio.wait_for(self.calls.get(), 30)


class OpenCall:
    def __init__(self, http, invocation):
        self.http, self.invocation = http, invocation
        self.id, self.url = invocation["id"], invocation["callback_url"]
        self.token = self.url.rpartition("/")[2]

    def body(self, kind, /, **fields):
        ids = {"group_id": self.invocation["group_id"], "id": self.id, "tool_call_id": self.id}
        return json.dumps({"type": kind, **ids, **fields}).encode()

    async def post(self, body, url=None, **headers):
        async with self.http.post(url or self.url, data=body, headers=headers) as response:
            return response.status

    async def send(self, kind, /, **fields):
        return await self.post(self.body(kind, **fields))


def png(width, height):
    """A black image, as the socket API takes it."""
    Image.new("1", (width, height)).save(data := io.BytesIO(), "PNG")
    return {"media_type": "image/png", "data": base64.b64encode(data.getvalue()).decode()}
