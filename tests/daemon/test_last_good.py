"""config.toml and rap.json outlast a typo, a save that is under way, and a restart."""

import errno
import json
import os
import time
from types import SimpleNamespace

import pytest

from infinity_daemon.daemon.config import last_good
from infinity_daemon.daemon.config.environment import load_variables
from infinity_daemon.daemon.config.last_good import LastGoodFile, json_may_be_cut, toml_may_be_cut
from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.daemon.config.settings import parse_settings
from infinity_daemon.daemon.ops.doctor import examine_alone
from infinity_daemon.errors import BadInput
from infinity_daemon.paths import Paths
from infinity_daemon.user_files import reading
from infinity_daemon.user_files.reading import UserFile
from tests.daemon.test_notifications import inbox
from tests.world import tool_server, until

__all__ = ["inbox"]
CAPPED = "# Mine.\n[tools]\nidle_seconds = 7\n\n[limits]\ndaemon_cost_per_day = 5e-2\n"
SERVERS = '// Mine, {as of today}.\n{"mcpServers": {"time": {"command": "x"}}}\n'


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "config.toml").write_text(CAPPED)
    (tmp_path / "rap.json").write_text(SERVERS)
    return Paths.under(tmp_path)


@pytest.fixture
def settle(monkeypatch):
    """Gives a function that sets how long a file must stay the same."""
    monkeypatch.setattr(last_good, "POLL_SECONDS", 0.01)
    return lambda seconds: monkeypatch.setattr(last_good, "SETTLE_SECONDS", seconds)


def settings_file(paths):
    return LastGoodFile(paths, paths.settings, parse_settings, toml_may_be_cut)


def servers_file(paths):
    return LastGoodFile(paths, paths.tool_servers, parse_servers, json_may_be_cut)


def write(path, text):
    with open(path, "w") as file:
        file.write(text)


@pytest.mark.parametrize(
    ("open_file", "new_text"),
    [
        (settings_file, CAPPED),
        (settings_file, CAPPED.replace("7", "8").replace("5e-2", "0.04")),
        (servers_file, SERVERS),
    ],
)
def test_no_start_of_a_file_counts_or_becomes_the_last_good_version(paths, settle, open_file, new_text):
    settle(3_600)
    file = open_file(paths)
    good = file.get()
    os.remove(file.path)
    assert file.get() is good
    for length in range(len(new_text.rstrip())):
        write(file.path, new_text[:length])
        assert file.get() is good, new_text[:length]
    write(file.path, "[typo")
    assert open_file(paths).get() == good


@pytest.mark.parametrize("open_file", [settings_file, servers_file])
@pytest.mark.parametrize("clear", [os.remove, lambda path: write(path, "")])
def test_a_file_that_stays_empty_or_missing_counts(paths, settle, open_file, clear):
    file = open_file(paths)
    good = file.get()
    clear(file.path)
    assert file.get() is good
    settle(0)
    assert file.get() != good
    write(file.path, "[typo")
    assert open_file(paths).get() == file.get()


def test_each_save_that_takes_the_file_away_gets_its_own_time(paths, monkeypatch):
    file = settings_file(paths)
    for now in (time.monotonic() + 100, time.monotonic() + 200):
        monkeypatch.setattr(last_good.time, "monotonic", lambda now=now: now)
        os.remove(paths.settings)
        assert file.get().tools.idle_seconds == 7
        write(paths.settings, CAPPED)
        file.get()


def test_a_start_waits_to_see_whether_a_setting_was_really_removed(paths, settle, monkeypatch):
    settings_file(paths)
    write(paths.settings, "")
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda _: write(paths.settings, CAPPED.replace("7", "8")))
        assert settings_file(paths).get().tools.idle_seconds == 8
    settle(0.1)
    write(paths.settings, "")
    assert settings_file(paths).get().tools.idle_seconds == 60


@pytest.mark.parametrize("open_file", [settings_file, lambda paths: UserFile(paths.settings, parse_settings)])
def test_a_read_that_fails_for_want_of_descriptors_is_tried_again(paths, monkeypatch, open_file):
    def refuse(*_, **__):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    file = open_file(paths)
    file.on_change(file.get)
    good = file.get()
    write(paths.settings, CAPPED.replace("7", "8"))
    with monkeypatch.context() as patch:
        patch.setattr(reading, "open", refuse, raising=False)
        assert file.get() is good
        assert "Too many open files" in file.problem
    assert file.get().tools.idle_seconds == 8
    assert file.problem is None


@pytest.mark.parametrize("name", ["config.toml", "rap.json"])
async def test_after_a_typo_and_a_reboot_all_works_and_the_user_is_told_once(world, inbox, settle, name):
    settle(0)
    world.use(tool_server())
    await world.start()
    await world.stop()
    (world.home / name).write_text("[typo")
    _, checks = await examine_alone(world.paths, repair=False)
    (fault,) = [check.detail for check in checks if not check.ok]
    assert name in fault
    assert "last good version" in fault

    await world.start()
    await until(lambda: list((world.home / "data" / "kept").glob("notices-sent+*")))
    await world.restart()
    assert "echo" in (await (await world.session()).ask("hello")).tools
    assert world.daemon.system.limits.rounds_per_turn == 3
    assert name in json.dumps((await world.ok("GET", "/status"))["warnings"])
    assert [check["detail"] for check in (await world.ok("GET", "/doctor"))["checks"] if not check["ok"]] == [fault]
    await until(lambda: len(inbox) >= 2)
    assert [note["text"] for note in inbox if note["about"] != "finished"] == [fault]
    assert (world.home / "data" / "last-good" / name).stat().st_mode & 0o777 == 0o600


async def test_a_save_that_is_read_half_way_notifies_nobody(paths, settle):
    told = []

    async def notify(about, text, id):
        told.append(text)

    system = SimpleNamespace(notify=notify)
    file = settings_file(paths)
    write(paths.settings, "[too")
    await file.check(system)
    assert told == []
    settle(0)
    for _ in range(2):
        await file.check(system)
    assert len(told) == 1


async def test_settings_that_have_never_been_good_stop_the_start(world):
    (world.home / "config.toml").write_text("[typo")
    with pytest.raises(BadInput, match="not valid TOML"):
        await world.start()
    await world._exits.aclose()


async def test_a_typo_in_the_variables_is_told_and_stops_no_start(world, inbox, settle, monkeypatch):
    settle(0)
    monkeypatch.setenv("KEPT_KEY", "")
    variables = world.home / "environment.toml"
    variables.write_text('KEPT_KEY = "one"\n')
    await world.start()
    variables.write_text('KEPT_KEY = "one"\nWEBHOOK_SECRET_STRIPE=whsec_abc\n')
    await until(lambda: inbox)
    assert "environment.toml" in inbox[0]["text"]
    load_variables(world.paths)
    assert os.environ["KEPT_KEY"] == "one"
