"""`EventStreams`: serves a thread's events as server-sent events, and disconnects a client that stops reading."""

import asyncio
import fcntl
import json
import sys
import termios
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import assert_never

from aiohttp import web

from infinity_daemon.core.messages import Entry
from infinity_daemon.core.status import Prompt, SessionStatus
from infinity_daemon.daemon.api import schemas
from infinity_daemon.errors import BadInput, InfinityError, LimitExceeded
from infinity_daemon.models.base import Delta
from infinity_daemon.system.event_reader import ThreadEvent, View
from infinity_daemon.system.events.bus import Discarded
from infinity_daemon.system.handle import ThreadHandle

SLOW_CLIENT_SECONDS = 30
CHECK_SECONDS = 1
MAX_STREAMS = 1_000
WRITE_BYTES = 2**16


class EventStreams:
    """The open streams of a daemon."""

    def __init__(self, warnings: Callable[[], list[str]]) -> None:
        """`warnings` returns those that concern every session."""
        self._warnings = warnings
        self._open_streams = 0

    async def serve(self, request: web.Request, thread: ThreadHandle) -> web.StreamResponse:
        after = _last_event_id(request)
        if self._open_streams >= MAX_STREAMS:
            raise LimitExceeded(f"The daemon serves at most {MAX_STREAMS:,} event streams. Close some.")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
        self._open_streams += 1
        try:
            async with aclosing(thread.event_batches(after)) as batches:
                first_batch = await anext(batches)  # Before the headers, so that damage is reported as an error.
                await response.prepare(request)
                with suppress(InfinityError, ConnectionError):
                    await self._send_batches(_Client(request, response), first_batch, batches)
        finally:
            self._open_streams -= 1
        if request.transport:
            # Have the server wait for the last byte before it closes. uvloop cannot abort a connection that is closing.
            request.transport.set_write_buffer_limits(0)
        response.force_close()
        return response

    async def _send_batches(
        self, client: "_Client", batch: list[ThreadEvent], later_batches: AsyncIterator[list[ThreadEvent]]
    ) -> None:
        while True:
            # A long replay is encoded only as fast as it is read.
            unsent = bytearray()
            for event in batch:
                unsent += self._encode(event)
                if len(unsent) >= WRITE_BYTES:
                    await client.write(unsent)
                    unsent = bytearray()
            if unsent:
                await client.write(unsent)
            batch = await anext(later_batches)

    def _encode(self, event: ThreadEvent) -> bytes:
        id_line = ""
        match event:
            case Entry():
                name = "message"
                id_line = f"id: {event.seq}\n"
                data = schemas.Message.of(event).model_dump_json()
            case Delta():
                name = "thinking" if event.thinking else "delta"
                data = json.dumps({"text": event.text})
            case Discarded():
                name = "discard"
                data = "{}"
            case View():
                name = "view"
                data = json.dumps({"view_type": event.view_type, "content": event.content})
            case Prompt():
                name = "prompt"
                data = event.model_dump_json()
            case SessionStatus():
                name = "status"
                data = schemas.Session.of(event, self._warnings()).model_dump_json()
            case _:
                assert_never(event)
        return f"event: {name}\n{id_line}data: {data}\n\n".encode()


def _last_event_id(request: web.Request) -> int:
    given = request.headers.get("Last-Event-ID", "").strip() or "0"
    if not (given.isascii() and given.isdigit() and len(given) < 19):
        raise BadInput("Last-Event-ID must be the id of a message event.")
    return int(given)


class _Client:
    """The reader of one stream. It is disconnected once it has left data unread, and read none, for too long.

    A timeout on each write would not do: buffers take a lot before a write waits, and closing a connection politely
    waits for those same buffers. So this checks how much is unread, for as long as anything is, and then aborts. The
    server cancels the handler of a connection that is lost.
    """

    def __init__(self, request: web.Request, response: web.StreamResponse) -> None:
        if request.transport is None:
            raise ConnectionResetError
        self._transport = request.transport
        self._response = response
        self._loop = asyncio.get_running_loop()
        self._unread_bytes = 0
        """How much is unread, unless the client has read some since the last check."""
        self._last_read_at = 0.0

    async def write(self, data: bytearray) -> None:
        if not self._unread_bytes:
            self._last_read_at = self._loop.time()
            self._loop.call_later(CHECK_SECONDS, self._check)
        self._unread_bytes += len(data)
        await self._response.write(data)

    def _check(self) -> None:
        unread_bytes = self._transport.get_write_buffer_size() + self._bytes_in_kernel()
        if unread_bytes < self._unread_bytes:
            self._last_read_at = self._loop.time()
        self._unread_bytes = unread_bytes
        if not unread_bytes:
            return
        if self._loop.time() - self._last_read_at >= SLOW_CLIENT_SECONDS:
            self._transport.abort()
        else:
            self._loop.call_later(CHECK_SECONDS, self._check)

    def _bytes_in_kernel(self) -> int:
        """Return how much the socket holds that its other end has not taken. Only Linux says."""
        if sys.platform != "linux" or self._transport.is_closing():
            return 0
        descriptor = self._transport.get_extra_info("socket").fileno()
        return int.from_bytes(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
