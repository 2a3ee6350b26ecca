"""Bytes from outside as text: `encoding_of` a charset's name, and `decode_document`."""

import codecs
import re

_TEXT_ENCODINGS = ("utf-", "iso8859", "cp", "euc", "gb", "big5", "shift_jis", "koi8")
_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# A document in which this can be read is not UTF-16, whatever it says.
_DECLARATION = re.compile(rb"""<(?:\?xml|meta)\s[^<>]*?(?:encoding|charset)\s*=\s*["']?(?!utf-?16)([\w-]+)""", re.I)
DECLARATION_BYTES = 4_096


def encoding_of(charset: str | None) -> str:
    """Return the codec for a charset that a stranger has named. It is UTF-8 for one that is missing or unknown."""
    try:
        name = codecs.lookup(charset or "utf-8").name
    except (LookupError, ValueError):
        return "utf-8"
    # Python has other codecs too, such as zlib and punycode, which are not for a stranger to choose.
    return name if name.startswith(_TEXT_ENCODINGS) else "utf-8"


def decode_document(data: bytes, charset: str | None) -> str:
    """Decode by the byte order mark, or else by `charset`, or else by what the markup declares, or else as UTF-8.

    A byte that does not fit becomes an escape such as `\\xe9`, so that different bytes never give the same text.
    """
    text = data.decode(_encoding_of_document(data, charset), "backslashreplace")
    return text.encode(errors="backslashreplace").decode()  # UTF-7 can spell half of a surrogate pair.


def _encoding_of_document(data: bytes, charset: str | None) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    start = data[:DECLARATION_BYTES].lstrip()
    declaration = _DECLARATION.search(start)
    if not charset and declaration and start.startswith(b"<"):
        charset = declaration[1].decode()
    encoding = encoding_of(charset)
    if encoding == "iso8859-1":
        return "cp1252"  # As in browsers: pages that say Latin-1 use its euro sign and its quotes.
    return encoding
