"""Documents and long texts that go with a message."""

import base64
import re

import pytest

from tests.documents import making
from tests.documents.making import SCAN, docx, long_pdf, pdf
from tests.model_server import Call
from tests.world import Session


def attached(name, data):
    return {"name": name, "data": base64.b64encode(data).decode()}


def way_on(text):
    file, offset = re.search(r'Read on with read_result\(file="(\w+)", offset=(\d+)\)\.]', text).groups()
    return Call("read_result", file=file, offset=int(offset))


async def test_a_long_document_is_read_on_after_a_restart_and_in_a_fork(world, model):
    session = await world.session()
    await session.say("", attachments=[attached("book.pdf", long_pdf(7)), attached("note", docx("Café"))])
    message = (await model.sees("Attached file book.pdf:\n```\n[Page 1]\nLeaf 1.")).last
    assert "Leaf 6." not in message
    assert "Attached file note:\n```\n[Part 1]\nCafé\n```\n[Part 1 of 1.]" in message
    await session.becomes("idle")
    await world.restart()
    fork = Session(world, (await world.ok("POST", f"/sessions/{session.id}/fork", {}))["id"])
    model.queue(way_on(message), "Done.")
    await fork.say("Go on")
    assert "[Page 6]\nLeaf 6." in (await model.sees("[Pages 6 to 7 of 7.]")).last


async def test_a_long_text_is_read_on(world, model):
    session = await world.session()
    await session.say("Look", attachments=[attached("a.log", b"a" * 24_000 + b"quince" + b"z" * 300_000)])
    message = (await model.sees("The first 24,000 of 324,006 characters")).last
    await session.becomes("idle")
    model.queue(way_on(message), "Done.")
    await session.say("Go on")
    assert (await model.sees("quince")).last.startswith("quincezzz")


async def test_scanned_pages_go_as_images_a_few_at_a_time(world, model):
    session = await world.session()
    await session.say("Look", attachments=[attached("scan.pdf", pdf(*[SCAN] * 6))])
    request = await model.sees("[Pages 1 to 5 of 6.")
    assert request.turns[-1].images == 5
    await session.becomes("idle")
    model.queue(way_on(request.last), "Done.")
    await session.say("Go on")
    await session.says("Done.")
    assert sum(turn.images for turn in model.requests[-1].turns) == 6


async def test_a_model_that_cannot_see_is_told_why_it_gets_nothing_of_a_scan(world, model):
    session = await world.session(model="test/two")
    await session.say("Look", attachments=[attached("scan.pdf", pdf(SCAN))])
    request = await model.sees("[Page 1 is scanned")
    assert request.turns[-1].images == 0
    assert "which this model cannot see" in request.last


@pytest.mark.parametrize(
    ("attachment", "cause"),
    [
        (
            attached("a.pdf", pdf("x", trailer=making.PASSWORD_ENTRIES)),
            "Cannot attach a.pdf. The document is encrypted",
        ),
        (attached("a.ini", "café".encode("cp1252")), "a.ini, line 1: this is not UTF-8"),
        ({"name": "a.txt", "data": "plain text!"}, "a.txt is not base64"),
    ],
)
async def test_a_message_with_a_bad_attachment_is_refused_whole(world, attachment, cause):
    session = await world.session()
    body = {"text": "Look", "attachments": [attachment]}
    status, answer = await world.request("POST", f"/threads/{session.id}/messages", body)
    assert status == 400
    assert cause in str(answer)
    assert await session.history() == []
