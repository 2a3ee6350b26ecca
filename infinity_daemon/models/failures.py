"""From whatever went wrong with an attempt to the error that tells the system what to do next."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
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

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)[ _]exceeded|maximum (context|prompt|model) length"
    r"|(prompt|input) (is )?too long|exceed\w*[ _][^.]{0,40}context[ _](length|window|size|limit)"
    r"|context (length|window|size) (has been|was|is) (exceeded|only|full)|context window exceeds"
    r"|(greater|longer|larger) than the [^.]{0,20}context|(input token count|input length).{0,40}exceeds"
    r"|reduce the length of the (messages|prompt|input)|exceeded model token limit|too large for model"
    r"|prompt token count.{0,30}exceeds|too many total text bytes|request_too_large"
    r"|too many (images|input tokens)|too much media|payload size exceeds"
)
_QUOTA = re.compile(
    r"insufficient[ _](quota|credits|balance)|exceeded your current quota|credit balance|billing_(error|hard_limit)"
    r"|api usage limits|spend(ing)?[ _](limit|cap)|key limit exceeded"
)
_THROTTLED = re.compile(r"rate[ _]?limit|throttl|too many requests|resource_exhausted")
_BAD_KEY = re.compile(r"api[ _]key[ _](not valid|invalid|expired)|valid api key|invalid_api_key|authentication_error")
_INVALID = re.compile(r"\binvalid_[a-z]|validationexception|permission_error|not_found_error|[a-z]_policy")
_ABOUT_CONTENT = re.compile(r"flagged|moderation|content[ _](policy|filter|violat)|prohibited_content|safety_check")
_WAIT = re.compile(r'(?:retrydelay": "|(?:try again|retry) in )((?:\d+(?:\.\d+)?(?:ms|[hms]))+)\b')
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class Failure(Exception):
    """What a provider said, or what we saw. It has no status if it came after a 200, and a kind if that is known."""

    def __init__(
        self,
        body: Any,
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
        kind: type[ProviderError] | None = None,
    ) -> None:
        self.body, self.status, self.headers, self.kind = body, status, headers or {}, kind


def classify(failure: Failure, model: str, secrets: Iterable[str]) -> ProviderError:
    """The message has the provider's own words, on one line and without any of the secrets."""
    words, status = _words(failure.body), failure.status
    for secret in secrets:
        edge = r"\b" if len(secret) < 8 else ""  # A stand-in such as "x" is also part of many words.
        words = re.sub(f"{edge}{re.escape(secret)}{edge}", "[key]", words)
    words = clip(" ".join(clean(words).split()), 600).rstrip(".") or "no reason was given"
    said = f"{model} failed{f' ({status})' if status else ''}: {words}."
    if failure.kind:
        return failure.kind(said)

    # Codes and types tell as much as the message does, and every provider keeps them somewhere else.
    text = json.dumps(failure.body, default=str)[:20_000].lower()
    if status is None and (code := re.search(r'"code": "?([45]\d\d)\b', text)):
        status = int(code[1])
    wait = _wait_seconds(failure.headers, text)
    throttled = status == 429 or _THROTTLED.search(text)

    # A request that is larger than a whole minute's allowance gets a 429, but no wait would help it.
    if status == 413 or "request too large" in text or (_OVERFLOW.search(text) and not throttled):
        return ContextOverflow(said)
    if status == 402 or _QUOTA.search(text):
        return ProviderUnavailable(f"{said} Add credit or raise the quota.", wait or QUOTA_WAIT_SECONDS)
    if status == 403 and _ABOUT_CONTENT.search(text):
        return RequestRejected(said)
    if status in (401, 403) or _BAD_KEY.search(text):
        return AccessRefused(f"{said} Check the provider's key, and that it may use this model.")
    if status == 429 or (throttled and status is None):
        return ProviderUnavailable(said, wait)
    if status is None:
        return RequestRejected(said) if _INVALID.search(text) else BrokenReply(said, wait)
    if status in (408, 409, 424, 425, 498, 499) or (status >= 500 and status != 501):
        return ProviderUnavailable(said, wait) if failure.status else BrokenReply(said, wait)
    if status in (404, 405, 501) or status < 400:
        return AccessRefused(f"{said} Check the model's name and the provider's base_url.")
    return RequestRejected(said)


def is_about_reasoning(error: ProviderError) -> bool:
    return type(error) is RequestRejected and bool(re.search(r"signature|thinking|encrypted.content", str(error), re.I))


def _words(body: Any) -> str:
    match body:
        case None:
            return ""
        case str():
            return body
        case {"message": str(message), "metadata": {"raw": raw}}:  # OpenRouter, passing on another's error
            return f"{message}: {_words(raw)}"
        case {"error": dict(inner)} | [inner]:
            return _words(inner)
        case {"message": str(inner)} | {"Message": str(inner)} | {"error": str(inner)} | {"detail": str(inner)}:
            return inner
    return json.dumps(body, default=str)


def _wait_seconds(headers: Mapping[str, str], text: str) -> float | None:
    seconds = math.nan
    with suppress(ValueError, OverflowError):
        if milliseconds := headers.get("retry-after-ms"):
            seconds = float(milliseconds) / 1000
        elif after := headers.get("retry-after"):
            seconds = parsedate_to_datetime(after).timestamp() - time.time() if ":" in after else float(after)
        elif found := _WAIT.search(text):
            seconds = sum(float(n) * _UNIT_SECONDS[unit] for n, unit in re.findall(r"([\d.]+)(ms|[hms])", found[1]))
    return None if math.isnan(seconds) else min(max(seconds, 0), MAX_WAIT_SECONDS)
