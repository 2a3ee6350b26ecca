import os
import socket
import tempfile
from pathlib import Path

import pytest

from infinity_daemon.workspace import sandbox
from infinity_daemon.workspace.programs import sandbox_works

pytestmark = pytest.mark.skipif(not sandbox_works(), reason="needs bubblewrap")


@pytest.fixture
def succeeds(workspace):
    async def succeeds(command):
        return (await workspace("run_command", command=command)).endswith("[Exit code 0]")

    return succeeds


async def test_a_command_writes_in_the_folder_and_in_a_tmp_of_its_own(workspace, folder):
    await workspace.serve(sandbox=True)
    assert await workspace("run_command", command="t=$(mktemp); echo hi > $t; mv $t made") == "[Exit code 0]"
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"made": "hi\n"}


async def test_the_rest_is_read_only_and_hidden_paths_are_out_of_sight(workspace, outside, succeeds, monkeypatch):
    monkeypatch.setattr(sandbox, "SCRATCH_FOLDERS", ())  # Otherwise all that a test can make is out of sight anyway.
    workspace.create({"home/data/log": "swordfish", "home/key": "swordfish"})
    (outside / "public.txt").write_text("hello")
    hidden = [outside / "secret.txt", outside / "missing", *(workspace.folder / "home").iterdir()]
    await workspace.serve(hidden=hidden, sandbox=True)
    assert await succeeds(f"grep hello {outside}/public.txt")
    assert "swordfish" not in await workspace("run_command", command=f"cat {outside}/* home/key home/data/*")
    for command in (f"touch {outside}/new", "touch home/data/new", "mv home moved", "umount home/key"):
        assert not await succeeds(command), command


async def test_a_folder_inside_a_hidden_one_can_still_be_used(workspace, folder, outside, succeeds, monkeypatch):
    monkeypatch.setattr(sandbox, "SCRATCH_FOLDERS", ())
    await workspace.serve(hidden=[folder.parent], sandbox=True)
    assert await succeeds(f"touch made && test ! -e {outside}")
    assert await workspace("list_files") == "made"


async def test_there_is_no_network_no_other_socket_and_no_other_process(workspace, succeeds):
    await workspace.serve(sandbox=True)
    port = workspace.base.rpartition(":")[2]
    assert "refused" in await workspace("run_command", command=f"echo > /dev/tcp/127.0.0.1/{port}")
    with tempfile.TemporaryDirectory(dir="/tmp") as place, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{place}/socket")
        assert await succeeds(f'test ! -e {place}/socket && test -z "$(ls /run)"')
    assert await succeeds(f"test ! -e /proc/{os.getpid()}")
    assert str(workspace.folder) not in await workspace("run_command", command="readlink /proc/*/fd/*")


async def test_protected_files_cannot_be_changed_removed_or_moved_aside(workspace, folder, succeeds):
    files = dict.fromkeys([".git/config", "a/b/.Git/config", ".mcp.json", "a/.infinity/x", "bin/run.sh"], "safe")
    workspace.create(files)
    await workspace.serve(protected=[folder / "bin/run.sh"], sandbox=True)
    for name in files:
        for command in (f"echo x > {name}", f"rm {name}", f"mv {Path(name).parts[0]} moved", f"ln {name} alias"):
            assert not await succeeds(command), command
    assert await succeeds("touch a/b/new bin/new")
    assert {name: (folder / name).read_text() for name in files} == files


@pytest.mark.parametrize(
    ("command", "made"),
    [
        ("echo x > .mcp.json", ".mcp.json"),
        ("mkdir -p a/.GIT; chmod 555 a", "a/.GIT"),
        ("mkdir -p a/.git; chmod 0 a", "a/.git"),
        ("echo x > run.sh", "run.sh"),
        ("mkdir mine; ln -sfn mine .infinity", ".infinity"),
    ],
)
async def test_a_protected_path_that_a_command_makes_is_set_aside(workspace, folder, command, made):
    (folder / ".infinity").symlink_to("settings")
    await workspace.serve(protected=[folder / "run.sh"], sandbox=True)
    assert "The sandbox may not create" in await workspace("run_command", command=command)
    assert not os.path.lexists(folder / made)


async def test_without_bubblewrap_a_command_does_not_run(workspace, folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    await workspace.boot("--sandbox")
    assert "install bubblewrap" in await workspace("run_command", command="echo > ran")
    assert not (folder / "ran").exists()


async def test_in_the_home_folder_keys_are_hidden_and_settings_are_read_only(workspace, folder, at_home, succeeds):
    workspace.create({".ssh/id_work": "swordfish", ".netrc": "swordfish", ".profile": "safe", ".other/rc": "safe"})
    await workspace.serve(sandbox=True)
    assert "swordfish" not in await workspace("run_command", command="grep -r sword .")
    for command in ("echo x > .profile", "touch .other/new", "touch .ssh/authorized_keys", "mv .ssh moved"):
        assert not await succeeds(command), command
    assert await succeeds("grep safe .profile > notes.txt")
    await workspace("run_command", command="echo x > .zshrc; mkdir .gnupg")
    assert not (folder / ".zshrc").exists()
    assert not (folder / ".gnupg").exists()


async def test_keys_are_hidden_from_a_project_elsewhere_too(workspace, home, succeeds, monkeypatch):
    monkeypatch.setattr(sandbox, "SCRATCH_FOLDERS", ())
    (home / ".aws").mkdir()
    (home / ".aws/credentials").write_text("swordfish")
    (home / "notes.txt").write_text("hello")
    await workspace.serve(sandbox=True)
    assert await succeeds("cat ~/notes.txt")
    assert not await succeeds("cat ~/.aws/credentials")
