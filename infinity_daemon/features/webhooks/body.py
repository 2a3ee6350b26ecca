"""`readable_body`: a webhook's body as text that a model can read."""

import json
import re
from urllib.parse import unquote_to_bytes

from infinity_daemon.net.charsets import encoding_of

FORM_TYPE = "application/x-www-form-urlencoded"
MAX_FORM_FIELDS = 1_000
# curl and others call any body a form unless they are told otherwise. A real one starts with a name and has no spaces.
_FORM = re.compile(rb"[\w%][\w%.+*~\[\]-]*+=\S*+\s*+")
# Unquoting makes an object for each escape, so a large value is unquoted in pieces. Each ends just before an escape.
_PIECE = re.compile(rb".{1,65536}[^%]*", re.DOTALL)


def readable_body(body: bytes, content_type: str, charset: str | None) -> str:
    """Decode a body by its Content-Type. A form becomes a JSON object, with a list for a name that is repeated."""
    encoding = encoding_of(charset)
    if content_type != FORM_TYPE or not _FORM.fullmatch(body) or body.count(b"&") >= MAX_FORM_FIELDS:
        return body.decode(encoding, "replace")

    fields: dict[str, list[str]] = {}
    for field in filter(None, body.rstrip().split(b"&")):
        name, _, value = field.partition(b"=")
        fields.setdefault(_unquote(name, encoding), []).append(_unquote(value, encoding))
    if list(fields) == ["payload"]:  # GitHub and Slack wrap their JSON in this one field.
        return "\n".join(fields["payload"])
    form = {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
    return json.dumps(form, ensure_ascii=False)


def _unquote(quoted: bytes, encoding: str) -> str:
    pieces = _PIECE.findall(quoted.replace(b"+", b" "))
    return b"".join(map(unquote_to_bytes, pieces)).decode(encoding, "replace")
