"""`Handler`: what Lambda calls, and the two kinds of event that it is given: a queue's batch and a URL's request."""

import asyncio
import base64
import json
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Self

from infinity_daemon.aws.queue import LONGEST_DELAY_SECONDS, Queue
from infinity_daemon.aws.services import Json
from infinity_daemon.errors import InfinityError, Unavailable

logger = logging.getLogger(__name__)
LAST_SECONDS = 10
"""What is kept of a function's time, to tell Lambda which messages have failed."""


class Handler:
    """A Lambda function's handler."""

    def __call__(self, event: Json, context: Any) -> Json:
        return self._runner.run(self.handle(event, context.get_remaining_time_in_millis() / 1000))

    @cached_property
    def _runner(self) -> asyncio.Runner:
        return asyncio.Runner()  # One loop serves all calls, so that connections are kept between them.

    async def handle(self, event: Json, seconds_left: float) -> Json:
        raise NotImplementedError


async def take_batch(
    queue: Queue, event: Json, seconds_left: float, take: Callable[[list[str | bytes]], Awaitable[None]]
) -> Json:
    """Give each group's messages to `take`, all groups at once. Returns those that Lambda is to deliver again."""
    groups: dict[str, list[Json]] = {}
    for record in event["Records"]:
        groups.setdefault(record["attributes"].get("MessageGroupId", record["messageId"]), []).append(record)

    async def failures_among(records: list[Json]) -> list[Json]:
        try:
            async with asyncio.timeout(max(seconds_left - LAST_SECONDS, seconds_left / 2)):
                await take([await queue.json_of(record["body"]) for record in records])
        except Exception as error:
            logger.warning("Messages will come again: %r", error, exc_info=not isinstance(error, InfinityError))
            await _come_back_soon(queue, records)
            return records  # A group fails as one, so that its order is kept.
        if len(groups) > 1:  # Lambda would keep this group locked until the slowest has ended.
            with suppress(Unavailable):
                for record in records:
                    await queue.acknowledge(record["receiptHandle"])
        return []

    failed = await asyncio.gather(*map(failures_among, groups.values()))
    return {"batchItemFailures": [{"itemIdentifier": record["messageId"]} for group in failed for record in group]}


async def _come_back_soon(queue: Queue, records: list[Json]) -> None:
    """Spare failed messages the queue's own timeout, which is as long as a function may run."""
    tries = max(int(record["attributes"]["ApproximateReceiveCount"]) for record in records)
    with suppress(Unavailable):
        for record in records:
            await queue.give_back(record["receiptHandle"], min(2**tries, LONGEST_DELAY_SECONDS))


class UrlRequest(NamedTuple):
    """A request to a Function URL. The names of its headers are in lower case."""

    method: str
    host: str
    path: str
    headers: dict[str, str]
    body: bytes

    @classmethod
    def of(cls, event: Json) -> Self:
        text = event.get("body") or ""
        body = base64.b64decode(text) if event.get("isBase64Encoded") else text.encode()
        context = event["requestContext"]
        return cls(context["http"]["method"], context["domainName"], event["rawPath"], event["headers"], body)


async def respond(answering: Awaitable[Json]) -> Json:
    """Return a Function URL's response. An error has the same form as the daemon's."""
    try:
        status, body = 200, await answering
    except InfinityError as error:
        message = str(error)
        if error.status >= 500:  # Its words name our resources, and anyone may be asking.
            logger.warning("A request has failed: %s", error)
            message = "That could not be stored. Try again."
        status, body = error.status, {"error": {"code": error.code, "message": message}}
    return {"statusCode": status, "headers": {"content-type": "application/json"}, "body": json.dumps(body)}
