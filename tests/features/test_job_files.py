"""Jobs from files, through the daemon: following edits, broken and removed files, the API, and what format 1 stored."""

import json
import shutil
from pathlib import Path

import aiohttp
import pytest

from infinity_daemon.features.jobs import files
from tests.model_server import Call
from tests.world import until

YEARLY = 'schedule = "0 0 1 1 *"\n'


@pytest.fixture(autouse=True)
def quick_polls(world, monkeypatch):
    monkeypatch.setattr(files, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(files, "SETTLE_SECONDS", 0.02)
    monkeypatch.setattr(files, "GRACE_SECONDS", 0.1)


def write(world, name, text, folder=None):
    path = world.home / "jobs" / f"{name}.toml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'folder = "{folder or world.project}"\n{text}')
    return path


async def job_with(world, name, **wanted):
    async def found():
        status, job = await world.request("GET", f"/jobs/{name}")
        return status == 200 and all(job[key] == value for key, value in wanted.items()) and job

    return await until(found)


async def problems(world):
    return (await world.ok("GET", "/jobs"))["problems"]


async def post(url, text):
    async with aiohttp.ClientSession() as http, http.post(url, data=text) as response:
        return response.status


async def run_once(world, name):
    before = (await world.ok("GET", f"/jobs/{name}"))["runs"]
    await world.ok("POST", f"/jobs/{name}/run")
    return await job_with(world, name, runs=before + 1)


async def test_an_edit_keeps_the_notes_the_runs_and_the_address(world, model, inbox):
    write(world, "door", 'task = "OLD"\nwebhook = true')
    await world.start()
    url = (await job_with(world, "door", status="waiting"))["url"]
    model.queue(Call("update_notes", text="Kept."))
    await run_once(world, "door")
    write(world, "door", 'task = "NEW"\nwebhook = true')
    await job_with(world, "door", task="NEW", notes="Kept.", runs=1, url=url)
    assert await post(url, "a knock") == 202
    assert "NEW" in json.dumps((await model.sees("a knock")).body)

    write(world, "door", f'task = "NEW"\n{YEARLY}')
    await job_with(world, "door", url=None, trigger="At 00:00 on January 1 (UTC)")
    assert await post(url, "a knock") == 410
    write(world, "door", 'task = "NEW"\nwebhook = { signed = true }')
    job = await job_with(world, "door", status="waiting", trigger="When its webhook gets a signed call")
    assert "Its secret is hook_secret_" in job["details"]
    assert await post(url, "unsigned") == 410


async def test_a_restart_writes_nothing_for_a_job_that_has_not_changed(world, inbox):
    write(world, "door", 'task = "Answer."\nwebhook = true')
    write(world, "news", f'task = "Read."\n{YEARLY}')
    await world.start()
    await job_with(world, "news", status="waiting")
    await job_with(world, "door", status="waiting")
    logs = {path: path.read_bytes() for path in world.home.rglob("job-*.jsonl")}
    await world.restart()
    write(world, "other", f'task = "Read."\n{YEARLY}')
    await job_with(world, "other", status="waiting")
    assert {path: path.read_bytes() for path in logs} == logs


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('task = "A."\nschedule = "at dawn"', "schedule: That schedule is invalid"),
        ('task = "A."\nevery = 300', "a number and a unit"),
        ('task = "A."\nevery = "1M"', "minutes or months"),
        ('task = "A."\nevery = "soon"', 'such as "5m"'),
        ('task = "A."\nevrey = "5m"', "Write every"),
        ('task = "A."', "it has no trigger"),
        ('task = "A."\nevery = "5m"\nwebhook = true', "every and webhook"),
        ('task = "A."\nwebhook = true\ncheck = { command = "ls" }', "check needs schedule or every"),
        ('task = "A."\nevery = "5m"\ncheck = { url = "example.com" }', "check.url"),
        ('task = "A."\nevery = "5m"\nallow = "run_command"', "allow must be a list"),
        ('every = "5m"', "task is missing"),
        ('task = "A.', "not valid TOML"),
    ],
)
async def test_a_broken_file_is_named_once_and_its_last_good_version_goes_on(world, inbox, text, words):
    write(world, "news", f'task = "Good."\n{YEARLY}')
    await world.start()
    await job_with(world, "news", status="waiting")
    write(world, "news", text)
    await until(lambda: inbox)
    await world.restart()
    [problem] = await until(lambda: problems(world))
    assert "news.toml" in problem
    assert words in problem
    assert [note["text"] for note in inbox] == [problem]
    await job_with(world, "news", status="waiting", task="Good.")


