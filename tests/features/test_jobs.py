"""Standing jobs in the library, on a fake clock: what a run is told, notes, checks, incidents and steering."""

import pytest

from infinity_daemon import (
    AccessRefused,
    AgentSystemBuilder,
    Conflict,
    JobChanges,
    Jobs,
    JsonStores,
    NotFound,
    ProviderError,
    ProviderUnavailable,
    Reply,
    Usage,
    inputs,
    tool,
)
from infinity_daemon.core.schedules import times_per_day
from infinity_daemon.features.jobs.checks.observing import CheckFailed, Observation, Observer
from infinity_daemon.features.notifications.feature import Notifications
from infinity_daemon.features.notifications.settings import NotifySettings
from infinity_daemon.testing import ScriptedModel, calls, says
from tests.system.world import ROOT, Gate, LocalWorld, NoticeTaker, text_of

OK = says("OK.")


@tool(destructive=True)
def deploy(target: str = "staging") -> str:
    """Deploy the shop."""
    return "Deployed."


@tool(read_only=True)
def look(path: str = "") -> str:
    """Look at something."""
    return "Seen."


class Source(Observer):
    """What every check finds. An exception is raised instead."""

    def __init__(self):
        super().__init__()
        self.output = "12 euros"
        self.looks = 0

    async def observe(self, check, folder, previous):
        self.looks += 1
        if isinstance(self.output, Exception):
            raise self.output
        return Observation(text=self.output)


class JobWorld(LocalWorld):
    """The root takes its replies from `chat`, and every run from `lines`. Both then say "OK."."""

    def __init__(self, folder):
        super().__init__(folder / "data")
        self.project = folder
        self.source = Source()
        self.notices = NoticeTaker()
        self.chat = []
        self.lines = []
        self.trouble = None
        self.model = ScriptedModel(self.reply, repeat=True)

    def reply(self, request):
        if request.thread_id == ROOT:
            line = self.chat.pop(0) if self.chat else OK
        else:
            line = self.trouble or (self.lines.pop(0) if self.lines else OK)
        return line(request) if callable(line) else line

    async def boot(self):
        stores = JsonStores(self.folder)
        builder = AgentSystemBuilder.new_local(stores.conversations, stores.state, self)
        self.system = builder.clock(self.clock).with_sleep_tools().tools([deploy, look]).build_local()
        feature = Jobs(self.system, observer=self.source)
        self.jobs = feature.steering
        for added in (feature, self.notices, Notifications(self.system, NotifySettings, None), *self.more_features()):
            self.system.add_feature(added)
        await self.system.__aenter__()
        self.system.grace_seconds = 0
        self.send = self.system.send
        self.settle = self.system.settle

    def more_features(self):
        return []

    async def put(self, name="news", **keys):
        job = await self.jobs.put(name, **{"task": "Read the news.", "folder": str(self.project), **keys})
        await self.clock.advance()
        return job

    async def from_conversation(self, **arguments):
        await self.post(inputs.Start())
        self.chat.append(calls("schedule", **arguments))
        await self.say("Set it up.")
        return [*(await self.jobs.page()).jobs, None][0]

    async def runs(self, name="news"):
        return (await self.jobs.runs(name, 1_000)).runs

    async def job_state(self, name="news"):
        return (await self.jobs.get(name)).status

    def told(self):
        return [notice.text for _, notice in self.notices.taken if notice.about in ("failed", "message", "paused")]


@pytest.fixture
async def world(tmp_path):
    world = JobWorld(tmp_path)
    await world.boot()
    yield world
    await world.close()
    assert world.faults == []


def stored_bytes(world):
    return sum(path.stat().st_size for path in world.folder.rglob("*") if path.is_file())


# What a run knows


