import os
import subprocess
import sys

import pytest

from infinity_daemon.rap.protocol import DISCOVERY_PATH
from infinity_daemon.tools.base import Approval
from infinity_daemon.workspace.approvals import approval
from infinity_daemon.workspace.policy import APPROVED_PATH, Boundary

CALLS = {
    "read_file": {},
    "list_files": {},
    "grep": {"pattern": "sword"},
    "write_file": {"content": "changed"},
    "edit_file": {"old_text": "swordfish", "new_text": "changed"},
}


def ask(folder, tool, protected=(), hidden=(), **arguments):
    arguments = CALLS[tool] | arguments
    return approval(Boundary(str(folder), protected, hidden), tool, arguments, sandboxed=False)


def test_a_command_needs_approval_unless_it_is_sandboxed(folder):
    asked = [approval(Boundary(str(folder)), "run_command", {"command": "ls"}, sandboxed=s) for s in (False, True)]
    assert asked == [Approval(subject="ls", is_command=True), None]


@pytest.mark.parametrize("tool", CALLS)
def test_work_inside_the_folder_needs_none(folder, tool):
    (folder.parent / "alias").symlink_to(folder)
    for path in ("a", "new/../b", f"{folder}/c", ".github/x", ".gitignore", "bad\0name"):
        assert ask(folder.parent / "alias", tool, path=path) is None


@pytest.mark.parametrize("tool", CALLS)
async def test_every_way_out_needs_approval_and_works_with_it(workspace, folder, outside, tool, monkeypatch):
    secret = outside / "secret.txt"
    monkeypatch.setenv("HOME", str(outside))
    (folder / "link").symlink_to(secret)
    (folder / "door").symlink_to(outside)
    for path in (str(secret), f"../{outside.name}/secret.txt", "link", "door/secret.txt", "~/secret.txt"):
        secret.write_text("swordfish")
        assert "has not approved" in await workspace(tool, path=path, **CALLS[tool])
        assert secret.read_text() == "swordfish"
        asked = ask(folder, tool, path=path)
        assert asked.subject == str(secret)
        await workspace("read_file", **ask(folder, "read_file", path=path).arguments)
        assert not (await workspace(tool, **asked.arguments)).startswith("Error")


@pytest.mark.parametrize("tool", CALLS)
async def test_a_circle_of_links_is_no_way_out(workspace, folder, outside, tool):
    (folder / "loop").symlink_to("loop")
    (folder / "door").symlink_to(outside)
    assert (await workspace(tool, path="loop/../door/secret.txt", **CALLS[tool])).startswith("Error")


async def test_walks_follow_no_link_out(workspace, folder, outside):
    (folder / "link").symlink_to(outside / "secret.txt")
    (folder / "door").symlink_to(outside)
    assert (await workspace("list_files"), await workspace("grep", pattern="sword")) == ("No files.", "No matches.")


@pytest.mark.parametrize("tool", CALLS)
@pytest.mark.parametrize("swapped", ["public", "public/secret.txt"])
async def test_an_approval_does_not_follow_a_path_that_was_relinked(workspace, folder, outside, tool, swapped):
    (folder.parent / "public").mkdir()
    (folder.parent / "public/secret.txt").write_text("swordfish")
    asked = ask(folder, tool, path="../public/secret.txt")
    (folder.parent / swapped).rename(folder.parent / "moved")
    (folder.parent / swapped).symlink_to(outside / swapped.removeprefix("public").lstrip("/"))
    assert (await workspace(tool, **asked.arguments)).startswith("Error: Cannot use")
    assert (outside / "secret.txt").read_text() == "swordfish"


@pytest.mark.parametrize(
    "path",
    [
        *(".git/hooks/pre-commit", "a/.GIT/config", ".g\u200cit/config", ".Infinity/rap.json", "a/b/.mcp.json"),
        *("tools/server.py", "TOOLS/new.py", "to-git/config", "servers.json"),
    ],
)
async def test_what_makes_programs_run_is_free_to_read_and_written_only_with_approval(workspace, folder, path):
    (folder / "to-git").symlink_to(".git")
    (folder / ".mcp.json").symlink_to("servers.json")
    protected = [str(folder / "tools")]
    await workspace.serve(protected=protected)
    assert ask(folder, "read_file", protected, path=path) is None
    assert "has not approved" in await workspace("write_file", path=path, content="x")
    await workspace("write_file", **ask(folder, "write_file", protected, path=path).arguments)
    assert await workspace("read_file", path=path) == "changed"


async def test_hidden_paths_in_the_folder_count_as_outside(workspace, folder):
    workspace.create({"home/[k]eys {a}/key": "swordfish", "home/token": "swordfish", "home/notes": "sword"})
    hidden = [str(folder / "home/[k]eys {a}"), str(folder / "home/token")]
    await workspace.serve(hidden=hidden)
    for path in (".", "home"):
        assert await workspace("list_files", path=path, glob="*") == "home/notes"
        assert await workspace("grep", pattern="sword", path=path) == "home/notes:1:sword"
    assert "has not approved" in await workspace("grep", pattern="sword", path=hidden[0])
    assert "has not approved" in await workspace("read_file", path="home/token")
    assert (
        await workspace("read_file", **ask(folder, "read_file", (), hidden, path="home/token").arguments) == "swordfish"
    )


