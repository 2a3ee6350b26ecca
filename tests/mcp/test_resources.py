import pytest

from tests.mcp.agent import program, until
from tests.mcp.older import NOTE


@pytest.fixture(autouse=True)
def quick_events(monkeypatch):
    monkeypatch.setattr("infinity_daemon.mcp.subscriptions.EVENT_SECONDS", 0.05)


async def test_a_server_without_resources_gets_no_tools_for_them(start):
    assert not [name for name in (await start(program("older", "bare"))).tools if "resource" in name]


async def test_resources_are_listed_by_the_page_and_read(start, reach):
    agent = await start(await reach("http"))
    first, more = (await agent.call("list_resources")).text.splitlines()
    assert first == f"{NOTE} | note | text/plain"
    assert "p2" in more
    assert (await agent.call("list_resources", cursor="p2")).text == "memo://late | late"
    assert (await agent.call("read_resource", uri=NOTE)).text == "first"
    for tool in ("read_resource", "subscribe_resource"):
        assert (await agent.call(tool, uri="memo://none")).text == "Error: s answered with an error: No such resource"


async def test_templates_are_listed_too(start, reach):
    agent = await start(await reach("newer http"))
    assert "memo://day/{date}" in (await agent.call("list_resources")).text


@pytest.mark.parametrize("kind", ["stdio", "http", "sse", "newer stdio", "newer http"])
async def test_a_subscription_brings_each_change_also_after_a_restart(start, reach, kind):
    agent = await start(await reach(kind))
    subscription = await agent.call("subscribe_resource", uri=NOTE)
    await agent.call("write", text="second")
    assert (await agent.event("second")).text == f"{NOTE} has changed.\nsecond"
    await agent.restart()
    await until(lambda: agent.server.calls == {subscription.call})

    async def noticed():
        await agent.call("write", text="third")
        return any(entry.role == "event" and "third" in entry.text for entry in await agent.thread.history())

    await until(noticed)


async def test_the_server_is_told_once_the_last_subscription_to_a_resource_is_cancelled(start, reach, site):
    agent = await start(await reach("http"))
    first, second = [await agent.call("subscribe_resource", uri=NOTE) for _ in range(2)]
    await agent.thread.cancel(first.call)
    await until(lambda: agent.server.calls == {second.call})
    await agent.call("write", text="second")
    assert (await agent.event("second")).call == second.call
    await agent.thread.cancel(second.call)
    await until(lambda: not site.server.subscribed and not agent.server.calls)


async def test_a_burst_of_changes_is_merged_and_ends_with_the_last(start, reach, site):
    agent = await start(await reach("sse"))
    await agent.call("subscribe_resource", uri=NOTE)
    for number in range(200):
        site.server.write(f"version {number}")
    await agent.event("version 199")
    assert site.server.heard.count("resources/read") < 20


async def test_a_program_that_dies_ends_its_subscriptions(start):
    agent = await start(program("older"))
    await agent.call("subscribe_resource", uri=NOTE)
    await agent.call("die")
    assert "out of cheese" in (await agent.event("The subscription has ended. s exited")).text
    assert not agent.server.calls


@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_a_subscription_outlasts_a_remote_restart_and_reports_what_it_missed(start, reach, site, kind):
    agent = await start(await reach(kind))
    await agent.call("subscribe_resource", uri=NOTE)
    await site.stop()
    site.server.write("while away")
    await site.start()
    await agent.event("while away")
    await until(lambda: site.streams)
    site.server.write("and back")
    await agent.event("and back")