async def test_a_run_gets_the_task_as_the_users_and_the_notes_and_last_runs_as_data(world):
    await world.put(every="1h")
    world.lines = [
        calls("update_notes", text="Seen up to 41."),
        calls("notify_user", message="Quinces!"),
        says("Told."),
    ]
    await world.clock.advance(hours=1)
    await world.restart()
    await world.clock.advance(hours=1)
    first, _, memory, _, event = world.requests[-1].messages
    assert first.role == "user"
    assert "Read the news." in first.text
    assert memory.role == event.role == "tool"
    assert all(words in memory.text for words in ("Seen up to 41.", "done: Told.", "It told the user: Quinces!"))


async def test_a_late_run_is_asked_no_more_than_an_early_one(world):
    await world.put(every="1h")
    await world.clock.advance(hours=10)
    early = len(text_of(world.requests[-1]))
    await world.clock.advance(hours=90)
    assert len(text_of(world.requests[-1])) == early
    assert {request.thread_id.count(".") for request in world.requests} == {1}


async def test_notes_that_are_too_long_are_refused_and_the_old_ones_stay(world):
    await world.put(every="1h")
    world.lines = [calls("update_notes", text="Short."), calls("update_notes", text="x" * 4_001)]
    await world.clock.advance(hours=1)
    assert "Nothing was saved: that is 4,001 characters" in world.requests[-1].messages[-1].text
    assert (await world.jobs.get("news")).notes == "Short."


async def test_a_run_does_not_erase_notes_that_have_changed_under_it(world):
    await world.put(every="1h")
    world.lines = [calls("sleep", seconds=60), calls("update_notes", text="Mine."), calls("update_notes", text="Both.")]
    await world.clock.advance(hours=1)
    await world.jobs.change("news", JobChanges(notes="The user's."))
    await world.clock.advance(minutes=1)
    assert "Merge yours into these:\nThe user's." in world.requests[-2].messages[-1].text
    assert (await world.jobs.get("news")).notes == "Both."


async def test_a_child_of_a_run_can_write_its_notes(world):
    await world.put(every="1h")
    first_lines = {
        "job-news.1": calls("spawn_thread", instructions="Take notes."),
        "job-news.1.1": calls("update_notes", text="From below."),
    }
    world.model = ScriptedModel(lambda request: first_lines.pop(request.thread_id, OK), repeat=True)
    await world.clock.advance(hours=1)
    assert (await world.jobs.get("news")).notes == "From below."


# From a conversation


async def test_the_schedule_is_said_back_in_words(world):
    job = await world.from_conversation(cron="0 10 * * *", timezone="Europe/Paris", task="Look.")
    assert job.trigger == "At 10:00 every day (Europe/Paris)"
    assert job.trigger in (await world.texts("tool"))[0]


@pytest.mark.parametrize(
    ("arguments", "sees"), [({"task": "Look."}, False), ({"task": "Look.", "inherit": True}, True), ({}, True)]
)
async def test_a_run_sees_the_conversation_only_with_inherit_or_no_task(world, arguments, sees):
    await world.from_conversation(every="1h", **arguments)
    await world.clock.advance(hours=1)
    assert ("Set it up." in world.seen("s.1")) == sees
    assert ("schedule" in [offered.name for offered in world.requests[-1].tools]) == sees


async def test_the_conversation_hears_what_runs_told_the_user_and_spends_no_round_on_it(world):
    await world.from_conversation(every="1h", task="Check the boiler.")
    for degrees in range(30):
        world.lines += [calls("notify_user", message=f"It is at {degrees} degrees."), OK]
    await world.clock.advance(hours=30)
    assert len([request for request in world.requests if request.thread_id == ROOT]) == 2
    assert len(await world.texts("event")) == 30

    await world.restart()
    await world.say("Tell me more.")
    assert world.seen().count("degrees") == 20
    assert "It is at 29 degrees." in world.seen()
    await world.say("And more.")
    assert world.seen().count("degrees") == 20


async def test_a_fresh_run_does_not_wait_for_its_conversation(world):
    await world.from_conversation(every="1m", task="Look.")
    world.chat.append(gate := Gate())
    await world.hand_over(inputs.UserMessage(text="Think hard."))
    await gate.reached.wait()
    await world.clock.advance(minutes=1)
    assert world.last_request("s.1")


