"""Errors in each provider's own wording."""

import time
from email.utils import formatdate

import pytest

from infinity_daemon.models.base import AccessRefused, ContextOverflow, ProviderUnavailable, RequestRejected
from infinity_daemon.models.failures import QUOTA_WAIT_SECONDS, Failure, classify


def error(status, body, headers=None):
    return classify(Failure(body, status, headers), "test/small", [])


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, "prompt is too long: 213462 tokens > 200000 maximum"),
        (400, "input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000"),
        (400, "Input is too long for requested model."),
        (400, "Your input exceeds the context window of this model."),
        (400, "This model's maximum context length is 8192 tokens."),
        (400, "This model's maximum prompt length is 131072 but the request contains 537812 tokens"),
        (400, [{"error": {"message": "The input token count (1196265) exceeds the maximum number of tokens allowed"}}]),
        (400, "request (3010 tokens) exceeds the available context size (2048 tokens), try increasing it"),
        (400, "Please reduce the length of the messages or completion."),
        (400, {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}),
        (400, {"message": "no", "code": "context_length_exceeded"}),
        (500, "Context size has been exceeded."),
        (413, "<html>Request Entity Too Large</html>"),
        (429, "Request too large for gpt-5 on tokens per min (TPM): Limit 30000, Requested 50000."),
    ],
)
def test_an_overflow_is_recognised(status, body):
    assert type(error(status, body)) is ContextOverflow


@pytest.mark.parametrize(
    ("status", "body", "headers", "seconds"),
    [
        (429, "Too many tokens, please wait before trying again.", None, None),
        (429, "Rate limit reached. Please try again in 1m30.5s.", None, 90.5),
        (429, "Rate limit: reduce the length of the prompt", {"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        (
            429,
            [{"error": {"message": "You exceeded your current quota", "details": [{"retryDelay": "23s"}]}}],
            None,
            23,
        ),
        (429, {"message": "no", "code": "insufficient_quota"}, None, QUOTA_WAIT_SECONDS),
        (400, "Your credit balance is too low to access the Anthropic API.", None, QUOTA_WAIT_SECONDS),
        (402, "Insufficient Balance", None, QUOTA_WAIT_SECONDS),
        (503, "Loading model", {"retry-after": "soon"}, None),
        (503, None, {"retry-after": "nan"}, None),
        (529, "Overloaded", {"retry-after": "-5"}, 0),
    ],
)
def test_passing_trouble_says_how_long_to_wait(status, body, headers, seconds):
    found = error(status, body, headers)
    assert (type(found), found.retry_after_seconds) == (ProviderUnavailable, seconds)


def test_retry_after_may_be_a_date():
    found = error(429, "later", {"retry-after": formatdate(time.time() + 3600, usegmt=True)})
    assert found.retry_after_seconds == pytest.approx(3600, abs=30)


@pytest.mark.parametrize(
    ("status", "body", "ending"),
    [
        (400, [{"error": {"message": "API key not valid."}}], "API key not valid. Check the provider's key"),
        (403, {"Message": "Access denied"}, "Access denied. Check the provider's key"),
        (404, {"error": "model 'x' not found"}, "not found. Check the model's name"),
        (400, "Unsupported\nparameter: temperature", "Unsupported parameter: temperature."),
        (403, {"message": "no", "metadata": {"flagged_input": "my credit balance"}}, "no."),
        (403, "This account was flagged for review", "review. Check the provider's key"),
        (422, {"detail": "Unreadable image"}, "Unreadable image."),
        (403, 'x requires moderation on OpenRouter. Your input was flagged for "violence"', 'flagged for "violence".'),
    ],
)
def test_a_lasting_refusal_has_the_providers_words(status, body, ending):
    found = error(status, body)
    assert type(found) is (AccessRefused if "Check the" in str(found) else RequestRejected)
    assert ending in str(found)
