"""`with_slide_marks`: makes the start of each slide visible, since the converter runs all slides together."""

import io
import re
import secrets
import zipfile
from typing import NamedTuple

SLIDE_MARK = f"slide{secrets.token_hex(16)}"
_MARK_SHAPE = (
    '<sp xmlns="http://schemas.openxmlformats.org/presentationml/2006/main"><txBody>'
    f'<p xmlns="http://schemas.openxmlformats.org/drawingml/2006/main"><r><t>{SLIDE_MARK}</t></r></p>'
    "</txBody></sp>"
).encode()
_SLIDE_PART = re.compile(r"ppt/slides/[^/]+\.xml")
_START_OF_SHAPES = re.compile(rb"<(?:\w+:)?spTree\b[^<>]*>")
_LISTED_SLIDE = re.compile(rb"<(?:\w+:)?sldId\s[^<>]*:id=")


class MarkedSlides(NamedTuple):
    data: bytes
    slide_count: int


def with_slide_marks(pptx: bytes) -> MarkedSlides:
    """Return a copy of a presentation without its media, in which each slide begins with the text SLIDE_MARK."""
    output = io.BytesIO()
    slide_count = 0
    with zipfile.ZipFile(io.BytesIO(pptx)) as original, zipfile.ZipFile(output, "w") as copy:
        for entry in original.infolist():
            if entry.filename.startswith("ppt/media/"):
                continue
            with original.open(entry) as part:
                content = part.read(entry.file_size)  # No more than the size that has been checked.
            if entry.filename == "ppt/presentation.xml":
                slide_count = len(_LISTED_SLIDE.findall(content))
            if _SLIDE_PART.fullmatch(entry.filename):
                content = _START_OF_SHAPES.sub(rb"\g<0>" + _MARK_SHAPE, content, count=1)
            copy.writestr(entry.filename, content)
    return MarkedSlides(output.getvalue(), slide_count)
