"""What is recorded, and what an undo does with it, through the daemon."""

import os
import subprocess
from pathlib import Path

import pytest

from infinity_daemon.workspace.approvals import approval
from infinity_daemon.workspace.changes import disk, snapshot
from infinity_daemon.workspace.changes.merging import merge_texts
from infinity_daemon.workspace.policy import Boundary
from tests.changes.conftest import Agent, plant, run, tree
from tests.documents.making import pdf
from tests.model_server import Call
from tests.world import until

LINES = "".join(f"line {number}\n" for number in range(9))


def edit(path, old, new):
    return Call("edit_file", path=path, old_text=old, new_text=new)


async def test_what_tools_and_commands_did_is_listed_undone_and_redone(agent):
    odd = os.fsdecode(b"caf\xe9\n.txt")
    plant(agent.folder, {"a.txt": LINES, "photo": b"\0\xff" * 9, "old/deep/x": "x", "run.sh": "", odd: "odd"})
    (agent.folder / "link").symlink_to("a.txt")
    (agent.folder / "photo").chmod(0o600)
    before = tree(agent.folder)
    await agent.does(
        edit("a.txt", "line 3", "three"),
        Call("write_file", path="new/b.txt", content="b"),
        Call("delete_file", path="link"),
        run("rm -r old caf*; mv photo picture; chmod 750 run.sh; mkdir empty; touch temp"),
        run("rm temp"),
    )
    after = tree(agent.folder)
    assert await agent.changes() == [
        ("added", "empty/"),
        ("added", "new/b.txt"),
        ("changed", "a.txt"),
        ("changed", "run.sh"),
        ("deleted", "caf\ufffd\n.txt"),
        ("deleted", "link"),
        ("deleted", "old/deep/x"),
        ("moved", "picture"),
    ]
    (change,) = (await agent.listing("&path=a.txt&diffs=true"))["changes"]
    assert "-line 3\n+three\n" in change["patch"]
    assert change["threads"] == [agent.id]

    await agent.world.restart()
    assert (await agent.undo())["conflicts"] == []
    assert tree(agent.folder) == before
    assert (await agent.undo())["made"] == []
    assert "The user has undone" in (await agent.session.ask("and now?")).last
    await agent.undo(redo=True)
    assert tree(agent.folder) == after
    await agent.undo()
    assert tree(agent.folder) == before


async def test_undo_keeps_the_users_edits_and_names_what_it_cannot_merge(agent):
    plant(agent.folder, {"merged": LINES, "clash": LINES, "mine": "1"})
    await agent.does(run("sed -i.bak 's/line 2/two/' merged clash; rm *.bak; echo new > made; mkdir d; touch d/x"))
    plant(agent.folder, {"mine": "2", "made": "new\nand mine\n", "d/y": "y"})
    plant(agent.folder, {"merged": LINES.replace("line 2", "two") + "more\n", "clash": LINES.replace("line 2", "TWO")})
    await agent.does(run("true"), edit("clash", "line 7", "seven"))

    result = await agent.undo()
    assert sorted(conflict["path"] for conflict in result["conflicts"]) == ["clash", "made"]
    assert [made["path"] for made in result["made"] if made["merged"]] == ["merged"]
    assert {name: content for name, (_, content) in tree(agent.folder).items()} == {
        "merged": f"{LINES}more\n".encode(),
        "clash": LINES.replace("line 2", "TWO").replace("line 7", "seven").encode(),
        "made": b"new\nand mine\n",
        "mine": b"2",
        "d": None,
        "d/y": b"y",
    }


@pytest.mark.parametrize(
    ("original", "one", "other", "merged"),
    [
        (b"a\nb\n", b"a\nb\nc\n", b"a\n", b"a\nc\n"),
        (b"a\r\nb\r\n", b"A\r\nb\r\n", b"a\r\nB\r\n", b"A\r\nB\r\n"),
        (b"a\nb\nc\n", b"A\nb\nc\n", b"A\nb\nC\n", b"A\nb\nC\n"),
        (b"a\n", b"a\nb\n", b"a\nc\n", None),
        (b"a\nb\nc\n", b"", b"a\nb\nx\nc\n", None),
        (b"a\n", b"a", b"a\nb\n", None),
        (b"a\n\0\nb\n", b"A\n\0\nb\n", b"a\n\0\nB\n", None),
    ],
)
def test_two_edits_merge_unless_they_touch_the_same_lines(original, one, other, merged):
    assert merge_texts(original, one, other) == merge_texts(original, other, one) == merged


