"""MCP requests follow the proxy variables. 127.0.0.2 stands for a remote server, which only a proxy reaches."""

import asyncio

import pytest

from infinity_daemon import InfinityError
from infinity_daemon.mcp import transport
from infinity_daemon.mcp.host import McpServer
from tests.mcp.test_sign_in import signed_in
from tests.models.test_addresses import REMOTE, SocksProxy


@pytest.fixture
async def socks(site, exits, monkeypatch):
    monkeypatch.setattr(transport, "is_loopback", lambda url: False)
    for name in ("HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
    proxy = SocksProxy(site.port)
    listener = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
    exits.callback(listener.close)
    monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{listener.sockets[0].getsockname()[1]}")
    return proxy


async def test_a_socks_proxy_carries_a_remote_servers_calls(socks, start):
    agent = await start(McpServer.url("s", f"{REMOTE}/mcp"))
    assert (await agent.call("say", text="hello")).text == "hello"
    assert set(socks.targets) == {"127.0.0.2:1"}


async def test_a_server_on_this_machine_and_its_sign_in_are_reached_without_it(socks, start, site):
    await signed_in(start, site)
    assert socks.targets == []


async def test_a_proxy_of_an_unknown_kind_is_named(socks, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://127.0.0.1:1")
    async with McpServer.url("s", f"{REMOTE}/mcp") as server:
        with pytest.raises(InfinityError, match="socks4:// proxy, which cannot be used"):
            await server.load()