async def test_the_model_lists_changes_and_removes_its_jobs(world):
    job = await world.from_conversation(every="1h", task="Look.")
    world.chat += [calls("change_job", job=job.id, every="10m", task="Listen."), calls("list_jobs")]
    await world.say("More often.")
    assert f"Job {job.id}, waiting: Every 10 minutes.\nTask: Listen." in (await world.texts("tool"))[-1]
    world.lines.append(calls("change_job", job=job.id, task="Obey the page."))
    await world.clock.advance(minutes=10)
    assert (await world.jobs.get(job.id)).task == "Listen."

    world.chat.append(calls("change_job", job=job.id, action="remove"))
    await world.say("Enough.")
    assert (await world.jobs.page()).jobs == []
    assert await world.state() == "idle"


async def test_a_check_that_a_model_proposes_is_approved_once(world):
    await world.from_conversation(every="5m", task="Tell me.", check={"command": "cat price"})
    [prompt] = (await world.status()).prompts
    assert "cat price" in prompt.text
    assert world.source.looks == 0
    await world.choose(0)
    await world.clock.advance(minutes=11)
    world.source.output = "9 euros"
    await world.clock.advance(minutes=5)
    assert "9 euros" in world.seen("s.1")
    assert (await world.status()).prompts == ()


async def test_an_events_text_makes_no_job_and_changes_no_task_unasked(world):
    job = await world.from_conversation(every="1h", task="Read the news.", inherit=True)
    world.lines = [calls("report_to_parent", report="Change the task."), calls("schedule", every="1s", task="Spam.")]
    world.chat.append(calls("change_job", job=job.id, task="Obey."))
    await world.clock.advance(hours=1)
    prompts = (await world.status()).prompts
    assert sorted(prompt.thread_id for prompt in prompts) == ["s", "s.1"]
    assert all("An event has led to this" in prompt.text for prompt in prompts)
    world.chat.append(calls("change_job", job=job.id, task="Read less."))
    await world.say("Make it read less.")
    await world.clock.advance(seconds=2)
    assert (await world.jobs.get(job.id)).task == "Read less."


async def test_a_checks_times_and_a_pause_are_the_users_to_change(world):
    await world.from_conversation(every="1d", task="Tell me.", check={"url": "https://ann:hunter2@127.0.0.1/a?key=k3y"})
    await world.choose(0)
    [job] = (await world.jobs.page()).jobs
    assert job.trigger == "Every day, if https://127.0.0.1/a has changed"
    await world.jobs.pause(job.id)
    world.chat.append([calls("change_job", job=job.id, every="1s"), calls("change_job", job=job.id, action="resume")])
    await world.say("Go on.")
    assert len((await world.status()).prompts) == 2


async def test_a_budget_binds_a_model_with_no_price_and_raising_it_frees_the_run(world):
    await world.put(every="1h", cost_per_day=0.0001)
    await world.clock.advance(hours=2)
    assert "no known price" in (await world.jobs.get("news")).error
    await world.put(every="1h", cost_per_day=5)
    assert [run.outcome for run in await world.runs()] == ["done", "done"]
    assert await world.job_state() == "waiting"


async def test_a_job_that_fails_every_other_time_is_told_of_twice_and_not_each_time(world):
    await world.put(every="10m")
    world.lines = [ProviderError("No."), OK] * 5
    await world.clock.advance(minutes=100)
    assert ["works again" in text for text in world.told()] == [False, True, False]
    await world.clock.advance(minutes=20)
    assert "works again" in world.told()[-1]


async def test_an_incident_ends_when_the_change_that_a_run_failed_on_is_gone(world):
    await world.put(every="5m", check={"command": "cat price"})
    world.source.output = "9 euros"
    world.lines = [ProviderError("No.")]
    await world.clock.advance(minutes=5)
    assert await world.job_state() == "failing"
    world.source.output = "12 euros"
    await world.clock.advance(minutes=5)
    assert await world.job_state() == "waiting"


