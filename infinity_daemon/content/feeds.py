"""Feeds as their items: `read_xml_feed` for RSS and Atom, and `read_json_feed` for JSON Feed."""

import hashlib
import io
import re
import sys
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from infinity_daemon.content.pages import markdown_of
from infinity_daemon.content.readable import FeedItem, Readable
from infinity_daemon.core.values import clean, clip

LONGEST_HEADING_LINE = 500
LONGEST_SUMMARY = 1_000
_CHARACTER_REFERENCE = re.compile(r"&#(?:(?P<decimal>[0-9]{1,99})|[xX](?P<hex>[0-9a-fA-F]{1,99}));")


def read_xml_feed(text: str, url: str) -> Readable | None:
    """Return the feed, or None if the text is other XML."""
    import feedparser

    text = _CHARACTER_REFERENCE.sub(_possible_reference, text)
    # Anything but a stream may be taken for an address or a file's name. It is given no address to start links from,
    # since it would put that into the items' ids too, and all would look new once the feed has moved.
    feed = feedparser.parse(
        io.BytesIO(text.lstrip().encode()),
        response_headers={"content-type": "application/xml; charset=utf-8"},
        resolve_relative_uris=False,
        sanitize_html=False,
    )
    if not feed.get("version") and not feed.entries:
        return None
    return _feed_of([_xml_item(entry, url) for entry in feed.entries])


def _possible_reference(reference: re.Match[str]) -> str:
    """Replace a reference to no character, such as half of an emoji. The parser would give up the whole feed."""
    code = int(reference["decimal"]) if reference["decimal"] else int(reference["hex"], 16)
    if code > sys.maxunicode or 0xD800 <= code <= 0xDFFF:
        return "\N{REPLACEMENT CHARACTER}"
    return reference[0]


def _xml_item(entry: Any, url: str) -> FeedItem:
    contents = entry.get("content") or [None]
    enclosures = entry.get("enclosures") or [{}]
    return _item(
        id=entry.get("id", ""),
        title=_text_of(entry.get("title_detail"), url),
        link=entry.get("link") or enclosures[0].get("href", ""),
        date=entry.get("published") or entry.get("updated", ""),
        summary=_text_of(entry.get("summary_detail") or contents[0], url),
        url=url,
    )


def _text_of(element: Any, url: str) -> str:
    if not element:
        return ""
    if "html" in element["type"]:
        return markdown_of(element["value"], url).text
    return str(element["value"])


def is_json_feed(value: object) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("items"), list):
        return False
    return "://jsonfeed.org/version/" in str(value.get("version"))


def read_json_feed(feed: dict[str, Any], url: str) -> Readable:
    return _feed_of([_json_item(entry, url) for entry in feed["items"] if isinstance(entry, dict)])


def _json_item(entry: dict[str, Any], url: str) -> FeedItem:
    def field(name: str) -> str:
        return str(clean(str(entry.get(name) or "")))

    return _item(
        id=field("id"),
        title=field("title"),
        link=field("url"),
        date=field("date_published"),
        summary=field("summary") or field("content_text") or markdown_of(field("content_html"), url).text,
        url=url,
    )


def _item(*, id: str, title: str, link: str, date: str, summary: str, url: str) -> FeedItem:
    title = " ".join(title.split())
    # Without an id the link alone will not do, since some feeds give all their items the same one.
    identity = id or f"{link}\n{title or summary}"
    with suppress(ValueError):  # A malformed link is shown as it is.
        link = link and urljoin(url, link)
    lines = [clip(line, LONGEST_HEADING_LINE) for line in (title, link, date) if line]
    return FeedItem(
        key=hashlib.sha256(identity.encode()).hexdigest()[:16],
        heading="\n".join(lines),
        summary=clip(summary.strip(), LONGEST_SUMMARY),
    )


def _feed_of(items: list[FeedItem]) -> Readable:
    distinct = tuple({item.key: item for item in items}.values())
    return Readable("feed", "\n\n".join(item.text for item in distinct), distinct)
