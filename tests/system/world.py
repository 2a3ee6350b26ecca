"""One session, run in either mode, with every request to the model checked."""

import asyncio
import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import pytest

from infinity_daemon import (
    AgentSystemBuilder,
    InMemoryConversationStore,
    InMemoryStateStore,
    InputMessage,
    JsonStores,
    Tool,
    ToolResult,
    addressed,
    inputs,
)
from infinity_daemon.models.base import ContextOverflow, ProviderError
from infinity_daemon.system.features import Feature
from infinity_daemon.testing import FakeClock, ScriptedModel

ROOT, CHILD, GRANDCHILD = "s", "s.1", "s.1.1"


def check_messages(messages):
    """What every provider demands."""
    assert messages[0].role == "user"
    assert messages[-1].role != "assistant"
    ids, owed = [call.id for message in messages for call in message.calls], set()
    assert len(ids) == len(set(ids))
    assert all(re.fullmatch(r"[\w-]{1,40}", id, re.ASCII) for id in ids)
    assert not any(one.role == other.role == "assistant" for one, other in pairwise(messages)), "two replies in a row"
    for message in messages:
        assert message.text.strip() or (message.calls and not message.text), "blank text"
        assert all(re.fullmatch(r"[\w-]{1,64}", call.name, re.ASCII) for call in message.calls)
        assert all(image.data for image in message.images)
        (message.text + "".join(f"{k}{v}" for call in message.calls for k, v in call.arguments.items())).encode()
        if message.role == "tool":
            assert message.call in owed, "a result with no call"
            owed.remove(message.call)
        else:
            assert not owed, "a call with no result"
            owed = {call.id for call in message.calls}
    assert not owed, "a call with no result"


def plain(messages):
    return [(message.role, message.text, message.calls, message.call) for message in messages]


def text_of(request):
    return "\n".join(message.text for message in request.messages)


class Strict:
    """A provider that refuses what a real one would, in front of a scripted one."""

    def __init__(self, world, provider):
        self.world, self.provider, self.name, self.aclose = world, provider, provider.name, provider.aclose

    async def complete(self, request, on_delta):
        world = self.world
        try:
            check_messages(request.messages)
            if (last := world.last_request(request.thread_id)) and request.prefix == last.prefix and world.only_extends:
                assert plain(request.messages[: len(last.messages)]) == plain(last.messages), "the prefix changed"
            if len(text_of(request)) // 4 > (world.true_window or request.model.context_window):
                raise ContextOverflow("The prompt is too long.")
            (world.requests if request.prefix else world.summaries).append(request)
            return await self.provider.complete(request, on_delta)
        except (AssertionError, UnicodeError, ProviderError) as error:
            if not isinstance(error, ProviderError) or "script has no line" in str(error):
                world.faults.append(error)
            raise


class World:
    def __init__(self, folder):
        self.folder, self.clock = folder, FakeClock()
        self.requests, self.summaries, self.faults = [], [], []
        self.true_window = self.observer = None
        self.only_extends = True
        """Off for a story in which requests are tried with content left out."""

    async def start(self, *script, child=(), tools=(), build=lambda builder: builder, model=None, **options):
        """The root walks `script`, and each other thread walks `child`."""
        children = ScriptedModel(*child, **options) if isinstance(child, tuple | list) else child
        self.model = model or ScriptedModel(*script, children=children, **options)
        self.configure = lambda builder: build(builder.clock(self.clock).with_sleep_tools().tools(tools))
        await self.boot()
        await self.post(inputs.Start())

    async def resolve(self, thread_id):
        def strict(model):
            return model and replace(model, provider=Strict(self, model.provider), fallback=strict(model.fallback))

        return strict(await self.model.resolve(thread_id))

    async def hand_over(self, content, to=ROOT, id=None):
        await self.send(addressed(to, content, id))

    async def post(self, content, to=ROOT, id=None):
        """Hand an input over, and wait for all that comes of it."""
        await self.hand_over(content, to, id)
        await self.settle()

    async def say(self, text, to=ROOT, id=None, **fields):
        await self.post(inputs.UserMessage(text=text, **fields), to, id)

    async def restart(self, **downtime):
        await self.close()
        self.clock.jump(**downtime)
        await self.boot()
        await self.clock.advance()

    async def texts(self, role, thread=ROOT):
        return [entry.text for entry in await self.history(thread) if entry.role == role]

    async def replies(self, thread=ROOT):
        return list(filter(None, await self.texts("assistant", thread)))

    async def state(self):
        return (await self.status()).status

    async def waits(self, thread=ROOT):
        return [wait.kind for status in (await self.status()).threads if status.id == thread for wait in status.waits]

    async def choose(self, selected):
        prompt = (await self.status()).prompts[0]
        await self.post(inputs.Answer(prompt=prompt.id, selected=selected), prompt.thread_id)

    def last_request(self, thread=ROOT):
        return next((request for request in reversed(self.requests) if request.thread_id == thread), None)

    def seen(self, thread=ROOT):
        """All the text of that thread's latest request."""
        return text_of(self.last_request(thread))


