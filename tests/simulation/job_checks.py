"""The promises about jobs: none stops in silence, and a quiet one costs nothing."""

import re
from collections import defaultdict

from infinity_daemon.core import records as r
from infinity_daemon.core.ids import prompt_id
from infinity_daemon.core.inputs import Spawn
from infinity_daemon.core.messages import Assistant, Briefing, Event, Result, User
from infinity_daemon.core.spend import Limits
from infinity_daemon.core.thread import Thread
from tests.simulation.checks import SLACK_SECONDS, real_time
from tests.simulation.model import TAG


def versions_in(event):
    """Return the page's version before and after the change that an event tells of. They are the same with none."""
    versions = [int(number) for number in re.findall(r"version-(\d+)", event.text)]
    return (versions[0], versions[-1]) if versions else None


class JobAudit:
    def __init__(self, world, plan, logs):
        self.world = world
        self.require = world.require
        self.logs = logs
        self.longest_wait_seconds = Limits(**plan.limits).unanswered_call_hours * 3_600

    def run(self, owners):
        for log in self.logs.values():
            if log.all(r.JobChanged):
                self.history(log)
                self.incidents(log)
                self.notes(log)
        for owner in owners:
            log = self.logs[owner.session]
            job = log.thread.jobs[owner.call]
            self.steering(owner, log, job)
            if owner.name == "check":
                self.changes(owner.page, log, job)

    # Any job

    def history(self, log):
        """Hold each run's start and end against the job as it was just then."""
        thread = Thread(log.id)
        for commit in log.commits:
            thread.seq = commit.seq - 1
            for record in commit.records:
                content = record.message.content if isinstance(record, r.Deliver) else None
                if isinstance(content, Spawn) and content.call in thread.jobs:
                    self._start_of_run(thread, thread.jobs[content.call], record.message.thread_id, content.opening)
                thread.apply(record, commit.at)
            for run in commit.records:
                job = thread.jobs.get(run.call) if isinstance(run, r.RunEnded) else None
                if job and job.failures and not job.is_removed:
                    self.require(job.error, "a failed run is an incident", run.thread)
        begun = {child.id for child in log.all(r.Child) if child.run}
        ended = sorted(run.thread for run in log.all(r.RunEnded))
        self.require(ended == sorted(begun - log.thread.children.keys()), "each run is recorded once", log.id)

    def _start_of_run(self, thread, job, run_id, event):
        self.require(job.starts_runs or event.cause == "By hand", "a paused or removed job starts no run", run_id)
        if job.is_timed:
            self.require(thread.event_threads_of(job.call) == 1, "a schedule has one run at a time", run_id)
        run = self.logs.get(run_id)
        if run is None:
            return
        briefing = "\n".join(briefing.text for briefing in run.all(Briefing))
        self.require((job.settings.task or "") in briefing, "a run has its job's latest task", run_id)
        self.require(job.notes in briefing, "a run has its job's latest notes", run_id)
        if job.settings.is_fresh:
            own = [message.text for kind in (User, Assistant, Result, Event, Briefing) for message in run.all(kind)]
            shown = {tag for id, tag in self.world.facts.shown if id == run_id and tag.startswith("<message")}
            self.require(shown <= set(TAG.findall(" ".join(own))), "a fresh run sees no conversation", run_id)

    def incidents(self, log):
        """The user is told when a job's first trouble comes and when its last one goes, and of nothing between."""
        told = {notice.id: notice for id, notice in self.world.facts.notices if id == log.id}
        is_failing = defaultdict(bool)
        for seq, _, change in log.by_kind[r.JobChanged]:
            if change.troubles is None:
                continue
            expected = None
            if bool(change.troubles) != is_failing[change.call] and not change.removed:
                expected = "failed" if change.troubles else "message"
            is_failing[change.call] = bool(change.troubles)
            notice = told.get(prompt_id(log.id, seq))
            about = notice.about if notice else None
            self.require(about == expected, "an incident is told at its start and at its end", log.id, seq, about)

    def notes(self, log):
        """Notes that a run was told are saved are stored once, and replace only notes that it has been shown."""
        stored = [change for change in log.all(r.JobChanged) if change.notes is not None]
        earlier = defaultdict(str)
        for change in stored:
            self.require(stored.count(change) == 1, "an input takes effect once", change.notes)
            run_id = self.world.facts.note_writers[change.notes].split(".")[: log.id.count(".") + 2]
            family = [other for other in self.logs.values() if other.id.split(".")[: len(run_id)] == run_id]
            seen = "".join(commit.model_dump_json() for other in family for commit in other.commits)
            # A refusal tells of the newer notes, and may not have arrived yet.
            seen += "".join(sent.model_dump_json() for sent in log.all(r.Deliver) if _is_result_for(sent, family))
            self.require(earlier[change.call] in seen, "no run erases notes that it has not seen", change.notes)
            earlier[change.call] = change.notes

    # A named job

    def steering(self, owner, log, job):
        wanted = (owner.task, owner.is_paused, owner.is_removed)
        found = (job.settings.task, job.is_paused, job.is_removed)
        self.require(found == wanted, "a job is as it was last told to be", job.id, found, wanted)
        self.require(not log.all(Assistant), "a quiet job calls no model", log.id)
        if not job.starts_runs:
            return
        self.require(job.call in log.thread.calls, "a job has its trigger", job.id)
        starts = [real_time(child.run.started) for child in log.thread.children.values()]
        has_waiting_event = r.queue_name("thread", job.call) in log.thread.queues
        if starts and (has_waiting_event or job.trigger.check):
            is_overdue = self.world.loop.now > max(starts) + self.longest_wait_seconds + SLACK_SECONDS
            self.require(job.error or not is_overdue, "a job that its runs hold up says so", job.id)

    def changes(self, page, log, job):
        """Each run gets what has changed since the last output that a run dealt with, and no change goes unseen."""
        dealt_with = 0
        for run in log.all(r.RunEnded):
            event = self.logs[run.thread].all(Event)[0]
            versions = versions_in(event)
            if versions is None:  # It was started by hand just as another run ended.
                continue
            before, after = versions
            is_news = after != dealt_with or event.cause == "By hand"
            self.require(is_news, "a quiet job calls no model", run.thread, versions)
            self.require(before <= dealt_with, "a run gets all that has changed", run.thread, versions)
            if run.outcome != "failed":
                dealt_with = after

        has_work = log.thread.children or r.queue_name("thread", job.call) in log.thread.queues
        last_end = max((at for _, at, _ in log.by_kind[r.RunEnded]), default=0)
        if has_work or not job.starts_runs or last_end > self.world.loop.now - 1_200:
            return
        self.require(("trigger" in job.troubles) == page.is_broken, "a check says whether it works", job.troubles)
        failed = log.thread.queues.get(r.queue_name("failed", job.call), {}).values()
        kept = [versions_in(queued.message) for queued in failed]
        is_known = page.version in [dealt_with, *(versions[1] for versions in kept if versions)]
        self.require(is_known or page.is_broken, "a change is dealt with, or kept as failed", page.version)


def _is_result_for(sent, logs):
    return sent.message.content.kind == "call_result" and any(log.id == sent.message.thread_id for log in logs)
