"""One run: a plan drawn from the seed, the real system in a world that follows it, and then the checks."""

import asyncio
import logging
import os
import random
import secrets
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from unittest.mock import patch

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.messages import Event, Result, User
from infinity_daemon.errors import InfinityError, NotFound
from infinity_daemon.features.jobs import feature as jobs_feature
from infinity_daemon.models.base import Reply, RequestedCall
from infinity_daemon.stores.base import Due
from infinity_daemon.stores.files import log as log_files
from infinity_daemon.stores.files.index_audit import IndexAudit
from infinity_daemon.stores.files.stores import JsonStores
from infinity_daemon.system import cache, thread_log
from infinity_daemon.system.builder import AgentSystemBuilder
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.events.bus import EventBus
from infinity_daemon.system.local import scheduler
from infinity_daemon.system.threads import Threads
from tests.simulation import tools
from tests.simulation.checks import Audit, Log
from tests.simulation.drive import FOLDER, log_path
from tests.simulation.job_checks import JobAudit
from tests.simulation.jobs import LONGEST_INTERVAL_SECONDS, STEERING, TRIGGERS, WEBHOOK, Owner, Page, add_jobs
from tests.simulation.loop import OWNER, Spinning
from tests.simulation.model import Provider
from tests.simulation.person import Person
from tests.simulation.trace import features, render
from tests.simulation.transport import Transport
from tests.simulation.world import Process, World
from tests.system.world import NoticeTaker

FAULTS = ("kill -9", "power loss", "power loss", "clean stop", "full disk", "failed sync", "no file handles")
SPELLS = ("provider outage", "key refused", "clock ahead", "index cleaned")
"""The faults of an ordinary month, which no crash goes with."""
HABITS = (
    *("picture", "message_later", "message_any_thread", "interrupt", "stop", "disturb_any_thread"),
    *("cancel", "compact", "switch_model", "pull_the_plug", "resume"),
)
FAMILY = ("spawn_thread", "spawn_thread", "spawn_thread", "send_message_to_child", "sleep")
BUILTINS = ("spawn_thread", "cancel_subscription", "sleep", "sleep_until", "sleep_until_event_or_input", "schedule")
QUIET_SECONDS = 400
CALLBACK_URL = "http://127.0.0.1"


