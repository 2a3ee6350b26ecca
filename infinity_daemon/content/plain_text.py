"""Text that people give or are shown as it is: `decode_text` reads it, and `fenced` quotes it."""

import re

from infinity_daemon.errors import BadInput


def decode_text(data: bytes, name: str, cure: str) -> str:
    """Return the text of a file or a pipe. Raises BadInput, with its `name` and the `cure`, unless it is UTF-8."""
    if b"\0" in data:  # UTF-16 without a byte order mark can pass for UTF-8.
        raise BadInput(f"{name} is not UTF-8 text: it has NUL bytes, as UTF-16 and binary data do. {cure}")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {line}: this is not UTF-8. {cure}") from None


def fenced(text: str, language: str = "") -> str:
    """Return text as a Markdown code block that nothing in it can end."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(longest_run + 1, 3)
    return "\n".join([fence + language, text.removesuffix("\n"), fence])