class LocalWorld(World):
    """A local system on JSON files."""

    system = None

    async def boot(self):
        stores = JsonStores(self.folder)
        builder = self.configure(AgentSystemBuilder.new_local(stores.conversations, stores.state, self))
        self.system = await (builder.observer(self.observer) if self.observer else builder).build_local().__aenter__()
        self.system.grace_seconds = 0
        self.send, self.settle = self.system.send, self.system.settle

    async def close(self):
        if self.system:
            await self.system.__aexit__(None)
            self.system = None

    async def thread(self, id=ROOT):
        return await self.system.thread(id)

    async def history(self, thread=ROOT):
        return await (await self.thread(thread)).history()

    async def status(self):
        return await (await self.thread()).status()


class StepWorld(World):
    """A new system for every step, on a transport that carries JSON and delivers every batch twice."""

    def __init__(self, folder):
        super().__init__(folder)
        self.stores = InMemoryConversationStore(), InMemoryStateStore()
        self.queues, self.workers = defaultdict(list), {}
        self.clock.follow(self.settle)

    @property
    def system(self):
        return self.configure(AgentSystemBuilder.new(*self.stores, self, self)).build()

    async def boot(self):
        """There is no process to start or to stop."""

    close = boot

    async def send(self, message, at=None):
        def arrive():
            self.queues[id].append(data)
            self.workers[id] = self.workers.get(id) or asyncio.create_task(self.deliver(id))

        id, data = message.thread_id, message.model_dump_json()
        arrive() if at is None else self.clock.call_at(at, arrive)

    async def deliver(self, id):
        async def step():
            await self.system.step(map(InputMessage.model_validate_json, batch), self.observer)
            return await self.stores[0].read(id)

        try:
            while batch := self.queues.pop(id, None):
                assert await step() == await step(), "the second delivery changed the log"
        except Exception as error:
            self.faults.append(error)
        del self.workers[id]

    async def settle(self, patience_seconds=None):
        while self.workers:
            await asyncio.wait(self.workers.values())

    async def history(self, thread=ROOT):
        return await self.system.history(thread)

    async def status(self):
        return await self.system.status(ROOT)


local_only = pytest.mark.parametrize("world", [LocalWorld], ids=["local"], indirect=True)
step_only = pytest.mark.parametrize("world", [StepWorld], ids=["step"], indirect=True)


class Remote(Tool):
    """Work that goes on in another process. The story says how it ends."""

    description, parameters, durable = "Works elsewhere.", {"type": "object"}, True

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.calls, self.threads, self.cancelled, self.answers = [], {}, [], []

    async def execute(self, args, id, call_id, context):
        self.calls.append(id)
        self.threads[id] = context.thread_id

    async def cancel(self, id, context):
        self.cancelled.append(id)

    async def answer(self, id, selected, reply_to, context):
        self.answers.append((selected, reply_to))

    async def tell(self, kind, n=-1, id=None, **fields):
        await self.world.post(kind(call=self.calls[n], **fields), self.threads[self.calls[n]], id)

    async def finish(self, text, n=-1, **fields):
        await self.tell(inputs.CallResult, n, result=ToolResult(text=text, **fields))

    async def emit(self, text, associative=True, **fields):
        await self.tell(inputs.CallEvent, result=ToolResult(text=text), associative=associative, **fields)


class Feed(Remote):
    """A subscription that is confirmed at once."""

    async def execute_synchronous(self, args, id, call_id, context):
        await self.execute(args, id, call_id, context)
        return ToolResult(text="Watching.", subscription=True)


class Gate:
    """A line of a script, or the body of a tool, that waits until the story lets it through."""

    def __init__(self, then=None):
        self.then, self.reached, self.opened, self.cancelled = then, asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def __call__(self, request=None):
        self.reached.set()
        try:
            await self.opened.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return self.then


class NoticeTaker(Feature):
    name = "notices"
    takes_notices = True

    def __init__(self, taken=None):
        self.taken = [] if taken is None else taken

    async def on_notice(self, thread_id, notice):
        self.taken.append((thread_id, notice))

    def about(self, kind):
        """The texts of one kind, without repeats."""
        return list({notice.id: notice.text for _, notice in self.taken if notice.about == kind}.values())