@dataclass
class Plan:
    """Each seed uses only a few features, so that those meet each other often."""

    step_mode: bool = False
    sessions: int = 1
    actions: int = 0
    habits: tuple = ()
    calls: int = 0
    tools: tuple = ()
    model: str = "large"
    pace: tuple = (0.01,)
    wordiness: tuple = (0,)
    provider_trouble: float = 0
    faults: list = field(default_factory=list)
    limits: dict = field(default_factory=dict)
    cached_threads: int = 256
    checkpoint_records: int = 100
    woken_at_once: int = 64
    aftermath_seconds: float = 0
    followed: bool = False
    deletes: bool = False
    ignores_prompts: bool = False
    poison: float = 0
    """The share of results and events that the provider always rejects."""
    audits_index: bool = False
    """Mostly off, since the audit would mend an index that is not kept durably, and so hide that fault."""
    jobs: tuple = ()
    """The named jobs, each of which has an `Owner`."""
    job_actions: int = 0
    steering: tuple = ()

    def has_fault(self, fault):
        return any(kind == fault for _, kind in self.faults)

    @property
    def answers(self):
        return not self.ignores_prompts and any(name.endswith(("destructive", "choice")) for name in self.tools)

    @classmethod
    def draw(cls, rng):
        pick, step_mode = rng.choice, rng.random() < 0.2
        names = [tool.name for tool in tools.ANYWHERE + (() if step_mode else tools.LOCAL_ONLY)]
        kinds, faults, point = rng.sample(FAULTS, rng.randint(1, 4)), [], 15
        unattended = rng.random() < 0.35
        if unattended:
            kinds += rng.sample(SPELLS[:2] if step_mode else SPELLS, 2)
        length, family = pick((1, 1, 1, 1, 1, 1, 2, 4)), rng.random() < 0.3
        for _ in range(pick((0, 1, 2, 3, 4, 6, 8)) * length):
            faults.append((point := point + rng.randint(1, pick((4, 30, 80, 80, 200))), pick(kinds)))
        limits = {"event_threads": 1, "thread_depth": 1, "open_threads": 2, "subscriptions": 1, "rounds_per_turn": 3}
        limits |= {"session_tokens_per_day": 8_000} | ({} if step_mode else {"queued_inputs": 2})
        plan = cls(
            step_mode=step_mode,
            sessions=pick((1, 1, 1, 2)),
            actions=rng.randint(1, 7) * length,
            habits=("message", *rng.sample(HABITS, rng.randint(0, 4))) + ("disturb_any_thread",) * family,
            calls=rng.randint(2, 10) * length + 6 * family,
            tools=(*rng.sample(names, rng.randint(1, 4)), *rng.sample(BUILTINS, rng.randint(0, 4)), *FAMILY * family),
            model=pick(("large", "large", "small", "overrated", "covered")),
            pace=pick(((0,), (0, 0.01), (0.01, 1), (0.01, 1, 20))),
            wordiness=pick(((0,), (0, 200), (0, 400, 2_500))),
            provider_trouble=pick((0, 0, 0.1, 0.4)),
            faults=faults,
            limits={name: value for name, value in limits.items() if rng.random() < 0.1},
            cached_threads=pick((0, 1, 256, 256)),
            checkpoint_records=pick((1, 5, 20, 100)),
            woken_at_once=pick((1, 64)),
            aftermath_seconds=pick((0, 60, 1_000, 4_000)),
            followed=rng.random() < 0.25,
            deletes=rng.random() < 0.06,
            ignores_prompts=rng.random() < 0.2,
            poison=pick((0, 0, 0, 0.3)),
            audits_index="index cleaned" in kinds or "clock ahead" in kinds or rng.random() < 0.1,
        )
        if unattended:
            plan.tools += ("subscription", "subscription", "schedule")
        if not step_mode and rng.random() < 0.25:
            plan.add_jobs(rng)
        return plan

    def add_jobs(self, rng):
        self.jobs = tuple(rng.sample(list(TRIGGERS), rng.choice((1, 1, 2))))
        self.job_actions = rng.randint(3, 10)
        self.steering = ("news", "news", "news", *rng.sample(STEERING, rng.randint(1, 4)))
        if "pause" in self.steering:
            self.steering += ("resume",)
        self.actions = min(self.actions, 2)
        self.faults = [(point * 2, fault) for point, fault in self.faults]  # Or most would strike before any run.
        if rng.random() < 0.5:
            self.limits["unanswered_call_hours"] = 0.5


async def _no_audit(audit, now):
    return Due([], None)


class OneCall(Provider):
    def reply(self, request, usage):
        first = not any(message.calls for message in request.messages)
        return (
            Reply(calls=[RequestedCall(self.plan.tools[0], "")], usage=usage) if first else Reply("Done.", usage=usage)
        )


