"""Nodes of the library in the test's own event loop, each with its own connections to one database."""

import asyncio
from collections import deque
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import psycopg

from infinity_daemon import AgentSystemBuilder, Clock, Delta, Discarded, ResolvedModel, SessionStatus
from infinity_daemon.postgres import PostgresAgentSystem, PostgresStores
from infinity_daemon.testing import says
from tests.world import until


def sql(url, statement, *values):
    """Returns the first column."""
    with psycopg.connect(url, autocommit=True, options="-c search_path=infinity") as connection:
        cursor = connection.execute(statement, values or None)
        return [row[0] for row in cursor] if cursor.description else []


class Shifted(Clock):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def now(self):
        return super().now() + self.seconds


class Writing:
    """A reply that is written piece by piece, as the test says."""

    def __init__(self):
        self.reached, self.cancelled, self._ended, self.text = asyncio.Event(), asyncio.Event(), asyncio.Event(), ""

    async def __call__(self, on_delta):
        self._on_delta = on_delta
        self.reached.set()
        try:
            await self._ended.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return says(self.text)

    def write(self, text):
        self.text += text
        self._on_delta(Delta(text))

    def end(self, text="done"):
        self.write(text)
        self._ended.set()


class Model:
    """Gives the cluster's next reply, or else the name of its node."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    async def resolve(self, thread_id):
        return ResolvedModel(self, "model", 1_000_000, True)

    async def complete(self, request, on_delta):
        self.cluster.requests.append(request)
        self.cluster.asked.append(self.name)
        reply = self.cluster.replies.popleft() if self.cluster.replies else self.cluster.default or says(self.name)
        return await reply(on_delta) if callable(reply) else reply

    async def aclose(self):
        pass


class Cluster:
    def __init__(self, url):
        self.url, self.replies, self.default, self.requests = url, deque(), None, []
        self.asked = []
        """The node that made each request."""
        self._running = {}

    def sql(self, statement, *values):
        return sql(self.url, statement, *values)

    def queue(self, *replies):
        self.replies.extend(replies)

    async def node(self, name, *tools, build=lambda builder: builder, features=(), local=False, **options):
        async with AsyncExitStack() as exits:
            stores = await exits.enter_async_context(PostgresStores(self.url))
            builder = AgentSystemBuilder.new_local(stores.conversations, stores.state, Model(self, name))
            builder = build(builder.with_sleep_tools().tools(tools))
            system = builder.build_local() if local else PostgresAgentSystem(builder, node=name, **options)
            system.grace_seconds = 0
            for make_feature in features:
                system.add_feature(make_feature(system))
            await exits.enter_async_context(system)
            self._running[system] = stores, exits.pop_all()
        return system

    async def front(self, **options):
        """A node that only sends and reads, and a new session's handle there."""
        system = await self.node("front", slots=0, **options)
        return system, await system.launch(id="s")

    async def stop(self, system):
        await self._running.pop(system)[1].aclose()

    async def crash(self, system):
        """It can tell the database nothing more."""
        await self._running[system][0].__aexit__()
        await self.stop(system)

    async def close(self):
        await asyncio.gather(*map(self.stop, list(self._running)))

    async def writing(self, thread):
        """Has the thread begin a reply."""
        self.queue(reply := Writing())
        await thread.send("Write.")
        await until(reply.reached.is_set)
        return reply


async def texts(thread, role):
    return [entry.text for entry in await thread.history() if entry.role == role and entry.text]


async def has(thread, role, *wanted):
    """Wait until those are its messages of that role."""

    async def enough():
        return len(await texts(thread, role)) >= len(wanted)

    await until(enough)
    assert await texts(thread, role) == list(wanted)


async def becomes(thread, wanted):
    async def probe():
        return (status := await thread.status()).status == wanted and status

    return await until(probe)


class Seen(list):
    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    @property
    def draft(self):
        text = ""
        for event in self.of(Delta | Discarded):
            text = text + event.text if isinstance(event, Delta) else ""
        return text


@asynccontextmanager
async def reading(thread):
    """Gives a list that grows by the thread's events."""

    async def read():
        async with aclosing(thread.events()) as events:
            async for event in events:
                seen.append(event)

    seen, task = Seen(), asyncio.create_task(read())
    try:
        await until(lambda: seen.of(SessionStatus) or (task.done() and task.result()))
        yield seen
    finally:
        task.cancel()
        await asyncio.wait([task])
