import json
import os
import plistlib
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest

from infinity_daemon.client import Client
from infinity_daemon.client.service.base import Launch
from infinity_daemon.client.service.launchd import Launchd
from infinity_daemon.client.service.systemd import Systemd
from infinity_daemon.daemon.config.environment import read_variables, save_variables
from infinity_daemon.errors import BadInput
from infinity_daemon.paths import Paths
from tests.model_server import KEY

AWKWARD = "a b %h $HOME ${X} \"q\" 'r' \\n <&>"
SAMPLES = Path(__file__).parents[2] / "config"


@pytest.fixture
def manager(tmp_path, infinity):
    """The only folder on the command's PATH, so that no real service manager can be reached."""
    (folder := tmp_path / "bin").mkdir()
    for name in ("systemctl", "loginctl", "launchctl", "sudo"):
        words = [sys.executable, str(Path(__file__).with_name("manager.py")), str(folder), name]
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (folder / name).chmod(0o755)
    for name in ("install", "rm", "sleep"):
        (folder / name).symlink_to(shutil.which(name))
    infinity.env["PATH"] = str(folder)
    return folder


@pytest.mark.parametrize("kind", ["systemd", "launchd"])
async def test_the_service_takes_over_has_the_keys_is_started_by_run_and_goes_away(infinity, manager, tmp_path, kind):
    home = infinity.settings.parent.rename(tmp_path / AWKWARD)
    infinity.env["INFINITY_HOME"], infinity.client = str(home), Client(Paths.under(home).socket)
    await infinity.ok("run", "before")
    loose = infinity.client.status()["pid"]
    assert "log out" in (await infinity.ok("service", "install", "--manager", kind)).err

    status = await infinity.json("service", "status")
    assert loose != status["pid"] == infinity.client.status()["pid"]
    assert KEY not in Path(status["file"]).read_text()
    assert (home / "environment.toml").stat().st_mode & 0o777 == 0o600

    await infinity.ok("shutdown")
    assert (await infinity("service", "status")).code == 1
    del infinity.env["TEST_MODEL_KEY"]
    assert (await infinity.ok("run", "after")).out.strip() == "ok"
    assert (await infinity.json("service", "status"))["pid"] == infinity.client.status()["pid"]

    await infinity.ok("service", "uninstall")
    assert not infinity.is_up()
    assert not os.path.exists(status["file"])


@pytest.mark.parametrize("kind", ["systemd", "launchd"])
async def test_installing_again_waits_for_the_old_service_and_passes_on_the_time_zone(infinity, manager, kind):
    await infinity.ok("service", "install", "--manager", kind)
    old = infinity.client.status()["pid"]
    infinity.env["TZ"] = "Asia/Tokyo"
    await infinity.ok("service", "install", "--manager", kind)
    new = infinity.client.status()["pid"]
    assert new != old
    assert psutil.Process(new).environ()["TZ"] == "Asia/Tokyo"
    await infinity.ok("service", "uninstall")


async def test_only_the_variables_that_are_needed_are_saved(infinity, manager):
    home = infinity.settings.parent
    server = {"command": "x", "env": {"A": "${env:FOR_USER}", "B": "${HOME}"}, "disabled": True}
    (home / "rap.json").write_text(json.dumps({"mcpServers": {"a": server}}))
    (infinity.project / ".mcp.json").write_text('{"mcpServers": {"b": {"command": "x ${FOR_PROJECT:-y}"}}}')
    (home / "environment.toml").write_text('BY_HAND = "kept"\nTEST_MODEL_KEY = "old"')
    infinity.env |= {"FOR_USER": "u", "FOR_PROJECT": "p", "UNRELATED": "no"}
    (manager / "lingers").touch()
    await infinity.ok("trust", "--yes")
    assert "log out" not in (await infinity.ok("service", "install", "--manager", "systemd")).err
    saved = tomllib.loads((home / "environment.toml").read_text())
    assert saved == {"BY_HAND": "kept", "FOR_USER": "u", "FOR_PROJECT": "p", "TEST_MODEL_KEY": KEY}


async def test_without_a_working_manager_nothing_is_installed_and_the_daemon_runs_on(infinity, manager, tmp_path):
    await infinity.serve()
    (manager / "refuse").write_text("daemon-reload")
    done = await infinity("service", "install", "--manager", "systemd")
    assert done.code == 1
    assert "Failed to connect to bus" in done.err
    assert infinity.is_up()
    assert not list(tmp_path.rglob("infinity.service"))