async def test_a_model_cannot_approve_a_path_itself(workspace, folder):
    await workspace.serve()
    async with workspace.http.get(workspace.base + DISCOVERY_PATH) as response:
        schemas = [tool["inputSchema"] for tool in (await response.json())["tools"]]
    assert [APPROVED_PATH in s["properties"] or s["additionalProperties"] for s in schemas] == [False] * 6
    forged = ask(folder, "read_file", path="a", **{APPROVED_PATH: "/elsewhere"})
    assert forged.arguments[APPROVED_PATH] == str(folder / "a")


async def test_the_program_takes_its_boundary_from_its_options_and_creates_nothing(workspace, folder):
    process = await workspace.boot("--hide", folder / "keys", "--protect", folder / "run.sh")
    assert "private" in await workspace("read_file", path="keys")
    assert "programs run" in await workspace("write_file", path="run.sh", content="")
    assert await workspace("list_files") == "No files."
    process.terminate()
    assert (await process.wait(), list(folder.iterdir())) == (0, [])


async def test_the_servers_own_programs_cannot_be_replaced_unasked(workspace, folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{folder}/.venv/bin:{os.environ['PATH']}")
    await workspace.boot()
    assert "programs run" in await workspace("write_file", path=".venv/bin/bwrap", content="")
    assert ask(os.path.dirname(sys.prefix), "write_file", path=f"{sys.prefix}/anything")


def test_a_missing_folder_gets_one_clear_message(folder):
    done = subprocess.run([sys.executable, "-m", "infinity_daemon.workspace", folder / "no"], capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (1, f"{folder}/no is not a folder. Create it, or name another.\n")


KEYS = [".ssh/id_work", ".SSH/config", ".gnupg/key", ".netrc", ".npmrc", ".config/gh/hosts.yml", ".kube/config"]
KEYS += [".docker/config.json", "Library/Keychains/login", "backup/.aws/credentials", "app/id_ed25519", "app/.env"]


@pytest.mark.parametrize("tool", CALLS)
def test_keys_ask_in_the_home_folder_too(folder, at_home, tool):
    (folder / "innocent").symlink_to(".ssh")
    for path in [*KEYS, "innocent/id_work", "~/.ssh"]:
        assert "keys or credentials" in ask(folder, tool, path=path).reason, path


def test_keys_ask_even_if_the_sessions_folder_is_among_them(home):
    folder = home / ".config/gh"
    assert ask(folder, "read_file", path="hosts.yml")
    assert approval(Boundary(str(folder)), "run_command", {"command": "cat hosts.yml"}, sandboxed=True)


async def test_searches_leave_keys_out_unless_they_are_what_was_approved(workspace, folder, at_home):
    workspace.create(dict.fromkeys([*KEYS, ".ssh/id_rsa"], "swordfish") | {".config/notes": "sword"})
    (folder / ".ignore").write_text("!*\n.ignore\n")
    for path in (".", ".config"):
        assert await workspace("list_files", path=path) == ".config/notes"
        assert await workspace("grep", pattern="sword", path=path) == ".config/notes:1:sword"
    assert await workspace("grep", pattern="sword", glob=".env") == "No matches."
    assert (
        await workspace("list_files", **ask(folder, "list_files", path=".ssh").arguments) == ".ssh/id_rsa\n.ssh/id_work"
    )
    assert await workspace("grep", **ask(folder, "grep", path="app/.env").arguments) == "app/.env:1:swordfish"


async def test_an_approved_search_of_the_home_folder_leaves_keys_out(workspace, folder, home):
    (home / ".npmrc").write_text("swordfish")
    (home / "notes").write_text("sword")
    assert await workspace("grep", **ask(folder, "grep", path="~").arguments) == f"{home}/notes:1:sword"


@pytest.mark.parametrize(
    "path",
    [
        ".profile",
        ".zshenv",
        ".gitconfig",
        ".config/autostart/a.desktop",
        ".config/systemd/user/a.service",
        "Library/LaunchAgents/a.plist",
        ".local/bin/ls",
        "bin/ls",
        "scripts-on-path/ls",
        ".some-programs-rc",
        "app/.husky/pre-commit",
    ],
)
def test_what_makes_programs_run_asks_in_the_home_folder_too(folder, at_home, path, monkeypatch):
    monkeypatch.setenv("PATH", f"{folder}/scripts-on-path:{os.environ['PATH']}")
    assert ask(folder, "read_file", path=path) is None
    for tool in ("write_file", "edit_file"):
        assert "can make programs run" in ask(folder, tool, path=path).reason


def test_settings_are_guarded_where_links_and_variables_have_moved_them(folder, home, monkeypatch):
    (home / ".bashrc").symlink_to(folder / "bashrc")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "settings"))
    monkeypatch.setenv("KUBECONFIG", str(folder / "cluster.yaml"))
    assert ask(folder, "write_file", path="bashrc")
    assert ask(folder, "write_file", path="settings/autostart/a.desktop")
    assert ask(folder, "read_file", path="cluster.yaml")
    assert ask(folder, "write_file", path="README.md") is None


@pytest.mark.parametrize("place", [".", "work/app", ".cache/clones/app"])
def test_ordinary_work_asks_nothing_wherever_the_project_is(home, place):
    project = home / place / "shop"
    (project / ".env").mkdir(parents=True)
    names = ["bin/run", ".env.example", ".env/pyvenv.cfg", ".npmrc", ".config/tool.toml", "etc/.bashrc", "id_rsa.pub"]
    for name in names:
        assert ask(home / place, "write_file", path=f"shop/{name}") is None, name
        assert ask(project, "write_file", path=name) is None, name
