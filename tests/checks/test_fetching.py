"""The outbound client, on loopback. 127.0.0.2 stands for a public host, which only the test's proxy is asked for."""

import asyncio
import gzip

import pytest
from aiohttp import web

from infinity_daemon.net import fetching, guarded_transport
from infinity_daemon.net.address_policy import ANY_ADDRESS, PUBLIC_ONLY, Reach, is_public
from infinity_daemon.net.fetched import FetchFailed
from infinity_daemon.net.fetching import fetch

REMOTE = "http://127.0.0.2:1"
LONG_AGO = "Mon, 01 Jan 2024 00:00:00 GMT"


@pytest.mark.parametrize("address", ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"])
def test_an_address_on_the_internet_is_public(address):
    assert is_public(address)


def test_no_spelling_of_a_local_or_reserved_address_is_public():
    addresses = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.1 100.64.0.1 224.0.0.1 255.255.255.255
        ::1 :: fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"""
    assert [address for address in addresses.split() if is_public(address)] == []


def test_private_addresses_are_in_reach_only_until_a_public_host_has_had_a_say():
    assert not ANY_ADDRESS.after(["10.0.0.1"]).refuses(["127.0.0.1"])
    assert ANY_ADDRESS.after(["8.8.8.8"]).refuses(["127.0.0.1"])
    assert ANY_ADDRESS.after([]).refuses(["127.0.0.1"])
    assert PUBLIC_ONLY.refuses(["8.8.8.8", "10.0.0.1"])
    assert not PUBLIC_ONLY.refuses(["8.8.8.8"])


async def test_a_public_host_is_reached_through_the_proxy_and_cannot_redirect_to_a_private_one(site, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", site.url)
    site.redirect("/", f"{site.url}/private")
    with pytest.raises(FetchFailed, match=r"127\.0\.0\.1, a private address"):
        await fetch(REMOTE, Reach(includes_private=True, is_public=lambda address: address == "127.0.0.2"))
    assert [request.headers["Host"] for request in site.requests] == ["127.0.0.2:1"]


async def test_a_name_that_turns_private_after_its_lookup_is_sent_nothing(site, monkeypatch):
    async def unknown(host):
        return []

    monkeypatch.setattr(guarded_transport, "addresses_of", unknown)
    with pytest.raises(FetchFailed, match="a private address"):
        await fetch(site.url, PUBLIC_ONLY)
    assert site.requests == []


async def test_a_proxy_of_an_unknown_kind_is_named(site, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://127.0.0.1:1")
    with pytest.raises(FetchFailed, match="socks4:// proxy, which cannot be used"):
        await fetch(REMOTE, ANY_ADDRESS)


async def test_a_password_follows_a_redirect_within_its_site_and_is_not_returned(site):
    site.redirect("/", "/moved")
    site.serve("Here.", "Text/Plain; charset=latin1", path="/moved")
    fetched = await fetch(site.url.replace("//", "//me:dummy@"), ANY_ADDRESS)
    assert fetched == (f"{site.url}/moved", b"Here.", "text/plain", "latin1", None, True)
    assert site.requests[-1].headers["Authorization"] == "Basic bWU6ZHVtbXk="


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"status": 404}, "127.0.0.1 answers with status 404 Not Found"),
        ({"status": 304}, "status 304"),
        ({"status": 302, "headers": {"Location": "/"}}, "more than 10 times"),
        ({"status": 302, "headers": {"Location": "ftp://127.0.0.1:1/"}}, "neither http"),
        ({"status": 302, "headers": {"Location": "http://127.0.0.1:port/"}}, "status 302"),
        ({"status": 302, "headers": {"Location": "http://127.0.0.1:99999/"}}, "port 99999"),
        ({"headers": {"Content-Encoding": "gzip"}}, "is damaged"),
    ],
)
async def test_a_bad_answer_is_named_without_the_urls_key(site, answer, words):
    site.serve("Plain.", **answer)
    with pytest.raises(FetchFailed, match=words) as failure:
        await fetch(f"{site.url}/?key=dummy", ANY_ADDRESS)
    assert "dummy" not in str(failure.value)


async def test_a_server_that_is_down_is_named():
    server = await asyncio.start_server(print, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    server.close()
    with pytest.raises(FetchFailed, match=r"127\.0\.0\.1 has failed: connection refused"):
        await fetch(f"http://127.0.0.1:{port}", ANY_ADDRESS)


async def test_the_size_counts_once_unpacked(site):
    site.serve(gzip.compress(bytes(11 * 2**20), 1), headers={"Content-Encoding": "gzip"})
    with pytest.raises(FetchFailed, match="over 10 MiB"):
        await fetch(site.url, ANY_ADDRESS)


async def test_an_answer_that_drips_meets_the_deadline(site, monkeypatch):
    async def drip(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b".")
            await asyncio.sleep(0.01)

    site.handlers["/"] = drip
    monkeypatch.setattr(fetching, "FETCH_SECONDS", 0.1)
    with pytest.raises(FetchFailed, match=r"within 0\.1 seconds"):
        await fetch(site.url, ANY_ADDRESS)


async def test_a_request_is_conditional_only_at_the_url_that_gave_the_validators(site):
    site.redirect("/", "/v1")
    site.serve("One.", path="/v1", headers={"ETag": '"a"', "Last-Modified": LONG_AGO})
    validators = (await fetch(site.url, ANY_ADDRESS)).validators
    site.serve("", path="/v1", status=304)
    assert await fetch(site.url, ANY_ADDRESS, validators) is None
    assert site.requests[-1].headers["If-None-Match"] == '"a"'
    assert site.requests[-1].headers["If-Modified-Since"] == LONG_AGO

    site.redirect("/v1", "/v2")
    site.serve("Two.", path="/v2")
    await fetch(site.url, ANY_ADDRESS, validators)
    assert "If-Modified-Since" not in site.requests[-1].headers


async def test_a_time_of_change_within_the_second_of_the_answer_is_not_relied_on(site):
    site.serve("One.", headers={"Date": LONG_AGO, "Last-Modified": LONG_AGO})
    assert (await fetch(site.url, ANY_ADDRESS)).validators is None
