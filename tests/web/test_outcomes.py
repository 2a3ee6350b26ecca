"""The console shows what has really happened, and offers the cure."""

import os

from playwright.async_api import expect

from tests.daemon.test_tool_servers import call_back, received
from tests.model_server import Call, Fail, Stall
from tests.web.using import button, link, say, show, visit
from tests.world import tool_server, until


async def test_a_call_is_pending_until_its_real_outcome(world, model, page, clock, monkeypatch):
    monkeypatch.setattr("infinity_daemon.workspace.commands.QUICK_SECONDS", 1)
    world.configure(bundled=True)
    marks = page.locator(".call i")
    model.queue(Call("run_command", command="touch a"))
    await show(page, session := await world.session("go"))
    await session.becomes("needs_input")
    await session.say("By the way")
    await clock.advance(2)
    await model.sees("By the way")
    await expect(marks.first).to_have_attribute("aria-label", "pending")
    await button(page, "Deny").click()
    await expect(marks.first).to_have_attribute("aria-label", "failed")
    await session.becomes("idle")

    for index, (command, outcome) in enumerate([("sh -c 'exit 0'", "done"), ("sh -c 'exit 3'", "failed")], 1):
        model.queue(Call("run_command", command=command))
        await session.say("next")
        await session.answer(0)
        await expect(marks.nth(index)).to_have_attribute("aria-label", outcome)
        await session.becomes("idle")

    model.queue(Call("run_command", command="sh -c 'sleep 600'"), "It runs.")
    await session.say("a long one")
    await session.answer(0)
    await expect(page.get_by_role("log")).to_contain_text("It runs.")
    await expect(marks.last).to_have_attribute("aria-label", "pending")
    await world.restart()
    await expect(marks.last).to_have_attribute("aria-label", "failed")


async def test_failed_and_paused_sessions_are_in_the_inbox_with_their_cure(world, model, page):
    world.configure("[limits]\nrounds_per_turn = 1")
    await visit(page, "/inbox")
    model.queue(Fail(400, "no good"), Fail(400, "no good"), Call("set_title", title="Pauses"))
    sessions = []
    for status in ("failed", "failed", "paused"):
        sessions.append(await world.session("go"))
        await sessions[-1].becomes(status)
    await expect(page).to_have_title("(3) infinity")
    await expect(page.locator(".trouble p")).to_contain_text(["no good", "no good", "rounds_per_turn"])
    await button(page, "Say “Go on”").click()
    await sessions[2].becomes("idle")
    await expect(page.locator(".trouble")).to_have_count(2)
    await expect(page.locator(".asking").first).to_be_focused()
    await visit(page, "/")
    await expect(page.locator(".headline")).to_have_text("2 things need you")
    await button(page, "Try again").first.click()
    await expect(page.locator(".headline")).to_have_text("1 thing needs you")


async def test_an_outage_says_when_it_tries_again_and_a_new_key_is_used(world, model, page):
    model.queue(Fail(500, "down", {"Retry-After": "600"}), "Back.", Fail(401, "bad key"), "In.")
    await show(page, await world.session("go"))
    await expect(page.locator(".trouble")).to_contain_text("Trying again in")
    await expect(page.locator(".bar .status")).to_have_text("Retrying")
    await button(page, "Try now").click()
    await expect(page.get_by_role("log")).to_contain_text("Back.")
    await expect(page.locator(".trouble")).to_have_count(0)

    await say(page, "more")
    await page.get_by_label("New key").fill(" second-dummy-key ")
    await button(page, "Use this key").click()
    await expect(page.get_by_role("log")).to_contain_text("In.")
    assert model.requests[-1].headers["Authorization"] == "Bearer second-dummy-key"
    assert os.stat(world.paths.environment).st_mode & 0o077 == 0


async def subscribe(world, model):
    world.use(tool_server())
    model.queue(Call("feed"), "watching")
    session = await world.session("watch")
    await session.says("watching")
    return session, received(world, "feed")[0]


async def test_an_events_thread_that_fails_has_failed_everywhere(world, model, page):
    session, feed = await subscribe(world, model)
    world.configure("[limits]\nrounds_per_turn = 1")
    model.queue(Call("no_such_tool"))
    await call_back(feed, "subscription_event", text="news")
    await show(page, session)
    child = page.locator(".branch", has_text="Thread 1")
    await expect(child.locator(".status")).to_have_text("Failed")
    await expect(page.locator(".trouble")).to_contain_text("rounds_per_turn")
    await link(page, "Timeline").click()
    await expect(page.locator(".lane .failed").first).to_be_attached()
    await child.get_by_role("link").click()
    await expect(page.locator(".bar .status")).to_have_text("Failed")
    await expect(page.get_by_text("This thread failed")).to_contain_text("rounds_per_turn")
    await button(page, "Run again").click()
    await expect(page).to_have_title("infinity")


async def test_seventy_threads_come_in_pages(world, model, page):
    session, feed = await subscribe(world, model)
    for number in range(70):
        await call_back(feed, "subscription_event", text=f"invoice {number}")
    await session.becomes("waiting")
    await show(page, session)
    for newest in (70, 55, 40, 25):
        await expect(page.locator(".branch").nth(1)).to_contain_text(f"Thread {newest}")
        await button(page, "Older").click()
    await expect(page.locator(".branch").last).to_contain_text("invoice 0")
    await expect(button(page, "Older")).to_be_disabled()


async def test_a_message_is_queued_during_a_reply_and_an_interrupted_reply_is_kept(world, model, page):
    model.queue(Stall("So far"), "10~20 ms, or 30~40 ms, ~~not~~ 50")
    await show(page, await world.session("go"))
    await expect(page.locator(".draft")).to_have_text("So far")
    await say(page, "Also this")
    await expect(page.locator(".queued")).to_have_text("Also thisQueued")
    await button(page, "Interrupt").click()
    await expect(page.locator(".message.assistant").first).to_contain_text("So far Interrupted")
    await expect(page.locator(".queued")).to_have_count(0)
    await expect(page.get_by_role("log")).to_contain_text("10~20 ms, or 30~40 ms")
    await expect(page.get_by_role("log").locator("del")).to_have_text(["not"])
    assert "So far\n[The user interrupted" in model.requests[-1].text


async def test_a_tools_question_sign_in_and_view(world, model, page):
    world.use(tool_server())
    model.queue(Call("hang"))
    await show(page, await world.session("go"))
    (call,) = await until(lambda: received(world, "hang"))
    chosen = []
    model.pages["/chosen"] = lambda: chosen.append(1) or {}
    await call_back(call, "user_choice", prompt="Where?", choices=["test", "live"], response_url=f"{model.url}/chosen")
    await page.get_by_role("form", name="Question").get_by_role("button", name="live").click()
    await until(lambda: chosen)
    await call_back(call, "oauth", auth_url=f"{model.url}/sign-in")
    sign_in = page.get_by_role("form", name="Sign-in")
    await expect(sign_in.get_by_role("link")).to_have_attribute("href", f"{model.url}/sign-in")
    await call_back(call, "view_update", view_type="plan", content="**Step** one")
    await expect(page.locator(".details strong")).to_have_text("Step")
    await call_back(call, text="signed in")
    await expect(sign_in).to_have_count(0)
