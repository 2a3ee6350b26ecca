"""`read_page`: a page of text, or an image. `read_document`: some pages of a PDF or an Office file."""

import base64
import io
import os
import re
from typing import BinaryIO, NamedTuple, TextIO

from infinity_daemon.content.document_kinds import document_kind_of_file, misnamed_document
from infinity_daemon.content.documents import FileOnDisk, pages_result, read_pages
from infinity_daemon.content.readable import UnreadableContent
from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import Image
from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace.access import CheckedPath
from infinity_daemon.workspace.output import MAX_OUTPUT_CHARACTERS
from infinity_daemon.workspace.seen_versions import version_of
from infinity_daemon.workspace.text import MAX_TEXT_BYTES, not_utf8

MAX_IMAGE_BYTES = 20 * 2**20
SNIFF_BYTES = 8192
SKIP_BYTES = 2**18
SKIP_CHARACTERS = 2**20

_IMAGE_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
"""What the error handler "surrogateescape" leaves in place of a byte that is not UTF-8."""


class Page(NamedTuple):
    result: ToolResult
    version: str | None = None
    """The version of the whole file, if it is one that the tools could change."""


def read_page(target: CheckedPath, first_line: int, column: int, max_lines: int) -> Page | FileOnDisk:
    """Read an image, or as much text as one result holds. A document is left for `read_document`. This blocks."""
    with target.open() as file:
        if document_kind_of_file(file):
            return FileOnDisk.of(target.real, file)
        file.seek(0)
        size = os.fstat(file.fileno()).st_size
        start = file.read(SNIFF_BYTES)
        file.seek(0)
        signature = _IMAGE_SIGNATURE.match(start)
        if signature:
            return Page(_read_image(target, file, size, f"image/{signature.lastgroup}"))
        if b"\0" in start:
            problem = f"{target.shown} is a binary file of {size} bytes. Only text, images and documents can be read."
            raise ToolError(misnamed_document(target.shown) or problem)

        # The version is taken before the page, so that an edit in between counts as unseen.
        version = None
        if size <= MAX_TEXT_BYTES:
            version = version_of(file.read(MAX_TEXT_BYTES))
            file.seek(0)
        text = f"[{target.shown} is empty.]"
        if start:
            text = _read_text(target, file, first_line, column, max_lines)
    return Page(ToolResult(text=text), version)


async def read_document(target: CheckedPath, file: FileOnDisk, first_page: int, max_pages: int) -> ToolResult:
    """Read as many pages as one result holds."""
    try:
        excerpt = await read_pages(file, first_page, max_pages)
    except UnreadableContent as error:
        raise ToolError(f"Cannot read {target.shown}. {error}") from None
    return pages_result(excerpt, f"offset={excerpt.next_page}")


def _read_image(target: CheckedPath, file: BinaryIO, size: int, media_type: str) -> ToolResult:
    if size > MAX_IMAGE_BYTES:
        raise ToolError(f"{target.shown} is an image of over {MAX_IMAGE_BYTES // 2**20} MiB. Scale it down.")
    image = Image(media_type=media_type, data=base64.b64encode(file.read(size)).decode())
    return ToolResult(text=f"The image {target.shown}", images=(image,))


def _read_text(target: CheckedPath, file: BinaryIO, first_line: int, column: int, max_lines: int) -> str:
    _skip_lines(file, first_line - 1)
    encoding = "utf-8-sig" if first_line == 1 else "utf-8"
    # Only the page must be UTF-8, so that one stray byte does not make all of a long log unreadable.
    with io.TextIOWrapper(file, encoding, "surrogateescape", newline="\n") as text:
        _skip_to_column(text, column)
        ahead = text.read(MAX_OUTPUT_CHARACTERS + 1)
    if not ahead:
        raise ToolError("The file ends before that. Use a smaller offset.")
    page = _cut_page(ahead, first_line, column, max_lines)
    undecoded = _UNDECODED_BYTE.search(page)
    if undecoded:
        if problem := misnamed_document(target.shown):
            raise ToolError(problem)
        raise not_utf8(target.shown, line=first_line + page.count("\n", 0, undecoded.start()))
    return page


def _cut_page(ahead: str, first_line: int, column: int, max_lines: int) -> str:
    """Return as much of the text ahead as one result holds. If there is more, a last line says how to read on."""
    *whole_lines, unfinished_line = ahead[:MAX_OUTPUT_CHARACTERS].split("\n")
    line_count = len(whole_lines)
    if unfinished_line:
        line_count += 1
    if len(ahead) <= MAX_OUTPUT_CHARACTERS and line_count <= max_lines:
        return ahead
    if not whole_lines:
        next_column = column + len(unfinished_line)
        note = f"[Line {first_line} goes on. Read on with offset={first_line}, column={next_column}.]"
        return f"{unfinished_line}\n{note}"
    shown_lines = whole_lines[:max_lines]
    next_line = first_line + len(shown_lines)
    return "\n".join([*shown_lines, f"[Lines {first_line} to {next_line - 1}. Read on with offset={next_line}.]"])


def _skip_lines(file: BinaryIO, count: int) -> None:
    # In blocks, and not line by line, which would keep other threads from running for the length of a large log.
    while count:
        block = file.read(SKIP_BYTES)
        if not block:
            return
        line_ends = block.count(b"\n")
        if line_ends >= count:
            rest = block.split(b"\n", count)[-1]
            file.seek(-len(rest), os.SEEK_CUR)
            return
        count -= line_ends


def _skip_to_column(text: TextIO, column: int) -> None:
    # In pieces, since one line may be larger than memory.
    while column > 1:
        piece = text.readline(min(column - 1, SKIP_CHARACTERS))
        if not piece:
            return
        if piece.endswith("\n"):
            raise ToolError("The line ends before that. Use a smaller column.")
        column -= len(piece)
