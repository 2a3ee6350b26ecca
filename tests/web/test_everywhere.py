"""One session passes from the real command to the console in Chromium, and on to an editor."""

import pytest
from playwright.async_api import expect

from tests.acp.conftest import editor, infinity
from tests.model_server import Call, Stall

__all__ = ["editor", "infinity"]


@pytest.fixture
async def url(infinity, editor):
    """The console of the daemon that the editor uses."""
    return (await infinity.ok("web", "--print-url")).out.strip()


async def test_a_session_begun_with_run_is_approved_in_the_console_and_goes_on_in_an_editor(
    infinity, model, page, editor
):
    model.queue(Call("deploy", version="2"), slow := Stall("It is out."), "Version 2.")
    run = await infinity.terminal("run", "Ship it")
    await page.locator(".row", has_text="Ship it").click()
    approval = page.get_by_role("form", name="Approval")
    await expect(approval).to_contain_text("deploy")
    await run.shows("Allow once")
    assert len(model.requests) == 1

    await approval.get_by_role("button", name="Allow once").click()
    await expect(page.locator(".draft")).to_have_text("It is out.")
    assert "shipped 2" in model.requests[-1].last
    slow.go.set()
    assert await run.exit() == 0
    assert "It is out." in run.text

    [listed] = (await editor.agent.list_sessions(cwd=str(infinity.project))).sessions
    await editor.load(listed.session_id)
    assert (editor.text("user_message_chunk"), editor.text()) == ("Ship it", "It is out.")
    assert [call.status for call in editor.calls] == ["completed"]
    assert editor.requests.empty()
    assert await editor.say("Which version?") == "end_turn"
    assert editor.text() == "Version 2."
    assert "shipped 2" in model.requests[-1].text

    texts = ["Ship it", "It is out.", "Which version?", "Version 2."]
    await expect(page.locator(".message :is(.text, .markdown)")).to_have_text(texts)
    await expect(page.locator(".bar .status")).to_have_text("Idle")
