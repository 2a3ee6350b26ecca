"""Conversations, on each service."""

import io
import random
import subprocess
import sys

import pytest
from PIL import Image

from infinity_daemon.features.channels.markup import paginate, spans_of, utf16_length
from tests.channels.conftest import connect, in_time
from tests.channels.services import TOKENS, Slack, file
from tests.documents.making import pdf
from tests.model_server import Call, Stall
from tests.world import until


async def test_a_chat_is_one_session_until_it_asks_for_a_new_one(app, world, model):
    model.queue(thinking := Stall("It is **bold** 😀 `a<b` <!channel> [here](http://a.test/x) *and* ~~not~~"))
    await app.say("my name is <Ada> & co")
    await until(lambda: app.signs)
    thinking.go.set()
    post = await app.shows("It is bold 😀 a<b <!channel> here (http://a.test/x) and not")
    assert post.styled == [("bold", "bold"), ("code", "a<b"), ("italic", "and"), ("strike", "not")]

    await world.restart()
    await app.say("again")
    assert "my name is <Ada> & co" in (await model.sees("again")).text
    for text in (f"{app.prefix}new", f"{app.prefix}model test/two", "/etc/hosts is a path"):
        await app.say(text)
    request = await model.sees("is a path")
    assert "Ada" not in request.text
    assert request.model == "two"


async def test_the_commands(app, world, model):
    model.queue(Call("schedule", cron="30 7 * * *", task="Brief me."), "Done.")
    await app.say("brief me daily")
    await app.shows("Its trigger: At 07:30")
    await app.shows("Done.")
    for command, answer in [
        ("status", "): waiting"),
        ("jobs", "waiting. At 07:30"),
        ("model", "▸ test/one\n• test/two"),
        ("model nonsense", "There is no model nonsense"),
        ("stop", "Stopped"),
        ("help", "new: start"),
    ]:
        await app.say(app.prefix + command)
        await app.shows(answer)
    assert (await world.ok("GET", "/sessions"))["sessions"][0]["status"] == "stopped"
    assert len(model.requests) == 2


async def test_photos_and_documents_come_in_and_what_cannot_is_named(app, model):
    Image.new("RGB", (8, 8)).save(photo := io.BytesIO(), "JPEG")
    await app.say("too much", file=file("big.pdf", "application/pdf", bytes(21 * 2**20)))
    await app.say("", file=file("song.ogg", "audio/ogg", b"OggS"))
    await app.say("", file=file("a.zip", "application/zip", b"PK\x03\x04\0\xff"))
    await app.say("what is this?", file=file("p.jpg", "image/jpeg", photo.getvalue()))
    await app.say("", file=file("bill.pdf", "application/pdf", pdf("Total 17")))
    request = await model.sees("Total 17")
    assert [turn.images for turn in request.turns if "what is this?" in turn.text] == [1]
    assert "too much" not in request.text
    for named in ("big.pdf is over 16 MiB", "I can read text", "a.zip"):
        await app.shows(named)


async def test_a_long_reply_arrives_whole_and_in_order_through_outages_limits_and_a_restart(app, world, model, clock):
    code = "\n".join(f"line {number} 😀" for number in range(900))
    model.queue(f"```\n{code}\n```", "the second")
    app.on_post = lambda _: len(app.posts) == 1 and app.failures.extend(["slow down", "down", "down", "markup"])
    await app.say("one")
    await until(lambda: len(app.failures) == 3)
    await app.say("two")
    await model.sees("two")
    await clock.advance(39)
    assert len(app.failures) == 3
    assert "slow down" in (await world.ok("GET", "/sessions"))["sessions"][0]["warnings"][0]
    await world.restart()
    await in_time(clock, lambda: "the second" in app.texts)
    assert "".join(app.texts) == f"{code}the second"
    assert [bool(post.styled) for post in app.posts[:3]] == [True, False, True]


