"""A thread's events as server-sent events."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import assert_never

from aiohttp import web

from infinity_daemon.core.messages import Entry
from infinity_daemon.core.status import Prompt, SessionStatus
from infinity_daemon.daemon import shapes
from infinity_daemon.errors import BadInput, InfinityError, LimitExceeded
from infinity_daemon.models.base import Delta
from infinity_daemon.system.feed import ThreadEvent, View
from infinity_daemon.system.handle import ThreadHandle
from infinity_daemon.system.hub import Discarded

SLOW_CLIENT_SECONDS = 30
MAX_STREAMS = 1_000
UNPACED_STREAMS = 4
REMEMBERED_EVENTS = 256


class EventStreams:
    def __init__(self, warnings: Callable[[], list[str]]) -> None:
        self._warnings = warnings
        self._open: Counter[str] = Counter()
        """Streams by thread."""
        self._encoded: dict[int, tuple[ThreadEvent, bytes]] = {}

    async def serve(self, request: web.Request, thread: ThreadHandle) -> web.StreamResponse:
        after = request.headers.get("Last-Event-ID", "").strip() or "0"
        if not (after.isascii() and after.isdigit() and len(after) < 19):
            raise BadInput("Last-Event-ID must be the id of a message event.")
        if self._open.total() >= MAX_STREAMS:
            raise LimitExceeded(f"The daemon serves at most {MAX_STREAMS:,} event streams. Close some.")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})
        self._open[thread.id] += 1
        is_paced = self._open[thread.id] > UNPACED_STREAMS
        try:
            async with aclosing(thread.event_batches(int(after))) as batches:
                batch = await anext(batches)  # So that damage is reported as an error.
                await response.prepare(request)
                with suppress(InfinityError, TimeoutError, ConnectionError):
                    while True:
                        encode = self._encode_once if (crowd := self._open[thread.id]) > 1 else self._encode
                        async with asyncio.timeout(SLOW_CLIENT_SECONDS):
                            await response.write(b"".join(map(encode, batch)))
                        if is_paced:  # Those who join a crowd get their events in fewer writes.
                            await asyncio.sleep(min(crowd / 1000, 0.1))
                        batch = await anext(batches)
        finally:
            self._open -= Counter([thread.id])
            if not self._open:
                self._encoded.clear()
        response.force_close()
        return response

    def _encode_once(self, event: ThreadEvent) -> bytes:
        """Streams on one session are given the same objects."""
        if id(event) not in self._encoded:
            if len(self._encoded) >= REMEMBERED_EVENTS:
                self._encoded.clear()
            self._encoded[id(event)] = event, self._encode(event)
        return self._encoded[id(event)][1]

    def _encode(self, event: ThreadEvent) -> bytes:
        match event:
            case Entry():
                head, data = f"message\nid: {event.seq}", shapes.Message.of(event).model_dump_json()
            case Delta():
                head, data = "thinking" if event.thinking else "delta", json.dumps({"text": event.text})
            case Discarded():
                head, data = "discard", "{}"
            case View():
                head, data = "view", json.dumps({"view_type": event.view_type, "content": event.content})
            case Prompt():
                head, data = "prompt", event.model_dump_json()
            case SessionStatus():
                head, data = "status", shapes.Session.of(event, self._warnings()).model_dump_json()
            case _:
                assert_never(event)
        return f"event: {head}\ndata: {data}\n\n".encode()
