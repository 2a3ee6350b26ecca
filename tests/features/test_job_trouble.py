"""Jobs whose runs are stuck, whose logs are damaged, or whose sessions are forked."""

import pytest

from infinity_daemon import JsonStores, inputs
from infinity_daemon.daemon.storage.repair import check_stores
from infinity_daemon.testing import calls
from tests.features.test_jobs import JobWorld
from tests.system.world import ROOT

CHECK = {"url": "http://127.0.0.1/prices"}
RUN = "job-news.1"


@pytest.fixture
async def world(tmp_path):
    world = JobWorld(tmp_path)
    await world.boot()
    yield world
    await world.close()
    assert world.faults == []


async def lose_line(world, thread_id, words):
    """Stop the system, damage the first line of a log that has those words, repair it, and start again."""
    await world.close()
    [path] = world.folder.rglob(f"{thread_id}.jsonl")
    lines = path.read_bytes().splitlines(keepends=True)
    damaged = next(line for line in lines if words.encode() in line)
    lines[lines.index(damaged)] = b"x" * len(damaged) + b"\n"
    path.write_bytes(b"".join(lines))
    await check_stores(JsonStores(world.folder), None, repair=True)
    world.only_extends = False
    await world.boot()
    await world.clock.advance()


async def test_a_check_that_waits_hours_for_a_run_says_so_until_that_run_is_stopped(world):
    await world.put(every="1h", check=CHECK)
    world.lines.append(calls("sleep", seconds=40 * 86_400))
    world.source.output = "9 euros"
    await world.clock.advance(hours=6)
    assert world.told() == []
    await world.clock.advance(hours=2)
    assert await world.job_state() == "failing"

    await world.post(inputs.Stop(), to=RUN)
    began, ended = world.told()
    assert "Its check still waits for the run that began" in began
    assert "works again" in ended


async def test_a_run_whose_first_line_is_lost_still_has_its_task(world):
    await world.put(every="1d")
    world.lines.append(calls("sleep", seconds=600))
    await world.jobs.run("news")
    await world.clock.advance()
    await lose_line(world, RUN, '"created"')
    await world.clock.advance(minutes=11)
    assert "sleep is over" in world.seen(RUN)
    assert "Read the news." in world.seen(RUN)


async def test_a_run_whose_start_its_job_has_lost_keeps_to_the_jobs_tools_and_is_recorded(world):
    await world.put(every="1d", tools=["look", "sleep"])
    world.lines.append(calls("sleep", seconds=600))
    await world.jobs.run("news")
    await world.clock.advance()
    await lose_line(world, "job-news", '"spawn"')
    await world.clock.advance(minutes=11)
    assert "deploy" not in [spec.name for spec in world.last_request(RUN).tools]
    assert [run.outcome for run in await world.runs()] == ["done"]
    assert world.last_request("job-news") is None


async def test_a_job_whose_settings_are_lost_has_its_notes_when_it_is_put_again(world):
    await world.put(every="1h")
    world.lines.append(calls("update_notes", text="Seen up to 41."))
    await world.clock.advance(hours=1)
    await lose_line(world, "job-news", "Read the news.")
    job = await world.put(every="1h")
    assert job.notes == "Seen up to 41."
    assert job.runs == 1


async def test_a_fork_leaves_the_jobs_with_its_source(world):
    job = await world.from_conversation(every="1h", task="Look.")
    world.lines.append(calls("notify_user", message="Quinces!"))
    await world.clock.advance(hours=1)
    fork = await world.system.fork(ROOT)
    await world.clock.advance(hours=1)
    assert await fork.jobs() == []
    assert [run.thread_id for run in await world.runs(job.id)] == ["s.2", "s.1"]

    await world.say("What was the news?", to=fork.id)
    assert "Quinces!" in world.seen(fork.id)
