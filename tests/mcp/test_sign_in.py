import json
import time

import aiohttp
import pytest
from yarl import URL

from infinity_daemon import InfinityError, InMemoryConversationStore, OAuthClient, Values
from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.mcp.host import McpServer
from infinity_daemon.mcp.sign_ins import StoredSignIns
from tests.mcp.agent import until
from tests.model_server import KEY, Call, ModelServer
from tests.world import World

EVERYTHING = ["GET", "server/discover", "initialize", "tools/list", "tools/call"]


async def visit(url):
    async with aiohttp.ClientSession() as browser, browser.get(url) as page:
        return await page.text()


async def signed_in(start, site, path="/mcp", **options):
    site.guarded = EVERYTHING
    agent = await start(McpServer.url("s", site.origin + path, **options))
    assert list(agent.tools) == ["sign_in"]
    assert "s__sign_in" in agent.server.problems[0]
    await agent.begin(("sign_in", {}))
    assert (prompt := await agent.prompt()).kind == "oauth"
    assert "Signed in" in await visit(prompt.url)
    assert (await agent.result()).text == "The user is signed in to s."
    return agent


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_tools_appear_after_a_sign_in_of_which_the_model_sees_nothing(start, site, path):
    agent = await signed_in(start, site, path, sse=path == "/sse")
    assert (await agent.call("say", text="hello")).text == "hello"
    assert "sign_in" not in agent.tools
    assert not agent.server.problems
    assert not await agent.prompts()
    await agent.system.settle()
    seen = str(agent.model.requests[-1].messages)
    assert "hello" in seen
    assert not [secret for secret in ("authorize", *site.tokens) if secret in seen]
    assert (await agent.call("say", error={"code": 1, "message": min(site.tokens)})).text.endswith(": [secret]")


async def test_tokens_are_kept_for_their_owner_alone_and_refreshed(start, site, tmp_path):
    await signed_in(start, site, tokens=str(folder := tmp_path / "tokens"))
    assert {path.stat().st_mode & 0o777 for path in [folder, *folder.iterdir()]} == {0o700, 0o600}
    site.tokens.clear()
    later = await start(McpServer.url("s", site.origin + "/mcp", tokens=str(folder)))
    assert (await later.call("say", text="hello")).text == "hello"
    assert site.grants == ["authorization_code", "refresh_token"]


async def test_tokens_are_kept_in_values_and_refreshed(start, site):
    values = Values(InMemoryConversationStore(), "mcp")
    await signed_in(start, site, tokens=values)
    site.tokens.clear()
    later = await start(McpServer.url("s", site.origin + "/mcp", tokens=values))
    assert (await later.call("say", text="hello")).text == "hello"
    assert site.grants == ["authorization_code", "refresh_token"]


async def test_a_stored_entry_changes_only_from_what_was_expected_and_expires(monkeypatch):
    store = StoredSignIns(Values(InMemoryConversationStore(), "mcp"))
    assert await store.compare_and_set("lasting", None, "one", None)
    assert await store.compare_and_set("brief", None, "two", 60)
    assert not await store.compare_and_set("lasting", "other", None, None)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 61)
    assert await store.get("brief") is None
    assert await store.compare_and_set("lasting", "one", None, None)
    assert await store.get("lasting") is None


async def test_calls_whose_tokens_were_revoked_wait_for_one_sign_in(start, site):
    agent = await signed_in(start, site)
    await agent.call("say", text="hello")
    site.tokens, site.refresh_tokens = set(), set()
    await agent.begin(*[("write", {"text": "x"})] * 3)
    await visit((await agent.prompt()).url)
    assert [result.text for result in await agent.results()] == ["done"] * 3
    assert (site.server.heard.count("write"), len(site.grants)) == (3, 2)


@pytest.fixture
async def waiting(start, site):
    """An agent whose call waits for a sign-in, with the link."""
    site.guarded = ["tools/call"]
    agent = await start(McpServer.url("s", site.origin + "/mcp"))
    await agent.begin(("say", {"text": "hello"}))
    return agent, (await agent.prompt()).url


async def test_a_link_still_works_a_day_later(waiting, monkeypatch):
    agent, link = waiting
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 86_400)
    assert "Signed in" in await visit(link)
    assert (await agent.result()).text == "hello"


async def test_a_restart_brings_a_new_link(waiting):
    agent, link = waiting
    await agent.restart()

    async def new_link():
        return next((prompt.url for prompt in await agent.prompts() if prompt.url != link), None)

    await visit(await until(new_link))
    assert (await agent.result()).text == "hello"


