"""On default settings a worker offers what the session's daemon does, and leaves the folder to that daemon."""

import pytest

from tests.model_server import Call
from tests.postgres.cluster import sql
from tests.world import Session, until


@pytest.fixture
def owner(home):
    world = home("owner")
    world.configure(bundled=True)
    return world


@pytest.fixture
async def worker(back):
    """A daemon that has none of the owner's folders. The test starts it."""
    back.configure(bundled=True)
    return back


async def says_that_it_waits(session):
    async def probe():
        return "which has its folder" in ((await session.info())["error"] or "")

    await until(probe)


async def test_a_worker_makes_the_same_request_and_the_daemon_judges_and_runs_the_calls(owner, worker, model):
    (owner.project / "AGENTS.md").write_text("Use tabs.")
    (owner.project / "list").write_text("eggs")
    model.queue(Call("read_file", path="list"))
    session = await owner.session()
    on_owner = await session.ask("read")
    await owner.stop()
    (owner.project / "AGENTS.md").rename(owner.project / "away")  # On another machine, it would not be there.

    await worker.start()
    from_afar = Session(worker, session.id)
    on_worker = await from_afar.ask("chat")
    assert "Use tabs." in on_worker.system
    assert on_worker.system == on_owner.system
    assert on_worker.tools == on_owner.tools

    model.queue(Call("write_file", path="list", content="flour"), Call("run_command", command="cat list"))
    await from_afar.say("write")
    await says_that_it_waits(from_afar)
    assert (owner.project / "list").read_text() == "eggs"
    await owner.start()
    await from_afar.answer(0)
    await from_afar.becomes("idle")
    assert model.requests[-1].last == "flour\n[Exit code 0]"


async def test_a_watch_rests_while_its_daemon_is_down_and_then_misses_nothing(owner, worker, model):
    model.queue(Call("watch_files", path=".", task="Look."), "watching")
    session = await owner.session("watch")
    await session.says("watching")
    await owner.stop()
    (owner.project / "new.txt").write_text("hello")

    await worker.start()
    from_afar = Session(worker, session.id)
    await from_afar.say("chat")
    await from_afar.says("ok")
    await says_that_it_waits(from_afar)
    assert not worker.daemon.system._engine.streams
    await owner.start()
    await model.sees("new.txt")


async def test_workers_learn_of_a_change_in_the_folder_with_no_message_to_its_daemon(
    front, worker, model, url, monkeypatch
):
    monkeypatch.setattr("infinity_daemon.postgres.folders.FOLLOW_SECONDS", 0.05)
    session = await front.session()
    await worker.start()
    (front.project / "AGENTS.md").write_text("Use tabs.")
    await until(lambda: sql(url, "select facts from local_facts where strpos(facts, 'Use tabs.') > 0"))
    assert "Use tabs." in (await Session(worker, session.id).ask("chat")).system

    await front.ok("DELETE", f"/sessions/{session.id}")
    await until(lambda: not sql(url, "select facts from local_facts"))


async def test_a_run_on_a_worker_waits_while_the_jobs_folder_is_missing(owner, worker, model):
    model.queue(Call("schedule", every="1d", task="Look."), "scheduled")
    session = await owner.session("schedule")
    await session.says("scheduled")
    owner.project.rmdir()
    await session.say("Through this message the daemon sees that.")
    await session.says("ok")
    await owner.stop()

    await worker.start()
    (job,) = (await worker.ok("GET", "/jobs"))["jobs"]
    await worker.ok("POST", f"/jobs/{job['id']}/run")

    async def names_the_cause():
        return "does not exist" in ((await Session(worker, session.id).info())["error"] or "")

    await until(names_the_cause)
    assert len(model.requests) == 3


async def test_a_worker_knows_the_memory_and_the_daemon_writes_it(owner, worker, model):
    model.queue(Call("remember", text="Sam likes tea."))
    await (await owner.session()).ask("note")
    session = await owner.session()
    await owner.stop()

    await worker.start()
    from_afar = Session(worker, session.id)
    assert "Sam likes tea." in (await from_afar.ask("chat")).last
    model.queue(Call("remember", text="Sam has a cat."))
    await from_afar.say("note")
    await says_that_it_waits(from_afar)
    await owner.start()
    await from_afar.becomes("idle")
    assert "Sam has a cat." in (owner.home / "memory/MEMORY.md").read_text()


async def test_an_isolated_child_gets_its_copy_on_the_daemon_whichever_node_spawns_it(owner, worker, model):
    model.default = lambda request: (
        Call("write_file", path="a", content="a") if "private copy" in request.last else "ok"
    )
    session = await owner.session()
    await owner.stop()
    await worker.start()
    model.queue(Call("spawn_thread", instructions="Write a.", isolated=True))
    await (from_afar := Session(worker, session.id)).say("go")
    await says_that_it_waits(from_afar)
    await owner.start()
    await model.sees("Merged into your files")
    assert (await worker.request("POST", "/undo", {"id": session.id}))[0] == 409
    assert [made["path"] for made in (await owner.ok("POST", "/undo", {"id": session.id}))["made"]] == ["a"]