class Run:
    def __init__(self, seed, plan=None, provider=Provider):
        self.world = world = World(seed)
        self.plan = plan or Plan.draw(world.rng)
        self.provider, self.logs = provider(world, self.plan), {}
        self.page = Page(world)
        self.owners = [Owner(world, self.plan, self.page, name) for name in self.plan.jobs]
        world.faults.extend(self.plan.faults)
        world.clock_may_jump = self.plan.has_fault("clock ahead")
        world.transport = Transport(world) if self.plan.step_mode else None
        world.note("mode: step" if self.plan.step_mode else "mode: local")
        with self._patched():
            try:
                world.loop.run(self._main(), give_up=world.violations)
            except Spinning:
                world.require(False, "the system comes to rest")
            except Exception as error:
                world.require(False, "no error goes unhandled", error)

    @property
    def broken(self):
        """The promises that did not hold."""
        return list(dict.fromkeys(promise for promise, _ in self.world.violations))

    @property
    def counts(self):
        return self.world.counts + features(self.logs)

    def report(self):
        verdict = f"Seed {self.world.seed}: " + ("; ".join(self.broken) or "all promises held")
        return f"{verdict}\n{self.plan}\n{render(self.world)}\n{verdict}"

    @contextmanager
    def _patched(self):
        """Ids come from the seed, and sizes shrink so that a short run meets them."""
        plan, logger = self.plan, logging.getLogger("infinity_daemon")
        handler = logging.Handler()
        handler.emit = self._logged
        random_bytes = random.Random(self.world.seed).randbytes
        with ExitStack() as patches:
            for owner, name, value in [
                (secrets, "token_bytes", random_bytes),
                (os, "urandom", random_bytes),
                (tools.Simulated, "world", self.world),
                (logger, "handlers", [handler]),
                (logger, "propagate", False),
                (cache, "CACHED_THREADS", plan.cached_threads),
                (scheduler, "WOKEN_AT_ONCE", plan.woken_at_once),
                (scheduler, "DUE_AT_ONCE", plan.woken_at_once),
                (thread_log, "CHECKPOINT_RECORDS", plan.checkpoint_records),
                (thread_log, "CHECKPOINT_WHILE_RUNNING_RECORDS", plan.checkpoint_records * 3),
                (log_files, "BLOCK_BYTES", 1_024),
                (jobs_feature, "call_without_blocking", _call_at_once),
            ]:
                patches.enter_context(patch.object(owner, name, value))
            if not plan.audits_index:
                patches.enter_context(patch.object(IndexAudit, "next_batch", _no_audit))
            yield

    def _logged(self, record):
        if not (OWNER.get() and OWNER.get().dead):
            error = record.exc_info and record.exc_info[1]
            self.world.require(not error and record.levelno < logging.ERROR, "no error goes unhandled", error)
            self.world.note("logged", record.getMessage())

    def _build(self, process):
        stores, transport = JsonStores(FOLDER, disk=process.disk), self.world.transport
        parts = stores.conversations, stores.state, self.provider
        builder = AgentSystemBuilder.new(*parts, transport) if transport else AgentSystemBuilder.new_local(*parts)
        builder.tools(tool for tool in tools.ANYWHERE + tools.LOCAL_ONLY if tool.name in self.plan.tools)
        builder.callback_url(CALLBACK_URL)
        builder.with_sleep_tools().clock(process).limits(**self.plan.limits)
        builder.feature(NoticeTaker(self.world.facts.notices))
        if self.plan.jobs:
            system = builder.tool(WEBHOOK).build_local()
            add_jobs(system, self.page)
            return system
        builder.with_schedule_tool()
        return builder.build() if transport else builder.build_local()

    async def _main(self):
        world, plan = self.world, self.plan
        service = world.outside(world.keep_running(self._build))
        people = [Person(world, plan, self.provider, f"s{n}") for n in range(plan.sessions)]
        await asyncio.gather(*(world.outside(person.work()) for person in people + self.owners))
        await asyncio.sleep(plan.aftermath_seconds)
        world.calm()
        while world.process.dead:
            await world.pause(300)
        world.calm_since = world.loop.now
        world.expect(world.loop.now + world.rng.choice((0, 0, 3_000)))
        if plan.jobs:
            world.expect(world.loop.now + LONGEST_INTERVAL_SECONDS)
        await self._come_to_rest()
        service.cancel()
        world.process.frozen = True  # Or a timer could go off while the logs are being read.
        await self._audit(sorted(person.session for person in people + self.owners))

    async def _come_to_rest(self):
        world = self.world
        for _ in range(5):  # A deadline that is out of date may have just had a thread loaded for nothing.
            while (left := world.active_until + QUIET_SECONDS - world.loop.now) > 0:
                await asyncio.sleep(left + 1)
            retrying = "queued_inputs" in self.plan.limits and world.process.system._engine.streams
            if world.transport or retrying or not world.process.system._engine.threads.logs:
                return
            await asyncio.sleep(cache.CACHED_SECONDS + 10)
        world.require(False, "a waiting thread holds no memory")

    async def _audit(self, sessions):
        """By a second reader of the same drive, after one more power cut for whatever was never synced."""
        world = self.world
        world.drive.root.lose_power(world.rng)
        stores = JsonStores(FOLDER, disk=Process(world).disk)
        for session in world.facts.deleted:
            world.require(not stores.folder.disk.exists(log_path(session)), "a deleted session is gone", session)
            world.facts.forget(session)
            sessions.remove(session)
        conversations, ids = stores.conversations, list(sessions)
        parts = (
            AgentSystemBuilder.new_local(conversations, stores.state, None)
            .callback_url(CALLBACK_URL)
            .plan()
            .dependencies
        )
        for id in ids:
            try:
                self.logs[id] = log = Log(id, await conversations.read(id))
            except NotFound:
                continue
            except InfinityError as error:
                world.require(False, "a log can be read", error)
                return
            ids += [f"{id}.{n + 1}" for n in range(log.thread.spawned)]
            loaded = await Threads(parts, EventBus()).state(id)
            world.require(loaded == log.thread, "a checkpoint and its tail equal the whole log", loaded, log.thread)
            for message in (*log.all(User), *log.all(Result), *log.all(Event)):
                for name in filter(None, (getattr(message, "file", None), *(image.file for image in message.images))):
                    data = await conversations.get_file(session_of(id), name)
                    world.require(sha256(data).hexdigest().startswith(name), "acknowledged means stored", name)
        Audit(world, self.plan, self.logs).run()
        JobAudit(world, self.plan, self.logs).run(self.owners)
        engine = Engine(parts, None, None)
        for (thread_id, call), url in world.facts.urls.items():
            world.require(
                url == (await engine.tool_context(thread_id, call)).callback_url, "a call keeps its URL", call
            )
        if self.plan.has_fault("index cleaned"):
            await self._restart_on(conversations)
        listed = [session.id for session in await conversations.sessions(100)]
        world.require(sorted(listed) == sessions, "each session is listed once", listed)
        waiting = [log.thread for log in self.logs.values() if log.thread.alarm.at or log.thread.is_busy]
        for thread in sorted(waiting, key=lambda thread: thread.alarm.at or 0) if not world.transport else ():
            await conversations.take_due((thread.alarm.at or 0) + 1, 100)
            world.require(thread.id in await conversations.busy(), "a restart finds all work", thread.id)

    async def _restart_on(self, conversations):
        """Do what a start does about an index that a cleaner has been at."""
        async with conversations.claim():
            await conversations.take_due(self.world.loop.now, 0)


def with_plan(is_wanted, seed):
    """The run of the first plan that a seed draws which is wanted."""
    rng = random.Random(seed)
    plan = Plan.draw(rng)
    while not is_wanted(plan):
        plan = Plan.draw(rng)
    return Run(seed, plan)


def with_jobs(seed):
    return with_plan(lambda plan: plan.jobs, seed)


def one_turn(tool, fault=None, point=0, *, seed=0, step_mode=False):
    """A message, one call of that tool and an answer, with that fault before the write or effect of that number."""
    faults = [(point, fault)] if fault else []
    return Run(seed, Plan(step_mode=step_mode, tools=(tool,), faults=faults, aftermath_seconds=2_000), OneCall)


async def _call_at_once(function, *arguments):
    """The simulated loop has no threads."""
    return function(*arguments)
