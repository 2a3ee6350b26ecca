"""Approvals that reach further than one call, and rules from config.toml, through the daemon."""

import pytest

from tests.model_server import Call
from tests.world import until

SESSION, JOB, ALWAYS = 1, 2, 2


def run(command):
    return Call("run_command", command=command)


@pytest.fixture(autouse=True)
def bundled(world):
    world.configure(bundled=True)


async def prompts(world, session_id, count):
    async def found():
        session = await world.ok("GET", f"/sessions/{session_id}")
        return len(session["prompts"]) == count and session

    return (await until(found))["prompts"]


async def test_one_approval_settles_three_children_and_no_other_command(world, model):
    session = await world.session()
    model.queue([Call("spawn_thread", instructions="Go.") for _ in range(3)], *(run(f"touch {n}") for n in "abc"))
    model.queue(run("rm -r ."))
    await session.say("Split up.")
    first = next(prompt for prompt in await prompts(world, session.id, 4) if "touch" in prompt["text"])
    assert first["choices"][SESSION] == "Allow run_command(touch *) for this session"
    await world.ok("POST", f"/prompts/{first['id']}", {"selected": SESSION})
    await until(lambda: all((world.project / name).exists() for name in "abc"))
    [left] = await prompts(world, session.id, 1)
    assert left["choices"] == ["Allow once", "Allow run_command(rm -r .) for this session", "Deny"]

    await world.ok("POST", f"/prompts/{left['id']}", {"selected": None, "reason": "I need those."})
    assert "denied" in (await model.sees("The user says: I need those.")).last


async def test_an_exact_grant_is_no_pattern_but_counts_as_a_part(world, model):
    world.configure('[permissions]\nallow = ["run_command(echo *)"]', bundled=True)
    model.queue(run("rm -f *.tmp"), run("rm -f *.tmp && echo gone"), run("rm -f keep.txt a.tmp"))
    session = await world.session("Tidy.")
    assert "exactly" in (await session.answer(SESSION))["choices"][SESSION]
    assert "keep.txt" in (await session.answer(None))["text"]


async def test_always_is_a_rule_for_the_folder_that_the_user_can_remove(world, model, tmp_path):
    world.configure("[permissions]\nallow = []\n[callbacks]", bundled=True)
    settings = world.home / "config.toml"
    settings.write_text(before := f"# Mine.\n{settings.read_text()}")
    model.queue(run("touch a"), run("mkdir b"), "made")
    session = await world.session("Go.")
    assert (await session.answer(ALWAYS))["choices"][ALWAYS] == "Always allow run_command(touch *) in this folder"
    await until((world.project / "a").exists)
    await session.answer(ALWAYS)
    await session.says("made")
    assert settings.read_text().startswith(before.rstrip())
    assert 'allow = ["run_command(touch *)", "run_command(mkdir *)"]' in settings.read_text()

    await world.restart()
    model.queue(run("mkdir c && touch c/d"), "again")
    await (await world.session("Go.")).says("again")
    assert "need no approval: run_command(touch *), run_command(mkdir *)" in model.requests[-1].text
    (other := tmp_path / "other").mkdir()
    model.queue(run("touch e"))
    await (await world.session("Go.", cwd=str(other))).becomes("needs_input")
    assert "permissions" not in model.requests[-1].text

    settings.write_text(settings.read_text().replace('"run_command(touch *)", ', ""))
    model.queue(run("touch f"))
    await session.say("Once more.")
    await session.becomes("needs_input")


async def test_an_always_that_cannot_be_stored_runs_nothing_and_asks_again(world, model):
    model.queue(run("touch a"))
    session = await world.session("Go.")
    await session.becomes("needs_input")
    (world.home / "config.toml").write_text("[broken")
    await session.answer(ALWAYS)
    [prompt] = await prompts(world, session.id, 1)
    assert "was not stored" in prompt["text"]
    assert len(prompt["choices"]) == 3
    assert not (world.project / "a").exists()


async def test_deny_wins_over_rules_and_grants(world, model):
    folder = f'[permissions.folders."{world.project.parent}"]\ndeny = ["run_command(touch b*)"]'
    world.configure(f'[permissions]\ndeny = ["spawn_thread"]\n{folder}', bundled=True)
    model.queue(run("touch a"), [run("touch c; touch 'b'"), Call("spawn_thread", instructions="Go.")], "done")
    session = await world.session("Go.")
    await session.answer(SESSION)
    await session.says("done")
    assert model.requests[-1].text.count("A rule of the user forbids") == 2
    assert "These are forbidden: run_command(touch b*), spawn_thread" in model.requests[0].text
    assert [path.name for path in world.project.iterdir()] == ["a"]


async def test_a_grant_for_a_job_outlasts_edits_and_restarts_until_it_is_revoked(world, model):
    await world.start()
    definition = {"folder": str(world.project), "task": "Go.", "schedule": "0 0 1 1 *"}
    job = await world.ok("POST", "/jobs", {"name": "tidy", "definition": definition})

    async def run_job(command):
        model.queue(run(command))
        await world.ok("POST", "/jobs/tidy/run")

    async def has_ended(runs):
        async def found():
            return (await world.ok("GET", "/jobs/tidy"))["runs"] == runs

        await until(found)

    await run_job("touch a")
    [prompt] = await prompts(world, job["session_id"], 1)
    assert prompt["choices"][JOB] == "Allow run_command(touch *) for this job"
    await world.ok("POST", f"/prompts/{prompt['id']}", {"selected": JOB})
    await has_ended(1)
    await world.ok("PATCH", "/jobs/tidy", {"task": "Go on."})
    await world.restart()
    await run_job("touch b")
    await has_ended(2)
    assert (world.project / "b").exists()
    assert (await world.ok("GET", "/jobs/tidy"))["granted"] == ["run_command(touch *)"]

    assert (await world.ok("POST", "/jobs/tidy/revoke"))["granted"] == []
    await run_job("touch c")
    await prompts(world, job["session_id"], 1)


async def test_the_model_is_shown_only_so_many_rules(world, model):
    rules = [f"run_command(tool{number} *)" for number in range(500)]
    world.configure(f"[permissions]\nallow = {['absent__*', *rules]}", bundled=True)
    await (await world.session("Hello.")).says("ok")
    shown = model.requests[0].last
    assert "need no approval: run_command(tool0 *)" in shown
    assert " more\n" in shown
    assert len(shown) < 1_500
