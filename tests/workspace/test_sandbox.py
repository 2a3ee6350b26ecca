import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from infinity_daemon.workspace import sandbox, sandbox_survey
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


@pytest.fixture(autouse=True)
def only_own_sockets(monkeypatch, tmp_path):
    """Those of other tests come and go by the hundred. One that goes just as a sandbox hides it fails that command."""
    listed = sandbox.bound_sockets
    own = os.path.realpath(tmp_path)
    monkeypatch.setattr(sandbox, "bound_sockets", lambda seen: {path for path in listed(seen) if path.startswith(own)})


@pytest.fixture
def nothing_is_scratch(monkeypatch):
    """Otherwise all that a test can make is out of sight anyway."""
    monkeypatch.setattr(sandbox, "SCRATCH_FOLDERS", ())


def shell(folder, line):
    git = 'git() { command git -c user.name=t -c user.email=t@example.com "$@"; }'
    subprocess.run(["bash", "-ec", f"{git}; {line}"], cwd=folder, check=True, capture_output=True)


async def test_the_home_folder_has_only_toolchains_and_a_cache(workspace, home, succeeds, monkeypatch):
    shell(home, "mkdir -p .aws .cargo other dotfiles kit/bin kit/lib .local/bin .local/lib .local/share")
    shell(home, "echo swordfish | tee .aws/credentials .cargo/credentials.toml other/.env .local/share/x notes.txt")
    shell(home, "echo hello | tee .cargo/config.toml kit/lib/data")
    shell(home, "git config -f dotfiles/git user.name Ada; ln -s dotfiles/git .gitconfig")
    monkeypatch.setenv("PATH", f"{home}/kit/bin:{home}/.local/bin:{home}:{os.environ['PATH']}")
    monkeypatch.setenv("GITHUB_TOKEN", "swordfish")
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    await workspace.serve(sandbox=True)
    assert "swordfish" not in await workspace("run_command", command="grep -r sword ~; cat /proc/*/environ")
    assert await succeeds("grep hello ~/.cargo/config.toml && grep hello ~/kit/lib/data && touch ~/.cache/x")
    assert await succeeds("git config user.name | grep Ada")
    assert not await succeeds("touch ~/lost")
    assert not (home / ".cache").exists()


async def test_keys_in_the_folder_and_its_repository_are_empty_unless_git_has_them(workspace, folder, succeeds):
    folder = workspace.folder = folder / "package"
    workspace.create({"sample/id_rsa": "public", ".env.production": "public", "b/.env/pyvenv.cfg": "public"})
    shell(folder.parent, "git init; git add .; git commit -m first; echo swordfish > .env")
    keys = dict.fromkeys([".env", "a/ID_ed25519", "a/.ssh/work", "real", ".env.production"], "swordfish")
    workspace.create(keys | {"node_modules/x/.env": "public"})
    (folder / ".env.local").symlink_to("real")
    await workspace.serve(sandbox=True)
    assert "swordfish" not in await workspace(
        "run_command", command="mv a b; ln .env c; cat .env.local; grep -R sword .."
    )
    command = "cat sample/id_rsa b/.env/pyvenv.cfg node_modules/x/.env && rm -r node_modules"
    assert await workspace("run_command", command=command) == "public" * 3 + "\n[Exit code 0]"
    assert await succeeds("git status -s > /tmp/status && ! grep sample /tmp/status")
    for command in ("echo x > .env", "rm .env"):
        assert not await succeeds(command), command
    assert {name: (folder / name).read_text() for name in keys} == keys


async def test_a_pipe_through_which_a_password_manager_serves_keys_is_hidden(workspace, folder, succeeds):
    os.mkfifo(folder / ".env")
    await workspace.serve(sandbox=True)
    assert await succeeds("test -f .env && test ! -s .env")


CONNECT = f"{sys.executable} -Sc 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"


@pytest.mark.parametrize("place", ["home/.docker", "home/.cargo", "project/run", "elsewhere"])
async def test_another_programs_socket_is_out_of_reach(workspace, folder, nothing_is_scratch, place):
    path = folder.parent / place / "s"
    path.parent.mkdir()
    await workspace.serve(sandbox=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{path}.new")
        listener.listen()
        os.rename(f"{path}.new", path)  # As ssh does with its control socket.
        shell(folder, f"{CONNECT} {path}")
        result = await workspace("run_command", command=f"{CONNECT} {path}")
        assert "ConnectionRefusedError" in result or "FileNotFoundError" in result


async def test_a_command_has_sockets_of_its_own_and_can_remove_one_that_is_left_over(workspace, succeeds):
    program = """
import multiprocessing, socket
if __name__ == "__main__":
    with multiprocessing.get_context("forkserver").Manager() as manager:
        assert manager.list([1])[0] == 1
    socket.socket(socket.AF_UNIX).bind("left")
"""
    workspace.create({"program.py": program})
    await workspace.serve(sandbox=True)
    assert await succeeds(f"{sys.executable} program.py")
    assert await succeeds("rm left")


@pytest.mark.parametrize("copy", ["clone --shared ../parent", "worktree add"])
@pytest.mark.parametrize("data", ["home/data", "data"])
async def test_a_copy_in_the_hidden_data_uses_what_it_borrows(
    workspace, home, succeeds, nothing_is_scratch, copy, data
):
    data = home.parent / data
    shell(home, f"mkdir -p app/node_modules app/.venv app/pkg {data}; echo swordfish | tee {data}/log app/private")
    shell(home / "app", "touch pkg/a node_modules/m .venv/pyvenv.cfg; git init; git add pkg; git commit -m first")
    shell(data, f"git clone --shared {home}/app parent; cd parent; git {copy} ../child")
    shell(data, f"echo swordfish > child/.env; ln -s {home}/app/node_modules {home}/app/.venv parent")
    shell(data, f"ln -s {data}/parent/node_modules {home}/app/.venv child; ln -s {home}/app child/venv")
    workspace.folder = data / "child/pkg"
    await workspace.serve(hidden=[data], sandbox=True)
    assert await succeeds("git log -p && git status && cat ../node_modules/m ../.venv/pyvenv.cfg && touch made")
    assert "swordfish" not in await workspace("run_command", command=f"grep -R sword ~ {data}")
    assert not await succeeds("touch ../node_modules/new")


async def test_only_folders_that_have_changed_are_listed_again(workspace, folder, monkeypatch):
    workspace.create({"a/b/file": "", "c/file": ""})
    monkeypatch.setattr(sandbox_survey, "SETTLED_SECONDS", 0)
    await workspace.serve(sandbox=True)
    await workspace("run_command", command="true")
    listed = []
    list_folder = sandbox_survey._list
    monkeypatch.setattr(sandbox_survey, "_list", lambda *given: listed.append(given[0]) or list_folder(*given))
    result = await workspace("run_command", command="touch a/b/.mcp.json; touch -r c a/b")
    assert "may not create a/b/.mcp.json" in result
    assert listed == [f"{folder}/a/b"]


async def test_a_server_which_asks_nobody_offers_no_way_out(workspace, outside):
    await workspace.serve(sandbox=True)
    result = await workspace("run_command", command=f"touch {outside}/new", outside_sandbox=True)
    assert not result.endswith("[Exit code 0]")
    assert not (outside / "new").exists()
