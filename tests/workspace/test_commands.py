import asyncio
import os
import signal
import subprocess

import psutil
import pytest

from infinity_daemon.workspace import commands
from infinity_daemon.workspace.output import MAX_OUTPUT_CHARACTERS
from infinity_daemon.workspace.programs import sandbox_works

needs_sandbox = pytest.mark.skipif(not sandbox_works(), reason="needs bubblewrap")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(commands, "QUICK_SECONDS", 0)
    monkeypatch.setattr(commands, "FIRST_PAUSE_SECONDS", 0.01)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


def working_in(folder):
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)]


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("echo out; echo err >&2; exit 3", "Error: out\nerr\n[Exit code 3]"),
        ("cat; basename $PWD", "project\n[Exit code 0]"),
        (r"printf 'caf\351!'", "caf\ufffd!\n[Exit code 0]"),
        ("true & wait; kill -9 $$", "Error: [Ended by signal 9]"),
        ("a\0b", "Error: command must be text of at most 100000 bytes, with no NUL character."),
    ],
)
async def test_a_quick_command_answers_at_once(workspace, command, text):
    result = await workspace.result("run_command", command=command)
    assert (result["text"], result["subscription"]) == (text, False)


async def test_a_flood_of_output_keeps_its_start_and_its_end(workspace):
    text = await workspace("run_command", command="seq 200000")
    whole = "".join(f"{n}\n" for n in range(1, 200_001))
    assert text.startswith("1\n2\n")
    assert text.endswith("199999\n200000\n[Exit code 0]")
    assert f"[{len(whole) - MAX_OUTPUT_CHARACTERS} characters left out]" in text
    assert len(text) < MAX_OUTPUT_CHARACTERS + 100


async def test_a_long_command_delivers_its_output_and_then_its_exit_code(workspace, folder, impatient):
    os.mkfifo(folder / "in")
    id = await workspace.start("run_command", command="exec 5<in; read a <&5; echo $a; read b <&5; exit $b")
    assert (await workspace.next(id))["subscription"]
    with await asyncio.to_thread(open, folder / "in", "wb", 0) as pipe:
        pipe.write(b"compiling\n")
        batch = await workspace.next(id)
        pipe.write(b"7\n")
    events = [(e["text"], e["associative"], e["final"]) for e in (batch, await workspace.next(id))]
    assert events == [("compiling\n", True, False), ("Error: [Exit code 7]", True, True)]


async def test_a_talkative_command_gets_bounded_batches_ever_further_apart(workspace, impatient):
    id, clock = await workspace.start("run_command", command="yes"), asyncio.get_running_loop().time
    began = clock()
    assert all(len(batch["text"]) < 4100 for batch in [await workspace.next(id) for _ in range(7)])
    assert clock() - began > 0.01 * (2**6 - 1)


@pytest.mark.parametrize("sandbox", [False, pytest.param(True, marks=needs_sandbox)])
@pytest.mark.parametrize(
    "command", ["sleep 1000 &", "nohup sleep 1000 >log 2>&1 & disown", "trap '' TERM; sleep 1000 &"]
)
async def test_what_a_command_leaves_in_the_background_ends_with_it_and_is_named(workspace, folder, command, sandbox):
    await workspace.serve(sandbox=sandbox)
    note, ending = (await workspace("run_command", command=command)).split("\n")
    assert "ended with the command" in note
    assert note.count("sleep 1000") == 1
    assert ending == "[Exit code 0]"
    await until(lambda: not working_in(folder))


@needs_sandbox
async def test_what_leaves_its_group_in_the_sandbox_is_ended_and_named_too(workspace, folder):
    await workspace.serve(sandbox=True)
    assert "sleep 1000" in await workspace("run_command", command="setsid sleep 1000 &")
    await until(lambda: not working_in(folder))


async def test_a_long_list_of_ended_programs_is_cut_short(workspace):
    text = await workspace("run_command", command="for n in $(seq 8); do sleep 1000 & done")
    assert text.count("sleep 1000") == 5
    assert "3 more" in text


@pytest.fixture
def waiting_program(home):
    """Stands for an editor, a pager or a password window that nobody closes."""
    program = home / "wait"
    program.write_text("#!/bin/sh\nexec sleep 1000\n")
    program.chmod(0o755)
    return str(program)


@pytest.fixture
def repository(folder, waiting_program, monkeypatch):
    for name in ("EDITOR", "VISUAL", "GIT_EDITOR", "PAGER", "GIT_ASKPASS", "SSH_ASKPASS"):
        monkeypatch.setenv(name, waiting_program)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    settings = dict.fromkeys(["core.editor", "sequence.editor", "core.pager", "core.askPass"], waiting_program)
    settings |= {"user.name": "Ada", "user.email": "ada@example.com"}
    subprocess.run(["git", "init", "-q", folder], check=True)
    for name, value in settings.items():
        subprocess.run(["git", "config", name, value], cwd=folder, check=True)
    subprocess.run(["git", "commit", "-q", "--allow-empty", "-m", "First"], cwd=folder, check=True)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("touch a; git add a; git commit -q --amend && git log --format=%s --name-only", "First\n\na\n[Exit code 0]"),
        ("git commit --allow-empty", "[Exit code 1]"),
        ("git rebase -i --root", "[Exit code 0]"),
        ("echo paged | $PAGER; $EDITOR a; $VISUAL a", "paged\n[Exit code 0]"),
        ("echo url=http://127.0.0.1/ | git credential fill", "[Exit code 128]"),
        ("read -r answer </dev/tty", "[Exit code 1]"),
    ],
)
async def test_a_command_never_waits_for_a_person(workspace, repository, command, words):
    assert words in await workspace("run_command", command=command)


@pytest.mark.parametrize("options", [(), pytest.param(("--sandbox",), marks=needs_sandbox)])
@pytest.mark.parametrize("how", ["cancel", signal.SIGINT, signal.SIGKILL])
async def test_no_part_of_a_command_survives_its_cancellation_or_its_server(workspace, folder, how, options):
    server = await workspace.boot(*options)
    id = await workspace.start("run_command", command="trap '' INT TERM; (sleep 1000 &); touch up; sleep 1000")
    await until((folder / "up").exists)
    assert working_in(folder)
    if how == "cancel":
        await workspace.post("/cancel_tool_call", thread_id="t", tool_call_id=id)
    else:
        server.send_signal(how)
    await until(lambda: not working_in(folder))


async def test_a_cancelled_command_may_clean_up(workspace, folder):
    id = await workspace.start("run_command", command="trap 'rm lock' TERM; touch lock; sleep 1000 & wait")
    await until((folder / "lock").exists)
    await workspace.post("/cancel_tool_call", thread_id="t", tool_call_id=id)
    await until(lambda: not (folder / "lock").exists())
