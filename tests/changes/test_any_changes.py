"""Seeded stories of changes by tools and commands, with the user's edits and crashes among them, and then an undo."""

import os
import random
import signal
import time
from contextlib import suppress
from functools import partial

import pytest

from infinity_daemon.workspace.changes import disk, undoing
from infinity_daemon.workspace.changes.record import FolderRecord
from infinity_daemon.workspace.changes.values import Selection
from tests.changes.conftest import plant, run, tree
from tests.model_server import Call
from tests.world import until

SEEDS = range(int(os.environ.get("UNDO_SEEDS", "6")))
NAMES = ["a", "b c", "d"]
COMMANDS = [
    "rm -rf '{0}'",
    "mv '{0}' '{1}'",
    "cp -R '{0}' '{1}'",
    "mkdir -p '{0}'",
    "[ -L '{0}' ] || head -c {2} /dev/urandom > '{0}'",
    "[ -L '{0}' ] || echo {2} >> '{0}'",
    "[ -L '{0}' ] || chmod 7{3} '{0}'",
    "ln -s nowhere{2} '{0}'",
    "rm -rf '{0}'; echo {2} > '{0}'",
    "rm -rf '{0}'; mkdir -p '{0}/a'; echo {2} > '{0}/d'",
]
NOTES = [f"line {number}\n" for number in range(60)]


def some_path(chance):
    return "/".join(["work", *chance.choices(NAMES, k=chance.randint(1, 3))])


def some_command(chance):
    def one():
        values = some_path(chance), some_path(chance), chance.randint(1, 99), chance.choice(["00", "50", "55"])
        return chance.choice(COMMANDS).format(*values)

    return "; ".join(one() for _ in range(chance.randint(1, 4)))


def some_call(chance):
    path = some_path(chance)
    return chance.choice(
        [
            run(some_command(chance)),
            run(some_command(chance)),
            Call("write_file", path=path, content=str(chance.random())),
            Call("move_file", path=path, to=some_path(chance)),
            Call("delete_file", path=path),
        ]
    )


def plant_some(folder, chance):
    plant(folder, {"notes": "".join(NOTES), "work/.keep": ""})
    for _ in range(12):
        with suppress(OSError):
            plant(folder, {(path := some_path(chance)): chance.randbytes(chance.randint(0, 50))})
            (folder / path).chmod(chance.choice([0o600, 0o644, 0o755]))


@pytest.mark.parametrize("seed", SEEDS)
async def test_undo_restores_every_byte_and_mode_and_keeps_what_the_user_did(agent, model, seed):
    chance = random.Random(seed)
    folder = agent.folder
    plant_some(folder, chance)
    expected = tree(folder)
    notes = NOTES.copy()
    for number in range(24):
        kind = chance.random()
        if kind < 0.2:  # The user edits the even lines of the notes, and the agent the odd ones.
            notes[2 * number] = f"mine {number}\n"
            text = (folder / "notes").read_text().replace(NOTES[2 * number], notes[2 * number])
            plant(folder, {"notes": text, f"mine{number}": "mine"})
            expected[f"mine{number}"] = tree(folder)[f"mine{number}"]
        elif kind < 0.35:
            edit = Call("edit_file", path="notes", old_text=NOTES[2 * number + 1], new_text=f"its {number}\n")
            await agent.does(Call("read_file", path="notes"), edit)
        elif kind < 0.42:
            model.queue(run(f"{some_command(chance)}; touch work/cut{number}; sleep 60"))
            await agent.session.say("go")
            await until((folder / f"work/cut{number}").exists)
            await agent.world.restart()
            await agent.session.becomes("idle")
        else:
            await agent.does(some_call(chance))
    expected["notes"] = (expected["notes"][0], "".join(notes).encode())
    changed = tree(folder)

    assert (await agent.undo())["conflicts"] == []
    assert tree(folder) == expected
    assert (await agent.undo(redo=True))["conflicts"] == []
    assert tree(folder) == changed


def killed_in(work):
    """Do some work in a process of its own, and return whether that has killed itself."""
    pid = os.fork()
    if pid == 0:
        try:
            work()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(pid, 0)[1])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_commands_and_an_undo_outlast_kills(tmp_path, seed):
    chance = random.Random(seed)
    folder = tmp_path.resolve() / "project"
    plant_some(folder, chance)
    before = tree(folder)

    def record():
        return FolderRecord(str(folder), str(tmp_path / "store/a.db"), (), time.time)

    def command_and_die(command):
        record().begin_command("s", command)
        os.system(f"cd '{folder}'; ({command}) 2> /dev/null")
        die()

    for _ in range(10):
        assert killed_in(partial(command_and_die, some_command(chance)))

    def undo_and_die(moments):
        """Die just before or just after one of the changes to the folder."""

        def dying(act):
            def act_or_die(*arguments):
                if not next(moments):
                    die()
                act(*arguments)
                if not next(moments):
                    die()

            return act_or_die

        disk.put, disk.move = dying(disk.put), dying(disk.move)
        (step,) = undoing.unfinished_undos(opened := record())
        undoing.run_undo(opened, step, lambda *_: None)

    assert not killed_in(lambda: undoing.begin_undo(record(), Selection("s"), is_redo=False))
    changed = tree(folder)
    lives = 0
    while killed_in(partial(undo_and_die, iter(range(lives, -1, -1)))):
        lives = chance.randint(0, 5)
    assert tree(folder) == before

    last = record()
    undoing.run_undo(last, undoing.begin_undo(last, Selection("s"), is_redo=True), lambda *_: None)
    last.close()
    assert tree(folder) == changed


async def test_a_restart_finishes_an_undo_and_tells_the_agent(agent):
    await agent.does(run("touch a"))
    await agent.world.stop()
    (store,) = [entry.path for entry in os.scandir(agent.world.paths.changes) if entry.name.endswith(".db")]
    record = FolderRecord(str(agent.folder.resolve()), store, (), time.time)
    undoing.begin_undo(record, Selection(agent.id), is_redo=False)
    record.close()
    await agent.world.start()

    async def is_told():
        return "added a" in (await agent.session.ask("well?")).text

    await until(is_told)
    assert tree(agent.folder) == {}


def test_what_changes_well_after_a_crash_is_not_put_down_to_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr("infinity_daemon.workspace.changes.record.HEARTBEAT_SECONDS", 0)
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    arguments = str(folder), str(tmp_path / "a.db"), (), time.time
    crashed = FolderRecord(*arguments)
    crashed.begin_command("s", "make")
    (folder / "its").touch()
    crashed.beat()
    crashed.close()
    while (folder / "its").stat().st_ctime_ns + 20_000_000 > time.time_ns():
        pass
    (folder / "mine").touch()

    record = FolderRecord(*arguments)
    undone = undoing.run_undo(record, undoing.begin_undo(record, Selection("s"), is_redo=False), lambda *_: None)
    record.close()
    assert [left.change.path for left in undone.applied.left] == os.listdir(folder) == ["mine"]