async def test_a_file_a_span_of_time_or_a_child_can_be_undone_alone(agent, model, clock):
    await agent.does(run("touch a b"))
    await clock.advance(hours=1)
    await agent.does(run("touch c"))
    model.default = lambda request: run("touch d") if "Your task" in request.last else "ok"
    model.queue(Call("spawn_thread", instructions="Make d."))
    await agent.session.ask("delegate")
    other = Agent(agent.world, await agent.world.session())
    await other.does(run("touch e"))

    for scope, left in [({"id": f"{agent.id}.1"}, "abce"), ({"paths": ["a"]}, "bce"), ({"since": clock.now()}, "be")]:
        await agent.undo(**scope)
        assert "".join(sorted(tree(agent.folder))) == left
    everyone = {"id": None, "folder": str(agent.folder)}
    assert (await agent.world.request("POST", "/undo", everyone))[0] == 400
    await agent.undo(**everyone, since=0)
    assert tree(agent.folder) == {}
    assert (await agent.world.request("POST", "/undo", {"id": f"{agent.id}.7"}))[0] == 404


async def test_move_file_never_overwrites_and_a_name_that_is_taken_again_loses_nothing(agent):
    plant(agent.folder, {"in/scan 1.pdf": "first", "filed/a.pdf": "filed"})
    assert "exists" in await agent.does(Call("move_file", path="in/scan 1.pdf", to="filed/a.pdf"))
    assert "x/y/scan 1.pdf" in await agent.does(Call("move_file", path="in/scan 1.pdf", to="x/y/"))
    await agent.does(Call("move_file", path="filed", to="archive"))
    plant(agent.folder, {"in/scan 1.pdf": "second"})

    (conflict,) = (await agent.undo())["conflicts"]
    assert "x/y/scan 1.pdf stays" in conflict["reason"]
    files = {name: content for name, (_, content) in tree(agent.folder).items() if content}
    assert files == {"in/scan 1.pdf": b"second", "x/y/scan 1.pdf": b"first", "filed/a.pdf": b"filed"}


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (Call("delete_file", path="video"), "could not be brought back"),
        (Call("delete_file", path=".env"), "keys"),
        (Call("move_file", path=".env", to="notes"), "keys"),
        (Call("move_file", path="text", to="../text"), "outside"),
        (Call("move_file", path="text", to=".git/hooks/pre-commit"), "programs run"),
        (Call("move_file", path="repo", to="elsewhere"), "programs run"),
    ],
)
async def test_these_ask_first(agent, model, call, reason):
    plant(agent.folder, {"video": "", ".env": "KEY=1", "text": "", "repo/.git/config": ""})
    os.truncate(agent.folder / "video", 60 * 2**20)
    model.queue(call)
    await agent.session.say("go")
    assert reason in (await agent.session.answer(0))["text"]
    await agent.session.becomes("idle")
    assert not (agent.folder / call.arguments["path"]).exists()


async def test_what_has_no_copy_is_said_and_never_destroyed_by_an_undo(agent, monkeypatch):
    monkeypatch.setattr(disk, "MAX_FILE_BYTES", 100)
    plant(agent.folder, {".gitignore": "*.log\ndata/\nkept/\n", "x.log": "log", "big": "b" * 200})
    plant(agent.folder, {"data/1": "1", "kept/2": "2", "y.log": "y", "large": "l" * 200})
    await agent.does(Call("delete_file", path="y.log"))
    result = await agent.does(run("rm x.log big; mv data shown; mv large huge; : > .gitignore; mkdir __pycache__"))
    assert "Deleted for good, being ignored or too large for undo: big, x.log" in result

    undone = await agent.undo()
    assert sorted(file["path"] for file in undone["uncovered"]) == ["big", "x.log"]
    assert undone["conflicts"] == []
    files = {name for name, (_, content) in tree(agent.folder).items() if content}
    assert files == {".gitignore", "data/1", "kept/2", "y.log", "large"}
    await agent.does(run("true"))
    assert (await agent.listing())["unwatched"] == ["data/", "kept/"]


