"""The consent to a fetch, as pure functions. No name here is ever looked up."""

import pytest

from infinity_daemon import BadInput, Permissions
from infinity_daemon.core.messages import Assistant, Call, Entry, Event, Result, User
from infinity_daemon.core.values import Usage
from infinity_daemon.features.web.address import parse_address
from infinity_daemon.features.web.consent import approval_for, spellings_of
from infinity_daemon.features.web.finding import addresses_in
from infinity_daemon.features.web.origins import Origins, is_given

PAGE = "https://shop.test/a"


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("See shop.test/a.", PAGE),
        ("See shop.test/a.", "http://shop.test/a"),
        ("What is on Shop.Test?", "https://shop.test/"),
        ("(see https://shop.test/a), then", PAGE),
        ("[https://other.test](https://shop.test/a 'Title')", PAGE),
        ("[![logo](https://other.test/l.png)](https://shop.test/a)", PAGE),
        ("<https://shop.test/a>", PAGE),
        ("**https://shop.test/a**!", PAGE),
        ("`HTTPS://SHOP.test:443/a#top`", f"{PAGE}#other"),
        ("“https://shop.test/a”", PAGE),
        ("https://other.test/,https://shop.test/a", PAGE),
        ("http://shop.test/a", PAGE),
        ("(https://shop.test/Pear_(fruit)).", "https://shop.test/Pear_(fruit)"),
        ("https://shop.test/Acme_Inc.", "https://shop.test/Acme_Inc."),
        ("https://bücher.test/café", "https://xn--bcher-kva.test/caf%c3%a9"),
        ("<loc>https://shop.test/?a[]=1&amp;b=2</loc>", "https://shop.test/?a[]=1&b=2"),
        ("https://me:dummy@shop.test/a", "https://me:dummy@shop.test/a"),
    ],
)
def test_an_address_is_found_as_people_write_it(text, url):
    assert parse_address(url) in addresses_in(text)


def test_no_change_to_an_address_is_taken_for_it():
    found = addresses_in(f"Read {PAGE}, and write to first.name@mail.test about src/setup.py.")
    changed = f"""{PAGE}b {PAGE}/ {PAGE}?x https://shop.test/A https://shop.test/ http://shop.test/a https://x.shop.test/a
        https://x@shop.test/a https://shop.test:444/a https://hop.test/a mail.test first.name setup.py"""
    assert [url for url in changed.split() if parse_address(url) in found] == []


def test_what_could_hide_in_the_spelling_of_an_address_is_not_sent():
    assert parse_address(" HTTPS://sHoP.test.:443/secret/%2e%2E/%61#secret").url == PAGE


@pytest.mark.parametrize(
    "url", ["", "file:///a", "data:,a", "https://", "https://a b/", "https://a.test:x/", "https://a.test\\.b.test/"]
)
def test_what_is_no_web_address_is_refused(url):
    with pytest.raises(BadInput, match=r"malformed|Only http"):
        parse_address(url)


def test_a_private_address_asks_in_any_spelling_though_it_was_given():
    hosts = (
        "localhost LOCALHOST. a.localhost nas printer.local 127.1 0x7f000001 2130706433 10.0.0.1 [::1] [::ffff:a00:1]"
    )
    addresses = [parse_address(f"http://{host}/") for host in hosts.split()]
    assert all(approval_for(address, is_given=True, resolves_to_private=False) for address in addresses)


def allows(pattern, url, resolves_to_private=False):
    approval = approval_for(parse_address(url), is_given=False, resolves_to_private=resolves_to_private)
    return Permissions([f"fetch_url({pattern})"]).allows(["fetch_url"], approval)


