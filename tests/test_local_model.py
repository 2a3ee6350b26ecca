"""What scripts/run does before it asks. With INFINITY_TEST_LOCAL_MODEL=1, the real model is fetched and run too."""

import asyncio
import os
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import pytest

import infinity_daemon
from infinity_daemon.errors import InfinityError
from infinity_daemon.models.known import SECRET_VARIABLES
from scripts.local_model.prepare import MODEL, Cache, local_settings, prepare

ROOT = Path(__file__).parent.parent
FETCH = 'echo "$0" >> "${1%/*}/fetched"; touch "$1"'
KEY = {"OPENAI_API_KEY": "dummy"}
FIRST_QUESTION = 'Read the file "scripts/local_model/settings.toml" and tell me the context window in tokens.'


class FakeDaemon:
    def __init__(self):
        self.state = None

    def status(self):
        return self.state

    def shutdown(self):
        self.state = None


class Machine:
    def __init__(self, home):
        self.settings = home / "config" / "config.toml"
        self.cache = Cache(home / 'the "cache" of Zoë 🙂')
        self.daemon = FakeDaemon()

    def run(self, *options, fetch=FETCH, **environ):
        cache = Cache(self.cache.folder, ["/bin/sh", "-c", fetch])
        prepare(["Hello?", *options], {"PATH": "", **environ}, self.settings, cache, self.daemon)

    @property
    def fetched(self):
        log = self.cache.folder / "fetched"
        return log.read_text().split() if log.exists() else []

    @property
    def command(self):
        return tomllib.loads(self.settings.read_text())["providers"]["local"]["command"]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_with_no_key_and_no_settings_it_says_so_and_sets_up_the_local_model_once(machine, capsys):
    machine.run(OPENAI_API_KEY="")
    machine.run()

    assert machine.fetched == ["server", "model"]
    assert machine.command[:3] == [str(machine.cache.server), "--model", str(machine.cache.model)]
    assert "default_model" not in tomllib.loads(machine.settings.read_text())
    out, err = capsys.readouterr()
    assert (out, err.count("no API key and no settings"), err.count("only a smoke test")) == ("", 1, 2)


@pytest.mark.parametrize(
    ("options", "environ"),
    [([], KEY), (["--model", "ollama/x"], {}), (["--no-such-option"], {}), (["--help"], {})],
)
def test_a_key_a_chosen_model_or_a_call_for_usage_sets_up_nothing(machine, capsys, options, environ):
    machine.run(*options, **environ)
    assert (machine.fetched, machine.settings.exists(), capsys.readouterr().err) == ([], False, "")


@pytest.mark.parametrize(
    "text", ['default_model = "ollama/x"', '[providers.local]\ncommand = ["mine"]', "not = toml = !"]
)
def test_the_users_settings_are_left_alone(machine, capsys, text):
    machine.settings.parent.mkdir()
    machine.settings.write_text(text)
    machine.run()
    assert (machine.fetched, machine.settings.read_text(), capsys.readouterr().err) == ([], text, "")


def test_a_llama_server_on_the_path_is_used(machine, tmp_path):
    (tmp_path / "llama-server").touch(0o755)
    machine.run(PATH=str(tmp_path))
    assert (machine.fetched, machine.command[0]) == (["model"], str(tmp_path / "llama-server"))


def test_an_emptied_cache_is_filled_again_only_when_the_local_model_is_wanted(machine):
    machine.run()
    machine.cache.model.unlink()
    machine.run(**KEY)
    assert not machine.cache.model.exists()
    machine.run("--model", MODEL, **KEY)
    assert machine.fetched == ["server", "model", "model"]


def test_a_failed_download_names_its_cause_and_the_next_run_goes_on_from_there(machine):
    with pytest.raises(InfinityError, match=r"Could not fetch Granite .*: No route\. Run this again"):
        machine.run(fetch=f'[ "$0" = model ] && echo "No route." && exit 1; {FETCH}')
    assert not machine.settings.exists()
    machine.run()
    assert machine.fetched == ["server", "model"]


