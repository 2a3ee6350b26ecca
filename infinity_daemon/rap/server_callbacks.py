"""How what a served tool sends reaches the runtime: `callback_for` words it in RAP, and `deliver` posts it."""

import asyncio
import logging
import time
from urllib.parse import quote

import aiohttp

from infinity_daemon.core.inputs import CallEvent, CallQuestion, CallResult, Input, Question, ToolResult, ViewUpdate
from infinity_daemon.rap.protocol import (
    MAX_BODY_BYTES,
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

log = logging.getLogger(__name__)


def callback_for(content: Input, call: Invocation, response_url: str) -> bytes | None:
    """The body to post. None if there is nothing to say: RAP cannot withdraw a question."""
    callback: Callback
    match content:
        case CallResult(result=result):
            callback = ResultCallback.of(call, result.model_copy(update={"text": _text(result)}))
        case CallEvent(result=result, associative=associative, final=final):
            text = _text(result) + "\n[An image was left out.]" * len(result.images)
            callback = EventCallback(
                group_id=call.group_id, tool_call_id=call.id, text=text, associative=associative, final=final
            )
        case CallQuestion(question=None):
            return None
        case CallQuestion(question=Question(kind="oauth", url=url)):
            callback = OAuthCallback(group_id=call.group_id, id=call.id, auth_url=url or "")
        case CallQuestion(question=Question(text=text, choices=choices, default=default)):
            callback = ChoiceCallback(
                group_id=call.group_id,
                id=call.id,
                prompt=text,
                choices=choices,
                default=default,
                response_url=response_url,
            )
        case ViewUpdate():
            callback = ViewCallback(group_id=call.group_id, view_type=content.view_type, content=content.content)
        case _:
            raise ToolError(f"RAP carries results, events, questions and views, and not a {content.kind}.")
    body = callback.model_dump_json().encode()
    if len(body) > MAX_BODY_BYTES:
        raise ToolError(f"The tool sent more than the {MAX_BODY_BYTES // 2**20} MiB that one message may have.")
    return body


def _text(result: ToolResult) -> str:
    # These first words are RAP's only mark of a failure.
    return f"Error: {result.text.removeprefix('Error: ')}" if result.error else result.text


async def deliver(http: aiohttp.ClientSession, call: Invocation, body: bytes, key: str) -> bool:
    """Post until the runtime takes or refuses it. False if the runtime is past hearing of this call."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": quote(key)}
    deadline, pause = time.monotonic() + GIVE_UP_SECONDS, FIRST_RETRY_SECONDS
    while time.monotonic() < deadline:
        try:
            async with http.post(call.callback_url, data=body, headers=headers, allow_redirects=False) as response:
                if 300 <= response.status < 500:
                    log.warning("A callback of %s was refused with status %s.", call.operation, response.status)
                if response.status < 500:
                    return response.status not in CALL_IS_GONE
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            break
        except (aiohttp.ClientError, TimeoutError):
            pass
        await asyncio.sleep(pause)
        pause = min(2 * pause, LONGEST_RETRY_SECONDS)
    log.warning("The callback URL of %s cannot be reached.", call.operation)
    return False
