"""`infinity jobs` against a daemon in this process, and the examples in config/jobs."""

import asyncio
import io
import json
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from infinity_daemon.client import Client
from infinity_daemon.errors import InfinityError
from infinity_daemon.features.jobs import files
from infinity_daemon.frontends.acp.narrator import Narrator
from infinity_daemon.frontends.cli import terminal
from infinity_daemon.frontends.cli.chat.slash import parse_slash_command
from infinity_daemon.frontends.cli.commands import run_command
from tests.daemon.conftest import clock, world
from tests.model_server import Call, Fail

__all__ = ["clock", "world"]
ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "config" / "jobs"
COMMANDS_BY_EXAMPLE = {
    "briefing": ["git log -5", "git diff HEAD"],
    "builds": ["git log -1"],
    "invoices": [],
    "releases": [],
}


@pytest.fixture
async def command(world, monkeypatch):
    """Runs the command in a thread. Both of its streams, and its error, end up in `text`."""
    monkeypatch.setattr(files, "SETTLE_SECONDS", 0.01)
    monkeypatch.setenv("INFINITY_HOME", str(world.home))
    monkeypatch.chdir(world.project)
    monkeypatch.setattr("sys.stdin", None)
    world.configure(bundled=True)
    await world.start()

    async def run(*words, code=0):
        output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
        for stream in (terminal.stdout, terminal.stderr):
            monkeypatch.setattr(stream, "_stream", output)
            for name in ("is_terminal", "can_redraw", "has_color"):
                monkeypatch.setattr(stream, name, False)
        try:
            exit_code = await asyncio.to_thread(run_command, list(words))
        except InfinityError as error:
            terminal.stderr.line(str(error))
            exit_code = 1
        text = output.buffer.getvalue().decode()
        assert exit_code == code, text
        return text

    return run


def write(world, name, text):
    path = world.home / "jobs" / f"{name}.toml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


async def test_a_job_is_written_corrected_tried_and_removed(command, world, model, monkeypatch):
    assert "infinity jobs edit NAME" in await command("jobs")
    monkeypatch.setenv("VISUAL", "true")
    assert "none was made" in await command("jobs", "edit", "my news", code=1)
    monkeypatch.setenv("VISUAL", "perl -pi -e s/0.9/1/")
    assert "That schedule is invalid" in await command("jobs", "edit", "my news", code=1)
    monkeypatch.setenv("VISUAL", """perl -pi -e 's/"1 /"30 7 /; s/^(task.*)/$1Read./'""")
    assert "my news  waiting  At 07:30 every day" in await command("jobs", "edit", "my news")

    model.queue([Call("update_notes", text="Up to 41."), Call("notify_user", message="Quinces\x1b[2J")], "Told.")
    assert "Told you\n    Quinces\\x1b[2J\n" in await command("jobs", "run", "my news")
    assert re.search("Notes +Up to 41.", await command("jobs", "show", "my news"))
    assert re.search("By hand +done .* Told you: Quinces", await command("jobs", "runs", "my news"))
    assert json.loads(await command("jobs", "--json")) == await world.ok("GET", "/jobs")
    assert "Every 2 hours" in await command("jobs", "edit", "my news", "--every", "2h")

    await command("jobs", "pause", "my news")
    assert "my news  paused" in await command("jobs")
    assert "my news  waiting" in await command("jobs", "resume", "my news")
    await command("jobs", "rm", "my", "--yes", code=1)
    assert "my news.toml.removed" in await command("jobs", "rm", "my news", "--yes")
    assert "By hand" in await command("jobs", "runs", "my news", "--full")


async def test_a_run_that_asks_or_fails_says_so_and_a_broken_file_is_named(command, world, model):
    good = f'task = "Push."\nfolder = "{world.project}"\nevery = "1d"\n'
    write(world, "push", good)
    write(world, "odd", good)
    model.queue(Call("run_command", command="git push"))
    assert "infinity answer job-push" in await command("jobs", "run", "push", code=3)
    model.default = Fail(401, "no such key")
    write(world, "odd", good + "evry = 1")
    listing = await command("jobs")
    assert "push  needs_input" in listing
    assert "odd.toml: evry is not a setting" in listing
    assert "Its last good version is in use" in await command("jobs", "show", "odd")
    assert "odd has no failed events" in await command("jobs", "retry", "odd")


async def test_a_conversations_job_is_said_back_heard_from_and_saved(command, world, model):
    model.queue(Call("schedule", cron="0 10 * * *", task="Look."), "Set.")
    assert "Its trigger: At 10:00 every day (UTC)." in await command("run", "Every 10 minutes.")
    [job] = (await world.ok("GET", "/jobs"))["jobs"]
    model.queue(Call("notify_user", message="Hot!\nVery."), "Told.")
    await command("jobs", "run", job["id"][:4])
    session_id = job["session_id"]
    assert f"Notification from {session_id}.1\n    Hot!\n    Very.\n" in await command("show", session_id)

    narrator = Narrator(await world.ok("GET", f"/sessions/{session_id}"), [])
    history = (await world.ok("GET", f"/threads/{session_id}/history"))["messages"]
    updates = [update for message in history for update in narrator.updates_for(("message", message))]
    spoken = "".join(update.content.text for update in updates if type(update).__name__ == "AgentMessageChunk")
    assert "At 10:00 every day" in spoken
    assert "Hot!\nVery." in spoken

    assert "infinity jobs save" in await command("jobs", "edit", job["id"], code=1)
    await command("jobs", "save", job["id"], "boiler")
    remarks = []
    chat = SimpleNamespace(
        client=Client(), scrollback=SimpleNamespace(width=80), remark=lambda *new: remarks.extend(new)
    )
    slash, argument = parse_slash_command("/jobs", may_be_answer=False)
    await slash.run(chat, argument)
    assert remarks[0][0] == ("boiler", "bold")


async def test_each_example_runs_with_no_question_and_is_a_recipe(command, world, model, aiohttp_server):
    async def feed(request):
        return web.Response(text="Release 1")

    app = web.Application()
    app.router.add_get("/", feed)
    url = (await aiohttp_server(app)).make_url("/")
    (world.project / "inbox").mkdir()
    recipes = (ROOT / "docs" / "recipes.md").read_text()
    assert sorted(path.stem for path in EXAMPLES.iterdir()) == sorted(COMMANDS_BY_EXAMPLE)
    for name, commands in COMMANDS_BY_EXAMPLE.items():
        text = (EXAMPLES / f"{name}.toml").read_text()
        assert text in recipes
        text = re.sub('folder = ".*"', f'folder = "{world.project}"', text)
        write(world, name, re.sub('https://[^"]*', str(url), text))
        if commands:
            model.queue([Call("run_command", command=line) for line in commands])
        model.queue("Done.")
        await command("jobs", "run", name)
        assert tomllib.loads(text)["task"].splitlines()[0] in json.dumps(model.requests[-1].body)
