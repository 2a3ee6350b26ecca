"""The three jobs of docs/recipes.md, each with a restart in the middle."""

import hmac
import re

import aiohttp
import pytest

from infinity_daemon.features.watches import monitor
from tests.model_server import Call
from tests.world import until


@pytest.fixture(autouse=True)
def bundled(world, monkeypatch):
    monkeypatch.setattr(monitor, "SETTLE_SECONDS", 0.1)
    world.configure('[permissions]\nallow = ["run_command(mv inbox/* filed/)", "run_command(git log*)"]', bundled=True)


def events(model):
    """Each file that the model has been told of, as often as it was told."""
    openings = [request.last for request in model.requests if "Files have changed" in request.last]
    return sorted(line for text in openings for line in re.findall(r'^\w+: ".*"', text, re.MULTILINE))


async def test_file_every_invoice_that_lands_in_this_folder(world, model):
    inbox, filed = world.project / "inbox", world.project / "filed"
    inbox.mkdir(), filed.mkdir()
    model.default = lambda request: (
        [Call("run_command", command=f"mv {path} filed/") for path in re.findall(r'added: "(.*)"', request.last)]
        or "ok"
    )
    model.queue(Call("watch_files", path="inbox", glob="*.pdf", changes=["added"]), "watching")
    await (await world.session("File every invoice that lands in inbox.")).says("watching")

    (inbox / "1.pdf").write_text("first")
    (inbox / "notes.txt").write_text("not an invoice")
    await until((filed / "1.pdf").exists)
    await world.stop()
    (inbox / "2.pdf").write_text("while the daemon was down")
    await world.start()
    await until((filed / "2.pdf").exists)
    assert events(model) == ['added: "inbox/1.pdf"', 'added: "inbox/2.pdf"']


async def test_a_watch_delivers_a_burst_whole_and_leaves_out_noise_and_the_agents_own_writes(world, model):
    (world.project / "node_modules").mkdir()
    model.queue(Call("watch_files", path="."), Call("write_file", path="own.txt", content="mine"), "watching")
    await (await world.session("Watch.")).says("watching")

    (world.project / "node_modules" / "noise.js").touch()
    (world.project / "new").mkdir()
    for number in range(500):
        (world.project / "new" / f"{number:03}.txt").touch()
    await until(lambda: len(events(model)) >= 500)
    (world.project / "new" / "000.txt").unlink()
    await model.sees("deleted")
    assert events(model) == [*(f'added: "new/{n:03}.txt"' for n in range(500)), 'deleted: "new/000.txt"']
    assert len(model.requests) < 30


async def test_a_watch_outside_the_folder_asks_and_one_on_nothing_is_an_error(world, model, tmp_path):
    model.queue(Call("watch_files", path="missing"), Call("watch_files", path=str(tmp_path)))
    session = await world.session("Watch.")
    assert "outside the session's folder" in (await session.answer(None))["text"]
    assert "is not there" in (await session.texts("tool"))[0]


async def test_brief_me_at_half_past_seven_on_weekdays(world, model, clock):
    model.default = lambda r: Call("close_thread", report_to_parent="the brief") if "is due" in r.last else "ok"
    model.queue(Call("schedule", cron="30 7 * * 1-5", timezone="Europe/Berlin", task="Brief the user."), "scheduled")
    session = await world.session("Brief me at 07:30 on weekdays.")
    await session.says("scheduled")

    async def briefs():
        await clock.advance()
        await session.becomes("waiting")
        return [request.last for request in model.requests if "is due" in request.last]

    await clock.advance(hours=6, minutes=29)  # It is Monday, and Berlin is an hour ahead of UTC.
    assert await briefs() == []
    await clock.advance(minutes=1)
    assert len(await briefs()) == 1
    await world.stop()
    clock.jump(days=5)
    await world.start()
    assert ["late" in brief for brief in await briefs()] == [False, True]
    await clock.advance(days=2)
    assert len(await briefs()) == 3
    assert await session.texts("event") == ["the brief"] * 3
    assert world.processes == []


async def test_a_failed_build_is_looked_into_and_the_fix_waits_for_approval(world, model):
    model.queue(Call("create_webhook", signed=True), "listening")
    session = await world.session("When this webhook reports a failed build, find the cause; ask before you push.")
    await session.says("listening")
    url, secret = re.findall(r"is (\S+)", (await session.history())[2]["display"][0]["content"])

    async def deliver(body=b'{"conclusion": "failure"}', key=secret, to=url):
        signature = f"sha256={hmac.digest(key.encode(), body, 'sha256').hex()}"
        headers = {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": "delivery-1"}
        async with aiohttp.ClientSession() as http, http.post(to, data=body, headers=headers) as response:
            return response.status

    model.queue(Call("run_command", command="git log -1"), Call("run_command", command="echo pushed >> remote"))
    assert await deliver(key="wrong") == await deliver(to=url.replace("signed-", "")) == 403
    assert await deliver() == 202
    await session.becomes("needs_input")
    await world.restart()
    assert await deliver() == 202
    assert not (world.project / "remote").exists()
    await session.answer(0)
    await until((world.project / "remote").exists)

    assert len((await session.becomes("waiting"))["threads"]) == 2
    assert "untrusted outside data" in (await model.sees('"failure"')).last
    assert not any(secret in request.text for request in model.requests)
    await world.ok("POST", f"/sessions/{session.id}/stop")
    assert await deliver() == 410
