"""A queue for step mode that delivers at least once: again after a failure, and now and then after a success."""

import asyncio

from tests.simulation.loop import OWNER


class Transport:
    def __init__(self, world):
        self.world, self._queues = world, {}

    async def send(self, message, at=None):
        world, process = self.world, OWNER.get()
        if process:
            process.point("send", message.content.kind)
        if at is None:
            self._put(message)
        else:
            early = message.content.kind == "wake" and world.trouble(0.2)
            world.loop.call_at(at - 5 * early, self._put, message)
        if process:
            await asyncio.sleep(world.latency())
            process.point("confirm the sending of", message.content.kind)

    def _put(self, message):
        self.world.expect(self.world.loop.now)
        if message.thread_id not in self._queues:
            self.world.outside(self._serve(message.thread_id))
        self._queues.setdefault(message.thread_id, []).append(message)

    async def _serve(self, thread_id):
        world, queue = self.world, self._queues[thread_id]

        async def step(system):
            batch[:] = queue[: world.rng.randint(1, 4)]
            world.note("step", thread_id, *(message.id for message in batch))
            await system.step(batch)
            for message in batch if "." not in thread_id else ():
                world.must_be_stored(message)
            world.process.point("acknowledge a step of", thread_id)

        while queue:
            batch = []
            await world.insist(step)
            if world.trouble(0.15):
                world.note("step: delivered again")
                world.loop.call_later(world.rng.choice((0, 1, 100)), self._put, world.rng.choice(batch))
            del queue[: len(batch)]
        del self._queues[thread_id]
