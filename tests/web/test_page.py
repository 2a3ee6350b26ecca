"""The console in headless Chromium, against the real daemon."""

import asyncio
import io
import json

from aiohttp import web
from PIL import Image
from playwright.async_api import expect
from yarl import URL

from infinity_daemon.core.messages import Assistant, User
from infinity_daemon.core.records import Commit
from tests.documents.making import docx
from tests.model_server import Call, Raw, Stall
from tests.web.using import button, say, show
from tests.world import tool_server, until


async def test_create_attach_stream_interrupt_switch_model_and_fork(world, model, page):
    deltas = (
        {"delta": {"reasoning_content": "Let me see"}},
        {"delta": {"content": "Second answer"}, "finish_reason": "stop"},
    )
    model.queue(Stall("**Looking** at it"), Raw(*({"choices": [{"index": 0, **delta}]} for delta in deltas)))
    Image.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "PNG")
    await page.get_by_role("link", name="New session").click()
    await page.get_by_label("Folder").fill(str(world.project))
    files = {"dot.png": ("image/png", png.getvalue()), "notes.txt": ("text/plain", b"some notes")}
    files["letter.docx"] = ("", docx("Dear Medlar"))
    await page.set_input_files("[type=file]", [{"name": n, "mimeType": t, "buffer": b} for n, (t, b) in files.items()])
    await expect(page.locator(".chip")).to_have_count(3)
    await say(page, "What is this?")
    await expect(page.locator(".draft strong")).to_have_text("Looking")
    await expect(page.locator(".message.user img")).to_have_js_property("naturalWidth", 8)
    assert model.requests[0].turns[-1].images == 1
    assert "some notes" in model.requests[0].last
    assert "Dear Medlar" in model.requests[0].last
    await button(page, "Interrupt").click()
    await expect(page.locator(".bar .status")).to_have_text("Idle")

    async with page.expect_response("**/model"):
        await page.get_by_label("Model").select_option("test/two")
    await say(page, "Again")
    await expect(page.get_by_role("log")).to_contain_text("Second answer")
    assert model.requests[-1].model == "two"
    await page.locator(".reasoning summary").click()
    await expect(page.locator(".reasoning .folded")).to_have_text("Let me see")
    original = page.url
    await button(page, "Fork").click()
    await expect(page.locator(".row")).to_have_count(2)
    await expect(page).not_to_have_url(original)
    await page.reload()
    await expect(page.get_by_role("log")).to_contain_text("Second answer")
    assert "token" not in page.url
    await page.evaluate("location.hash = '/usage'")
    await expect(page.locator(".figures").first).to_contain_text("test/two")


async def test_a_file_that_is_not_utf8_is_not_attached(page):
    await page.get_by_role("link", name="New session").click()
    for encoding, words in [("cp1252", "is not UTF-8"), ("utf-16", "is neither UTF-8")]:
        file = {"name": "old.ini", "mimeType": "text/plain", "buffer": "café".encode(encoding)}
        await page.set_input_files("[type=file]", file)
        await expect(page.get_by_text(f"old.ini {words}")).to_be_visible()
    await expect(page.locator(".chip")).to_have_count(0)


