"""The workspace tools in the daemon's own process."""

import os
import threading

import pytest

from infinity_daemon.daemon.sessions.clashes import BUNDLED_TOOLS
from infinity_daemon.errors import Unavailable
from infinity_daemon.workspace import commands
from infinity_daemon.workspace.programs import sandbox_works
from tests.model_server import Call
from tests.workspace.test_commands import working_in
from tests.world import tool_server, until

ALLOW_COMMANDS = '[permissions]\nallow = ["run_command"]'
STUBBORN = "trap '' TERM; touch up; sleep 1000"


@pytest.fixture(autouse=True)
def bundled(world):
    world.configure(ALLOW_COMMANDS, bundled=True)


async def use(session, call):
    session.world.model.queue(call)
    return (await session.ask("go")).last


async def with_a_running_command(world, command="touch up; sleep 1000"):
    world.model.queue(Call("run_command", command=command))
    session = await world.session("go")
    await until((world.project / "up").exists)
    return session


@pytest.fixture
def every_command_is_long(monkeypatch):
    monkeypatch.setattr(commands, "QUICK_SECONDS", 0)


async def test_reading_and_writing_start_no_process(world, monkeypatch):
    session = await world.session()
    await session.ask("hello")
    monkeypatch.setattr("subprocess.Popen.__init__", None)
    assert "Wrote" in await use(session, Call("write_file", path="notes", content="quince"))
    assert await use(session, Call("read_file", path="notes")) == "quince"


async def test_the_edits_of_one_reply_all_land_in_their_order(world):
    (world.project / "count").write_text("<0>")
    edits = [Call("edit_file", path="count", old_text=f"<{n}>", new_text=f"<{n + 1}>") for n in range(10)]
    await use(await world.session(), edits)
    assert (world.project / "count").read_text() == "<10>"


async def test_a_model_cannot_approve_a_path_itself(world):
    call = Call("read_file", path="a", approved_path=world.paths.settings)
    assert "Invalid arguments" in await use(await world.session(), call)


async def test_a_command_gets_no_secret(world):
    environment = await use(await world.session(), Call("run_command", command="env"))
    assert "HOME=" in environment
    assert "TEST_MODEL_KEY" not in environment


@pytest.mark.skipif(not sandbox_works(), reason="needs bubblewrap")
async def test_a_sandboxed_command_asks_nobody_and_cannot_write_what_a_server_runs(world):
    world.configure("[permissions]\nsandbox = true", bundled=True)
    world.use({"type": "toolset_command", "command": "sh ${workspaceFolder}/serve.sh"})
    (world.project / "serve.sh").write_text("exit 1")
    await use(await world.session(), Call("run_command", command="touch made; echo changed > serve.sh"))
    assert (world.project / "made").exists()
    assert (world.project / "serve.sh").read_text() == "exit 1"


@pytest.mark.skipif(not sandbox_works(), reason="needs bubblewrap")
async def test_a_command_leaves_the_sandbox_only_with_consent_or_a_rule(world, model):
    world.configure('[permissions]\nsandbox = true\nallow = ["run_command(git init)"]', bundled=True)
    session = await world.session()
    assert "Exit code 0" in await use(session, Call("run_command", command="git init", outside_sandbox=True))
    assert "with outside_sandbox" in await use(session, Call("run_command", command="touch .git/made"))
    model.queue(Call("run_command", command="touch .git/made", outside_sandbox=True))
    await session.say("go")

    async def prompts():
        return (await session.info())["prompts"]

    assert "It runs outside the sandbox" in (await until(prompts))[0]["text"]
    assert not (world.project / ".git/made").exists()
    await session.answer(0)
    await until((world.project / ".git/made").exists)


async def test_with_no_sandbox_no_way_out_of_it_is_offered(world, model):
    await use(await world.session(), Call("run_command", command="false"))
    assert "sandbox" not in str(model.requests[-1].body).replace(str(world.project), "")


@pytest.mark.skipif(not sandbox_works(), reason="needs bubblewrap")
async def test_a_folder_that_is_set_as_readable_is_so_for_tools_and_in_the_sandbox(world):
    library = world.project.with_name("library")
    library.mkdir()
    (library / "notes").write_text("quince")
    world.configure(f'[permissions]\nsandbox = true\nreadable = ["{library}"]', bundled=True)
    session = await world.session()
    assert await use(session, Call("read_file", path="../library/notes")) == "quince"
    assert "quince" in await use(session, Call("run_command", command="cat ../library/notes"))
    assert "Read-only" in await use(session, Call("run_command", command="touch ../library/new"))


async def test_a_command_whose_folder_is_gone_says_so(world):
    session = await world.session()
    world.project.rmdir()
    assert "is gone" in await use(session, Call("run_command", command="true"))


