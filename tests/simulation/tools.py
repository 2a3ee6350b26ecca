"""Tools of every kind. They belong to the world, so a server that has taken a call outlives the process."""

import asyncio

from infinity_daemon.core.inputs import CallEvent, CallQuestion, CallResult, Question, ToolResult
from infinity_daemon.core.values import Image
from infinity_daemon.tools.base import OutcomeUnknown, StreamTool, Tool, ToolError, addressed
from tests.simulation.drive import log_path
from tests.simulation.loop import OWNER
from tests.simulation.world import refusable

PICTURE = Image(media_type="image/gif", data="R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
DURATIONS = (0, 0.01, 0.01, 0.5, 3, 30, 500)


class Simulated(Tool):
    description, parameters = "A tool.", {"type": "object"}
    world = None
    """Set for each run. The tools themselves are made once, as their schemas are slow to prepare."""

    def __init__(self, name, **marks):
        self.name = name
        vars(self).update(marks)

    def begin(self, id, context):
        """From here on, the call has had its effect."""
        world = self.world
        OWNER.get().point("run", id)
        world.note(f"tool: {self.name}", context.thread_id, id)
        stored = f'"call":"{id}","stage":"started"'.encode() in world.drive.durable(log_path(context.thread_id))
        world.require(stored, "a call is stored before it runs", id)
        again = any(run[1] == id for run in world.facts.runs)
        world.require(self.repeatable or not again, "no unsafe call runs twice", id)
        world.counts["tool: a safe call repeated"] += again
        world.facts.urls[context.thread_id, id] = context.callback_url
        world.facts.runs.append((context.thread_id, id, self, world.loop.now))

    def result(self, id):
        text = f"<result:{id}>"
        if self.name.endswith("long"):
            return ToolResult(text=text + " long" * 10_001, images=(PICTURE,) * self.world.chance(0.3))
        return ToolResult(text=text)


class InProcess(Simulated):
    async def execute_synchronous(self, args, id, call_id, context):
        self.begin(id, context)
        await self.world.pause(*DURATIONS)
        OWNER.get().point("return from", id)
        self.world.facts.returned.append((context.thread_id, id, OWNER.get(), self.world.loop.now))
        if self.world.chance(0.1):
            raise ToolError(self.result(id).text[:100])
        return self.result(id)


class Timer(Simulated):
    async def execute(self, args, id, call_id, context):
        self.begin(id, context)
        self.world.expect(at := self.world.loop.now + self.world.rng.choice((0, 0.5, 45, 1_500)))
        await context.send_result(id, self.result(id), at=at)


class Stream(Simulated, StreamTool):
    async def execute_synchronous(self, args, id, call_id, context):
        self.begin(id, context)
        return await super().execute_synchronous(args, id, call_id, context)

    async def stream(self, args, id, context):
        world = self.world
        world.facts.streams.append(live := (context.thread_id, id, OWNER.get()))
        try:
            for _ in range(world.rng.randint(0, 3)):
                await world.pause(*DURATIONS)
                event = CallEvent(call=id, result=ToolResult(text=world.tag("event")), associative=self.associative)
                world.note("input: streamed event", context.thread_id, id, event.result.text)
                yield event.result
                world.acknowledged(addressed(context.thread_id, event))
            if world.chance(0.5):
                await asyncio.Event().wait()
        finally:
            world.facts.streams.remove(live)


class Served(Simulated):
    """Handed to a server, whose callbacks come at any time: even before it has confirmed the call."""

    async def execute(self, args, id, call_id, context):
        world = self.world
        await world.pause(0, 0.01)
        lost = world.trouble(0.03)
        if not lost:
            self.begin(id, context)
            (world.outside if self.durable else OWNER.get().start)(refusable(self.serve(context.thread_id, id)))
        await world.pause(0, 0.01, 0.01, 2)
        OWNER.get().point("take the confirmation of", id)
        if lost or world.trouble(0.03):
            world.note("tool: not confirmed", id)
            world.facts.unconfirmed.add(id)
            raise OutcomeUnknown("The connection was reset.")

    async def serve(self, thread_id, id):
        await self.world.pause(*DURATIONS)
        await self.finish(thread_id, id, self.result(id))

    async def finish(self, thread_id, id, result):
        """A result needs no key to be harmless when it is repeated, so each copy has an id of its own."""
        for _ in range(1 + self.world.trouble(0.2)):
            await self.world.deliver(addressed(thread_id, CallResult(call=id, result=result)))
            await self.world.pause(0, 1, 100)


class Subscription(Served):
    async def serve(self, thread_id, id):
        world = self.world
        world.outside(self._confirm(thread_id, id))
        mixed, count = world.rng.choice(((True,), (False,), (True, False))), world.rng.randint(1, 4)
        for n in range(1, count + 1):
            await world.pause(*DURATIONS)
            result, final = ToolResult(text=world.tag("event")), n == count and world.chance(0.6)
            event = CallEvent(call=id, result=result, associative=world.rng.choice(mixed), final=final)
            await world.deliver(addressed(thread_id, event))

    async def _confirm(self, thread_id, id):
        await self.world.pause(0, 0, 0.01, 3)
        await self.finish(thread_id, id, ToolResult(text=f"<result:{id}>", subscription=True))


class Choice(Served):
    async def serve(self, thread_id, id):
        question = Question(kind="choice", text="Which?", choices=("a", "b", "c"), reply_to=id)
        await self.world.deliver(addressed(thread_id, CallQuestion(call=id, question=question)))

    async def answer(self, id, selected, reply_to, context):
        world = self.world
        OWNER.get().point("pass on the answer to", id)
        world.note("tool: choice answered", id, selected)
        if id not in world.facts.chosen:
            world.outside(super().serve(context.thread_id, id))
        first = world.facts.chosen.setdefault(id, selected)
        world.require((first, reply_to) == (selected, id), "a choice has one answer", id)
        await world.pause(0, 0.01)


ANYWHERE = (
    InProcess("safe", repeatable=True),
    InProcess("unsafe"),
    InProcess("destructive", destructive=True),
    InProcess("long"),
    Timer("timer", is_passive=True),
    Served("served_safe", durable=True, repeatable=True),
    Served("served_unsafe", durable=True),
    Served("served_destructive", durable=True, destructive=True),
    Served("served_long", durable=True),
    Subscription("subscription", durable=True),
    Choice("choice", durable=True),
)
LOCAL_ONLY = (
    Served("hosted_safe", repeatable=True),
    Served("hosted_unsafe"),
    Stream("stream_safe", repeatable=True),
    Stream("stream_unsafe", associative=False),
)
