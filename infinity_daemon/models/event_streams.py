"""Splits the body of a response into events: server-sent events, or Bedrock's binary frames.

The SDKs' own iterators do not serve here. They hide the `[DONE]` that tells a whole reply from a cut one, and
Anthropic's drops the unnamed events that compatible servers send.
"""

import base64
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NamedTuple

import httpx2

from infinity_daemon.models.base import BrokenReply
from infinity_daemon.models.failures import Failure

MAX_STREAM_BYTES = 256 * 2**20


class StreamEvent(NamedTuple):
    """One event of a stream. `data` is usually JSON."""

    data: str
    is_error: bool


async def server_sent_events(response: httpx2.Response) -> AsyncGenerator[StreamEvent]:
    """Yield each server-sent event, whether it has a name or not."""
    async with aclosing(_bounded_chunks(response)) as chunks:
        # The parser takes a response, and insists on a content type that not every server gives.
        headers = {"Content-Type": "text/event-stream"}
        relabelled = httpx2.Response(200, headers=headers, content=chunks, request=response.request)
        async for event in httpx2.EventSource(relabelled, max_event_size=None):
            yield StreamEvent(event.data, is_error=event.event == "error")


async def aws_events(response: httpx2.Response) -> AsyncGenerator[StreamEvent]:
    """Yield the event of Messages that each frame of an AWS event stream holds, or the exception that it reports."""
    # Only Bedrock needs botocore, and has imported it by now.
    from botocore.eventstream import EventStreamBuffer

    frames = EventStreamBuffer()
    async with aclosing(_bounded_chunks(response)) as chunks:
        async for chunk in chunks:
            frames.add_data(chunk)
            for frame in frames:
                if frame.headers.get(":message-type") in ("exception", "error"):
                    yield _aws_error(frame)
                elif frame.headers.get(":event-type") == "chunk":
                    data = base64.b64decode(json.loads(frame.payload)["bytes"])
                    yield StreamEvent(data.decode(), is_error=False)


def _aws_error(frame: Any) -> StreamEvent:
    """Return the event for a failed frame. An exception is described in its payload, and an error in its headers."""
    error = {
        "type": frame.headers.get(":exception-type") or frame.headers.get(":error-code"),
        "message": frame.headers.get(":error-message"),
    }
    if frame.payload:
        payload = json.loads(frame.payload)
        error["message"] = payload.get("message") or payload.get("Message")
    return StreamEvent(json.dumps(error), is_error=True)


async def _bounded_chunks(response: httpx2.Response) -> AsyncGenerator[bytes]:
    size = 0
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            size += len(chunk)
            if size > MAX_STREAM_BYTES:
                raise Failure(f"the reply is over {MAX_STREAM_BYTES // 2**20} MB", error_class=BrokenReply)
            yield chunk