async def test_a_command_ends_with_the_daemon_and_its_outcome_is_unknown(world, model):
    await with_a_running_command(world, STUBBORN)
    await world.stop()
    assert not working_in(world.project)
    await world.start()
    await model.sees("Outcome unknown")


async def test_a_long_command_ends_with_an_event_after_a_restart(world, model, every_command_is_long):
    session = await with_a_running_command(world)
    await session.says("ok")
    await world.restart()
    await model.sees("This subscription has ended. The system was restarted")


async def test_a_long_commands_exit_code_outlasts_a_full_disk(world, model, every_command_is_long, monkeypatch):
    os.mkfifo(world.project / "gate")
    session = await with_a_running_command(world, "touch up; cat gate; exit 7")
    await session.says("ok")
    deliver = world.daemon.system._deliver

    async def refuse_once(message):
        monkeypatch.setattr(world.daemon.system, "_deliver", deliver)
        raise Unavailable("The disk is full.")

    monkeypatch.setattr(world.daemon.system, "_deliver", refuse_once)
    (world.project / "gate").write_text("")
    await model.sees("[Exit code 7]")


@pytest.mark.parametrize(("method", "path"), [("POST", "/sessions/{}/stop"), ("DELETE", "/sessions/{}")])
@pytest.mark.parametrize("is_still_bundled", [True, False])
async def test_a_command_ends_with_its_sessions_work(world, method, path, is_still_bundled):
    session = await with_a_running_command(world)
    world.configure(ALLOW_COMMANDS, bundled=is_still_bundled)
    await world.ok(method, path.format(session.id))
    await until(lambda: not working_in(world.project))


async def test_a_servers_tool_gives_way_to_a_bundled_one_and_the_cure_works(world):
    world.use(tool_server("read_file", name="mine"))
    (world.project / "notes").write_text("quince")
    session = await world.session()
    assert await use(session, Call("read_file", path="notes")) == "quince"
    assert "To use yours, set tools.bundled = false." in await session.warnings()

    world.configure(ALLOW_COMMANDS, bundled=False)
    assert "read_file" in (await session.ask("again")).tools
    assert await session.warnings() == ""


async def test_the_list_of_bundled_tools_is_what_the_setting_switches(world):
    session = await world.session()
    with_them = (await session.ask("one")).tools
    world.configure(ALLOW_COMMANDS, bundled=False)
    assert set(with_them) - set((await session.ask("two")).tools) == set(BUNDLED_TOOLS)


class HungMount:
    """Makes each look at a path in one folder wait, once it `hangs`. One on the event loop fails the test."""

    def __init__(self, folder, monkeypatch):
        self.folder = str(folder)
        self.hangs = False
        self.has_a_waiter = threading.Event()
        self.is_back = threading.Event()
        self.paths_on_the_loop = []
        for name in ("stat", "lstat"):
            monkeypatch.setattr(os, name, self._guarded(getattr(os, name)))

    def _guarded(self, look):
        def guarded(path, **options):
            if self.hangs and str(path).startswith(self.folder):
                if threading.current_thread() is threading.main_thread():
                    self.paths_on_the_loop.append(path)
                else:
                    self.has_a_waiter.set()
                    self.is_back.wait(30)
            return look(path, **options)

        return guarded


@pytest.mark.parametrize("hangs_before_the_round", [True, False])
@pytest.mark.parametrize(
    "call",
    [
        Call("read_file", path="notes"),
        Call("write_file", path="new", content="x"),
        Call("grep", pattern="quince"),
        Call("run_command", command="cat notes"),
    ],
    ids=lambda call: call.name,
)
async def test_a_mount_that_hangs_holds_up_no_other_session(
    world, model, tmp_path, monkeypatch, call, hangs_before_the_round
):
    world.configure('[permissions]\nallow = ["run_command(cat *)"]', bundled=True)
    (tmp_path / "mount").mkdir()
    (tmp_path / "mount/notes").write_text("quince")
    stuck = await world.session(cwd=str(tmp_path / "mount"))
    other = await world.session()
    mount = HungMount(tmp_path / "mount", monkeypatch)

    def reply(request):
        if "your turn" not in request.last:
            return "ok"
        if mount.folder not in request.system:
            return [Call("write_file", path="notes", content="fig"), Call("run_command", command="cat notes")]
        mount.hangs = True
        return call

    model.default = reply
    mount.hangs = hangs_before_the_round
    await stuck.say("your turn")
    await until(mount.has_a_waiter.is_set)
    await other.ask("your turn")
    assert (world.project / "notes").read_text() == "fig"

    mount.is_back.set()
    await stuck.says("ok")
    assert not (await stuck.texts("tool"))[0].startswith("Error")
    assert mount.paths_on_the_loop == []
