"""Everything that outlives a process: the time, the drive, the faults to come, and a record of what happened."""

import asyncio
import contextvars
import random
from collections import Counter, deque
from dataclasses import dataclass, field

from infinity_daemon.core.ids import session_of
from infinity_daemon.errors import Conflict, LimitExceeded, NotFound, Unavailable
from infinity_daemon.system.clock import Clock
from tests.simulation.drive import Drive, SimulatedDisk, log_path
from tests.simulation.loop import OWNER, Loop

START = 1_893_974_400.0 + 22 * 3_600  # Two hours before a midnight, when daily budgets lift.
YEAR = 365 * 86_400


class Process(Clock):
    """One run of the program, and its clock. Once it is dead, nothing that it does reaches the world."""

    timezone = "UTC"

    def __init__(self, world):
        self.world, self.dead, self.system = world, False, None
        self.disk, self.frozen = SimulatedDisk(world, self), False
        self.stopping, self.over = asyncio.Event(), asyncio.Event()

    def now(self):
        world = self.world
        return world.loop.now + (YEAR if world.loop.now < world.clock_ahead_until else 0)

    def call_at(self, when, callback):
        def ring():
            return self.dead or self.frozen or callback()

        if self.world.clock_may_jump:  # The real one looks at the time again and again, which makes a run slow.
            return super().call_at(when, ring)
        return self.world.loop.call_at(when, ring).cancel

    def start(self, work):
        context = contextvars.Context()
        context.run(OWNER.set, self)
        return self.world.loop.create_task(work, context=context)

    def kill(self):
        self.dead = True
        self.over.set()
        self.world.loop.cancel(lambda task: task.owner is self)

    def must_live(self):
        if self.dead:
            raise asyncio.CancelledError

    def point(self, what, where=""):
        """A write or an effect is about to happen, so a fault may strike."""
        self.must_live()
        world = self.world
        world.points += world.calm_since is None
        if world.faults and world.faults[0][0] <= world.points:
            world.strike(world.faults.popleft()[1], f"before: {what} {where}")
            self.must_live()


@dataclass
class Facts:
    """What those outside saw, for the checks to hold the logs against."""

    acknowledged: list = field(default_factory=list)
    """Each input, with the time that it was sent for, in the order of their first acknowledgements."""
    runs: list = field(default_factory=list)
    returned: list = field(default_factory=list)
    answers: dict = field(default_factory=dict)
    chosen: dict = field(default_factory=dict)
    streams: list = field(default_factory=list)
    unconfirmed: set = field(default_factory=set)
    shown: set = field(default_factory=set)
    """The tags that a model has been sent, with their threads."""
    deaths: list = field(default_factory=list)
    urls: dict = field(default_factory=dict)
    followed: dict = field(default_factory=dict)
    """The messages that a reader of each session's events was given."""
    deleted: set = field(default_factory=set)
    notices: list = field(default_factory=list)
    note_writers: dict = field(default_factory=dict)
    """The thread that has written each version of a job's notes."""

    def forget(self, session):
        self.acknowledged = [item for item in self.acknowledged if session_of(item[0].thread_id) != session]
        self.runs = [item for item in self.runs if session_of(item[0]) != session]
        self.returned = [item for item in self.returned if session_of(item[0]) != session]


