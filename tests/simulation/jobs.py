"""Named jobs in the simulated world: what their checks find, their webhook, and the person who steers each."""

from infinity_daemon import JobChanges, Jobs
from infinity_daemon.core.inputs import CallEvent, ToolResult
from infinity_daemon.core.job_values import Trigger
from infinity_daemon.features.jobs.checks.observing import CheckFailed, Observation, Observer
from infinity_daemon.features.jobs.settings import JobsSettings
from infinity_daemon.system.handle import call_id_for
from infinity_daemon.tools.base import addressed
from infinity_daemon.tools.jobs import JobDesk, JobTool
from tests.simulation.loop import OWNER
from tests.simulation.world import refusable

TRIGGERS = {
    "timed": {"every": "30m"},
    "check": {"every": "15m", "check": {"url": "http://127.0.0.1/page"}},
    "hook": {"webhook": True},
}
"""Each job is named after its kind of trigger."""
LONGEST_INTERVAL_SECONDS = 1_800
STEERING = ("pause", "resume", "retry", "run", "edit", "remove", "break_check")
GAPS = (0, 0.01, 2, 40, 400, 1_000)


class Page(Observer):
    """What the check finds. It never has the same output twice, and none has a tag, since two runs see each."""

    def __init__(self, world):
        super().__init__()
        self.world = world
        self.version = 0
        self.is_broken = False

    async def observe(self, check, folder, previous):
        OWNER.get().point("run the check")
        if self.is_broken or self.world.trouble(0.1):
            self.world.note("check: failed")
            raise CheckFailed("The page is down.")
        self.world.note("check: looked", self.version)
        return Observation(text=f"version-{self.version}")


class Webhook(JobTool):
    name = "create_webhook"
    description = "A tool."
    parameters = {"type": "object"}
    durable = True

    def trigger_of(self, args, thread_id, call_id):
        return Trigger(words="On a delivery")

    async def execute_synchronous(self, args, id, call_id, context):
        return await self.make_job(args, id, context, "")


WEBHOOK = Webhook(JobDesk())


def add_jobs(system, page):
    # The audit reads every run, even after the clock has been a year ahead.
    system.add_feature(Jobs(system, observer=page, settings=lambda: JobsSettings(keep_runs_days=1_000)))


class Owner:
    """Someone who keeps one named job, and knows what it has acknowledged."""

    def __init__(self, world, plan, page, name):
        self.world = world
        self.plan = plan
        self.page = page
        self.name = name
        self.session = f"job-{name}"
        self.call = call_id_for(self.session, "job")
        self.task = world.tag("task")
        self.is_paused = False
        self.is_removed = False

    async def work(self):
        await self._put()
        while self.name == "check" and not await self._has_baseline():
            await self.world.pause(20)
        for _ in range(self.plan.job_actions):
            await self.world.pause(*GAPS)
            action = self.world.rng.choice(self.plan.steering)
            self.world.note(f"job: {action}", self.name)
            if self.is_removed:
                await self._put()
            await getattr(self, action)()

    async def _ask(self, request):
        """Make a request of `JobSteering` until it is acknowledged, and return the answer."""
        answers = []

        async def ask(system):
            feature = next(feature for feature in system.features if isinstance(feature, Jobs))
            answers.append(await request(feature.steering))

        await self.world.insist(ask)
        return answers[-1]

    async def _put(self):
        await self._ask(lambda jobs: jobs.put(self.name, task=self.task, folder="/", **TRIGGERS[self.name]))
        self.is_removed = False

    async def _has_baseline(self):
        return (await self._ask(lambda jobs: jobs.get(self.name))).last_check is not None

    async def news(self):
        if self.name == "check":
            self.page.version += 1
            self.page.is_broken = False
        elif self.name == "hook":
            event = CallEvent(call=self.call, result=ToolResult(text=self.world.tag("event")))
            await self.world.deliver(addressed(self.session, event))

    async def break_check(self):
        self.page.is_broken |= self.name == "check"

    async def pause(self):
        await self._ask(lambda jobs: jobs.pause(self.name))
        self.is_paused = True

    async def resume(self):
        await self._ask(lambda jobs: jobs.resume(self.name))
        self.is_paused = False

    async def retry(self):
        await self._ask(lambda jobs: jobs.retry(self.name))

    async def run(self):
        try:
            await refusable(self._ask(lambda jobs: jobs.run(self.name)))
        except CheckFailed:
            self.world.note("job: run refused", self.name)

    async def edit(self):
        self.task = self.world.tag("task")
        await self._ask(lambda jobs: jobs.change(self.name, JobChanges(task=self.task)))

    async def remove(self):
        await refusable(self._ask(lambda jobs: jobs.remove(self.name)))  # A repeat finds no job.
        self.is_removed = True