async def test_a_folder_beyond_the_limits_is_covered_as_far_as_it_fits(agent, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_ENTRIES", 6)
    monkeypatch.setattr(snapshot, "MAX_COPIED_BYTES", 10)
    plant(agent.folder, {"a": "12345678", "b": "12345678"} | {f"many/{number}": "" for number in range(9)})
    await agent.does(run("rm -r a b many"))
    assert sorted(file["path"] for file in (await agent.undo())["uncovered"]) == ["b", "many/"]
    assert list(tree(agent.folder)) == ["a"]


async def test_the_users_repository_is_not_touched_and_nested_ones_are_covered(agent):
    plant(agent.folder, {"inner/a": "crlf\r\n", ".gitattributes": "* text=auto"})
    for folder in (agent.folder, agent.folder / "inner"):
        subprocess.run(["git", "init", "-q", folder], check=True)
    before = tree(agent.folder)
    await agent.does(run("rm inner/a"))
    await agent.undo()
    assert tree(agent.folder) == before


async def test_a_file_that_another_session_has_moved_is_a_conflict(agent):
    await agent.does(Call("write_file", path="d/new", content="x"))
    await Agent(agent.world, await agent.world.session()).does(Call("move_file", path="d", to="e"))
    assert "moved to e/new" in (await agent.undo())["conflicts"][0]["reason"]


async def test_an_undo_says_that_it_leaves_a_commit(agent):
    commit = "git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m x"
    subprocess.run(f"git init -q; {commit}", shell=True, cwd=agent.folder, check=True)
    await agent.does(run("git status"))
    assert await agent.changes() == []
    await agent.does(run(commit))
    (left,) = (await agent.undo())["uncovered"]
    assert "git reflog" in left["reason"]


async def test_beside_a_long_command_others_keep_their_changes_and_the_users_are_left(agent, model, clock):
    other = Agent(agent.world, await agent.world.session())
    model.queue(run("touch started; until [ -e stop ]; do sleep 0.02; done"))
    await agent.session.say("serve")
    await until((agent.folder / "started").exists)
    await other.does(Call("write_file", path="d/theirs", content="x"), Call("move_file", path="d", to="e"))
    assert await agent.changes() == [("added", "started")]
    clock.jump(hours=1)
    plant(agent.folder, {"mine": "typed meanwhile", "stop": ""})
    await agent.session.becomes("idle")

    assert len((await agent.undo())["conflicts"]) == 3
    await agent.undo(paths=["started"])
    assert sorted(tree(agent.folder)) == ["e", "e/theirs", "mine", "stop"]
    await agent.undo(doubtful=True)
    assert sorted(tree(agent.folder)) == ["e", "e/theirs"]


def stored_bytes(world):
    return sum(path.stat().st_size for path in Path(world.paths.changes).glob("*.db"))


async def test_turns_that_change_nothing_store_nothing_and_old_changes_go(agent, clock):
    plant(agent.folder, {"a": "a" * 100_000})
    await agent.does(Call("read_file", path="a"))
    assert not os.path.exists(agent.world.paths.changes)
    await agent.does(run("true"))
    await agent.world.restart()
    size = stored_bytes(agent.world)
    await agent.does(*[run("cat a > /dev/null")] * 5)
    await agent.world.restart()
    assert stored_bytes(agent.world) == size

    await agent.does(run("rm a"))
    await agent.world.stop()
    clock.jump(days=91)
    await agent.world.start()
    await until(lambda: stored_bytes(agent.world) == 0)


async def test_the_oldest_changes_make_room_and_the_list_says_so(agent, clock):
    agent.world.configure('[permissions]\nallow = ["run_command"]\n[changes]\nmax_megabytes = 1', bundled=True)
    for number in range(6):
        await agent.does(run(f"head -c 300000 /dev/urandom > a; touch {number}"))
        await clock.advance(hours=1)
    await agent.world.restart()
    await until(lambda: stored_bytes(agent.world) < 1e6)
    assert (await agent.listing())["kept_since"]
    assert ("added", "5") in await agent.changes()


async def test_a_deleted_session_leaves_no_changes_and_a_damaged_record_begins_anew(agent):
    await agent.does(Call("write_file", path="a", content="a secret"))
    await agent.world.ok("DELETE", f"/sessions/{agent.id}")
    assert stored_bytes(agent.world) == 0

    agent = Agent(agent.world, await agent.world.session())
    await agent.does(run("touch b"))
    await agent.world.stop()
    (store,) = Path(agent.world.paths.changes).glob("*.db")
    store.write_bytes(b"junk" * 5000)
    await agent.world.start()
    assert "was damaged" in await agent.does(run("touch c"))
    await agent.does(run("touch c"))
    assert await agent.changes() == [("added", "c")]


async def test_the_invoice_recipe_files_200_pdfs_with_no_rule_and_one_undo_takes_it_back(world, model, tmp_path):
    folder = tmp_path / "invoices"
    (folder / "inbox").mkdir(parents=True)
    plant(folder, {"filed/2030/acme-0.pdf": pdf("Filed last week")})
    world.configure(bundled=True)
    plant(world.home, {"jobs/invoices.toml": (Path(__file__).parents[2] / "config/jobs/invoices.toml").read_bytes()})
    await world.start()
    forms = ["scan {:03}.pdf", "-rf {}.pdf", "it's $HOME; {}.pdf", 'Rechnung "Müller" (№{}).pdf', "*?[{}].pdf"]
    names = [f"inbox/{forms[number % 5].format(number)}" for number in range(200)]

    def file_them(request):
        """Each run first tries names that clash, and then gives those that were refused a name of their own."""
        event = request.text.rpartition("Files have changed")[2]
        new = [name for name in names if name.replace('"', '\\"') in event and (folder / name).exists()]
        is_first_try = "Files have changed" in request.last
        numbers = [names.index(name) % (7 if is_first_try else 200) + (0 if is_first_try else 7) for name in new]
        moves = zip(new, numbers, strict=True)
        return [Call("move_file", path=name, to=f"filed/2030/acme-{number}.pdf") for name, number in moves] or "ok"

    async def job():
        status, body = await world.request("GET", "/jobs/invoices")
        return status == 200 and body["status"] == "waiting" and not body["queued"] and body

    model.default = file_them
    session_id = (await until(job))["session_id"]
    plant(folder, {name: pdf(f"Invoice {name!a}"[:8] + str(number)) for number, name in enumerate(names)})
    before = tree(folder)
    await until(lambda: not os.listdir(folder / "inbox"))
    runs = (await until(job))["runs"]
    assert len(os.listdir(folder / "filed/2030")) == 201

    assert (await world.ok("POST", "/undo", {"id": session_id}))["conflicts"] == []
    assert tree(folder) == before
    # What has been put back is no news to the job, and a new file still is.
    plant(folder, {"inbox/later.pdf": pdf("Later")})
    await model.sees("later.pdf")
    assert (await until(job))["runs"] == runs + 1
    assert len(os.listdir(folder / "inbox")) == 201


@pytest.mark.parametrize(
    ("command", "lost"),
    [
        ("rm a; rm -rf __pycache__ node_modules missing.log data/missing", None),
        ("mv x.log y.log", None),
        ("rm *.log", "x.log"),
        ("cd data && rm -f 1", "data/1"),
        ("rm -r src", "src/video"),
    ],
)
def test_a_sandboxed_command_asks_before_it_deletes_what_has_no_copy(tmp_path, command, lost):
    plant(tmp_path, dict.fromkeys(["a", "x.log", "data/1", "src/video", "__pycache__/a", "node_modules/a"], ""))
    plant(tmp_path, {".gitignore": "*.log\ndata\n"})
    os.truncate(tmp_path / "src/video", 60 * 2**20)
    asked = approval(Boundary(str(tmp_path)), "run_command", {"command": command}, sandboxed=True)
    assert (asked and asked.subject) == (lost and f"deleting {tmp_path.resolve() / lost}")
