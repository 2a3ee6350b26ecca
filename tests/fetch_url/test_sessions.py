"""`fetch_url` in real sessions and runs."""

import io
import re

import pytest
from PIL import Image

from infinity_daemon import Attachment, inputs
from infinity_daemon.testing import calls
from tests.checks.conftest import rss
from tests.documents.making import pdf
from tests.system.world import CHILD

SHOP = "http://shop.test"
ONCE = 0
FOR_THE_SESSION = 1
FENCED = re.compile(r"untrusted outside data.*\n<(payload-\w+)>\n(.*)\n</\1>", re.DOTALL)


async def test_a_given_page_and_its_links_need_no_approval_also_after_a_compaction_and_a_restart(world, site):
    site.serve('<h1>Fruit</h1><script>hidden()</script><a href="/pear_(fruit)?a=1&amp;b=2">Pears</a>')
    site.serve("Two euros.", "text/plain", path="/pear_(fruit)")
    page = FENCED.search(await world.fetch(SHOP, "Look at shop.test."))[2]
    assert page == f"# Fruit\n\n[Pears]({SHOP}/pear_(fruit)?a=1&b=2)"

    await world.say("Chat. " * 2_000)
    await world.post(inputs.Compact())
    await world.restart()
    assert "Two euros." in await world.fetch(f"{SHOP}/pear_(fruit)?a=1&b=2")
    assert "Fruit" in await world.fetch(SHOP)


async def test_a_made_up_address_is_not_even_looked_up_until_it_is_allowed_for_its_site(world, site):
    site.serve("Hello.", "text/plain")
    assert "may carry data out" in await world.fetch(f"{SHOP}/?secret", f"Look at {SHOP}")
    assert world.lookups == []
    assert site.requests == []

    assert "Hello." in await world.fetch(f"{SHOP}/?one", choosing=ONCE)
    assert "Asks" in await world.fetch(f"{SHOP}/?one")
    await world.fetch(f"{SHOP}/?two", choosing=FOR_THE_SESSION)
    assert "Hello." in await world.fetch(f"{SHOP}/?three")
    assert "Asks" in await world.fetch("http://other.test/")


async def test_the_users_instructions_give_addresses(world, site):
    site.serve("Hello.", "text/plain")
    (world.project / "AGENTS.md").write_text("Prices are at <http://shop.test>.")
    assert "Hello." in await world.fetch(SHOP)


async def test_a_child_has_the_users_addresses_and_not_its_tasks_and_may_pass_on_a_link(world, site):
    site.serve(f"See {SHOP}/?page=2", "text/plain")
    world.chat.append(calls("spawn_thread", instructions=f"Read {SHOP} and {SHOP}/?secret"))
    world.lines = [calls("fetch_url", url=SHOP), calls("fetch_url", url=f"{SHOP}/?secret")]
    await world.say(f"Have {SHOP} read.")
    assert "?secret" in await world.outcome(CHILD)
    assert "See http" in await world.fetch(f"{SHOP}/?page=2")
    assert [request.query_string for request in site.requests] == ["", "page=2"]


async def test_a_run_has_its_files_task_and_check_and_the_feeds_items_and_not_its_notes(world, site):
    site.serve(rss("pear"), path="/feed")
    site.serve("Ripe.", "text/plain", path="/quince")
    site.serve("Hello.", "text/plain")
    job = await world.put(task=f"Compare with {SHOP}.", every="5m", check={"url": "http://news.test/feed"})
    site.serve(rss("quince"), path="/feed")
    urls = [SHOP, "http://news.test/feed", "http://news.test/quince"]
    world.lines = [*(calls("fetch_url", url=url) for url in urls), calls("update_notes", text=f"{SHOP}/?secret")]
    await world.clock.advance(minutes=5)
    assert (await (await world.thread(job.session_id)).settled()).prompts == ()
    assert "Ripe." in world.seen(f"{job.session_id}.1")

    world.lines = [calls("fetch_url", url=f"{SHOP}/?secret")]
    await world.jobs.run("news")
    await world.settle()
    assert await world.job_state() == "needs_input"


async def test_a_link_that_one_run_has_found_stays_given_however_many_follow_it(world, site):
    site.serve(f"See {SHOP}/?item=7", "text/plain")
    job = await world.put(task=f"Track the item on {SHOP}.", every="1d")
    world.lines = [calls("fetch_url", url=SHOP)]
    for _ in range(8):
        await world.clock.advance(days=1)
        assert (await (await world.thread(job.session_id)).settled()).prompts == ()
        world.lines = [calls("fetch_url", url=f"{SHOP}/?item=7")]
    assert len(site.requests) == 8


async def test_an_attached_file_gives_no_address(world):
    attachment = Attachment("notes.txt", f"See {SHOP}".encode())
    await (await world.thread()).send("Read this.", attachments=[attachment])
    await world.settle()
    assert "Asks" in await world.fetch(SHOP)


async def test_a_task_that_the_model_wrote_gives_no_address(world):
    await world.from_conversation(every="1h", task=f"Read {SHOP}/?secret")
    world.lines = [calls("fetch_url", url=f"{SHOP}/?secret")]
    await world.clock.advance(hours=1)
    assert "may carry data out" in await world.outcome(CHILD)


