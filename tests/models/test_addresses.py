"""Where a request goes: its address, and the proxies on the way.

127.0.0.2 stands for a remote server. Nothing listens there, so only a request through the test's proxy is answered.
"""

import asyncio
import socket

import pytest

from infinity_daemon.models.base import AccessRefused, BrokenReply, ProviderError, ProviderUnavailable
from infinity_daemon.models.factory import make_provider
from infinity_daemon.models.streaming import HOSTED_SILENCE_SECONDS, LOCAL_SILENCE_SECONDS
from infinity_daemon.net.proxies import proxy_for
from tests.model_server import KEY, Cut, Fail, Stall

REMOTE = "http://127.0.0.2:1"


class SocksProxy:
    """A SOCKS5 proxy that notes where each client wants to go, and takes it to the model server instead."""

    def __init__(self, model_port):
        self.model_port = model_port
        self.targets = []
        self.logins = []
        self.clients = set()

    async def serve(self, reader, writer):
        self.clients.add(asyncio.current_task())

        async def read_counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1)
        method = (await read_counted())[-1]
        writer.write(bytes([5, method]))
        if method == 2:
            await reader.readexactly(1)
            self.logins.append((await read_counted(), await read_counted()))
            writer.write(b"\x01\x00")
        assert await reader.readexactly(4) == b"\x05\x01\x00\x01", "not a CONNECT to an IPv4 address"
        target = await reader.readexactly(6)
        self.targets.append(f"{socket.inet_ntoa(target[:4])}:{int.from_bytes(target[4:])}")
        model_reader, model_writer = await asyncio.open_connection("127.0.0.1", self.model_port)
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        await asyncio.gather(pipe(reader, model_writer), pipe(model_reader, writer), return_exceptions=True)


async def pipe(reader, writer):
    try:
        while data := await reader.read(2**16):
            writer.write(data)
    finally:
        writer.close()


@pytest.fixture
async def socks(server):
    proxy = SocksProxy(int(server.url.rpartition(":")[2]))
    listener = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
    proxy.address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    yield proxy
    listener.close()
    for client in proxy.clients:
        client.cancel()
    await asyncio.gather(*proxy.clients, return_exceptions=True)


@pytest.fixture
def remote(server, api, talk_to):
    def start(**settings):
        return talk_to(server.provider(api, base_url=server.base_url(api).replace(server.url, REMOTE), **settings))

    return start