async def test_a_byte_order_mark_and_crlf_change_nothing(world, inbox):
    path = write(world, "My News", 'task = """\nOne.\nTwo."""\nevery = "1h 30m"\n')
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    await world.start()
    await job_with(world, "My News", task="One.\nTwo.", trigger="Every 90 minutes")


async def test_a_missing_folder_or_model_is_an_incident(world, model, inbox, tmp_path):
    write(world, "inbox", 'task = "File it."\nwatch = "in"', folder=tmp_path / "shop")
    write(world, "odd", f'task = "A."\nmodel = "nobody/nothing"\n{YEARLY}')
    await world.start()
    assert "nobody/nothing" in (await job_with(world, "odd", status="failing"))["error"]
    assert "shop" in (await job_with(world, "inbox", status="failing"))["error"]
    faults = [check["detail"] for check in (await world.ok("GET", "/doctor"))["checks"] if not check["ok"]]
    assert [fault[:24] for fault in faults] == ["The job inbox is failing", "The job odd is failing. "]

    (tmp_path / "shop/in").mkdir(parents=True)
    await job_with(world, "inbox", status="waiting")
    (tmp_path / "shop/in/a.pdf").touch()
    await model.sees("a.pdf")
    await until(lambda: len(inbox) == 3)
    assert inbox[-1]["text"] == "The job inbox works again."


async def test_a_file_that_goes_stops_its_job_which_keeps_its_events(world, model, inbox):
    path = write(world, "door", 'task = "Answer."\nwebhook = true')
    await world.start()
    url = (await job_with(world, "door", status="waiting"))["url"]
    await world.ok("POST", "/jobs/door/pause")
    await post(url, "a knock")
    await world.stop()
    path.rename(aside := path.with_suffix(".off"))
    await world.start()
    await until(lambda: inbox)
    assert "has stopped" in inbox[0]["text"]
    assert await post(url, "too late") == 410
    assert (await world.ok("GET", "/jobs"))["jobs"] == []

    aside.rename(path)
    await job_with(world, "door", status="paused", queued=1, url=url)
    await world.ok("POST", "/jobs/door/resume")
    await model.sees("a knock")


async def test_the_session_of_a_job_can_be_deleted_only_once_the_job_is_removed(world, inbox):
    write(world, "news", f'task = "Read."\n{YEARLY}')
    await world.start()
    await job_with(world, "news", status="waiting")
    assert (await world.request("DELETE", "/sessions/job-news"))[0] == 409
    await world.ok("DELETE", "/jobs/news")
    await world.ok("DELETE", "/sessions/job-news")


async def test_a_renamed_file_keeps_its_job_and_frees_its_old_name(world, model, inbox):
    path = write(world, "door", 'task = "Open."\nwebhook = true')
    await world.start()
    url = (await job_with(world, "door", status="waiting"))["url"]
    model.queue(Call("update_notes", text="Kept."))
    await run_once(world, "door")
    path.rename(path.with_name("gate.toml"))
    await job_with(world, "gate", status="waiting", notes="Kept.", url=url, runs=1)
    write(world, "door", f'task = "Paint."\n{YEARLY}')
    await job_with(world, "door", status="waiting", notes="", runs=0)
    assert (await world.ok("GET", "/jobs/gate"))["task"] == "Open."
    assert not any("is gone" in note["text"] for note in inbox)


