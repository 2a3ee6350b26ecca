"""Someone who uses one session, one input after another, and sends each again until it is acknowledged."""

from contextlib import suppress

from infinity_daemon.core import inputs as i
from infinity_daemon.core.messages import Entry
from infinity_daemon.errors import NotFound, Unavailable
from infinity_daemon.tools.base import addressed
from tests.simulation.tools import PICTURE
from tests.simulation.world import refusable

GAPS = (0, 0, 0.01, 0.3, 2, 10, 40, 400)


class Person:
    def __init__(self, world, plan, provider, session):
        self.world, self.plan, self.provider, self.session = world, plan, provider, session

    async def work(self):
        await self.world.deliver(addressed(self.session, i.Start()))
        if self.plan.followed and not self.world.transport:
            self.world.outside(self._follow())
        await self.message()
        for _ in range(self.plan.actions):
            await self.world.pause(*GAPS)
            with suppress(Unavailable, NotFound):
                if self.plan.answers and self.world.chance(0.7):
                    await self._answer()
                await getattr(self, self.world.rng.choice(self.plan.habits))()
        if self.plan.deletes and not self.world.transport and self.session == "s0":
            await self.world.pause(*GAPS)
            self.world.note("input: delete", self.session)
            self.world.facts.deleted.add(self.session)
            await self.world.insist(lambda system: system.delete(self.session))

    async def _follow(self):
        """Read the session's events, and after a crash carry on from the last one."""
        entries = self.world.facts.followed[self.session] = []

        async def follow(system):
            async for event in (await system.thread(self.session)).events(entries[-1].seq if entries else 0):
                if isinstance(event, Entry):
                    entries.append(event)

        self.world.note("reader of events", self.session)
        await self.world.insist(follow)

    async def _send(self, content, thread_id=None, at=None):
        return await refusable(self.world.deliver(addressed(thread_id or self.session, content), at))

    async def _status(self):
        async def status(system):
            return await (system.status(self.session) if self.world.transport else _status(system, self.session))

        return await self.world.request(status)

    async def _any_thread(self):
        return self.world.rng.choice([t for t in (await self._status()).threads if t.status != "closed"])

    async def _answer(self):
        for prompt in (await self._status()).prompts:
            if prompt.id not in self.world.facts.answers:
                selected = self.world.rng.choice((0, 0, 1, 2, None))
                self.world.facts.answers[prompt.id] = prompt.default if selected is None else selected
                await self._send(i.Answer(prompt=prompt.id, selected=selected), prompt.thread_id)

    def _words(self, **more):
        text = self.world.tag("message") + " word" * self.world.rng.choice(self.plan.wordiness)
        return i.UserMessage(text=text, **more)

    async def message(self):
        await self._send(self._words())

    async def picture(self):
        await self._send(self._words(images=(PICTURE,)))

    async def message_later(self):
        self.world.expect(at := self.world.loop.now + self.world.rng.choice((0, 5, 100, 2_000)))
        await self._send(self._words(), at=at)

    async def message_any_thread(self):
        await self._send(self._words(), (await self._any_thread()).id)

    async def interrupt(self):
        await self._send(self._words(interrupt=True) if self.world.chance(0.5) else i.Interrupt())

    async def stop(self):
        await self._send(i.Stop())

    async def disturb_any_thread(self):
        await self._send(self.world.rng.choice((i.Stop, i.Interrupt, i.Compact))(), (await self._any_thread()).id)

    async def cancel(self):
        thread = await self._any_thread()
        if calls := [wait.id for wait in thread.waits if wait.id.startswith("call")]:
            await self._send(i.Cancel(call=self.world.rng.choice(calls)), thread.id)

    async def resume(self):
        await self._send(i.Resume())
        await self._send(i.SettleFailedEvents(action="retry"))

    async def compact(self):
        await self._send(i.Compact())

    async def switch_model(self):
        self.provider.selected[self.session] = name = self.world.rng.choice(list(self.provider.models))
        await self._send(i.SetMetadata(values={"model": name}))

    async def pull_the_plug(self):
        self.world.strike(self.world.rng.choice(("kill -9", "power loss", "clean stop")))


async def _status(system, session):
    return await (await system.thread(session)).status()