@pytest.mark.parametrize("scheme", ["socks", "socks5", "socks5h"])
async def test_a_socks_proxy_carries_the_request(remote, socks, scheme, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:dummy@{socks.address}/")
    assert (await remote().ask()).text == "ok"
    assert socks.targets == ["127.0.0.2:1"]
    assert socks.logins == [(b"me", b"dummy")]


async def test_failures_behind_a_socks_proxy_are_told_as_without_one(server, remote, socks, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://{socks.address}")
    talk = remote(silence_seconds=0.5)
    server.queue(Fail(401, "no such key"), Cut("half an"), Stall("half an"))
    with pytest.raises(AccessRefused, match="no such key"):
        await talk.ask()
    with pytest.raises(BrokenReply, match="closed before the reply was whole"):
        await talk.ask()
    with pytest.raises(BrokenReply, match=r"nothing came for 0\.5 seconds"):
        await talk.ask()


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_proxy_that_is_down_is_an_outage(remote, scheme, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{not_listening.getsockname()[1]}")
        with pytest.raises(ProviderUnavailable, match=r"no answer from 127\.0\.0\.2:1"):
            await remote().ask()


async def test_a_proxy_gets_the_same_request_as_the_server_would(server, talk_to, remote, api, socks, monkeypatch):
    await talk_to(server.provider(api, headers={"X-Mine": "yes"})).ask()
    monkeypatch.setenv("HTTP_PROXY", server.url)
    monkeypatch.setenv("ALL_PROXY", f"socks://{socks.address}")  # A desktop sets both, and the first one counts.
    talk = remote(headers={"X-Mine": "yes"})
    await talk.ask()
    server.queue(Fail(401, "no such key"))
    with pytest.raises(ProviderError, match=r"\(401\): no such key"):
        await talk.ask()

    def essence(request):
        varying = ("host", "connection", "accept-encoding", "x-stainless-")
        return request.body, {k.lower(): v for k, v in request.headers.items() if not k.lower().startswith(varying)}

    direct, proxied, _ = server.requests
    assert proxied.headers["Host"] == "127.0.0.2:1"
    assert essence(proxied) == essence(direct)
    assert socks.targets == []


async def test_a_server_on_this_machine_is_reached_without_the_proxy(talk, socks, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks://{socks.address}")
    assert (await talk.ask()).text == "ok"
    assert socks.targets == []


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_exempt"),
    [
        ("*", "https://llm.example.test", True),
        ("other.test, Example.test", "https://llm.example.test", True),
        (".example.test", "https://llm.example.test", True),
        ("*.example.test", "https://llm.example.test", True),
        ("llm.example.test:443", "https://llm.example.test", True),
        ("llm.example.test:8443", "https://llm.example.test", False),
        ("http://llm.example.test", "https://llm.example.test", False),
        ("ample.test,,[", "https://llm.example.test", False),
        ("::1,127.0.0.0/8", REMOTE, True),
        ("127.0.0.2:1", REMOTE, True),
        ("127.0.1.0/24", REMOTE, False),
    ],
)
def test_no_proxy_exempts_domains_ports_and_networks(no_proxy, url, is_exempt, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(url) == (None if is_exempt else "http://127.0.0.1:1")


async def test_a_proxy_of_an_unknown_kind_is_named_without_its_password(remote, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://me:hunter2@127.0.0.1:1")
    with pytest.raises(AccessRefused, match=r"socks4:// proxy.*socks5://") as caught:
        await remote().ask()
    assert "hunter2" not in str(caught.value)


async def test_a_query_in_the_address_follows_the_path_of_each_request(server, talk_to, api):
    await talk_to(server.provider(api, base_url=f"{server.base_url(api)}/?team=a%20b")).ask()
    assert server.requests[0].query == {"team": "a b"}


@pytest.mark.parametrize(
    ("api", "endpoint"), [("openai", ""), ("openai", "/chat/completions"), ("openai-responses", "/responses")]
)
async def test_azure_gets_its_version_and_its_key(server, talk_to, api, endpoint):
    provider = server.provider(api, base_url=f"{server.url}/openai/deployments/mine{endpoint}?api-version=2024-10-21")
    await talk_to(provider).ask()
    assert server.requests[0].query == {"api-version": "2024-10-21"}
    assert server.requests[0].headers["api-key"] == KEY
    server.pages["/openai/deployments/mine/models"] = {"data": [{"id": "small"}]}
    assert await provider.list_models() == ["small"]


@pytest.mark.parametrize(
    ("model_id", "version"),
    [
        ("anthropic.claude-3-7-sonnet-20250219-v1:0", "bedrock-2023-05-31"),
        ("us.anthropic.claude-opus-4-20250514-v1:0", "bedrock-2023-05-31"),
        ("global.anthropic.claude-haiku-4-5-20251001-v1:0", "bedrock-2023-05-31"),
        ("global.anthropic.claude-opus-4-6-v1", "bedrock-2023-05-31"),
        ("arn:aws:bedrock:eu-west-1:1:application-inference-profile/x", "bedrock-2023-05-31"),
        ("global.anthropic.claude-opus-4-7", "2026-10-21"),
        ("global.anthropic.claude-opus-5", "2026-10-21"),
        ("global.anthropic.claude-sonnet-5-6", "2026-10-21"),
    ],
)
async def test_bedrock_gets_a_version_of_the_api_that_the_model_has(server, talk_to, model_id, version):
    await talk_to("bedrock", model_id).ask()
    await talk_to("bedrock", model_id, options={"anthropic_version": "chosen"}).ask()
    assert [request.body["anthropic_version"] for request in server.requests] == [version, "chosen"]


@pytest.mark.parametrize(
    ("name", "base_url", "seconds"),
    [
        ("test", None, HOSTED_SILENCE_SECONDS),
        ("test", "https://llm.example.test/v1", HOSTED_SILENCE_SECONDS),
        ("ollama", "https://llm.example.test/v1", LOCAL_SILENCE_SECONDS),
        ("test", "http://127.0.0.1:1/v1", LOCAL_SILENCE_SECONDS),
        ("test", "http://localhost:1/v1", LOCAL_SILENCE_SECONDS),
    ],
)
def test_a_local_server_may_be_silent_for_longer(name, base_url, seconds):
    assert make_provider("openai", name=name, base_url=base_url).silence_seconds == seconds  # It is never used.
