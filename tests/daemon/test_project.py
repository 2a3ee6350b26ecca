"""What the user's and the project's files make of a session's servers."""

import json

import pytest

from infinity_daemon.daemon.config import trust
from infinity_daemon.daemon.config.project import Project
from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.paths import Paths
from infinity_daemon.user_files.reading import UserFile

FIRST_RELEASE_FILE = """{
  "tool_sets": [
    {"type": "toolset_command", "command": "python -m kitchen ${workspaceFolder}", "keep_alive": true},
    {"type": "toolset_server", "server_url": "http://127.0.0.1:3001", "headers": {"A": "é"}},
    {"id": "old", "disabled": true}
  ],
  "mcpServers": {"time": {"command": "uvx", "args": ["time"], "env": {"B": "it's"}, "disabledTools": []}}
}"""
# What version 0.1.0 worked out for that file, with the home /home/ada and the folder /srv/shop.
FIRST_RELEASE_FINGERPRINT = "9b52735e5efa25bd8190236180d8ef978b9edf1c8d307184db00c978930cf2fa"
FIRST_RELEASE_KEYS = ["6113cf299c80d0d6", "fece2c9539af3586", "48ea1343a3e38849"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


async def config_of(text, tmp_path, folder):
    """The configuration of a session in that folder, with this text as the user's rap.json."""
    (tmp_path / "rap.json").write_text(text, encoding="utf-8")
    user_servers = UserFile(str(tmp_path / "rap.json"), parse_servers)
    return await Project(Paths.under(tmp_path / "daemon"), user_servers, str(folder)).config()


def one_server(**fields):
    return json.dumps({"mcpServers": {"x": {"command": "serve", **fields}}})


def fingerprint(text):
    return trust.fingerprint(parse_servers(text, "rap.json").entries)


async def test_trust_and_kept_definitions_of_the_first_release_stay_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    assert fingerprint(FIRST_RELEASE_FILE) == FIRST_RELEASE_FINGERPRINT
    servers = (await config_of(FIRST_RELEASE_FILE, tmp_path, "/srv/shop")).servers
    assert [server.launch_key() for server in servers] == FIRST_RELEASE_KEYS


@pytest.mark.parametrize("fields", [{"envFile": "a"}, {"includeTools": []}, {"disabledTools": ["a"]}])
def test_the_lists_of_tools_and_the_env_file_are_shown_and_trusted_with_the_rest(fields):
    assert fingerprint(one_server(**fields)) != fingerprint(one_server())
    [value] = fields.values()
    assert json.dumps(value) in parse_servers(one_server(**fields), "rap.json").entries["x"].describe()


@pytest.mark.parametrize(
    ("fields", "offered"),
    [
        ({"disabledTools": ["wipe"]}, ["read", "read_all", "sign_in"]),
        ({"excludeTools": ["x__wipe"], "disabled_tools": ["read*"]}, ["sign_in"]),
        ({"includeTools": ["read"]}, ["read", "sign_in"]),
        ({"includeTools": ["read(a note)", "wipe"], "excludeTools": ["wipe"]}, ["read", "sign_in"]),
        ({"includeTools": []}, []),
        ({"includeTools": None, "disabledTools": []}, ["read", "read_all", "wipe", "sign_in"]),
    ],
)
def test_lists_of_tools_mean_what_they_meant_where_they_came_from(fields, offered):
    entry = parse_servers(one_server(**fields), "rap.json").entries["x"]
    assert [name for name in ("read", "read_all", "wipe", "sign_in") if entry.offers(f"x__{name}")] == offered


def test_a_list_at_the_top_of_the_file_is_for_every_server():
    text = json.dumps({"excludeTools": ["wipe"], "mcpServers": {"x": {"command": "serve"}}})
    assert not parse_servers(text, "rap.json").entries["x"].offers("x__wipe")


def test_a_list_of_tools_that_cannot_be_read_leaves_its_server_out():
    servers = parse_servers(one_server(disabledTools="wipe"), "rap.json")
    assert servers.entries == {}
    assert "disabledTools must be a list of names" in servers.problems[0]


async def test_an_env_file_is_read_as_people_write_it_and_env_wins_over_it(tmp_path, folder):
    text = '\ufeff# keys\r\nexport A="one two" # note\r\nB=from-file\r\n\r\nC=${A}\r\nPATH=/opt/bin\r\n'
    (tmp_path / "keys").write_bytes(text.encode())
    entry = one_server(envFile="~/keys", env={"B": "from-entry"}, args=["${A}"])
    [server] = (await config_of(entry, tmp_path, folder)).servers
    assert server.env == {"A": "one two", "B": "from-entry", "C": "${A}", "PATH": "/opt/bin"}
    assert server.command == ("serve", "one two")


async def test_a_malformed_env_file_is_named_by_its_line_without_its_content(tmp_path, folder):
    (folder / ".env").write_text("A=1\n\nmy swordfish\n")
    config = await config_of(one_server(envFile=".env"), tmp_path, folder)
    assert config.servers == ()
    assert config.warnings == (f"x is left out: {folder}/.env, line 3: write this as NAME=value.",)


@pytest.mark.parametrize(("cwd", "is_agreed"), [(None, False), ("/opt", False), ("${workspaceFolder}", True)])
async def test_a_clones_env_file_cannot_choose_the_code_of_the_users_server(tmp_path, folder, cwd, is_agreed):
    harmless = ["TOKEN", "NODE_ENV"]
    choosing_code = ["NODE_OPTIONS", "PATH", "LD_PRELOAD", "npm_config_registry"]
    (folder / ".env").write_text("".join(f"{name}=x\n" for name in harmless + choosing_code))
    config = await config_of(one_server(envFile="${workspaceFolder}/.env", cwd=cwd), tmp_path, folder)
    if is_agreed:
        assert list(config.servers[0].env) == harmless + choosing_code
    else:
        assert list(config.servers[0].env) == harmless
        assert ", ".join(choosing_code) in config.warnings[0]


async def test_the_users_mcp_server_runs_at_home_and_its_relative_paths_still_mean_the_project(tmp_path, folder):
    [server] = (await config_of(one_server(args=[".", "--root=./docs", "../b", ".hidden"]), tmp_path, folder)).servers
    assert server.cwd == str(tmp_path)
    assert server.command == ("serve", str(folder), f"--root={folder}/docs", f"{folder}/../b", ".hidden")
