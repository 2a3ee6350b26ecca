"""PDF, Word, Excel and PowerPoint files as text: all of one with `document_text`, or some pages with `read_pages`."""

from collections.abc import Callable
from typing import TypeVar

from infinity_daemon.content.document_kinds import document_kind
from infinity_daemon.content.paged.excerpts import Excerpt, excerpt_of, whole_text_of
from infinity_daemon.content.paged.opening import FileOnDisk, Source
from infinity_daemon.content.readable import UnreadableContent
from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.processes.isolated import IsolatedFailure, run_isolated

__all__ = ["FileOnDisk", "document_kind", "document_text", "pages_result", "read_pages"]

T = TypeVar("T")
MAX_SCANS = 5
"""How many scanned pages one excerpt has at most."""


async def document_text(data: bytes) -> str:
    """Return all of a document's text, with a mark ahead of each page, slide or sheet.

    Raises UnreadableContent, which names the cause, or Unavailable if no child process can be started.
    """
    return await _in_child(whole_text_of, data)


async def read_pages(
    source: Source, first_page: int = 1, max_pages: int | None = None, max_scans: int = MAX_SCANS
) -> Excerpt:
    """Return as many whole pages as one result holds, counted from 1. Raises as `document_text` does."""
    return await _in_child(excerpt_of, source, first_page, max_pages, max_scans)


def pages_result(excerpt: Excerpt, way_to_read_on: str) -> ToolResult:
    """Return pages as a tool gives them. `way_to_read_on` names what gets the next page, such as "offset=4"."""
    return ToolResult(text=f"{excerpt.pages}\n\n{excerpt.last_line(way_to_read_on)}", images=excerpt.images)


async def _in_child(function: Callable[..., T], *args: object) -> T:
    try:
        return await run_isolated(function, *args)
    except IsolatedFailure as failure:
        raise UnreadableContent(f"The document is too large or is damaged: {failure}.") from None
