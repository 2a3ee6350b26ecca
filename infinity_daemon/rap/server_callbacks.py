"""A tool server's callbacks: `callback_for` words what a tool sends in RAP, and `deliver` posts that."""

import asyncio
import logging
import time
from http import HTTPStatus
from urllib.parse import quote

import aiohttp

from infinity_daemon.core.inputs import CallEvent, CallQuestion, CallResult, Input, Question, ToolResult, ViewUpdate
from infinity_daemon.net.serving import MAX_BODY_BYTES
from infinity_daemon.rap.protocol import (
    Callback,
    ChoiceCallback,
    EventCallback,
    Invocation,
    OAuthCallback,
    ResultCallback,
    ViewCallback,
)
from infinity_daemon.tools.base import ToolError

FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 10
GIVE_UP_SECONDS = 7 * 24 * 3600
CALL_IS_GONE = (401, 403, 404, 410)
TRY_LATER = (408, 429)

logger = logging.getLogger(__name__)


class TooLargeToDeliver(ToolError):
    """The runtime, or something in front of it, has refused a callback for its size."""


def callback_for(content: Input, invocation: Invocation, response_url: str) -> bytes | None:
    """Return the body to post, or None if there is nothing to say. Raises ToolError for what RAP cannot carry."""
    callback: Callback
    match content:
        case CallResult(result=result):
            callback = ResultCallback.of(invocation, result.model_copy(update={"text": _marked_text(result)}))
        case CallEvent(result=result, associative=associative, final=final):
            image_notes = ["[An image was left out.]" for _ in result.images]
            text = "\n".join([_marked_text(result), *image_notes])
            callback = EventCallback(
                group_id=invocation.group_id,
                tool_call_id=invocation.id,
                text=text,
                associative=associative,
                final=final,
            )
        case CallQuestion(question=None):
            return None  # RAP cannot withdraw a question.
        case CallQuestion(question=Question(kind="oauth", url=url)):
            callback = OAuthCallback(group_id=invocation.group_id, id=invocation.id, auth_url=url or "")
        case CallQuestion(question=Question(text=text, choices=choices, default=default)):
            callback = ChoiceCallback(
                group_id=invocation.group_id,
                id=invocation.id,
                prompt=text,
                choices=choices,
                default=default,
                response_url=response_url,
            )
        case ViewUpdate():
            callback = ViewCallback(group_id=invocation.group_id, view_type=content.view_type, content=content.content)
        case _:
            raise ToolError(f"RAP carries results, events, questions and views, and not a {content.kind}.")
    body = callback.model_dump_json().encode()
    if len(body) > MAX_BODY_BYTES:
        raise ToolError(f"The tool sent more than the {MAX_BODY_BYTES // 2**20} MiB that one message may have.")
    return body


def _marked_text(result: ToolResult) -> str:
    if not result.error:
        return result.text
    return f"Error: {result.text.removeprefix('Error: ')}"  # This first word is RAP's only mark of a failure.


async def deliver(http: aiohttp.ClientSession, invocation: Invocation, body: bytes, idempotency_key: str) -> bool:
    """Post until the runtime takes or refuses it. Returns False if the runtime no longer wants this call."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": quote(idempotency_key)}
    deadline = time.monotonic() + GIVE_UP_SECONDS
    pause_seconds = FIRST_RETRY_SECONDS
    while time.monotonic() < deadline:
        try:
            async with http.post(
                invocation.callback_url, data=body, headers=headers, allow_redirects=False
            ) as response:
                if response.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                    raise TooLargeToDeliver(f"The tool has run, but its {len(body):,} bytes are too many to deliver.")
                is_passing = response.status >= 500 or response.status in TRY_LATER
                if response.status >= 300 and not is_passing:
                    logger.warning(
                        "A callback of %s was refused with status %s.", invocation.operation, response.status
                    )
                if not is_passing:
                    return response.status not in CALL_IS_GONE
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            break
        except (aiohttp.ClientError, TimeoutError):
            pass
        await asyncio.sleep(pause_seconds)
        pause_seconds = min(2 * pause_seconds, LONGEST_RETRY_SECONDS)
    logger.warning("The callback URL of %s cannot be reached.", invocation.operation)
    return False
