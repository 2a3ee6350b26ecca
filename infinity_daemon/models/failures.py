"""Turns what went wrong with a request into the error that tells the system what to do next: `classify`."""

import json
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from infinity_daemon.core.values import clean, clip
from infinity_daemon.models.base import (
    AccessRefused,
    BrokenReply,
    ContextOverflow,
    ProviderError,
    ProviderUnavailable,
    RequestRejected,
)

QUOTA_WAIT_SECONDS = 900
MAX_WAIT_SECONDS = 31 * 86400
MAX_QUOTED_CHARACTERS = 600
MAX_SEARCHED_CHARACTERS = 20_000

# Each pattern is searched for in the whole body of an error, as JSON in lower case. Codes and types tell as much as
# the message does, and every provider keeps them in another field.
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)[ _]exceeded|maximum (context|prompt|model) length"
    r"|(prompt|input) (is )?too long|exceed\w*[ _][^.]{0,40}context[ _](length|window|size|limit)"
    r"|context (length|window|size) (has been|was|is) (exceeded|only|full)|context window exceeds"
    r"|(greater|longer|larger) than the [^.]{0,20}context|(input token count|input length).{0,40}exceeds"
    r"|reduce the length of the (messages|prompt|input)|exceeded model token limit|too large for model"
    r"|prompt token count.{0,30}exceeds|too many total text bytes|request_too_large"
    r"|too many (images|input tokens)|too much media|payload size exceeds"
)
_SPENT_QUOTA = re.compile(
    r"insufficient[ _](quota|credits|balance)|exceeded your current quota|credit balance|billing_(error|hard_limit)"
    r"|api usage limits|spend(ing)?[ _](limit|cap)|key limit exceeded"
)
_THROTTLED = re.compile(r"rate[ _]?limit|throttl|too many requests|resource_exhausted")
_BAD_KEY = re.compile(r"api[ _]key[ _](not valid|invalid|expired)|valid api key|invalid_api_key|authentication_error")
_MODERATED = re.compile(
    r"(input|prompt|content|message) (was|has been) flagged|flagged_input|requires moderation|prompt injection"
    r"|content[ _](policy|filter|violates)|prohibited_content|safety_check"
)
_NO_ACCESS_CODE = re.compile(r"permission_error|not_found_error|model_not_found|(accessdenied|notfound)exception")
_REJECTION_CODE = re.compile(r"\binvalid_[a-z]|validationexception|[a-z]_policy")
_OUTAGE_CODE = re.compile(
    r"overloaded_error|\bapi_error|server_error|internal_error|timeout_error|network_error|service_unavailable"
    r"|server_is_overloaded|slow_down|insufficient_system_resource"
    r"|(internalserver|serviceunavailable|modelstreamerror|modeltimeout|modelnotready)exception"
)
_OUTAGE_WORDS = re.compile(
    r"overloaded|unavailable|server ?error|internal ?(error|failure)|server had an error|server (is )?busy"
    r"|(at|over|out of) capacity|bad gateway|gateway time|try again later"
)
_STATUS_IN_BODY = re.compile(r'"(?:code|status|status_code)": "?([45]\d\d)\b')
_WAIT_IN_BODY = re.compile(r'(?:retrydelay": "|(?:try again|retry) in )((?:\d+(?:\.\d+)?(?:ms|[hms]))+)\b')
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}

_PASSING_STATUSES = (408, 409, 424, 425, 429, 498, 499)
"""The statuses below 500 after which the same request may work."""
_WRONG_ADDRESS_STATUSES = (404, 405, 407, 410, 501)
_CHECK_KEY = "Check the provider's key, and that it may use this model."
_CHECK_ADDRESS = "Check the model's name and the provider's base_url."


class Failure(Exception):
    """A request that failed, before it is classified.

    `body` is what the provider said, or our own account of what happened. `status` is None if there was no answer, or
    if the failure came after a 200. `error_class` is given when the right error is known already.
    """

    def __init__(
        self,
        body: Any,
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
        error_class: type[ProviderError] | None = None,
    ) -> None:
        self.body = body
        self.status = status
        self.headers = headers or {}
        self.error_class = error_class


