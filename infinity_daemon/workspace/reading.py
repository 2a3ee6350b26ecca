"""`read_file`: a page of text, or an image."""

import base64
import io
import os
import re
from typing import Annotated, TextIO

from pydantic import Field

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.values import Image
from infinity_daemon.tools.base import ToolError
from infinity_daemon.workspace.access import MAX_OUTPUT_CHARACTERS, reach
from infinity_daemon.workspace.policy import Boundary

MAX_IMAGE_BYTES = 20 * 2**20
SNIFF_BYTES = 8192
SKIP_CHARACTERS = 2**20
IMAGE = re.compile(rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL)


def read_file(
    boundary: Boundary,
    path: str,
    offset: Annotated[int, Field(ge=0, description="First line")] = 1,
    limit: Annotated[int, Field(ge=1, description="Most lines")] = 2000,
    column: Annotated[int, Field(ge=0)] = 1,
    approved_path: str = "",
) -> ToolResult | str:
    """Read a file."""
    with reach(boundary, path, approved_path) as place, place.open() as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(SNIFF_BYTES)
        file.seek(0)
        if not start:
            return f"[{place.shown} is empty.]"
        if kind := IMAGE.match(start):
            if size > MAX_IMAGE_BYTES:
                raise ToolError(f"{place.shown} is an image of over {MAX_IMAGE_BYTES // 2**20} MiB. Scale it down.")
            image = Image(media_type=f"image/{kind.lastgroup}", data=base64.b64encode(file.read(size)).decode())
            return ToolResult(text=f"The image {place.shown}", images=(image,))
        if b"\0" in start:
            raise ToolError(f"{place.shown} is a binary file of {size} bytes. Only UTF-8 text and images can be read.")
        with io.TextIOWrapper(file, "utf-8-sig", "replace", newline="\n") as text:
            return _page(text, max(offset, 1), max(column, 1), limit)


def _page(text: TextIO, first: int, column: int, limit: int) -> str:
    _skip_to(text, first, column)
    ahead = text.read(MAX_OUTPUT_CHARACTERS + 1)
    if not ahead:
        raise ToolError("The file ends before that. Use a smaller offset.")
    *whole, rest = ahead[:MAX_OUTPUT_CHARACTERS].split("\n")
    if len(ahead) <= MAX_OUTPUT_CHARACTERS and len(whole) + bool(rest) <= limit:
        return ahead
    if not whole:
        return f"{rest}\n[Line {first} goes on. Read on with offset={first}, column={column + len(rest)}.]"
    after = first + min(limit, len(whole))
    return "\n".join([*whole[:limit], f"[Lines {first} to {after - 1}. Read on with offset={after}.]"])


def _skip_to(text: TextIO, line: int, column: int) -> None:
    # In pieces, since one line may be larger than memory.
    while line > 1 and (piece := text.readline(SKIP_CHARACTERS)):
        line -= piece.endswith("\n")
    while column > 1 and (piece := text.readline(min(column - 1, SKIP_CHARACTERS))):
        if piece.endswith("\n"):
            raise ToolError("The line ends before that. Use a smaller column.")
        column -= len(piece)
