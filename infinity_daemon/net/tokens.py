"""`without_tokens`: takes the secrets of callback URLs and webhooks out of a text that is to be logged or exported."""

import re

_TOKEN = re.compile(rb"(call_[0-9a-f]{16}\\?/|hook_secret_)[0-9a-f]{32}")


def without_tokens(data: bytes) -> bytes:
    return _TOKEN.sub(rb"\1[token]", data)