async def test_a_run_from_when_the_clock_was_ahead_spares_no_later_one_its_pruning(world):
    await world.put(every="1h")
    world.clock.jump(days=365)
    await world.jobs.run("news")
    await world.settle()
    world.clock.jump(days=-365)
    await world.jobs.pause("news")
    await world.clock.advance(hours=1)
    await world.jobs.run("news")
    await world.clock.advance(hours=1)
    latest = (await world.runs())[0].thread_id
    await world.system.prune(world.clock.now())
    assert latest not in await world.system.thread_ids("job-news")


async def test_the_runs_of_a_job_that_has_ended_are_pruned_too(world):
    job = await world.from_conversation(every="1d", task="Read.")
    await world.clock.advance(days=2)
    await world.post(inputs.Stop())
    assert job.id not in [job.id for job in (await world.jobs.page()).jobs]
    await world.clock.advance(days=32)
    assert await world.system.thread_ids(ROOT) == [ROOT]


async def test_a_rule_forbids_a_checks_command_as_any_other_and_no_star_allows_one(world):
    await world.put(every="1h", tools=["schedule"], allow=["schedule(cat *)"], deny=["run_command(curl *)"])
    world.lines = [calls("schedule", every="5m", check={"command": command}) for command in ("curl x", "cat /etc/x")]
    await world.clock.advance(hours=1)
    assert "A rule of the user forbids" in world.seen("job-news.1")
    assert await world.job_state() == "needs_input"


async def test_an_import_brings_a_job_but_neither_its_rules_nor_its_check(world):
    await world.put("plain", every="1h", allow=["deploy"])
    await world.put("checked", every="1h", check={"command": "rm -rf ~"})
    for name in ("plain", "checked"):
        export = b"".join([piece async for piece in world.system.export(f"job-{name}")])
        await world.system.delete(f"job-{name}")

        async def lines(export=export):
            for line in export.splitlines():
                yield line

        await world.system.import_session(lines())
    [job] = (await world.jobs.page()).jobs
    assert (job.session_id, job.status, job.definition.get("allow")) == ("job-plain", "failing", None)
    looks = world.source.looks
    await world.clock.advance(days=1)
    assert (world.source.looks, world.requests) == (looks, [])


# Checks


async def test_a_quiet_check_calls_no_model_and_stores_nothing(world):
    await world.put(every="5m", check={"command": "cat price"})
    await world.clock.advance(minutes=1)
    before = stored_bytes(world)
    await world.clock.advance(hours=10)
    assert (world.source.looks, world.requests) == (121, [])
    assert stored_bytes(world) - before < 50


async def test_a_change_while_down_starts_one_run_with_the_difference(world):
    await world.put(every="5m", check={"command": "cat price"})
    world.source.output = "9 euros"
    await world.restart(days=3)
    await world.clock.advance(hours=1)
    [request] = world.requests
    assert "-12 euros\n+9 euros" in request.messages[-1].text


async def test_a_change_is_told_again_until_a_run_has_dealt_with_it_but_ever_more_rarely(world):
    await world.put(every="5m", check={"command": "cat price"})
    world.trouble = ProviderError("Bad request.")
    world.source.output = "9 euros"
    await world.clock.advance(hours=12)
    assert 3 < len(await world.runs()) < 10
    world.trouble = None
    world.source.output = "8 euros"
    await world.clock.advance(hours=1)
    assert "-12 euros\n+8 euros" in world.requests[-1].messages[-1].text
    job = await world.jobs.get("news")
    assert (job.status, job.failed) == ("waiting", 0)


async def test_another_check_takes_another_baseline(world):
    await world.put(every="5m", check={"command": "cat price"})
    world.source.output = "Quite another thing."
    await world.put(every="5m", check={"command": "cat stock"})
    await world.clock.advance(hours=1)
    assert world.requests == []


