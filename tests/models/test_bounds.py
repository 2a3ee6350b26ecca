"""Answers that are too long, too slow or oddly written, from a server that sends exact bytes."""

import asyncio
import json

import pytest
from aiohttp import web

from infinity_daemon.models import event_streams, http
from infinity_daemon.models.base import AccessRefused, BrokenReply
from tests.model_server import Raw, block, chunk, message_end, message_start


@pytest.fixture
def answered_by(aiohttp_server, server, talk_to):
    """Start a conversation with a server that answers with these chunks, and then stays silent."""

    async def start(api, chunks, status=200, content_type="text/event-stream", **settings):
        async def answer(request):
            response = web.StreamResponse(status=status, headers={"Content-Type": content_type})
            await response.prepare(request)
            async for data in chunks():
                await response.write(data)
            return response

        app = web.Application()
        app.router.add_post("/{path:.*}", answer)
        exact = await aiohttp_server(app, host="127.0.0.1")
        return talk_to(server.provider(api, base_url=str(exact.make_url("/")), **settings))

    return start


@pytest.mark.parametrize("content_type", ["text/event-stream; charset=utf-8", "text/plain"])
async def test_events_are_read_without_names_and_however_they_are_split(answered_by, content_type):
    text = "世界\u2028again"
    events = [message_start(), *block(0, {"type": "text"}, text=[text]), *message_end("end_turn")]
    stream = ": a comment\r\n\r\n" + "".join(f"data:{json.dumps(e, ensure_ascii=False)}\r\n\r\n" for e in events)

    async def byte_by_byte():
        for byte in stream.encode():
            yield bytes([byte])
            await asyncio.sleep(0)

    talk = await answered_by("anthropic", byte_by_byte, content_type=content_type)
    assert (await talk.ask()).text == text


async def test_an_event_may_be_megabytes_long(server, talk):
    server.queue("word " * 1_000_000)
    assert len((await talk.ask()).text) == 5_000_000


async def test_a_reply_has_a_bound_on_its_size(server, talk, monkeypatch):
    monkeypatch.setattr(event_streams, "MAX_STREAM_BYTES", 2**20)
    server.queue(Raw(*[chunk(content="x" * 2**18)] * 5))
    with pytest.raises(BrokenReply, match="over 1 MB"):
        await talk.ask()


async def test_a_reply_that_trickles_for_ever_has_a_deadline(answered_by, monkeypatch):
    async def trickle():
        while True:
            yield b": still here\n\n"
            await asyncio.sleep(0.01)

    monkeypatch.setattr(http, "REPLY_SECONDS", 0)
    talk = await answered_by("openai", trickle, silence_seconds=1.5)
    with pytest.raises(BrokenReply, match=r"took over 1\.5 seconds"):
        await talk.ask()


@pytest.mark.parametrize("rest", ["endless", "stalled"])
async def test_an_error_is_told_by_its_status_and_the_start_of_its_body(answered_by, api, rest, monkeypatch):
    async def body():
        yield b"No such key. "
        while rest == "endless":
            yield b"x" * 2**16
            await asyncio.sleep(0)
        await asyncio.Future()

    if rest == "stalled":
        monkeypatch.setattr(http, "ERROR_BODY_SECONDS", 0.2)
    talk = await answered_by(api, body, status=401, content_type="text/plain")
    with pytest.raises(AccessRefused, match=r"\(401\): No such key"):
        await talk.ask()