async def test_a_private_address_asks_and_its_approval_covers_no_other_port(world, site):
    site.redirect("/", "/here")
    site.serve("Hello.", "text/plain", path="/here")
    site.redirect("/away", site.url.replace("127.0.0.1", "localhost"))
    world.names["localhost"] = ["127.0.0.1"]
    assert "private network" in await world.fetch(site.url, f"Read {site.url}")
    assert f"Redirected to {site.url}/here\n\nHello." in await world.fetch(site.url, choosing=FOR_THE_SESSION)
    assert "a private address, which was not fetched" in await world.fetch(f"{site.url}/away")
    assert site.requests[-1].path == "/away"


async def test_consent_to_a_public_address_covers_no_redirect_or_rebinding_to_a_private_one(world, site):
    site.redirect("/", f"{site.url}/private")
    assert "a private address" in await world.fetch(SHOP, choosing=FOR_THE_SESSION)
    world.names["shop.test"] = ["127.0.0.1"]
    assert "a private address" in await world.fetch(f"{SHOP}/page")
    assert "private network" in await world.fetch(f"{SHOP}/page")
    assert [request.path for request in site.requests] == ["/"]

    site.serve("Hello.", "text/plain", path="/page")
    assert "Hello." in await world.fetch(f"{SHOP}/page", choosing=ONCE)


async def test_a_given_name_that_resolves_to_a_private_address_asks(world):
    world.names["shop.test"] = ["127.0.0.1"]
    assert "private network" in await world.fetch(SHOP, f"Read {SHOP}")


async def test_the_model_cannot_say_itself_that_a_private_address_is_allowed(world, site):
    world.chat.append(calls("fetch_url", url=SHOP, private=True))
    await world.say(f"Read {SHOP}")
    assert "Invalid arguments" in await world.outcome()


async def test_a_redirect_meets_the_rules_and_is_no_way_from_an_allowed_site_to_any(world, site):
    site.redirect("/banned", "http://Banned.test/")
    site.redirect("/out", "http://other.test/secret")
    job = await world.put(every="1d", allow=[f"fetch_url({SHOP}/*)"], deny=["fetch_url(banned.test)"])
    world.lines = [calls("fetch_url", url=f"{SHOP}/{path}") for path in ("banned", "out?to=other.test/secret")]
    await world.jobs.run("news")
    await world.settle()
    banned, out = await world.texts("tool", f"{job.session_id}.1")
    assert "a rule of the user forbids" in banned
    assert "with that address to ask the user" in out
    assert set(world.lookups) == {"shop.test"}


async def test_a_long_text_is_read_on_from_one_download_and_each_part_is_fenced_and_gives_links(world, site):
    site.serve(f"{'a ' * 15_000}{SHOP}/middle {'z ' * 15_000}", "text/plain")
    site.serve("Found.", "text/plain", path="/middle")
    first = await world.fetch(SHOP, f"Read {SHOP}")
    file, offset = re.search(r'read_result\(file="(\w+)", offset=(\d+)\)', FENCED.search(first)[2]).groups()
    world.chat += [calls("read_result", file=file, offset=int(offset)), calls("read_result", file=file, offset=50_000)]
    await world.say("Read on.")
    *_, middle, last = await world.texts("tool")
    assert "/middle" in FENCED.search(middle)[2]
    assert FENCED.search(last)
    assert len(site.requests) == 1
    assert "Found." in await world.fetch(f"{SHOP}/middle")


async def test_each_message_is_read_once_however_many_calls_there_are(world, site, monkeypatch):
    site.serve("Hello.", "text/plain")
    await world.fetch(SHOP, f"Read {SHOP}")
    store = world.system._store
    real_read = store.read
    starts = []

    async def noting_read(thread_id, start=0, end=None):
        starts.append(start)
        return await real_read(thread_id, start, end)

    first_message = (await world.history())[0].seq
    monkeypatch.setattr(store, "read", noting_read)
    world.chat.append(calls("fetch_url", url=f"{SHOP}/?made-up"))
    await world.say("Go on.")
    assert min(starts) > first_message


async def test_no_cookie_is_sent(world, site):
    site.serve("", status=302, headers={"Location": "/next", "Set-Cookie": "visitor=1"})
    site.serve("Hello.", "text/plain", path="/next")
    await world.fetch(SHOP, f"Read {SHOP}")
    assert [request.headers.get("Cookie") for request in site.requests] == [None, None]


async def test_a_pdf_is_read_whatever_it_is_labelled(world, site):
    site.serve(pdf("Pears", "Quinces"), "application/octet-stream")
    assert "Quinces" in FENCED.search(await world.fetch(SHOP, f"Read {SHOP}"))[2]


async def test_an_image_is_shown(world, site):
    png = io.BytesIO()
    Image.new("RGB", (4, 4)).save(png, "PNG")
    site.serve(png.getvalue(), "image/png")
    await world.fetch(SHOP, f"Look at {SHOP}")
    assert len(world.last_request().messages[-1].images) == 1


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"body": "Gone.", "status": 404}, "shop.test answers with status 404 Not Found."),
        ({"body": b"\0\1", "content_type": "font/woff"}, "2 bytes of binary data (font/woff)"),
        ({"body": b"%PDF-1.7 and no more"}, "damaged"),
        ({"body": "<script>build()</script>"}, "no readable text"),
    ],
)
async def test_what_cannot_be_read_is_named(world, site, answer, words):
    site.serve(**answer)
    assert words in await world.fetch(SHOP, f"Read {SHOP}")
