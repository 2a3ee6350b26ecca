"""`read_content`: bytes and their content type, as readable text."""

import hashlib
import re

from infinity_daemon.content.documents import document_kind, document_text
from infinity_daemon.content.parsing import Syntax, parse
from infinity_daemon.content.readable import Readable, UnreadableContent
from infinity_daemon.net.charsets import decode_document
from infinity_daemon.processes.isolated import IsolatedFailure, run_isolated

PAGE_TYPES = ("text/html", "application/xhtml+xml")
BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf")
SNIFFED_CHARACTERS = 16_384

# The root element may follow a declaration, style sheets, comments and a document type.
_PROLOG = r"(?>\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*(?:\[.*?\]\s*)?>)*+"
_FEED_START = re.compile(rf"{_PROLOG}<(?:\w+:)?(?:rss|feed|RDF)[\s>]", re.DOTALL | re.IGNORECASE)
_PAGE_START = re.compile(rf"{_PROLOG}<(?:html|head|body)[\s>]", re.DOTALL | re.IGNORECASE)
_JSON_START = re.compile(r"""\s*+(?:\{\s*+["}]|\[\s*+(?:[\[\]{"\d-]|true|false|null))""")


async def read_content(data: bytes, media_type: str = "", charset: str | None = None, url: str = "") -> Readable:
    """Return a page as Markdown, a feed as its items, JSON in one layout, and a document or a text as its text.

    Anything else gives a digest. `media_type` and `charset` are the parts of a Content-Type, and relative links start
    from `url`. Parsers run in a child process. Raises UnreadableContent, or Unavailable if no child can be started.
    """
    if document_kind(data):
        return Readable("document", await document_text(data))
    text = decode_document(data, charset)
    if "\0" in text[:SNIFFED_CHARACTERS] or (media_type.startswith(BINARY_TYPES) and not media_type.endswith("+xml")):
        return Readable("binary", f"Binary data of {len(data):,} bytes, SHA-256 {hashlib.sha256(data).hexdigest()}")
    text = text.replace("\r\n", "\n").replace("\0", r"\x00").rstrip("\n")
    syntax = _syntax_of(text[:SNIFFED_CHARACTERS], media_type)
    if syntax is None:
        return Readable("text", text)
    try:
        return await run_isolated(parse, syntax, text, url)
    except IsolatedFailure as error:
        raise UnreadableContent(f"Its content cannot be read, since {error}.") from None


def _syntax_of(start: str, media_type: str) -> Syntax | None:
    """Return the parser that a text needs. Servers often mislabel feeds and JSON, so those go by how they start."""
    if _FEED_START.match(start):
        return "xml_feed"
    if _JSON_START.match(start):
        return "json"
    if media_type in PAGE_TYPES or (not media_type and _PAGE_START.match(start)):
        return "html"
    return None
