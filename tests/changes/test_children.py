"""Children that work apart: with a model of their own, with a clean context, or in a private copy."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from infinity_daemon.workspace.changes import copying
from tests.changes.conftest import plant, run, tree
from tests.model_server import Call, Stall
from tests.world import until

LINES = "".join(f"line {number}\n" for number in range(9))
GIT = "git -c user.name=t -c user.email=t@example.com"


def script(model, **replies_by_task):
    """Have each child make its replies in order, and then say that it is done."""
    left = {task: list(replies) for task, replies in replies_by_task.items()}

    def reply(request):
        tasks = re.findall(r"Your task:\n(\w+)", request.text)
        replies = left[tasks[-1]] if tasks else left.get("parent", [])
        return replies.pop(0) if replies else "finished"

    model.default = reply


def spawn(task, **more):
    return Call("spawn_thread", instructions=task, **{"isolated": True} | more)


def copies(world):
    return sorted(Path(world.paths.changes).glob("copies/*/project"))


async def test_a_child_can_have_its_own_model_and_a_clean_context(agent, model):
    script(model, parent=[spawn("alone", isolated=False, fresh=True, model="two")], alone=["the answer is 42"])
    await agent.session.ask("my name is Ada")
    (request,) = [request for request in model.requests if "Your task" in request.text]
    assert request.model == "two"
    assert "Ada" not in request.text
    assert "the answer is 42" in model.requests[-1].last
    assert model.requests[-1].model == "one"
    assert "give one of: test/one, test/two" in await agent.does(spawn("far", model="anthropic/claude-haiku-4-5"))


@pytest.mark.parametrize("kind", ["repository", "subfolder", "worktree"])
async def test_a_copy_has_the_files_as_they_are_and_git_works_in_it(agent, model, kind):
    top = agent.folder if kind == "repository" else agent.folder.parent
    setup = f"git init -q; {GIT} commit -q --allow-empty -m first"
    if kind == "worktree":
        setup = f"mkdir main; cd main; {setup}; git worktree add -q ../project"
    subprocess.run(setup, shell=True, cwd=top, check=True)
    plant(agent.folder, {"draft": "uncommitted\n", ".gitignore": "local\nnode_modules/\n", "local": "ignored\n"})
    plant(agent.folder, {"node_modules/x": "package\n"})
    git_before = tree(top / ("main/.git" if kind == "worktree" else ".git"))
    work = f"cat draft local node_modules/x; echo new > made; git add -A; {GIT} commit -qm child; git ls-files; pwd"
    script(model, parent=[spawn("work"), run("echo later > draft")], work=[run(work)])
    await agent.session.ask("go")

    output = next(request.last for request in model.requests if "package" in request.last)
    assert output.startswith("uncommitted\nignored\npackage\n.gitignore\ndraft\nmade\n")
    assert "/copies/" in output
    assert "finished\n\nMerged into your files:\n- added made" in model.requests[-1].text
    assert (agent.folder / "draft").read_text() == "later\n"
    assert tree(top / ("main/.git" if kind == "worktree" else ".git")) == git_before
    assert "git's history:\n- changed .git/\nIts copy is kept" in model.requests[-1].text
    await agent.undo(id=f"{agent.id}.1")
    assert not (agent.folder / "made").exists()
    assert (agent.folder / "node_modules/x").exists()


async def test_children_that_edit_one_file_are_merged_and_a_conflict_keeps_its_copy(agent, model):
    plant(agent.folder, {"code": LINES})
    last = Stall()

    def edit(old, new):
        return Call("edit_file", path="code", old_text=old, new_text=new)

    script(
        model,
        parent=[[spawn("one"), spawn("two", fresh=True), spawn("three")]],
        one=[edit("line 1", "one")],
        two=[spawn("below")],
        below=[edit("line 7", "seven")],
        three=[edit("line 1", "uno"), run("touch other"), last],
    )
    await agent.session.say("go")
    merged = LINES.replace("line 1", "one").replace("line 7", "seven")
    await until(lambda: (agent.folder / "code").read_text() == merged)
    last.go.set()
    await agent.session.becomes("idle")

    (copy,) = copies(agent.world)
    report = next(text for text in await agent.session.texts("event") if "CONFLICT" in text)
    assert "-line 1\n+uno" in report
    assert "- added other" in report
    assert report.endswith(str(copy))
    assert (agent.folder / "code").read_text() == merged
    assert "uno" in (copy / "code").read_text()
    await agent.world.ok("DELETE", f"/sessions/{agent.id}")
    assert copies(agent.world) == []


async def test_a_merge_writes_nothing_that_the_parent_would_have_to_ask_for(agent, model):
    script(model, parent=[spawn("work")], work=[run("mkdir .infinity; echo {} > .infinity/rap.json; touch fine")])
    await agent.session.ask("go")
    assert os.listdir(agent.folder) == ["fine"]
    assert "needs the user's approval" in model.requests[-1].text


@pytest.mark.parametrize("stopper", ["user", "parent", "session"])
async def test_a_child_that_is_stopped_keeps_its_copy_and_merges_nothing(agent, model, stopper):
    nap = Call("sleep", seconds=3600)
    script(model, parent=[[spawn("one"), spawn("two")]], one=[run("touch half"), nap], two=[nap])
    await agent.session.say("go")
    await until(lambda: sum("[Exit code 0]" in request.last for request in model.requests))
    await agent.session.becomes("waiting")
    await agent.world.restart()
    if stopper == "parent":
        model.queue(Call("cancel_subscription", tool_call_id=f"{agent.id}.1"))
        await agent.session.say("stop the first")
    else:
        await agent.world.ok("POST", f"/threads/{agent.id}{'.1' if stopper == 'user' else ''}/stop")

    if stopper == "session":
        await agent.session.becomes("stopped")
        await until(lambda: len(copies(agent.world)) == 1)
    else:
        await model.sees("were not merged:\n- added half")
        threads = (await agent.session.becomes("waiting"))["threads"]
        assert [thread["status"] for thread in threads] == ["waiting", "closed", "waiting"]
    assert os.listdir(agent.folder) == []
    assert (copies(agent.world)[0] / "half").exists()


async def test_a_folder_that_cannot_be_copied_fails_the_spawn_and_no_child_runs(agent, model, monkeypatch):
    monkeypatch.setattr(copying, "MAX_FILES", 1)
    plant(agent.folder, {"a": "", "b": ""})
    assert "No private copy of the folder could be made. The folder has over 1 files" in await agent.does(spawn("x"))
    assert len(model.requests) == 2
    assert copies(agent.world) == []


async def test_a_deny_rule_holds_for_a_move_and_in_a_copy(agent, model):
    plant(agent.folder, {"pay/list": "salaries"})
    agent.world.configure(
        f'[permissions]\nallow = ["run_command"]\ndeny = ["read_file({agent.folder}/pay/*)"]', bundled=True
    )
    assert "forbids" in await agent.does(Call("move_file", path="pay/list", to="list"))
    script(model, parent=[spawn("peek")], peek=[Call("read_file", path="pay/list")])
    await agent.session.ask("go")
    assert sum("forbids" in request.last for request in model.requests) == 2


async def test_copies_with_unmerged_work_are_kept_within_a_bound_of_their_own(agent, model, clock):
    agent.world.configure('[permissions]\nallow = ["run_command"]\n[changes]\nmax_megabytes = 1', bundled=True)
    plant(agent.folder, {".gitignore": "out", "data": os.urandom(300_000), "precious": "!"})
    await agent.does(run("rm precious"))
    for number in range(4):
        script(model, parent=[spawn("work", fresh=True)], work=[run(f"echo {number} > out")])
        assert "Not merged, being ignored files or git's history:\n- added out" in (await agent.session.ask("go")).text
        await clock.advance(hours=1)
    assert [(copy / "out").read_text() for copy in copies(agent.world)] == ["2\n", "3\n"]
    await agent.world.restart()
    await agent.undo()
    assert (agent.folder / "precious").exists()
