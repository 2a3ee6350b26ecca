"""The real engine and JSON stores keep their promises in simulated worlds, and the simulation can tell when not."""

import asyncio
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from infinity_daemon.core import calls, children, run_records, runs, stuck_jobs, subscriptions
from infinity_daemon.core.messages import Assistant
from infinity_daemon.core.outcomes import Plan
from infinity_daemon.core.records import CallState
from infinity_daemon.core.thread import Thread
from infinity_daemon.features.jobs import checker
from infinity_daemon.stores.files import stores as json_files
from infinity_daemon.system.local.scheduler import Scheduler
from infinity_daemon.tools.permissions import Permissions
from tests.simulation.drive import SimulatedDisk
from tests.simulation.jobs import STEERING
from tests.simulation.runs import FAULTS, SPELLS, Run, one_turn, with_jobs, with_plan

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")  # Killed processes leave those.


def must_hold(run):
    if run.broken:
        pytest.fail(run.report(), pytrace=False)


@pytest.mark.parametrize("step_mode", [False, True], ids=["local", "step"])
@pytest.mark.parametrize(
    ("fault", "tool"),
    [("kill -9", "unsafe"), ("power loss", "safe"), ("power loss", "unsafe"), ("power loss", "served_unsafe")],
)
def test_a_turn_survives_a_crash_at_every_write_sync_and_effect(fault, tool, step_mode):
    points = one_turn(tool, step_mode=step_mode).world.points
    assert points > 40
    for point in range(1, points + 1):
        must_hold(run := one_turn(tool, fault, point, step_mode=step_mode))
        assert run.counts[f"fault: {fault}"] == 1, point
        assert run.logs["s0"].all(Assistant)[-1].text == "Done.", run.report()


def test_every_promise_holds_in_seeds_that_meet_every_fault_and_feature():
    counts = Counter()
    for seed in range(60):
        must_hold(run := Run(seed))
        counts += run.counts
    expected = [f"fault: {fault}" for fault in FAULTS + SPELLS]
    expected += [f"call: {stage}" for stage in ("approval", "accepted", "asleep", "subscribed", "unknown")]
    expected += [f"held: {why}" for why in ("retry", "parked", "paused", "failed", "stopped", "closed")]
    expected += [f"queued: {lane}" for lane in ("user", "event", "thread", "early", "failed")]
    expected += ["child: spawned", "child: for an event", "child: cancelled", "event: from a schedule"]
    expected += ["model: summary", "provider: overflow", "checkpoint: written", "step: delivered again"]
    expected += ["disk: shared sync", "provider: rejected", "provider: key refused", "provider: outage"]
    assert [name for name in expected if not counts[name]] == []


def test_jobs_keep_their_promises_however_they_are_steered():
    counts = Counter()
    for seed in range(20):
        must_hold(run := with_jobs(seed))
        counts += run.counts
    expected = [f"job: {action}" for action in STEERING]
    expected += [f"run: {what}" for what in ("done", "failed", "stopped", "By hand", "On schedule", checker.CAUSE)]
    expected += ["job: notes", "check: failed", "incident: began", "incident: ended", "fault: power loss"]
    assert [name for name in expected if not counts[name]] == []


def test_a_seed_replays_the_same_way_in_any_process():
    code = "from tests.simulation.runs import Run\nfor seed in range(5): print(Run(seed).report())"
    root, env = os.path.dirname(os.path.dirname(os.path.dirname(__file__))), os.environ | {"PYTHONHASHSEED": "1"}
    elsewhere = subprocess.run([sys.executable, "-c", code], cwd=root, env=env, capture_output=True, check=True)
    assert elsewhere.stdout.decode() == "".join(f"{Run(seed).report()}\n" for seed in range(5))


def must_be_caught(promise, simulate=Run, first_seed=0):
    """`first_seed` only saves time, where few plans meet the fault."""
    simulated = map(simulate, range(first_seed, first_seed + 500))
    run = next((run for run in simulated if any(b.startswith(promise) for b in run.broken)), None)
    assert run, f"No seed broke: {promise}"
    assert run.report().startswith(f"Seed {run.world.seed}: ")
    assert f"VIOLATED {promise}" in run.report()


def test_it_catches_a_file_that_is_not_synced(monkeypatch):
    monkeypatch.setattr(SimulatedDisk, "sync", lambda disk, fd: None)
    must_be_caught("acknowledged means stored")


