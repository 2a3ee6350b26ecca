"""config.toml and rap.json as people write them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.config.server_variables import expand
from infinity_daemon.daemon.config.settings import Settings, parse_settings
from infinity_daemon.errors import BadInput
from infinity_daemon.user_files.reading import read_text
from tests.model_server import Call
from tests.world import until

ROOT = Path(__file__).parents[2]
TIME = ServerEntry("time", "mcp_command", ("uvx", "mcp-server-time"))


def servers(text):
    parsed = parse_servers(text, "rap.json")
    assert parsed.problems == ()
    return list(filter(None, parsed.entries.values()))


def test_the_examples_are_valid_and_so_is_each_line_that_they_comment_out():
    text = (ROOT / "config" / "config.toml").read_text()
    assert parse_settings(text, "config.toml") == Settings()
    everything = parse_settings(text.replace("\n#: ", "\n"), "config.toml")
    assert everything.limits == Settings().limits
    assert everything.limits.model_fields_set == set(type(everything.limits).model_fields)
    assert everything.model_fields_set == set(Settings.model_fields)
    kinds = {entry.kind for entry in servers((ROOT / "config" / "rap.json").read_text())}
    assert kinds == {"rap_url", "rap_command", "mcp_command", "mcp_http"}


@pytest.mark.parametrize(
    "text",
    [
        '{"tool_sets": [{"type": "mcp_server", "name": "time", "command": ["uvx", "mcp-server-time"], "git": "x"}]}',
        '{"mcpServers": {"time": {"command": "uvx", "args": ["mcp-server-time"], "autoApprove": []}}}',
        '{"mcpServers": {"time": {"command": "uvx mcp-server-time"}, "old": {"command": "x", "disabled": true}}}',
        '// mine\n{"servers": {"time": {"type": "stdio", "command": "uvx", "args": ["mcp-server-time",],},}}',
        '{"mcp": {"servers": {"time": {"command": "uvx", "args": ["mcp-server-time"], "env": null}}}}',
        '{"time": {"command": "uvx", "args": ["mcp-server-time"]}}',
    ],
)
def test_a_pasted_block_means_what_it_meant_where_it_came_from(text):
    assert servers(text) == [TIME]


@pytest.mark.parametrize(
    ("raw", "kind"),
    [
        ({"url": "https://x.example/mcp"}, "mcp_http"),
        ({"type": "streamable-http", "url": "https://x.example/mcp"}, "mcp_http"),
        ({"type": "sse", "url": "https://x.example/events"}, "mcp_sse"),
        ({"url": "https://x.example/sse?a=1"}, "mcp_sse"),
    ],
)
def test_a_remote_servers_transport_is_read_or_inferred(raw, kind):
    assert [entry.kind for entry in servers(json.dumps({"mcpServers": {"x": raw}}))] == [kind]


@pytest.mark.parametrize("text", ["", " \n", "// nothing yet\n", "{}", '{"mcpServers": {}}'])
def test_an_empty_file_has_no_servers(text):
    assert servers(text) == []


def test_variables_are_filled_in_and_an_unset_one_is_named():
    entry = ServerEntry("x", "mcp_command", ("${A}", "${env:A}", "${B:-b}", "${workspaceFolder}/s", "~/t"))
    assert expand(entry, "/p", {"A": "a"}).command == ("a", "a", "b", "/p/s", f"{Path.home()}/t")
    with pytest.raises(BadInput, match="variable A is not set"):
        expand(entry, "/p", {})


@pytest.mark.parametrize("word", ["${workspaceFolder}", '"${workspaceFolder}"', "'${workspaceFolder}'"])
def test_a_value_in_a_shell_line_stays_one_word_of_text(word):
    folder = '/a b/it\'s "$(echo run)"; x'
    entry = expand(ServerEntry("x", "rap_command", (f"printf '%s|' \"it's\" {word}",)), folder, {})
    assert subprocess.check_output(["/bin/sh", "-c", *entry.command], env=entry.env, text=True) == f"it's|{folder}|"


def test_a_bom_and_other_line_ends_change_nothing_and_other_encodings_are_named(tmp_path):
    path, text = tmp_path / "config.toml", '# 設定\ndefault_model = "ollama/modèle"\n'
    for line_end in ("\r\n", "\r"):
        path.write_bytes(text.replace("\n", line_end).encode("utf-8-sig"))
        assert read_text(str(path)) == text
    path.write_bytes(text.encode("utf-16"))
    with pytest.raises(BadInput, match="Save the file as UTF-8"):
        read_text(str(path))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[tools]\nidle_second = 1", "tools.idle_second is not a setting. Write idle_seconds"),
        ("[tools]\nidle_seconds = -1", "tools.idle_seconds: Input should be greater"),
        ('[tools]\ndefault_model = "a/b"', "Move default_model to the top"),
        ('default_model = "gpt"', "provider/model"),
        ('default_model = "mine/x"', "Add [providers.mine]"),
        ('[providers.mine]\nbase_url = "http://x"', "providers.mine.api is missing"),
        ('[providers.mine]\napi = "openai"', "providers.mine.base_url is missing"),
        ('[providers.openai]\napi_key_env = "sk-a-real-secret"', "not the key itself"),
        ("[providers.ollama.models.llama3.2]\nimages = true", "in quotes if it has a dot"),
        ('[permissions]\nallow = ["run_command(git"]', "is not a rule"),
        ("default_model = \u201ca/b\u201d", "line 1, column 17). Use straight quotes"),
    ],
)
def test_a_wrong_setting_names_the_file_the_key_and_the_cure(text, words):
    with pytest.raises(BadInput) as raised:
        parse_settings(text, "/home/config.toml")
    assert str(raised.value).startswith("/home/config.toml")
    assert words in str(raised.value)
    assert "a-real-secret" not in str(raised.value)


async def test_an_edit_of_the_settings_counts_at_once_and_a_broken_one_does_not(world, model):
    session = await world.session()
    world.configure("[limits]\nrounds_per_turn = 2")
    await until(lambda: world.daemon.system.limits.rounds_per_turn == 2)
    world.configure("[limits")
    model.default = Call("sleep", seconds=0)
    await session.say("loop")
    assert "rounds_per_turn" in (await session.becomes("paused"))["error"]
    assert "last good settings" in await session.warnings()


async def test_with_no_provider_a_new_session_says_how_to_get_one(world):
    (world.home / "config.toml").unlink()
    await world.start()
    status, answer = await world.request("POST", "/sessions", {"cwd": "/"})
    assert status == 400
    assert "ANTHROPIC_API_KEY" in answer["error"]["message"]


async def test_a_provider_with_a_command_is_booted_for_a_round_and_stopped_when_idle(world, model):
    command = json.dumps([sys.executable, "-c", "import time; time.sleep(60)"])
    provider = f'[providers.own]\napi = "openai"\nbase_url = "{model.base_url("openai")}"\ncommand = {command}'
    world.configure(f"idle_seconds = 0.2\n{provider}\nmodels.m = {{ context_window = 9000, images = false }}")
    session, during = await world.session(model="own/m"), []
    assert world.processes == []
    model.default = lambda _: during.extend(world.processes) or "ok"
    await session.ask("hello")
    assert len(during) == 1
    await until(lambda: not world.processes)


async def test_a_key_that_is_edited_in_environment_toml_is_used_with_no_restart(world, model, clock):
    await (session := await world.session()).ask("one")
    (world.home / "environment.toml").write_text('TEST_MODEL_KEY = "edited-dummy-key"\n')
    await clock.advance(seconds=10)
    assert (await session.ask("two")).headers["Authorization"] == "Bearer edited-dummy-key"