async def test_correcting_the_model_frees_the_run_that_waits_for_it(world, model, inbox):
    write(world, "door", 'task = "Open."\nwebhook = true\nmodel = "tset/one"')
    await world.start()
    await job_with(world, "door", status="failing")
    await world.ok("POST", "/jobs/door/run")
    await world.ok("PATCH", "/jobs/door", {"model": "test/one"})
    await until(lambda: advanced(world, "door"))
    assert (await world.ok("GET", "/jobs/door"))["last_run"]["outcome"] == "done"


async def advanced(world, name):
    await world.clock.advance(seconds=1)
    return (await world.ok("GET", f"/jobs/{name}"))["runs"]


@pytest.mark.parametrize("key", ['tools = ["read_files"]', 'deny = ["wirte_file(x)"]'])
async def test_a_slip_in_a_tools_name_is_told(world, inbox, key):
    write(world, "news", f'task = "Read."\n{YEARLY}{key}')
    await world.start()
    assert "Did you mean" in (await job_with(world, "news", status="failing"))["error"]


async def test_a_denied_call_is_refused_however_it_is_spelled(world, model, inbox):
    rules = 'allow = ["run_command"]\ndeny = ["run_command(touch *)", "*(secret/*)"]'
    write(world, "news", f'task = "Read."\n{YEARLY}{rules}')
    await world.start()
    await job_with(world, "news", status="waiting")
    commands = [
        Call("run_command", command=command) for command in (" touch a", "cd . && 'touch'  b", "echo $(touch c)")
    ]
    reads = [Call("read_file", path=path) for path in ("./secret/k", f"{world.project}/secret/k", "a/../secret/k")]
    model.queue([*commands, *reads, Call("grep", pattern="k", path="secret")])
    await run_once(world, "news")
    assert model.requests[-1].text.count("A rule of the user forbids") == 7


@pytest.mark.parametrize("target", ["news.toml", "json.py", "re/__init__.py"])
async def test_a_run_must_ask_to_change_its_own_file_or_what_its_check_imports(world, model, inbox, target):
    (world.project / "check.py").write_text("import json")
    link = write(world, "news", f'task = "Read."\n{YEARLY}check.command = "true || python3 check.py"')
    link.rename(world.project / "news.toml")
    link.symlink_to(world.project / "news.toml")
    await world.start()
    await job_with(world, "news", status="waiting")
    model.queue([Call("write_file", path=path, content="") for path in (target, "docs/free.py")])
    await world.ok("POST", "/jobs/news/run")
    await job_with(world, "news", status="needs_input")
    await until((world.project / "docs/free.py").exists)


async def test_the_api_makes_changes_and_removes_files_and_keeps_their_comments(world, inbox):
    await world.start()
    definition = {"task": "One.\nTwo.", "folder": str(world.project), "every": "1h"}
    job = await world.ok("POST", "/jobs", {"name": "news", "definition": definition})
    assert job["definition"] == definition
    assert (await world.request("POST", "/jobs", {"name": "news", "definition": definition}))[0] == 409
    assert (await world.request("POST", "/jobs", {"name": "../up", "definition": definition}))[0] == 400
    path = Path(job["file"])
    path.write_text("# Mine.\n" + path.read_text())

    job = await world.ok("PATCH", "/jobs/news", {"schedule": "0 9 * * *", "notes": "Noted."})
    assert (job["trigger"], job["notes"]) == ("At 09:00 every day (UTC)", "Noted.")
    assert path.read_text().startswith("# Mine.\n")
    assert (await world.request("PATCH", "/jobs/news", {"every": "never"}))[0] == 400

    await world.ok("DELETE", "/jobs/news")
    assert [path.name for path in path.parent.iterdir()] == ["news.toml.removed"]
    assert (await world.request("GET", "/jobs/news"))[0] == 404
    assert inbox == []


