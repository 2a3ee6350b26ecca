"""A real system whose model makes whatever calls a test asks for."""

import asyncio
import inspect
import json
import sys
from pathlib import Path

from infinity_daemon import AgentSystemBuilder, InMemoryConversationStore, InMemoryStateStore, ThreadConfig
from infinity_daemon.mcp.host import McpServer
from infinity_daemon.testing import ScriptedModel, calls, says
from infinity_daemon.tools.permissions import Permissions


def program(name, *quirks, **options):
    flags = ["-S"] if name == "older" else []  # It needs no package, and starts sooner without them.
    script = str(Path(__file__).with_name(f"{name}.py"))
    return McpServer.command("s", [sys.executable, *flags, script, *quirks], **options)


async def until(look):
    async with asyncio.timeout(20):
        while not (found := await seen if inspect.isawaitable(seen := look()) else seen):
            await asyncio.sleep(0.005)
    return found


class Agent:
    def __init__(self, server, allow=("*",)):
        self.server, self._allow, self._wanted, self.config = server, allow, [], None
        self._stores = InMemoryConversationStore(), InMemoryStateStore()
        self.model = ScriptedModel(self._reply, repeat=True)
        self._answered = set()

    async def __aenter__(self):
        await self.resolve("")
        self.system = AgentSystemBuilder.new_local(*self._stores, self.model).thread_config(self).build_local()
        self.system.grace_seconds = 0
        await self.system.__aenter__()
        self.thread = await self.system.launch(id="test")
        return self

    async def __aexit__(self, *_):
        await self.system.__aexit__(None)

    async def restart(self):
        await self.__aexit__()
        await self.server.stop()
        await self.__aenter__()

    async def resolve(self, thread_id):
        if self.config is None or self.server.tools_changed:
            self.server.tools_changed = False
            self.config = ThreadConfig(await self.server.load(), permissions=Permissions(self._allow))
        return self.config

    def _reply(self, request):
        wanted, self._wanted = self._wanted, []
        return wanted or says("noted")

    @property
    def tools(self):
        return {tool.name.partition("__")[2]: tool for tool in self.config.tools}

    async def begin(self, *wanted):
        """Has the model make these calls, each a name and arguments, in one reply."""
        await self.system.settle(0.05)
        self._from, self._count = len(await self.thread.history()), len(wanted)
        self._wanted = [calls(f"{self.server.name}__{name}", **arguments) for name, arguments in wanted]
        await self.thread.send("go")

    async def results(self):
        async def all_in():
            found = [entry.message for entry in (await self.thread.history())[self._from :] if entry.role == "tool"]
            return len(found) == self._count and found

        return await until(all_in)

    async def result(self):
        return (await self.results())[0]

    async def call(self, tool, /, **arguments):
        await self.begin((tool, arguments))
        return await self.result()

    async def heard(self):
        return json.loads((await self.call("heard")).text)

    async def event(self, text):
        async def find():
            return next((e.message for e in await self.thread.history() if e.role == "event" and text in e.text), None)

        return await until(find)

    async def prompts(self):
        return (await self.thread.status()).prompts

    async def prompt(self):
        async def fresh():
            return next((prompt for prompt in await self.prompts() if prompt.id not in self._answered), None)

        return await until(fresh)

    async def answer(self, said):
        """Types that, or picks the choice that starts with it. Returns the prompt."""
        self._answered.add((prompt := await self.prompt()).id)
        if said is not None and prompt.choices:
            said = next(index for index, choice in enumerate(prompt.choices) if choice.startswith(said))
        await self.thread.answer(prompt.id, said)
        return prompt

    async def views(self):
        return dict((await self.system._engine.threads.state("test")).views)
