"""The real daemon in the test's own event loop, in a scratch home, driven over its socket."""

import asyncio
import json
import shlex
import sys
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from pathlib import Path

import aiohttp

from infinity_daemon.daemon.main import Daemon
from infinity_daemon.daemon.process import take_home
from infinity_daemon.paths import Paths
from infinity_daemon.stores.files.disk import Disk

SETTINGS = """
default_model = "test/one"
{top}
[providers.test]
api = "openai"
base_url = "{url}"
api_key_env = "TEST_MODEL_KEY"
models.one = {{ context_window = 100000, images = true }}
models.two = {{ context_window = 100000, images = false }}

[tools]
bundled = {bundled}
{more}
{store}
"""


async def until(probe, seconds=30):
    """Poll a plain or async function until it gives something true."""
    async with asyncio.timeout(seconds):
        while not (found := await result if asyncio.iscoroutine(result := probe()) else result):
            await asyncio.sleep(0.01)
    return found


def tool_server(*arguments, **more):
    """A rap.json entry that boots tests/tool_server.py."""
    command = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("tool_server.py")), *arguments])
    return {"type": "toolset_command", "command": command, **more}


class World:
    def __init__(self, root, model, clock=None, store=""):
        self.model, self.clock, self.store, self.daemon = model, clock, store, None
        self.home, self.project = root / "home", root / "project"
        self.home.mkdir(exist_ok=True)
        self.project.mkdir(exist_ok=True)
        self.paths = Paths.under(self.home)
        self.configure()

    def configure(self, more="", *, top="", bundled=False):
        """`more` follows `[tools]`, and `top` comes before any table."""
        url = self.model.base_url("openai")
        text = SETTINGS.format(url=url, more=more, top=top, bundled=json.dumps(bundled), store=self.store)
        (self.home / "config.toml").write_text(text)

    def use(self, *entries, project=False):
        folder = self.project / ".infinity" if project else self.home
        folder.mkdir(exist_ok=True)
        (folder / "rap.json").write_text(json.dumps({"tool_sets": entries}))

    async def start(self):
        self._exits = AsyncExitStack()
        self._exits.callback(Disk().close, take_home(self.paths))
        self.daemon = Daemon(self.paths, self.clock)
        self.daemon.system.grace_seconds = 0
        await self._exits.enter_async_context(self.daemon.running())
        http = aiohttp.ClientSession("http://localhost", connector=aiohttp.UnixConnector(self.paths.socket, limit=0))
        self.http = await self._exits.enter_async_context(http)

    @asynccontextmanager
    async def worker(self, number=1):
        """Another node in this home."""
        with ExitStack() as exits:
            exits.callback(Disk().close, take_home(self.paths, number))
            daemon = Daemon(self.paths, self.clock, worker=number)
            daemon.system.grace_seconds = 0
            async with daemon.running():
                yield daemon

    async def stop(self):
        """With no grace, so that all that is under way is cut off."""
        if self.daemon:
            await self._exits.aclose()
            self.daemon = None

    async def restart(self):
        await self.stop()
        await self.start()

    @property
    def processes(self):
        return [child.pid for child in self.daemon.services.supervisor.children]

    async def request(self, method, path, body=None):
        options = {"data": body} if isinstance(body, bytes) else {"json": body}
        async with self.http.request(method, f"/v1{path}", **options) as response:
            return response.status, await response.json()

    async def ok(self, method, path, body=None):
        status, answer = await self.request(method, path, body)
        assert status < 300, answer
        return answer

    async def session(self, text=None, **fields):
        if not self.daemon:
            await self.start()
        session = Session(self, (await self.ok("POST", "/sessions", {"cwd": str(self.project), **fields}))["id"])
        if text:
            await session.say(text)
        return session


class Session:
    def __init__(self, world, id):
        self.world, self.id = world, id

    async def say(self, text, **fields):
        await self.world.ok("POST", f"/threads/{self.id}/messages", {"text": text, **fields})

    async def ask(self, text):
        """Returns the model's last request, once the session is idle."""
        await self.say(text)
        await self.becomes("idle")
        return self.world.model.requests[-1]

    async def info(self):
        return await self.world.ok("GET", f"/sessions/{self.id}")

    async def warnings(self):
        return "\n".join((await self.info())["warnings"])

    async def becomes(self, status):
        seen = {}

        async def probe():
            seen.update(await self.info())
            return seen["status"] == status

        try:
            await until(probe)
        except TimeoutError:
            raise AssertionError(f"not {status}: {seen}") from None
        return seen

    async def history(self):
        return (await self.world.ok("GET", f"/threads/{self.id}/history"))["messages"]

    async def texts(self, role):
        return [message["text"] for message in await self.history() if message["role"] == role]

    async def says(self, text):
        async def said():
            return text in await self.texts("assistant")

        await until(said)

    async def answer(self, selected):
        (prompt,) = (await self.becomes("needs_input"))["prompts"]
        await self.world.ok("POST", f"/prompts/{prompt['id']}", {"selected": selected})
        return prompt

    @asynccontextmanager
    async def events(self, after=None):
        """Gives a function that returns the next (name, id, data)."""
        headers = {"Last-Event-ID": str(after)} if after else {}
        async with self.world.http.get(f"/v1/threads/{self.id}/events", headers=headers) as response:

            async def next_event():
                block = (await response.content.readuntil(b"\n\n")).decode().strip()
                fields = dict(line.split(": ", 1) for line in block.split("\n"))
                return fields["event"], fields.get("id"), json.loads(fields["data"])

            yield next_event