async def test_a_unit_for_another_home_is_neither_replaced_nor_started(infinity, manager, tmp_path):
    unit = tmp_path / ".config/systemd/user/infinity.service"
    unit.parent.mkdir(parents=True)
    unit.write_text(
        Systemd(other := Paths.under(tmp_path / "other"), system=False).render(Launch.like_this_shell(other))
    )
    assert "another INFINITY_HOME" in (await infinity("service", "install", "--manager", "systemd")).err
    await infinity.ok("run", "hello")
    assert not (manager / "calls").exists()


def test_a_system_service_is_changed_through_sudo(manager, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(manager))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    service = Systemd(Paths.under(tmp_path), system=True)
    service.system_folder = str(tmp_path / "etc")
    service.install(Launch.like_this_shell(service.paths))
    service.start(may_ask_password=False)
    copy, *rest = (manager / "calls").read_text().splitlines()
    assert copy.startswith("sudo install -m 644 ")
    assert copy.endswith(f"{tmp_path}/etc/infinity.service")
    assert rest == [
        "sudo systemctl daemon-reload",
        "sudo systemctl enable infinity.service",
        "sudo -n systemctl start infinity.service",
    ]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("system", [False, True])
@pytest.mark.parametrize("name", ["a b %h", AWKWARD])
def test_systemd_accepts_the_unit_and_reads_its_paths_as_text(tmp_path, system, name):
    (folder := tmp_path / name).mkdir()
    (folder / "python").symlink_to(sys.executable)
    launch = Launch([f"{folder}/python", "serve"], {"INFINITY_HOME": str(folder)}, "root")
    (unit := tmp_path / "infinity.service").write_text(Systemd(Paths.under(folder), system=system).render(launch))

    def verify(level):
        environment = {"SYSTEMD_LOG_LEVEL": level, "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
        command = [shutil.which("systemd-analyze"), "verify", *["--user"] * (not system), unit]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    assert "infinity.service" not in verify("info").stderr
    dump = verify("debug").stdout
    assert f"Environment: INFINITY_HOME={folder}\n" in dump
    assert not system or f"ReadWritePaths: -{folder} " in dump
    line = dump.partition("ExecStart:")[2].partition("Command Line: ")[2].partition("\n")[0]
    # The dump quotes as a shell would, and comes before variables are expanded.
    assert shlex.split(line.replace("\\$\\$", "$"))[-2:] == launch.command


async def test_print_needs_no_manager_and_leaves_relative_folders_off_the_path(infinity, manager):
    infinity.env["PATH"] = f"{manager}:.:bin:/opt/{AWKWARD}"
    job = plistlib.loads((await infinity.ok("service", "print", "--manager", "launchd")).out.encode())
    assert job["EnvironmentVariables"]["PATH"] == f"{manager}:/opt/{AWKWARD}"
    infinity.env["PATH"] = f"{manager}:/a\nExecStartPre=b"
    assert "PATH has a character" in (await infinity("service", "print")).err
    assert not (manager / "calls").exists()
    assert not infinity.is_up()


def test_any_text_survives_the_file_of_variables(tmp_path):
    paths, variables = Paths.under(tmp_path), {"A": f"{AWKWARD}\n\t#\x1b\x7f\u2028😀", "é": ""}
    save_variables(paths, variables)
    assert read_variables(paths) == variables
    assert paths.environment in paths.private
    Path(paths.environment).write_text("A=secret")
    with pytest.raises(BadInput, match="line 1") as caught:
        read_variables(paths)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "kind", "system", "home"),
    [
        ("infinity.service", Systemd, False, "/home/you"),
        ("infinity-system.service", Systemd, True, "/home/you"),
        ("infinity-daemon.plist", Launchd, False, "/Users/you"),
    ],
)
def test_the_samples_are_what_would_be_installed(name, kind, system, home):
    environment = {"PATH": f"{home}/.local/bin:/usr/local/bin:/usr/bin:/bin", "INFINITY_HOME": f"{home}/infinity"}
    command = [f"{home}/venv/bin/python", "-P", "-m", "infinity_daemon", "serve", "--preload"]
    paths = Paths(f"{home}/infinity", f"{home}/infinity/data", f"{home}/infinity/logs", f"{home}/infinity")
    text = kind(paths, system=system).render(Launch(command, environment | {"HOME": home}, "you"))
    assert (SAMPLES / name).read_text() == text