class World:
    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.loop = Loop(START + self.rng.uniform(0, 7_200), self._loop_error)
        self.drive, self.facts, self.process, self.transport = Drive(), Facts(), None, None
        self.points, self.faults = 0, deque()
        """Each fault to come, with the number of the point at which it strikes."""
        self.calm_since = None
        self.active_until = self.loop.now
        self.trace, self.counts, self.violations = [], Counter(), []
        self._tags = 0
        self.outage_until = self.refusal_until = self.clock_ahead_until = 0
        self.clock_may_jump = False

    def chance(self, share):
        return self.rng.random() < share

    def trouble(self, share):
        return self.calm_since is None and self.rng.random() < share

    def latency(self):
        luck = self.rng.random()
        return 0 if luck < 0.3 else luck / 100 if luck < 0.99 else self.rng.uniform(0.05, 1.5)

    def tag(self, kind):
        """A word that appears nowhere else, by which a text is found in logs and requests."""
        self._tags += 1
        return f"<{kind}:{self._tags}>"

    def note(self, what, *details):
        self.counts[what] += 1
        self.trace.append((self.loop.now, what, details))

    def wrote(self, thread_id, line):
        self.expect(self.loop.now)
        self.note("commit", thread_id, line)

    def require(self, holds, promise, *details):
        if not holds:
            self.violations.append((promise, details))
            self.note("VIOLATED", promise, *details)

    def _loop_error(self, context):
        """Tasks report when they are collected, which may be long after their process has died."""
        owner = getattr(context.get("future") or context.get("task"), "owner", None)
        self.require(owner is None or owner.dead, "no error goes unhandled", context)

    def expect(self, at):
        """The world is not at rest before this time."""
        self.active_until = max(self.active_until, at)

    async def pause(self, *choices):
        seconds = self.rng.choice(choices) * self.rng.uniform(0.5, 1.5)
        self.expect(self.loop.now + seconds)
        await asyncio.sleep(seconds)

    def outside(self, work):
        """Run something that no crash ends."""

        def done(task):
            error = not task.cancelled() and task.exception()
            too_late = isinstance(error, NotFound) and any(f"thread {id}" in str(error) for id in self.facts.deleted)
            self.require(not error or too_late, "no error goes unhandled", error)

        task = self.loop.create_task(work, context=contextvars.Context())
        task.add_done_callback(done)
        return task

    # Faults

    def strike(self, fault, when=""):
        self.note(f"fault: {fault}", when)
        match fault:
            case "kill -9" | "power loss":
                self.facts.deaths.append(self.loop.now)
                self.process.kill()
                if fault == "power loss":
                    self.drive.root.lose_power(self.rng)
            case "clean stop":
                self.process.stopping.set()
            case "full disk":
                self.drive.full_until = self.loop.now + self.rng.choice((0.01, 0.3, 3, 12, 45))
            case "failed sync":
                self.drive.failing_syncs = self.rng.randint(1, 3)
            case "no file handles":
                self.drive.failing_opens = self.rng.randint(1, 4)
            case "provider outage":
                self.outage_until = self.loop.now + self.rng.choice((45, 700, 9_000))
            case "key refused":
                self.refusal_until = self.loop.now + self.rng.choice((1, 45, 700))
            case "clock ahead":
                self.clock_ahead_until = self.loop.now + self.rng.choice((0.01, 2, 45, 700))
            case "index cleaned":
                self.drive.root.remove_empty_files()

    def calm(self):
        self.faults.clear()
        self.drive.full_until = self.drive.failing_syncs = self.drive.failing_opens = 0
        self.outage_until = self.refusal_until = self.clock_ahead_until = 0
        self.calm_since = self.loop.now
        self.note("faults end")

    async def keep_running(self, build):
        """What a service manager does."""
        while True:
            self.process = process = Process(self)
            self.outside(self._watch(process.start(self._serve(process, build(process)))))
            await process.over.wait()
            if self.calm_since is None:
                await self.pause(0.1, 0.1, 2, 40, 700, 5_000)

    async def _watch(self, serving):
        await asyncio.wait([serving])
        serving.owner.kill()
        if not serving.cancelled() and not isinstance(serving.exception(), Unavailable):
            serving.result()

    async def _serve(self, process, system):
        if not self.transport:
            await system.__aenter__()
        process.system = system
        self.note("process: started")
        await process.stopping.wait()
        self.facts.deaths.append(self.loop.now)
        if not self.transport:
            await system.__aexit__(None)

    # Reaching the system

    async def request(self, work):
        """Have the running process do `work(system)`. Raises Unavailable if there is none, or if it dies."""
        process = self.process
        if process.system and not process.dead:
            await asyncio.wait([task := process.start(work(process.system))])
            if not task.cancelled():
                result = task.result()
                if not process.dead:
                    return result
        raise Unavailable("The connection was lost.")

    async def insist(self, work):
        """Make a request until it is acknowledged. Returns whether it was: a full queue is given up on."""
        refusals = 0
        while refusals < 3:
            process = self.process
            try:
                await self.request(work)
                return True
            except LimitExceeded:
                self.note("input: over the queue's limit")
                refusals += 1
            except Unavailable:
                self.note("input: sent again")
            await self.pause(0.2, 2, 10)
            while self.process is process and process.dead:
                await self.pause(1, 300)
        return False

    async def deliver(self, message, at=None):
        """Send an input until it is acknowledged, and perhaps once more, later. May raise what refused it."""

        async def send(system):
            if message.content.kind == "start" and message.thread_id in self.facts.deleted:
                return  # This duplicate would make the session anew.
            await system.send(message, at)
            self.must_be_stored(message)
            self.process.point("acknowledge", message.id)

        async def repeat():
            await self.pause(0, 0.01, 5, 500)
            self.note("input: duplicate", message.id)
            await (self.transport.send(message, at) if self.transport else refusable(self.insist(send)))

        self.note(f"input: {message.content.kind}", message)
        if self.transport:
            await self.transport.send(message, at)
        elif not await self.insist(send):
            return False
        self.acknowledged(message, at)
        if self.trouble(0.2):
            self.outside(repeat())
        return True

    def acknowledged(self, message, at=None):
        self.facts.acknowledged.append((message, at))
        self.trace.append((self.loop.now, "acknowledged", (message.id,)))

    def must_be_stored(self, message):
        if message.content.kind == "user_message" and session_of(message.thread_id) not in self.facts.deleted:
            stored = f'"{message.id}"'.encode() in self.drive.durable(log_path(message.thread_id))
            self.require(stored, "acknowledged means stored", message.id)


async def refusable(work):
    """For an input whose call, prompt or thread may be over by the time that it arrives."""
    try:
        return await work
    except (NotFound, Conflict):
        return False