async def test_a_conversations_job_is_saved_with_its_notes_and_address(world, model, inbox):
    session = await world.session()
    model.queue(Call("create_webhook", task="Answer the door."), "ok")
    await session.say("Set it up.")
    await session.says("ok")
    [before] = (await world.ok("GET", "/jobs"))["jobs"]
    await world.ok("PATCH", f"/jobs/{before['id']}", {"notes": "Kept."})
    await world.ok("POST", f"/jobs/{before['id']}/save", {"name": "door"})
    [job] = (await world.ok("GET", "/jobs"))["jobs"]
    assert (job["id"], job["notes"], job["url"]) == ("door", "Kept.", before["url"])
    assert Path(job["file"]).read_text() == f'task = "Answer the door."\nfolder = "{world.project}"\nwebhook = true\n'
    assert await post(job["url"], "a knock") == 202
    await job_with(world, "door", runs=1)


async def test_a_job_with_no_task_is_saved_with_one_and_then_shows_its_secret(world, model, inbox):
    session = await world.session()
    model.queue(Call("create_webhook", signed=True), "ok")
    await session.say("Set it up.")
    await session.says("ok")
    [before] = (await world.ok("GET", "/jobs"))["jobs"]
    job = await world.ok("POST", f"/jobs/{before['id']}/save", {"name": "door", "task": "Answer."})
    assert job["url"] == before["url"]
    assert "Its secret is" in job["details"]


async def test_a_file_counts_for_the_next_request_without_waiting_for_a_poll(world, inbox, monkeypatch):
    monkeypatch.setattr(files, "POLL_SECONDS", 600)
    await world.start()
    await problems(world)
    write(world, "news", 'task = "Read."\nevrey = "1h"')
    _, refusal = await world.request("GET", "/jobs/news")
    assert "Write every" in refusal["error"]["message"]
    write(world, "news", 'task = "Read."\nevery = "1h"')
    assert [job["trigger"] for job in (await world.ok("GET", "/jobs"))["jobs"]] == ["Every hour"]


async def test_a_page_shows_an_edit_to_its_own_files_and_any_new_file_at_once(world, inbox, monkeypatch):
    monkeypatch.setattr(files, "POLL_SECONDS", 600)
    monkeypatch.setattr(files, "SETTLE_SECONDS", 0)
    write(world, "apples", f'task = "OLD"\n{YEARLY}')
    write(world, "Pears", f'task = "OLD"\n{YEARLY}')
    await world.start()
    await problems(world)
    write(world, "apples", f'task = "NEWER"\n{YEARLY}')
    assert [job["task"] for job in (await world.ok("GET", "/jobs?limit=1"))["jobs"]] == ["NEWER"]
    write(world, "zebras", "not TOML")
    [problem] = (await world.ok("GET", "/jobs?limit=1"))["problems"]
    assert "zebras.toml" in problem


async def test_a_conversation_gives_a_job_only_a_model_that_the_user_has_set_up_or_agrees_to(world, model, inbox):
    url = model.base_url("anthropic")
    world.configure(f'[providers.anthropic]\nbase_url = "{url}"', bundled=True)
    session = await world.session()
    names = ("test/two", "nobody/nothing", "anthropic/claude-opus-4-1")
    model.queue([Call("schedule", every="1d", task="A.", model=name) for name in names], "ok")
    await session.say("Set them up.")
    assert "not among the models in your settings" in (await session.answer(2))["text"]
    await session.says("ok")
    [job] = (await world.ok("GET", "/jobs"))["jobs"]
    await run_once(world, job["id"])
    assert model.requests[-1].body["model"] == "two"


async def test_a_schedule_of_format_1_becomes_a_job_that_still_sees_its_conversation(world, inbox):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/data", world.home / "data")
    await world.start()

    async def listed():
        return (await world.ok("GET", "/jobs"))["jobs"]

    [job] = await until(listed)
    assert (job["session_id"], job["trigger"]) == ("s", "At 09:00 every day (Europe/Paris)")
    assert job["definition"]["inherit"]