@pytest.mark.parametrize(
    ("folder", "promise"),
    [("/s0/s0", "acknowledged means stored"), ("/busy", "no thread is stuck"), ("/due", "a restart finds all work")],
)
def test_it_catches_a_folder_that_is_not_synced(monkeypatch, folder, promise):
    sync = SimulatedDisk.sync_folder
    monkeypatch.setattr(SimulatedDisk, "sync_folder", lambda disk, path: path.endswith(folder) or sync(disk, path))
    must_be_caught(promise)


def test_it_catches_inputs_that_are_not_deduplicated(monkeypatch):
    monkeypatch.setattr(Thread, "remember", lambda thread, ids: None)
    must_be_caught("an input takes effect once")


def test_it_catches_a_shared_sync_that_does_nothing(monkeypatch):
    monkeypatch.setattr(SimulatedDisk, "sync_together", lambda disk, targets: True)
    must_be_caught("acknowledged means stored", first_seed=156)


def test_it_catches_calls_that_are_dispatched_before_their_commit(monkeypatch):
    append = json_files.JsonConversationStore.append
    appending = []

    async def returning_early(store, thread_id, commit, *, busy):
        storing = append(store, thread_id, commit, busy=busy)
        if any(isinstance(record, CallState) and record.stage == "started" for record in commit.records):
            appending.append(asyncio.create_task(storing))
        else:
            await storing

    monkeypatch.setattr(json_files.JsonConversationStore, "append", returning_early)
    must_be_caught("a call is stored before it runs")


def test_it_catches_a_failed_event_that_is_dropped(monkeypatch):
    take_ending = children.take_ending
    monkeypatch.setattr(children, "take_ending", lambda d, end: take_ending(d, end.model_copy(update={"error": None})))
    must_be_caught("a failed event is kept")


def test_it_catches_runs_of_a_schedule_that_overlap(monkeypatch):
    monkeypatch.setattr(runs, "is_run_open", lambda d, call: False)
    must_be_caught("a schedule has one run at a time", first_seed=76)


def test_it_catches_deadlines_that_stay_wrong_after_the_clock_is_set_back(monkeypatch):
    monkeypatch.setattr(Scheduler, "_check_clock", lambda scheduler: None)
    with_wrong_clock = partial(with_plan, lambda plan: plan.has_fault("clock ahead") and not plan.jobs)
    must_be_caught("no thread is stuck: it has a deadline from a wrong clock", with_wrong_clock)


def test_it_catches_an_unsafe_call_that_is_repeated(monkeypatch):
    open_call = calls.open_call

    def as_repeatable(d, call, plan):
        open_call(d, call, Plan(repeatable=True, passive=plan.passive, durable=plan.durable, question=plan.question))

    monkeypatch.setattr(calls, "open_call", as_repeatable)
    must_be_caught("no unsafe call runs twice", first_seed=494)


def test_it_catches_a_call_that_skips_its_approval(monkeypatch):
    monkeypatch.setattr(Permissions, "allows", lambda permissions, names, approval: True)
    must_be_caught("no call runs without its approval")


def test_it_catches_a_checkpoint_that_leaves_something_out(monkeypatch):
    encode = json_files.encode_checkpoint
    monkeypatch.setattr(json_files, "encode_checkpoint", lambda thread: encode(replace(thread, spawned=0, seen={})))
    must_be_caught("a checkpoint and its tail equal the whole log")


def test_it_catches_a_second_run_for_one_change(monkeypatch):
    open_run = runs.open_run
    monkeypatch.setattr(runs, "open_run", lambda *args: open_run(*args).model_copy(update={"mark": None}))
    must_be_caught("a quiet job calls no model", with_jobs)


def test_it_catches_a_change_that_is_dropped(monkeypatch):
    monkeypatch.setattr(subscriptions, "_take_job_event", lambda d, job, event, associative: None)
    must_be_caught("a change is dealt with, or kept as failed", with_jobs)


def test_it_catches_a_failed_run_that_is_not_told_of(monkeypatch):
    monkeypatch.setattr(run_records, "set_trouble", lambda d, job, source, reason: None)
    must_be_caught("a failed run is an incident", with_jobs)


def test_it_catches_a_job_that_is_stuck_in_silence(monkeypatch):
    monkeypatch.setattr(stuck_jobs, "_hold_up_of", lambda d, job: None)
    must_be_caught("a job that its runs hold up says so", with_jobs, first_seed=35)
