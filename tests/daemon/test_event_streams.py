"""A client that stops reading its stream is disconnected, and one that reads slowly is not."""

import asyncio
import select
import socket
import sys
from contextlib import ExitStack

import pytest

from infinity_daemon.daemon.api import event_stream
from tests.world import until


@pytest.fixture
def open_stream(world, monkeypatch):
    monkeypatch.setattr(event_stream, "SLOW_CLIENT_SECONDS", 0.5)
    monkeypatch.setattr(event_stream, "CHECK_SECONDS", 0.02)
    with ExitStack() as exits:

        def open_stream(session):
            client = exits.enter_context(socket.socket(socket.AF_UNIX))
            client.connect(world.paths.socket)
            client.sendall(f"GET /v1/threads/{session.id}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            client.setblocking(False)
            return client

        yield open_stream


def is_closed(client):
    """Without reading, which would let the daemon flush its buffers."""
    poller = select.poll()
    poller.register(client, select.POLLHUP)
    return bool(poller.poll(0))


@pytest.mark.parametrize(
    "words", [400_000, pytest.param(1, marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux says"))]
)
async def test_unread_streams_are_closed_and_hold_up_nothing(world, model, open_stream, words):
    session = await world.session()
    model.queue("long " * words)
    await session.ask("go")
    clients = [open_stream(session) for _ in range(100)]
    await (await world.session()).ask("Are you held up?")
    await until(lambda: all(map(is_closed, clients)))
    await until(lambda: not world.daemon.system.is_watched(session.id))


async def test_a_client_that_reads_slowly_or_has_nothing_to_read_stays(world, model, open_stream):
    session = await world.session()
    model.queue("long " * 400_000)
    await session.ask("go")
    client = open_stream(session)
    received = b""
    while b"event: status" not in received[-(2**17) :]:
        piece = await asyncio.get_running_loop().sock_recv(client, 2**16)
        assert piece
        received += piece
        await asyncio.sleep(0.03)
    await asyncio.sleep(2 * event_stream.SLOW_CLIENT_SECONDS)
    assert not is_closed(client)
