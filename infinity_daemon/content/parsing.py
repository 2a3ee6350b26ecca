"""`parse`: the work of the child process that reads content."""

import json
from typing import Literal, assert_never

from infinity_daemon.content.feeds import is_json_feed, read_json_feed, read_xml_feed
from infinity_daemon.content.json_layout import lay_out
from infinity_daemon.content.pages import MAX_DEPTH, markdown_of
from infinity_daemon.content.readable import Readable, UnreadableContent

Syntax = Literal["html", "xml_feed", "json"]


def parse(syntax: Syntax, text: str, url: str) -> Readable:
    """Read a text that seems to have this syntax. If it turns out not to, it stays text. Raises UnreadableContent."""
    try:
        match syntax:
            case "html":
                return _read_page(text, url)
            case "xml_feed":
                return read_xml_feed(text, url) or Readable("text", text)
            case "json":
                return _read_json(text, url)
            case _:
                assert_never(syntax)
    except (UnreadableContent, MemoryError):  # `run_isolated` names the limit of memory.
        raise
    except Exception as error:  # What a parser raises on strange input is not documented, and may not be picklable.
        raise UnreadableContent(f"Its content cannot be read: the parser ends with {type(error).__name__}.") from None


def _read_page(html: str, url: str) -> Readable:
    markdown = markdown_of(html, url)
    if not markdown.is_whole:
        raise UnreadableContent(f"The page cannot be read whole, since its elements nest over {MAX_DEPTH:,} deep.")
    return Readable("page", markdown.text)


def _read_json(text: str, url: str) -> Readable:
    try:
        value = json.loads(text)
        laid_out = lay_out(value)
    except (ValueError, RecursionError):
        return Readable("text", text)
    if is_json_feed(value):
        return read_json_feed(value, url)
    return Readable("json", laid_out)