def test_runs_at_once_download_once(machine):
    with ThreadPoolExecutor() as pool:
        for run in [pool.submit(machine.run, fetch=f"sleep 0.05; {FETCH}") for _ in range(4)]:
            run.result()
    assert machine.fetched == ["server", "model"]
    assert list(machine.settings.parent.iterdir()) == [machine.settings]


@pytest.mark.parametrize(
    ("default_model", "keys", "restarted"),
    [(MODEL, [], True), (None, [], True), (MODEL, ["OPENAI_API_KEY"], False), ("anthropic/x", [], False)],
)
def test_a_new_key_restarts_only_a_daemon_that_has_no_real_model(machine, capsys, default_model, keys, restarted):
    machine.daemon.state = {"default_model": default_model, "keys": keys}
    machine.run(**KEY)
    assert (machine.daemon.state is None) == restarted
    assert ("started without OPENAI_API_KEY" in capsys.readouterr().err) == restarted


def test_a_running_daemon_that_has_a_key_serves_a_shell_that_has_none(machine):
    machine.daemon.state = {"default_model": "openai/x", "keys": ["OPENAI_API_KEY"]}
    machine.run()
    assert (machine.fetched, machine.settings.exists()) == ([], False)


def real_model(test):
    wanted = os.environ.get("INFINITY_TEST_LOCAL_MODEL")
    skip = pytest.mark.skipif(not wanted, reason="downloads 900 MB; set INFINITY_TEST_LOCAL_MODEL=1")
    return skip(pytest.mark.timeout(1800)(test))


@pytest.fixture
async def llama():
    """The address of the real server, started as the written settings say, with the key "dummy"."""
    cache = Cache.find()
    command = tomllib.loads(local_settings(cache.server, cache.model))["providers"]["local"]["command"]
    cache.fill(command)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    url = f"http://127.0.0.1:{port}"
    command = [word.replace("{port}", port) for word in command]
    with subprocess.Popen(command, env={**os.environ, "LLAMA_API_KEY": "dummy"}) as server:
        try:
            while not await is_ready(url):
                assert server.poll() is None
                await asyncio.sleep(0.1)
            yield url
        finally:
            server.kill()


async def is_ready(url):
    try:
        async with aiohttp.request("GET", f"{url}/health") as response:
            return response.ok
    except aiohttp.ClientConnectionError:
        return False


@real_model
async def test_the_real_model_answers_through_a_tool_call_on_all_three_apis(llama):
    asked = []

    @infinity_daemon.tool
    def lookup(order: int) -> str:
        """Find out where an order is now."""
        asked.append(order)
        return f"Order {order} is in Lisbon."

    for provider in (
        infinity_daemon.OpenAIProvider(base_url=f"{llama}/v1", api_key="dummy"),
        infinity_daemon.OpenAIResponsesProvider(base_url=f"{llama}/v1", api_key="dummy"),
        infinity_daemon.AnthropicProvider(base_url=llama, api_key="dummy"),
    ):
        model = await infinity_daemon.StaticModel.create(
            provider, "granite", context_window=8192, images=False, options={"temperature": 0}
        )
        stores = infinity_daemon.InMemoryConversationStore(), infinity_daemon.InMemoryStateStore()
        builder = infinity_daemon.AgentSystemBuilder.new_local(*stores, model).without_builtin_tools().tool(lookup)
        async with builder.build_local() as system:
            thread = await system.launch()
            assert "Lisbon" in await thread.ask("Where is order 17?"), provider
        await provider.aclose()

    assert asked == [17, 17, 17]


@real_model
def test_the_first_question_gets_a_right_answer_through_read_file(tmp_path):
    environ = {name: value for name, value in os.environ.items() if name not in SECRET_VARIABLES}
    environ["INFINITY_HOME"] = str(tmp_path)
    try:
        run = subprocess.run(
            ["scripts/run", FIRST_QUESTION], cwd=ROOT, env=environ, input="", capture_output=True, text=True
        )
    finally:
        subprocess.run([Path(sys.executable).with_name("infinity"), "shutdown"], env=environ)

    assert run.returncode == 0, run.stderr
    assert "read_file" in run.stderr
    assert "8192" in run.stdout
