"""A check's command: its output, its failures, its limits, and the scripts that it names."""

import asyncio
import os

import psutil
import pytest

from infinity_daemon.core.job_values import JobCheck
from infinity_daemon.features.jobs.checks import command
from infinity_daemon.features.jobs.checks.observation import CheckFailed
from infinity_daemon.features.jobs.checks.observing import Observer
from infinity_daemon.features.jobs.checks.scripts import scripts_named_by
from tests.world import until


async def output(line, folder):
    return (await Observer().observe(JobCheck(command=line), str(folder), None)).text


def is_gone(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("echo price; echo progress >&2", "price"),
        ("cat; echo no input", "no input"),
        ("echo quince | grep pear", ""),
        (r"printf 'caf\351\r\nbar\r\n'", "caf\\xe9\nbar"),
        ("echo '<html><script>1</script></html>'", "<html><script>1</script></html>"),
        ("""echo '{"b":1,"a":2}'""", '{"a": 2, "b": 1}'),
        ("echo '[1] is no JSON'", "[1] is no JSON"),
    ],
)
async def test_the_output_is_what_the_command_prints(tmp_path, line, expected):
    assert await output(line, tmp_path) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("seq 9999 >&2; echo no such remote >&2; exit 1", r"(?s)exit code 1\. .{,1600}no such remote$"),
        ("echo 2 tests fail; exit 1", "2 tests fail"),
        ("exit 2", r"exit code 2\.$"),
        ("kill -KILL $$", "signal 9"),
        ("yes", "prints over 10 MiB"),
        ("echo \0", "cannot be started"),
    ],
)
async def test_a_failure_names_its_cause(tmp_path, line, words):
    with pytest.raises(CheckFailed, match=words):
        await output(line, tmp_path)


async def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(CheckFailed, match=f"{tmp_path}/gone does not exist"):
        await output("true", tmp_path / "gone")


async def test_a_slow_command_may_clean_up_and_is_ended_with_all_that_it_has_started(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "COMMAND_SECONDS", 0.5)
    with pytest.raises(CheckFailed, match=r"takes over 0\.5 seconds"):
        await output("trap 'touch cleaned' TERM; (trap '' TERM; exec sleep 60) & echo $! > pid; wait", tmp_path)
    await until(lambda: is_gone(tmp_path / "pid"))
    assert (tmp_path / "cleaned").exists()


async def test_what_a_command_leaves_in_the_background_neither_holds_it_up_nor_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "LAST_OUTPUT_SECONDS", 0.05)
    assert await output("sleep 60 & echo $! > pid; echo done", tmp_path) == "done"
    await until(lambda: is_gone(tmp_path / "pid"))


async def test_a_cancelled_check_ends_its_command(tmp_path):
    check = asyncio.create_task(output("echo $$ > draft; mv draft pid; exec sleep 60", tmp_path))
    await until((tmp_path / "pid").exists)
    check.cancel()
    await asyncio.wait([check])
    assert is_gone(tmp_path / "pid")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("./x.sh", "x.sh"),
        ("./check --all prices.csv", "check"),
        ("python x.py prices.csv > out.tmp 2>&1", "x.py"),
        ("bash -e scripts/x.sh", "scripts/x.sh"),
        ("cat prices.csv | python3 a.py && ./b.sh; node c.js\n./d", "a.py b.sh c.js d"),
        ("LANG=C timeout 5 uv run 'my check.py'", "check.py my|check.py"),
        ("cd scripts && ./x.sh", "scripts/x.sh x.sh"),
        ('sh -c "./x.sh now"', "x.sh x.sh|now"),
        ('echo "$(./check)"', "check"),
        ("echo `./check`", "check"),
        ("sh < x.sh", "x.sh"),
        ("cat x.sh | sh", "x.sh"),
        ("sh steps.txt", "steps.txt"),
        ("curl http://127.0.0.1/#top | ./x.sh  # It's quick", "x.sh"),
        ("for each in scripts/*; do $each; done", "scripts/old"),
        ("python -m scripts.tool", "scripts.tool scripts/tool.py"),
        ("npm run status", "package.json"),
        ("~/x.sh; $HOME/y.sh; $PWD/z.sh", "x.sh y.sh z.sh"),
        (r"find . -exec ./x.sh {} \;", "x.sh"),
        ("cat price.txt", ""),
        ("git log -- app.py | grep 'fix x.py' | wc -l", ""),
        ("pytest scripts", ""),
    ],
)
def test_the_scripts_of_a_command_are_found_and_its_data_is_left_free(tmp_path, monkeypatch, line, expected):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "scripts").mkdir()
    (tmp_path / ("scripts/tool.py" if "-m" in line else "scripts/old")).touch()
    found = {os.path.relpath(path, tmp_path) for path in scripts_named_by(line, str(tmp_path)) if "*" not in path}
    assert found == {name.replace("|", " ") for name in expected.split()}
