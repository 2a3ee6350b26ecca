"""`read_office_document`: a Word, Excel or PowerPoint file as Markdown, in parts, sheets or slides."""

import io
import re
import zipfile
from dataclasses import dataclass, replace
from functools import lru_cache

import anydoc

from infinity_daemon.content.paged.base import DAMAGED, ENCRYPTED, Page, check_text_length
from infinity_daemon.content.paged.omissions import omissions_in
from infinity_daemon.content.paged.slides import SLIDE_MARK, with_slide_marks
from infinity_daemon.content.paged.splitting import split_text
from infinity_daemon.content.readable import UnreadableContent
from infinity_daemon.core.values import clip

MAX_UNPACKED_BYTES = 512 * 2**20
LONGEST_CONTENTS = 2_000
_SHEET_HEADING = re.compile(r"^## (.*)\n", re.MULTILINE)


@dataclass(frozen=True)
class OfficeDocument:
    unit: str
    pages: list[Page]
    whole_sections: list[Page]
    contents: str = ""
    omissions: str = ""

    @property
    def page_count(self) -> int:
        return len(self.pages)

    def page(self, number: int) -> Page:
        return self.pages[number - 1]

    def sections(self) -> list[Page]:
        return self.whole_sections

    def picture(self, number: int) -> bytes:
        raise AssertionError("No page of an Office document is a scan.")


@lru_cache(maxsize=1)  # All of a file is converted for any part of it, and the next call often reads on.
def read_office_document(data: bytes) -> OfficeDocument:
    if not data.startswith(b"PK"):
        return _convert(data)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_unpacked_size(archive)
        return replace(_convert(data), omissions=omissions_in(archive))


def _convert(data: bytes) -> OfficeDocument:
    match anydoc.format_from_bytes(data):
        case "pptx":
            return _read_slides(data)
        case "xlsx" | "ods":
            return _read_sheets(data)
        case _:
            return _read_running_text(data)


def _check_unpacked_size(archive: zipfile.ZipFile) -> None:
    if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise UnreadableContent(
            f"The document is too large: it unpacks to over {MAX_UNPACKED_BYTES // 2**20} MiB, as a zip bomb does."
        )


def _markdown_of(data: bytes) -> str:
    # An encrypted file does not show its format, and the reader of any format then says that it is encrypted.
    file_format = anydoc.format_from_bytes(data) or "docx"
    try:
        markdown = anydoc.to_markdown_bytes(data, file_format, ocr="reject")  # The other choice uploads the document.
    except anydoc.EncryptedError:
        raise UnreadableContent(ENCRYPTED) from None
    except anydoc.ResourceLimitError as error:
        raise UnreadableContent(
            f"The document is too large once unpacked, or is a zip bomb: it passes the reader's limit {error.limit}."
        ) from None
    except anydoc.ConvertError:
        raise UnreadableContent(DAMAGED) from None
    check_text_length(len(markdown))
    return markdown


def _read_running_text(data: bytes) -> OfficeDocument:
    text = _markdown_of(data).strip()
    parts = [Page(f"Part {number}", part) for number, part in enumerate(split_text(text), 1)]
    return OfficeDocument("part", parts, [Page("Text", text)])


def _read_slides(data: bytes) -> OfficeDocument:
    marked = with_slide_marks(data)
    if not marked.slide_count:
        raise UnreadableContent("The presentation has no slides.")
    _, *texts = _markdown_of(marked.data).split(SLIDE_MARK)
    if len(texts) != marked.slide_count:  # The converter passes over a slide that it cannot parse.
        raise UnreadableContent(DAMAGED)
    slides = [Page(f"Slide {number}", text.strip()) for number, text in enumerate(texts, 1)]
    return OfficeDocument("slide", slides, slides)


def _read_sheets(data: bytes) -> OfficeDocument:
    markdown = _markdown_of(data)
    _, *names_and_tables = _SHEET_HEADING.split(markdown)
    names = names_and_tables[0::2]
    tables = names_and_tables[1::2]
    sheets = [Page(f"Sheet {name}", table.strip()) for name, table in zip(names, tables, strict=True)]
    if not sheets:  # The converter does not name a sheet that is the only one.
        sheets = [Page("Sheet", markdown.strip())]
    parts: list[Page] = []
    starts = []
    for sheet in sheets:
        starts.append(f"{sheet.label} starts at part {len(parts) + 1}.")
        for text in split_text(sheet.text):
            parts.append(Page(f"Part {len(parts) + 1}: {sheet.label}", text))
    contents = clip(" ".join(starts[1:]), LONGEST_CONTENTS)
    return OfficeDocument("part", parts, sheets, contents)