def classify(failure: Failure, subject: str, secrets: Iterable[str]) -> ProviderError:
    """Return the error for a failure. It says that `subject` failed, and quotes the provider less any `secrets`."""
    message = _error_message(failure, subject, secrets)
    if failure.error_class:
        return failure.error_class(message)

    body = json.dumps(failure.body, default=str)[:MAX_SEARCHED_CHARACTERS].lower()
    status = failure.status or _status_in_body(body)
    wait_seconds = _wait_seconds(failure.headers, body)
    is_throttled = status == 429 or _THROTTLED.search(body) is not None

    # This comes first because moderation quotes the flagged text, which may hold any of the words below.
    if status in (403, None) and _MODERATED.search(body):
        return RequestRejected(message)
    # A request that is larger than a whole minute's allowance gets a 429, but no wait would help it.
    if status == 413 or "request too large" in body:
        return ContextOverflow(message)
    if _OVERFLOW.search(body) and not is_throttled:
        return ContextOverflow(message)
    if status == 402 or _SPENT_QUOTA.search(body):
        return ProviderUnavailable(f"{message} Add credit or raise the quota.", wait_seconds or QUOTA_WAIT_SECONDS)
    if status in (401, 403) or _BAD_KEY.search(body):
        return AccessRefused(f"{message} {_CHECK_KEY}")
    if status is None:
        return _classify_without_status(body, message, wait_seconds)
    if status in _WRONG_ADDRESS_STATUSES or status < 400:
        return AccessRefused(f"{message} {_CHECK_ADDRESS}")
    if status in _PASSING_STATUSES or status >= 500:
        return ProviderUnavailable(message, wait_seconds)
    return RequestRejected(message)


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """Yield an error, then the one that it was raised for, and so on down to the first."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        yield cause
        seen.append(cause)
        if not cause.__suppress_context__:  # It was not raised `from` anything, so its context may be unrelated.
            return
        cause = cause.__cause__ or cause.__context__


def _classify_without_status(body: str, message: str, wait_seconds: float | None) -> ProviderError:
    """Classify an error from inside a stream. Its code is trusted over the words of its message."""
    if _THROTTLED.search(body) or _OUTAGE_CODE.search(body):
        return ProviderUnavailable(message, wait_seconds)
    if _NO_ACCESS_CODE.search(body):
        return AccessRefused(f"{message} {_CHECK_KEY}")
    if _REJECTION_CODE.search(body):
        return RequestRejected(message)
    if _OUTAGE_WORDS.search(body):
        return ProviderUnavailable(message, wait_seconds)
    return BrokenReply(message, wait_seconds)


def _status_in_body(body: str) -> int | None:
    """Return the HTTP status that an error inside a stream names, if it names one."""
    found = _STATUS_IN_BODY.search(body)
    if found is None:
        return None
    return int(found[1])


def _error_message(failure: Failure, subject: str, secrets: Iterable[str]) -> str:
    reason = _reason_in(failure.body)
    for secret in secrets:
        pattern = re.escape(secret)
        if len(secret) < 8:  # A stand-in key such as "x" is also part of many words.
            pattern = rf"\b{pattern}\b"
        reason = re.sub(pattern, "[key]", reason)
    one_line = " ".join(clean(reason).split())
    reason = clip(one_line, MAX_QUOTED_CHARACTERS).rstrip(".") or "no reason was given"
    if failure.status:
        return f"{subject} failed ({failure.status}): {reason}."
    return f"{subject} failed: {reason}."


def _reason_in(body: Any) -> str:
    """Return the part of an error's body that was written for a person."""
    match body:
        case None:
            return ""
        case str():
            return body
        case {"message": str(message), "metadata": {"raw": raw}}:  # OpenRouter passes on another provider's error.
            return f"{message}: {_reason_in(raw)}"
        case {"error": dict(inner)} | [inner]:
            return _reason_in(inner)
        case {"message": str(inner)} | {"Message": str(inner)} | {"error": str(inner)} | {"detail": str(inner)}:
            return inner
    return json.dumps(body, default=str)


def _wait_seconds(headers: Mapping[str, str], body: str) -> float | None:
    """Return how long the provider asks us to wait, within bounds, or None if it names no usable time."""
    try:
        seconds = _requested_wait_seconds(headers, body)
    except (ValueError, OverflowError):
        return None
    if seconds is None or math.isnan(seconds):
        return None
    return min(max(seconds, 0), MAX_WAIT_SECONDS)


def _requested_wait_seconds(headers: Mapping[str, str], body: str) -> float | None:
    milliseconds = headers.get("retry-after-ms")
    if milliseconds:
        return float(milliseconds) / 1000

    retry_after = headers.get("retry-after", "")
    if ":" in retry_after:  # Only a date has a colon.
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    if retry_after:
        return float(retry_after)

    duration = _WAIT_IN_BODY.search(body)
    if duration is None:
        return None
    amounts = re.findall(r"([\d.]+)(ms|[hms])", duration[1])
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in amounts)