@pytest.mark.parametrize(
    ("pattern", "allowed", "asking"),
    [
        ("https://docs.test/*", "HTTPS://DOCS.test", "https://docs.test@other.test/"),
        ("https://Docs.Test/*", "https://docs.test/a?b", "https://docs.test:8443/"),
        ("https://docs.test*", "https://docs.test/a", "https://docs.test.other.test/"),
        ("https://*.docs.test/*", "https://a.docs.test/", "https://other.test/.docs.test/"),
        ("*docs.test*", "https://docs.test/a", "https://other.test/?docs.test"),
        ("https://docs.test/a/*", "https://docs.test/a/b", "https://docs.test/a/%2e%2e/b"),
        ("https://docs.test/a/*", "https://docs.test/a/b%2Fc", "https://docs.test/a/..%2Fb"),
        ("*", "https://docs.test/", "http://127.0.0.1/"),
        ("http://127.0.0.1:*", "http://127.0.0.1:3000/a", "http://127.0.0.1:1@docs.test/"),
        ("http://127.0.0.*", "http://127.0.0.2/a", "http://127.0.0.docs.test/"),
    ],
)
def test_a_rule_allows_only_what_it_means(pattern, allowed, asking):
    assert allows(pattern, allowed)
    assert not allows(pattern, asking)


def test_a_rule_for_a_public_name_does_not_cover_it_once_it_is_private():
    assert not allows("https://shop.test/*", PAGE, resolves_to_private=True)
    assert not allows("*//shop.test/*", PAGE, resolves_to_private=True)
    assert allows("private https://shop.test/*", PAGE, resolves_to_private=True)


@pytest.mark.parametrize("pattern", ["https://shop.test/a*", "https://SHOP.test/*", "shop.test", PAGE])
def test_no_spelling_gets_around_a_denial(pattern):
    rules = Permissions(deny=[f"fetch_url({pattern})"])
    urls = f"{PAGE}?x http://shop.test/a https://x@Shop.Test./A https://shop.test:8443//%61 shop.test/b/../a".split()
    assert all(rules.denies(["fetch_url"], spellings_of(parse_address(url))) for url in urls)
    assert not rules.denies(["fetch_url"], spellings_of(parse_address("https://shop.test@other.test/a")))


def reply(text="", *calls):
    return Assistant(text=text, calls=calls, model="m", usage=Usage(), turn=0)


def called(tool, result, error=False, **arguments):
    return [reply("", Call(id="c", name=tool, arguments=arguments)), Result(call="c", text=result, error=error)]


def event(source, call="c", tool="schedule", **arguments):
    return [Event(source=source, call=call, tool=tool, arguments=arguments, text=PAGE, at=0)]


def gives_page(messages):
    origins = Origins()
    entries = [Entry(seq, 0, message) for seq, message in enumerate(messages, 1)]
    origins.take(entries, {"feed": "https://news.test/feed"})
    return is_given(parse_address(PAGE), [], [origins])


GIVING = {
    "the user": [reply(PAGE), User(text=f"Yes, {PAGE}.", at=0)],
    "a page": called("fetch_url", f"[A]({PAGE})", url="https://news.test/"),
    "a page, and then the model": called("fetch_url", PAGE, url="news.test") + called("fetch_url", "", url=PAGE),
    "a page that came late": event("result", tool="fetch_url", url="https://news.test/"),
    "a check's feed": event("subscription", call="feed"),
}
LAUNDERING = {
    "the model's words": [reply(PAGE)],
    "a thread's message": event("parent") + event("child"),
    "a webhook or a command": event("subscription"),
    "another tool": called("read_file", PAGE, path="a") + called("read_result", PAGE, file="a"),
    "an error": called("fetch_url", PAGE, error=True, url="https://news.test/"),
    "the page itself": called("fetch_url", PAGE, url="shop.test/a"),
    "an echo": called("fetch_url", PAGE, url="https://news.test/?q=https%3A%2F%2FShop%2Etest%2Fa"),
    "a page that it wrote": called("post", "", lines=[f"A\n{PAGE}\nB"]) + called("fetch_url", PAGE, url="news.test"),
}


@pytest.mark.parametrize("source", GIVING)
def test_an_address_is_given_by(source):
    assert gives_page(GIVING[source])


@pytest.mark.parametrize("source", LAUNDERING)
def test_an_address_is_not_given_by(source):
    assert not gives_page(LAUNDERING[source])