async def test_approve_from_the_inbox_by_keyboard_then_cancel_and_stop_on_a_phone(world, model, page):
    world.configure(bundled=True)
    (world.project / "a.txt").write_text("old\n")
    edit = Call("edit_file", path="a.txt", old_text="old", new_text="new")
    model.queue(
        Call("run_command", command="touch b.txt"),
        edit,
        Call("schedule", cron="0 7 * * *"),
        Call("sleep", seconds=7200),
    )
    session = await world.session("Change it")
    await expect(page).to_have_title("(1) infinity")
    await page.keyboard.press("Escape")
    await page.keyboard.press("i")
    await expect(button(page, "Allow once")).to_be_visible()
    await page.keyboard.press("p")
    await expect(button(page, "Deny")).to_be_focused()
    for key in ("Shift+Tab", "Shift+Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()

    await page.set_viewport_size({"width": 360, "height": 700})
    await page.get_by_label("All sessions").click()
    await show(page, session)
    await expect(page.locator(".diff .added")).to_have_text("+new")
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await page.get_by_role("link", name="Timeline").click()
    await expect(page.locator(".lane .needs_input")).to_have_count(1)
    await page.get_by_role("link", name="Details").click()
    await expect(page.locator(".wait")).to_have_count(2)
    await button(page, "Cancel sleep").click()
    await expect(page.locator(".wait b")).to_have_text(["schedule"])
    await button(page, "Stop").click()
    await session.becomes("stopped")


async def test_a_restart_misses_and_repeats_nothing_and_a_stranger_on_the_port_gets_no_token(world, model, page, url):
    model.queue("one", Stall("half"), "two")
    await (session := await world.session("first")).says("one")
    await show(page, session)
    await say(page, "second")
    await expect(page.locator(".draft")).to_have_text("half")
    await world.stop()
    await expect(page.get_by_text("Reconnecting")).to_be_visible()

    async def stranger(request):
        heard.append(f"{request.url} {request.headers}")
        return web.json_response({"boot": "0", "proof": "0"})

    heard, runner = [], web.ServerRunner(web.Server(stranger), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", URL(url).port).start()
    await until(lambda: heard)
    await expect(page.get_by_text("This page is locked")).to_be_visible()
    await runner.cleanup()
    assert url.partition("#token=")[2] not in f"{heard} {await page.evaluate('({...sessionStorage, ...localStorage})')}"

    await world.start()
    await expect(page.locator(".message :is(.text, .markdown)")).to_have_text(["first", "one", "second", "two"])
    model.queue(Stall("part"), "three")
    await say(page, "third")
    await expect(page.locator(".draft")).to_have_text("part")
    await world.restart()
    texts = ["first", "one", "second", "two", "third", "three"]
    await expect(page.locator(".message :is(.text, .markdown)")).to_have_text(texts)


async def test_model_and_tool_text_stays_text_and_a_hidden_tab_is_not_watching(world, model, page):
    loaded, remote = [], f"{model.url}/remote.png"
    model.pages["/remote.png"] = lambda *_: loaded.append(1)
    markup = f'<img src="{remote}" onerror="window.ran=1"><script>window.ran=1</script><style>*{{color:red}}</style>'
    text = f"{markup}\n\n![cat]({remote}) [run](javascript:window.ran=1) [api](/v1/status) `<b>` <code>{markup}"
    world.use(tool_server())
    model.queue(Call("peek", text=markup), text)
    session = await world.session(markup)
    calls = await until(lambda: next(world.home.parent.rglob("calls.jsonl"), None))
    call = json.loads(await until(calls.read_text))
    svg = {"type": "image", "content": {"mediaType": "image/svg+xml", "data": "AAAA"}}
    diff = {"type": "diff", "content": {"path": markup, "patch": f"+{markup}"}}
    for body in (
        {"type": "view_update", "view_type": "plan", "content": text},
        {"type": "tool_result", "id": call["id"], "text": markup, "display_as": [{"type": "diff"}, svg, diff]},
    ):
        await page.request.post(call["callback_url"], data={"group_id": call["group_id"], **body})
    await show(page, session)
    await page.locator(".call summary").click()
    for place in (".output", ".diff", ".details .markdown", ".message.assistant .markdown", ".message.user"):
        await expect(page.locator(place)).to_contain_text(markup)
    await expect(page.locator("main :is(img, script, style)")).to_have_count(0)
    await expect(page.locator(".message .markdown a[href]")).to_have_text([remote, "Image: cat", remote])
    assert not loaded
    assert not await page.evaluate("window.ran")

    assert world.daemon.system.is_watched(session.id)
    await page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await until(lambda: not world.daemon.system.is_watched(session.id))


async def test_long_histories_and_lists_come_a_page_at_a_time_and_can_be_searched(world, page):
    long = await world.session()
    seq = (await long.info())["threads"][0]["seq"] + 1
    reply = {"model": "test/one", "usage": {}, "turn": 1}
    records = [Assistant(text=f"**{n}**", **reply) if n % 2 else User(text=f"{n}", at=1) for n in range(5000)]
    await world.restart()
    await world.daemon.services.backend.conversations.append(
        long.id, Commit(seq=seq, at=1, records=records), busy=False
    )
    await world.restart()
    await asyncio.gather(*(world.session() for _ in range(120)))
    await expect(page.locator(".row").nth(49)).to_be_attached()
    await page.get_by_label("Search sessions").fill("**4321**")
    await expect(page.locator(".row")).to_have_count(1)
    await show(page, long)
    texts = page.locator(".message :is(.text, .markdown)")
    await expect(texts).to_have_text([f"{n}" for n in range(4900, 5000)])
    await expect(texts.last).to_be_in_viewport()
    await texts.first.scroll_into_view_if_needed()
    await button(page, "Earlier messages").dispatch_event("click")
    await expect(texts.nth(100)).to_be_attached()
    shown = [int(text) for text in await texts.all_inner_texts()]
    assert shown == list(range(shown[0], 5000))
    assert len(shown) <= 300
    await page.get_by_label("Search sessions").fill("")
    # Those that were active last come on top of the first page.
    await expect(page.locator(".row").nth(49)).to_be_attached()
    await expect(page.locator(".rows")).to_have_attribute("aria-busy", "false")
    assert await page.locator(".row").count() <= 70
    await page.locator(".rows").evaluate("rows => rows.scrollTo(0, 1e6)")
    await expect(page.locator(".row").nth(99)).to_be_attached()


async def test_a_double_click_does_not_allow_the_call_that_slides_under_it(page, world, model):
    world.configure(bundled=True)
    model.queue(Call("run_command", command="echo one"), Call("run_command", command="echo two"))
    await page.get_by_role("link", name="Inbox").click()
    sessions = [await world.session("go") for _ in range(2)]
    await expect(page).to_have_title("(2) infinity")
    await expect(button(page, "Allow once")).to_have_count(2)
    await button(page, "Allow once").first.click()
    await expect(button(page, "Allow once")).to_have_count(1)
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await expect(button(page, "Allow once")).to_be_enabled()
    assert sorted([len((await session.info())["prompts"]) for session in sessions]) == [0, 1]


async def test_a_reason_goes_with_a_denial(page, world, model):
    world.configure(bundled=True)
    model.queue(Call("run_command", command="touch a"))
    await show(page, await world.session("go"))
    await page.get_by_label("Reason to deny").fill("Not here.")
    await page.keyboard.press("Enter")
    assert "denied" in (await model.sees("The user says: Not here.")).last


async def test_a_jobs_trigger_and_what_its_runs_notify_are_shown_unfolded(world, model, page):
    world.configure(bundled=True)
    model.queue(Call("schedule", cron="0 10 * * *", task="Look."), "Set.")
    session = await world.session("Every 10 minutes.")
    await session.says("Set.")
    await show(page, session)
    await expect(page.locator(".trigger")).to_contain_text("At 10:00 every day")
    model.queue(Call("notify_user", message="It is **hot**."), "Told.")
    [job] = (await world.ok("GET", "/jobs"))["jobs"]
    await world.ok("POST", f"/jobs/{job['id']}/run")
    await expect(page.locator(".told strong")).to_have_text("hot")