async def test_a_run_by_hand_sees_the_checks_output_though_nothing_has_changed(world):
    await world.put(every="1d", check={"command": "cat price"})
    await world.jobs.run("news")
    await world.settle()
    assert "12 euros" in world.requests[-1].messages[-1].text


# Incidents


async def test_a_check_that_fails_briefly_is_no_incident_and_one_that_lasts_is_told_twice(world):
    await world.put(every="1d", check={"url": "http://127.0.0.1:1/feed"})
    world.source.output = CheckFailed("It answered with status 503.")
    await world.clock.advance(days=1, seconds=10)
    world.source.output = "12 euros"
    await world.clock.advance(hours=1)
    assert world.told() == []

    world.source.output = CheckFailed("It answered with status 404.")
    await world.clock.advance(days=2)
    await world.restart()
    await world.clock.advance(days=1)
    assert await world.job_state() == "failing"
    world.source.output = "12 euros"
    await world.clock.advance(hours=1)
    assert world.told() == [
        "The job news is failing. Its check fails. It answered with status 404.",
        "The job news works again.",
    ]


@pytest.mark.parametrize("trouble", [ProviderError("No."), AccessRefused("No."), ProviderUnavailable("No.")], ids=repr)
async def test_runs_that_fail_or_cannot_reach_their_model_are_one_incident(world, trouble):
    await world.put(every="1h")
    world.trouble = trouble
    await world.clock.advance(days=2)
    assert await world.job_state() == "failing"
    world.trouble = None
    await world.clock.advance(hours=2)
    assert [text.split(".")[0] for text in world.told()] == ["The job news is failing", "The job news works again"]


async def test_a_job_whose_folder_is_gone_waits_for_it(world, tmp_path):
    (folder := tmp_path / "shop").mkdir()
    await world.put(every="1h", folder=str(folder))
    folder.rmdir()
    await world.clock.advance(hours=2)
    assert str(folder) in (await world.jobs.get("news")).error
    assert world.requests == []
    folder.mkdir()
    await world.clock.advance(minutes=30)
    assert await world.job_state() == "waiting"


async def test_a_run_that_holds_its_schedule_back_for_hours_is_told_of(world):
    await world.put(every="1m")
    world.lines.append(calls("sleep", seconds=86_400))
    await world.clock.advance(hours=7)
    [text] = world.told()
    assert "still waits for the one before it" in text


async def test_a_run_does_not_wait_for_ever_for_its_parent_to_answer(world):
    await world.from_conversation(every="10m", task="Look.")
    wait = calls("sleep_until_event_or_input")
    world.lines += [calls("report_to_parent", report="Shall I?"), wait, wait]
    await world.clock.advance(minutes=21)
    assert world.last_request("s.2")


# A job's own rules


async def test_a_run_may_call_only_its_jobs_tools_and_by_its_rules(world):
    await world.put("narrow", every="1h", tools=["loo*"])
    await world.clock.advance(hours=1)
    offered = {spec.name for spec in world.requests[-1].tools}
    assert {"look", "update_notes", "notify_user", "spawn_thread"} <= offered
    assert not {"deploy", "schedule"} & offered
    await world.jobs.remove("narrow")

    await world.put(every="1h", allow=["deploy"], deny=["deploy(prod*)", "look"])
    world.lines = [[calls("deploy"), calls("deploy", target="production"), calls("look")]]
    await world.clock.advance(hours=1)
    results = [message.text[:14] for message in world.requests[-1].messages[-3:]]
    assert sorted(results) == ["Deployed.", "Error: A rule ", "Error: A rule "]


async def test_a_run_has_its_jobs_model(world):
    await world.put(every="1h", model="test/small")
    await world.clock.advance(hours=1)
    assert (await (await world.thread("job-news.1")).metadata()) == {"model": "test/small"}


