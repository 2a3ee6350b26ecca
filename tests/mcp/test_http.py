import pytest

from infinity_daemon import InfinityError
from infinity_daemon.mcp.host import McpServer
from tests.mcp.agent import until


@pytest.mark.parametrize("status", [404, 400])
async def test_calls_on_an_expired_session_each_run_once_on_a_new_one(start, reach, site, status):
    agent = await start(await reach("http"))
    site.sessions.clear()
    site.expired_status = status
    await agent.begin(*[("write", {"text": str(number)}) for number in range(5)])
    assert [result.text for result in await agent.results()] == ["done"] * 5
    assert (site.server.heard.count("write"), site.server.heard.count("initialize")) == (5, 2)


async def test_a_stop_ends_the_session(start, reach, site):
    agent = await start(await reach("http"))
    await agent.server.stop()
    assert not site.sessions


@pytest.mark.parametrize(("path", "sse"), [("/sse", False), ("/mcp", True)])
async def test_a_server_of_the_other_transport_works_all_the_same(start, site, path, sse, monkeypatch):
    monkeypatch.setattr("infinity_daemon.mcp.connection.BOOT_SECONDS", 5)
    agent = await start(McpServer.url("s", site.origin + path, sse=sse))
    assert (await agent.call("say", text="hello")).text == "hello"


@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_a_server_that_goes_away_settles_its_call_and_is_reached_again(start, reach, site, kind):
    agent = await start(await reach(kind))
    await agent.begin(("hang", {}))
    await until(lambda: "hang" in site.server.heard)
    await site.stop()
    assert "Outcome unknown" in (await agent.result()).text
    refused = (await agent.call("write", text="x")).text
    assert "s cannot be reached" in refused
    assert "unknown" not in refused
    await site.start()
    assert (await agent.call("write", text="x")).text == "done"
    assert site.server.heard.count("hang") == 1


@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_after_a_gateway_error_only_a_harmless_call_is_repeated(start, reach, site, kind):
    agent = await start(await reach(kind))
    site.refusals = [502, 502]
    assert "Outcome unknown. s answered with status 502" in (await agent.call("write", text="x")).text
    assert (await agent.call("say", text="hello")).text == "hello"


async def test_a_refusal_is_a_plain_error(start, reach, site):
    agent = await start(await reach("http"))
    site.refusals = [429]
    assert (await agent.call("write", text="x")).text == "Error: s answered with status 429."


async def test_headers_are_sent_and_an_error_that_quotes_them_is_censored(start, site):
    site.guarded, site.tokens = ["initialize", "tools/call"], {"dummy-token"}
    headers = {"Authorization": "Bearer dummy-token"}
    agent = await start(McpServer.url("s", f"{site.origin}/mcp?key=dummy-query", headers=headers))
    await agent.begin(("say", {"error": {"code": 1, "message": "Neither dummy-token nor dummy-query"}}))
    assert (await agent.result()).text.endswith("Neither [secret] nor [secret]")


@pytest.mark.parametrize("sse", [False, True])
@pytest.mark.parametrize(
    ("url", "token", "expected"),
    [
        ("{}/nothing", "hush", "s answered with status 404. Is that its MCP address?"),
        ("{}/mcp", "hush", "s answered with status 401. Check its headers."),
        ("{}/mcp", "hu\nsh hush", "header"),
        ("{}/mcp", "hushé", "header"),
        ("nowhere", "hush", "The URL of s must start with https://"),
        ("http://127.0.0.1:port/", "hush", "The URL or a header of s cannot be used"),
    ],
)
async def test_a_wrong_address_or_header_is_explained_without_secrets(site, caplog, url, token, expected, sse):
    site.guarded = ["initialize", "server/discover", None]
    url, headers = url.format(site.origin) + "?key=hush", {"Authorization": token}
    async with McpServer.url("s", url, headers=headers, sse=sse) as server:
        with pytest.raises(InfinityError) as caught:
            await server.load()
    assert expected in str(caught.value)
    assert "hush" not in str(caught.value) + caplog.text
