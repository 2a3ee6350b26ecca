"""The screens for jobs, changes, memory and home."""

import pytest
from playwright.async_api import expect

from tests.model_server import Call, Fail, Stall
from tests.web.using import button, link, show, visit
from tests.world import until


@pytest.mark.parametrize("store", ["files", "postgres"])
async def test_a_job_is_made_run_read_at_home_paused_edited_and_removed(world, model, page):
    world.configure(bundled=True)
    await link(page, "Jobs").click()
    await link(page, "New job").click()
    for label, text in {"Name": "briefing", "Task": "Look.", "Folder": "~/project", "Schedule": "99 7 * * *"}.items():
        await page.get_by_label(label, exact=True).fill(text)
    await button(page, "Create the job").click()
    await expect(page.get_by_role("alert")).to_contain_text("That schedule is invalid")
    await page.get_by_label("Schedule", exact=True).fill("30 7 * * *")
    await button(page, "Create the job").click()
    await expect(page.locator(".facts")).to_contain_text("At 07:30 every day")
    await expect(page.locator(".facts time")).to_contain_text("7:30")

    model.queue([Call("notify_user", message="It is hot."), Call("update_notes", text="Seen 41.")], "Told.")
    await button(page, "Run now").click()
    await expect(page.locator(".run .status")).to_have_text("Done")
    await expect(page.locator(".run p")).to_have_text(["It is hot.", "Told."])
    await expect(page.locator("main")).to_contain_text("Seen 41.")

    await link(page, "Home").click()
    await expect(page.locator(".story .told .markdown")).to_have_text("It is hot.")
    await button(page, "Mark as seen").click()
    await expect(page.get_by_text("Nothing new")).to_be_visible()

    await link(page, "Jobs").click()
    await page.locator(".job").click()
    await button(page, "Pause").click()
    await expect(page.locator(".bar .status")).to_have_text("Paused")
    await link(page, "Edit").click()
    await page.get_by_label("Task").fill("Look twice.")
    await page.reload()
    await button(page, "Save").click()
    await expect(page.locator("main")).to_contain_text("Look twice.")
    await expect(page.locator("main")).to_contain_text("Seen 41.")
    await page.set_viewport_size({"width": 360, "height": 700})
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await button(page, "Remove").click()
    await expect(page.get_by_text("No jobs yet")).to_be_visible()


async def test_a_failed_run_is_retried_and_runs_come_in_pages(world, model, page):
    world.configure("[limits]\nrounds_per_turn = 1", bundled=True)
    definition = {"task": "File it.", "folder": str(world.project), "webhook": True}
    await world.ok("POST", "/jobs", {"name": "hook", "definition": definition})
    await visit(page, "/job/hook")
    address = await page.locator(".facts code").inner_text()
    model.queue(Call("update_notes", text="Too slow."))
    await page.request.post(address, data="first")
    await expect(page.locator(".run .status")).to_have_text("Failed")
    await button(page, "Retry 1 failed").click()
    await expect(page.locator(".run .status")).to_have_text(["Done", "Failed"])
    for number in range(19):
        await page.request.post(address, data=f"event {number}")
    await button(page, "Older").click()
    await expect(page.locator(".run")).to_have_count(1)
    await expect(page.locator(".run")).to_contain_text("rounds_per_turn")


async def test_changes_are_shown_undone_and_redone(world, model, page):
    world.configure(bundled=True)
    (file := world.project / "a.txt").write_text("old\n")
    edit = Call("edit_file", path="a.txt", old_text="old", new_text="new")
    model.queue(edit, Call("write_file", path="b.txt", content="b"))
    await (session := await world.session()).ask("Change it")
    await show(page, session)
    await link(page, "Changes").click()
    await page.locator(".change summary", has_text="a.txt").click()
    await expect(page.locator(".diff .added")).to_have_text("+new")
    await button(page, "Undo a.txt").click()
    await expect(page.get_by_text("Put back 1 file")).to_be_visible()
    assert (file.read_text(), (world.project / "b.txt").read_text()) == ("old\n", "b")
    await button(page, "Redo").click()
    await until(lambda: file.read_text() == "new\n")
    await button(page, "Undo all").click()
    await expect(page.get_by_text("Put back 2 files")).to_be_visible()
    assert not (world.project / "b.txt").exists()


async def test_an_edit_of_the_memory_keeps_what_was_remembered_meanwhile(world, page):
    await link(page, "Memory").click()
    await page.get_by_label("Something to remember").fill("Tea at <b>five</b>.")
    await button(page, "Remember").click()
    await expect(page.locator(".entry .text")).to_have_text(["Tea at <b>five</b>."])
    await button(page, "Edit").click()
    editor = page.get_by_label("The memory, as Markdown")
    await editor.fill((await editor.input_value()).replace("<b>five</b>", "six"))
    await world.ok("POST", "/memory", {"text": "No sugar."})
    await button(page, "Save").click()
    await expect(page.locator(".entry .text")).to_have_text(["Tea at six.", "No sugar."])
    await button(page, "Forget No sugar.").click()
    await expect(page.locator(".entry")).to_have_count(1)


async def make_job(world, name, **more):
    definition = {"task": "Look.", "folder": str(world.project), "every": "300d", **more}
    await world.ok("POST", "/jobs", {"name": name, "definition": definition})


async def run_job(world, name):
    async def has_ended():
        await world.clock.advance(1)
        return (await world.ok("GET", f"/jobs/{name}"))["runs"] > runs

    await world.clock.advance(1)
    runs = (await world.ok("GET", f"/jobs/{name}"))["runs"]
    await world.ok("POST", f"/jobs/{name}/run")
    await until(has_ended)


async def test_quiet_runs_and_quiet_jobs_bury_no_news(world, model, page):
    world.configure(bundled=True)
    await visit(page, "/memory")
    await make_job(world, "disk")
    model.queue(Call("notify_user", message="The disk is full."))
    for _ in range(22):
        await run_job(world, "disk")
    for number in range(10):
        await make_job(world, f"quiet-{number}")
        await run_job(world, f"quiet-{number}")
    await visit(page, "/")
    await button(page, "More").dispatch_event("click")
    await expect(page.locator(".story .told")).to_contain_text("The disk is full.")


async def test_a_new_key_goes_to_the_runs_provider_and_an_interrupted_run_is_not_done(world, model, page, monkeypatch):
    monkeypatch.setenv("OTHER_MODEL_KEY", "old-dummy-key")
    other = f'api = "openai"\nbase_url = "{model.base_url("openai")}"\napi_key_env = "OTHER_MODEL_KEY"'
    world.configure(f"[providers.other]\n{other}\nmodels.one = {{ context_window = 100000 }}", bundled=True)
    await make_job(world, "look", model="other/one")
    model.default = lambda request: Stall("All is fi") if "new" in request.headers["Authorization"] else Fail(401)
    await world.ok("POST", "/jobs/look/run")
    await visit(page, "/s/job-look")
    await page.get_by_placeholder("A new key for other").fill("new-dummy-key")
    await button(page, "Use this key").click()
    await visit(page, "/s/job-look.1")
    await expect(page.locator(".draft")).to_have_text("All is fi")
    assert model.requests[-1].headers["Authorization"] == "Bearer new-dummy-key"
    await button(page, "Interrupt").click()
    await visit(page, "/job/look")
    await expect(page.locator(".run .status")).to_have_text("Stopped")
    await expect(page.locator(".run")).not_to_contain_text("All is fi")