@pytest.mark.parametrize("seed", range(20))
def test_pages_fit_and_lose_nothing(seed):
    chance = random.Random(seed)
    pieces = ["**", "*", "`", "```\n", "\n", "\n\n", "- ", "> ", "# ", "😀", "word ", "x" * 70, "|a|\n|-|\n", "[a](b)"]
    spans = spans_of("".join(chance.choices(pieces, k=300)))
    pages = ["".join(span.text for span in page) for page in paginate(spans, 50)]
    assert all(page.strip() and utf16_length(page) <= 50 for page in pages)
    assert "".join("".join(pages).split()) == "".join("".join(span.text for span in spans).split())


async def test_the_backlog_is_answered_and_a_repeat_is_not(app, world, model):
    first = await app.say("first")
    post = await app.shows("ok")
    await app.say(f"{app.prefix}new")
    await app.shows("new session")
    await world.stop()
    for number in range(30):
        await app.say(f"message {number}.")
    await app.say("about the old one", reply_to=post)
    await world.start()
    await app.deliver_again(first)
    await app.say("the last")
    text = (await model.sees("the last")).text
    assert [line for line in text.split("\n") if line.startswith("message")] == [f"message {n}." for n in range(30)]
    assert "first" not in text
    assert (await model.sees("about the old one")).text.count("first") == 1
    await until(lambda: not app.unconfirmed)


async def test_only_a_paired_user_is_heard_and_a_code_works_once_and_not_for_long(service, world, model, clock):
    await connect(world, service, is_listed=False)

    async def code():
        return (await world.ok("POST", "/pairings"))["code"]

    async def heard(*texts, user):
        for text in texts:
            await service.say(text, user)
        await until(lambda: not service.unconfirmed)
        return [person["user"] for person in (await world.ok("GET", "/pairings"))["people"]]

    expired = await code()
    await clock.advance(minutes=11)
    assert await heard("hello", expired, user=service.owner) == []
    right = await code()
    assert await heard(*["A" * 12] * 5, right, user=service.stranger) == []
    assert await heard(f" {right[:6].lower()}-{right[6:]} ", user=service.owner) == [str(service.owner)]
    await world.restart()
    assert await heard(right, "let me in", user=service.stranger) == [str(service.owner)]
    await service.say("in a group", in_group=True)
    await service.say("now it is me")
    await service.shows("ok")
    assert [request.last.split("\n")[-1] for request in model.requests] == ["now it is me"]
    assert {post.chat for post in service.posts} == {service.chat_of(service.owner)}

    await world.ok("DELETE", f"/pairings/{service.owner}")
    assert await heard("still there?", user=service.owner) == []
    assert len(model.requests) == 1


async def test_no_token_reaches_a_command(service, world, model):
    await connect(world, service, '[permissions]\nallow = ["run_command"]')
    model.queue(Call("run_command", command="env"), "listed")
    await service.say("env")
    await service.shows("listed")
    assert "PATH=" in model.requests[-1].text
    assert not any(token in model.requests[-1].text for token in TOKENS.values())


@pytest.mark.parametrize("service", [Slack], indirect=True)
async def test_in_slack_a_mention_begins_a_thread_with_a_session_of_its_own(app, model):
    await app.say("in private")
    await app.shows("ok")
    model.queue("in the thread", "still there")
    await app.say("@bot hello", in_group=True)
    post = await app.shows("in the thread")
    await app.sockets[0].send_json({"type": "disconnect", "reason": "refresh_requested"})
    await app.say("@bot more", in_group=True, reply_to=post)
    assert (await app.shows("still there")).thread == post.thread
    assert post.chat == "C7"
    assert "hello" in model.requests[-1].text
    assert "private" not in model.requests[-1].text


def test_a_channel_that_is_not_set_up_is_not_imported():
    code = "import sys, infinity_daemon.daemon.main; print(*[name for name in sys.modules if 'channels.' in name])"
    names = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert sorted(name.rpartition(".")[2] for name in names) == ["feature", "host", "pairing", "settings"]
