"""The console does what was meant, once, and loses nothing that was typed."""

import asyncio
import io

from PIL import Image
from playwright.async_api import expect

from tests.model_server import Call
from tests.web.using import button, link, say, show, visit

BRING_FILE = """([name, text]) => {
    const data = new DataTransfer();
    data.items.add(new File(["pear ".repeat(2000)], "notes.txt", {type: "text/plain"}));
    data.setData("text/plain", text);
    const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
    if (name === "drop") return document.querySelector(".sidebar").dispatchEvent(new DragEvent(name, options));
    return document.getElementById("message").dispatchEvent(new ClipboardEvent(name, options));
}"""


async def test_an_old_session_that_asks_is_listed_first(world, model, page, clock):
    world.configure(bundled=True)
    model.queue(Call("run_command", command="touch " + "long-name " * 400))
    await (old := await world.session("The old one")).becomes("needs_input")
    await clock.advance(60)
    await asyncio.gather(*(world.session() for _ in range(75)))
    await page.reload()
    await expect(page.locator(".row").first).to_contain_text("The old one")
    await show(page, old)
    await expect(button(page, "Deny")).to_be_in_viewport()


async def test_cancel_asks_and_acts_once_and_a_child_can_be_stopped_alone(world, model, page):
    world.configure(bundled=True)
    model.default = lambda request: Call("sleep", seconds=7200) if "Your task:\nnap" in request.last else "ok"
    timers = [Call("schedule", cron=f"0 {hour} * * *") for hour in (7, 8)]
    model.queue(timers, Call("spawn_thread", instructions="nap"))
    await show(page, session := await world.session("go"))
    await expect(page.locator(".wait")).to_have_count(3)
    await button(page, "Cancel schedule").first.dblclick(delay=150)
    await expect(page.locator(".wait")).to_have_count(2)
    assert page.questions == ["Cancel schedule for good?"]

    await visit(page, f"/s/{session.id}.1")
    async with page.expect_response("**/model"):
        await page.get_by_label("Model").select_option("test/two")
    await page.reload()
    await expect(page.get_by_label("Model")).to_have_value("test/two")
    await page.get_by_label("Model").press("ArrowUp")
    await page.keyboard.press("Escape")
    await button(page, "Stop Thread 1").click()
    await expect(page.locator(".wait b")).to_have_text(["schedule"])
    assert (await world.ok("GET", f"/threads/{session.id}.1"))["model"] == "test/two"
    assert "two" not in [request.model for request in model.requests]


async def test_a_fork_says_where_it_came_from_and_a_session_can_be_deleted(world, page):
    await (session := await world.session()).ask("Plan")
    await show(page, session)
    await button(page, "Fork").click()
    await expect(page.locator(".bar h1")).to_have_text("Fork: Plan")
    await link(page, session.id).click()
    await expect(page.locator(".bar h1")).to_have_text("Plan")
    await button(page, "Delete").click()
    await expect(page.locator(".row b")).to_have_text(["Fork: Plan"])
    assert (await world.request("GET", f"/sessions/{session.id}"))[0] == 404


async def test_a_new_tab_opens_and_a_stopped_console_locks(world, page):
    await (session := await world.session()).ask("A secret")
    await show(page, session)
    tab = await page.context.new_page()
    await tab.goto(page.url)
    await expect(tab.get_by_role("log")).to_contain_text("A secret")
    await tab.close()
    await world.ok("DELETE", "/console")
    await expect(page.locator("main")).to_contain_text("Run infinity web")
    assert "A secret" not in await page.content()


async def test_all_of_a_draft_stays_and_a_refused_message_leaves_no_session(world, model, page):
    await world.session(cwd=str(world.home))
    await visit(page, "/new")
    await page.get_by_label("Folder").fill("~/project ")
    await page.get_by_label("Model").select_option("test/two")
    await page.get_by_label("Message").fill("Look")
    await page.set_input_files("[type=file]", {"name": "bad.png", "mimeType": "image/png", "buffer": b"no picture"})
    await expect(page.locator(".chip")).to_have_count(1)
    await link(page, "Usage").click()
    await page.reload()
    await link(page, "New session").click()
    await expect(page.get_by_label("Folder")).to_have_value("~/project ")
    await expect(page.get_by_label("Model")).to_have_value("test/two")
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_be_visible()
    assert len((await world.ok("GET", "/sessions"))["sessions"]) == 1

    await page.get_by_label("Remove bad.png").click()
    await button(page, "Send").click()
    await expect(page.get_by_role("log")).to_contain_text("Look")
    await expect(page.get_by_role("alert")).to_have_count(0)
    session = await world.ok("GET", f"/sessions/{page.url.rpartition('/')[2]}")
    assert (session["cwd"], session["model"]) == (str(world.project), "test/two")


async def test_files_come_by_drop_or_paste_and_a_blind_model_is_warned_of(world, page):
    await show(page, await world.session(model="test/two"))
    Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
    await page.set_input_files("[type=file]", {"name": "a.png", "mimeType": "image/png", "buffer": png.getvalue()})
    await expect(page.locator(".composer")).to_contain_text("test/two cannot see images")
    await page.get_by_label("Remove a.png").click()
    is_left_to_browser = await page.evaluate(BRING_FILE, ["paste", "words"])
    assert is_left_to_browser
    await page.get_by_label("Remove notes.txt").click()
    await page.evaluate(BRING_FILE, ["drop", ""])
    await expect(page.locator(".chip")).to_have_count(1)
    await say(page, "Read it")
    await expect(page.locator(".message.user")).to_have_text("Read itnotes.txt")
    await expect(page.locator(".bar h1")).to_have_text("Read it")


async def test_usage_and_search_are_live_and_search_takes_words_ids_and_children(world, model, page):
    titles = page.locator(".row b")
    search = page.get_by_label("Search sessions")
    await visit(page, "/usage")
    await (first := await world.session()).ask("One")
    await expect(page.locator(".figures").first).to_contain_text("test/one")
    await expect(page.locator(".figures").last).to_contain_text("2030-01-07")
    await search.fill("medlar quince")
    await expect(titles).to_have_count(0)
    await first.ask("A quince, and a medlar")
    await expect(titles).to_have_text(["One"])

    model.queue(Call("spawn_thread", instructions="find a bullace"))
    await (await world.session()).ask("Two")
    await search.fill("bullace")
    await expect(titles).to_have_text(["Two"])
    await search.fill(first.id[:8])
    await expect(titles).to_have_text(["One"])