async def test_a_refused_sign_in_fails_the_call(waiting, site):
    agent, link = waiting
    site.denies = True
    assert "failed" in await visit(link)
    assert "The sign-in to s failed" in (await agent.result()).text


async def test_the_listener_ignores_a_stray_visit_and_closes_with_a_cancel(waiting):
    agent, link = waiting
    back = URL(link).query["redirect_uri"]
    assert back.startswith("http://127.0.0.1:")
    assert "No sign-in" in await visit(f"{back}?state=other&code=1")
    assert await agent.prompts()
    await agent.thread.interrupt()
    await until(lambda: not agent.server.calls)
    with pytest.raises(aiohttp.ClientConnectorError):
        await visit(back)


async def test_a_server_that_registers_nobody_names_the_cure(start, site):
    site.guarded, site.registers = EVERYTHING, False
    agent = await start(McpServer.url("s", site.origin + "/mcp"))
    assert "Authorization header" in (await agent.call("sign_in")).text


@pytest.fixture
def strict_site(site):
    site.guarded = EVERYTHING
    site.registers = False
    site.client = "shop:quince-secret"
    return site


async def test_a_registered_client_signs_in_at_its_own_address_and_its_secret_is_not_stored(
    start, strict_site, unused_tcp_port
):
    values = Values(InMemoryConversationStore(), "mcp")
    client = OAuthClient("shop", "quince-secret", redirect_uri=f"http://127.0.0.1:{unused_tcp_port}/back")
    await signed_in(start, strict_site, client=client, tokens=values)
    strict_site.tokens.clear()
    later = await start(McpServer.url("s", strict_site.origin + "/mcp", client=client, tokens=values))
    assert (await later.call("say", text="hello")).text == "hello"
    assert strict_site.grants == ["authorization_code", "refresh_token"]
    assert b"quince-secret" not in await values.get("sign-ins")


async def test_a_secret_goes_to_no_other_issuer_than_the_one_that_it_is_for(start, strict_site):
    origin = strict_site.origin
    client = OAuthClient("shop", "quince-secret", issuer=f"{origin}/other", resource=origin, signs_in_alone=True)
    with pytest.raises(InfinityError):
        await start(McpServer.url("s", strict_site.origin + "/mcp", client=client))
    assert strict_site.grants == []


@pytest.mark.parametrize("key", ["oauth", "auth"])
async def test_an_entry_names_its_client_and_no_child_gets_the_secret(strict_site, tmp_path, monkeypatch, key):
    monkeypatch.setenv("SHOP_SECRET", "quince-secret")
    monkeypatch.setenv("TEST_MODEL_KEY", KEY)
    monkeypatch.setenv("HOME", str(tmp_path))
    spellings = {"oauth": {"clientId": "shop", "clientSecret": "${SHOP_SECRET}"}}
    spellings["auth"] = {"CLIENT_ID": "shop", "CLIENT_SECRET": "${env:SHOP_SECRET}"}
    oauth = spellings[key] | {"grantType": "client_credentials", "resource": strict_site.origin}
    async with ModelServer() as model:
        world = World(tmp_path, model)
        world.configure('[permissions]\nallow = ["*"]', bundled=True)
        world.use({"type": "http", "name": "s", "url": strict_site.origin + "/mcp", key: oauth})
        model.queue([Call("s__say", text="hello there"), Call("run_command", command="env")])
        try:
            session = await world.session()
            request = await session.ask("Go.")
        finally:
            await world.stop()
    assert "PATH=" in request.text
    assert "hello there" in [turn.text for turn in request.turns]
    assert "quince-secret" not in request.text
    assert strict_site.grants == ["client_credentials"]


def test_a_secrets_variable_is_shown_for_trust_and_known_even_if_its_entry_is_left_out():
    oauth = {"clientId": "shop", "clientSecret": " ${ONE:-literal}"}
    servers = {
        "good": {"url": "http://127.0.0.1:1", "oauth": oauth},
        "off": {"url": "http://127.0.0.1:1", "disabled": True, "oauth": oauth | {"clientSecret": "${TWO}"}},
        "bad": {"url": "http://127.0.0.1:1", "oauth": {"secret": "${env:THREE}"}},
    }
    parsed = parse_servers(json.dumps({"mcpServers": servers}), "rap.json")
    assert parsed.secret_variables == ("ONE", "TWO", "THREE")
    assert '"secret": "${ONE}"' in parsed.entries["good"].describe()
    assert parsed.problems == ("rap.json: server bad is left out: its oauth needs a clientId.",)