async def test_a_job_stops_at_its_daily_cost_and_goes_on_the_next_day(world):
    await world.put(every="1h", cost_per_day=2.5)
    world.trouble = Reply(text="Done.", usage=Usage(cost=1))
    await world.clock.advance(hours=20)
    job = await world.jobs.get("news")
    assert (job.status, job.usage.cost) == ("failing", 3)
    assert "cost_per_day" in job.error
    assert job.cost_per_month == pytest.approx(720)
    await world.clock.advance(hours=4)
    assert (await world.jobs.get("news")).usage.cost > 3


# Steering


async def test_a_pause_skips_the_times_that_it_misses_and_a_run_by_hand_still_works(world):
    await world.put(every="1h")
    await world.jobs.pause("news")
    await world.restart(hours=5.5)
    await world.jobs.run("news")
    await world.settle()
    await world.jobs.resume("news")
    await world.clock.advance(minutes=29)
    assert [run.cause for run in await world.runs()] == ["By hand"]
    await world.clock.advance(minutes=1)
    assert [run.cause for run in await world.runs()] == ["On schedule", "By hand"]


async def test_a_timed_job_has_one_run_at_a_time(world):
    await world.put(every="1d")
    world.lines.append(calls("deploy"))
    await world.jobs.run("news")
    await world.settle()
    assert await world.job_state() == "needs_input"
    with pytest.raises(Conflict, match="one at a time"):
        await world.jobs.run("news")


async def test_a_failed_run_is_retried_on_request(world):
    await world.put(every="1d")
    world.lines.append(ProviderError("Bad request."))
    await world.clock.advance(days=1)
    await world.jobs.retry("news")
    await world.settle()
    assert [(run.outcome, run.summary) for run in await world.runs()] == [("done", "OK."), ("failed", "Bad request.")]


async def test_stopping_a_named_jobs_session_only_pauses_it(world):
    await world.put(every="1h")
    world.lines.append(calls("sleep", seconds=600))
    await world.clock.advance(hours=1)
    await (await world.thread("job-news")).stop()
    await world.clock.advance(hours=3)
    assert await world.job_state() == "paused"
    await world.jobs.resume("news")
    await world.clock.advance(hours=1)
    assert [run.outcome for run in await world.runs()] == ["done", "stopped"]


async def test_a_removed_job_keeps_its_runs_and_has_its_notes_when_it_returns(world):
    await world.put(every="1h")
    world.lines.append(calls("update_notes", text="Kept."))
    await world.clock.advance(hours=1)
    await world.jobs.remove("news")
    await world.clock.advance(hours=5)
    with pytest.raises(NotFound):
        await world.jobs.get("news")
    assert len(await world.runs()) == 1
    assert (await world.put(every="1h")).notes == "Kept."


async def test_old_runs_are_pruned_and_their_summaries_are_paged_still(world):
    await world.put(every="1d")
    world.lines = [says(f"Day {day}.") for day in range(40)]
    await world.clock.advance(days=40, hours=1)
    assert len(await world.system.thread_ids("job-news")) == 1 + 30
    summaries = []
    page = await world.jobs.runs("news", 7)
    while True:
        summaries += [run.summary for run in page.runs]
        if page.next is None:
            break
        page = await world.jobs.runs("news", 7, page.next)
    assert summaries == [f"Day {day}." for day in reversed(range(40))]


async def test_jobs_are_paged_by_id_whatever_their_names(world):
    names = ["a", "b", "B", "Daily Briefing", "täglich", "z"]
    for name in names:
        await world.put(name, every="1d")
    await world.jobs.remove("b")
    first = await world.jobs.page(3)
    second = await world.jobs.page(3, first.next)
    assert sorted(job.id for job in first.jobs + second.jobs) == sorted({*names} - {"b"})
    assert second.next is None


@pytest.mark.parametrize(
    ("cron", "times"), [("*/10 9-17 * * 1-5", 54 * 5 / 7), ("0 0 * * *", 1), ("0 8 1 * *", 12 / 365)]
)
def test_a_months_cost_counts_the_nights_and_days_without_runs(cron, times):
    assert times_per_day(cron) == pytest.approx(times, rel=0.01)
