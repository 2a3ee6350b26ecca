"""A document's pages as a model is shown them: some with `excerpt_of`, or all with `whole_text_of`."""

import base64
import hashlib
from typing import NamedTuple

from infinity_daemon.content.paged.base import Page, check_text_length
from infinity_daemon.content.paged.opening import Source, open_document
from infinity_daemon.content.readable import UnreadableContent
from infinity_daemon.core.values import Image

EXCERPT_CHARACTERS = 23_000
"""With its last line, an excerpt is about as long as any other result. Only a single page makes a longer one."""


class Excerpt(NamedTuple):
    pages: str
    """The text of each page, under its mark."""
    images: tuple[Image, ...]
    """The scanned pages among them."""
    remarks: str
    """Which pages these are, as in "Pages 1 to 3 of 9", and what else their reader should know."""
    next_page: int | None
    """None if the document ends here."""

    def last_line(self, way_to_read_on: str) -> str:
        """Return the line that says where these pages stand, and how to get the next if there is one."""
        if self.next_page is None:
            return f"[{self.remarks}]"
        return f"[{self.remarks} Read on with {way_to_read_on}.]"


def excerpt_of(source: Source, first_page: int, max_pages: int | None, max_scans: int) -> Excerpt:
    with open_document(source) as document:
        count = document.page_count
        if first_page > count:
            raise UnreadableContent(f"The document ends with {document.unit} {count}. Use a smaller offset.")
        texts: list[str] = []
        scans: list[Image] = []
        length = len(document.contents)
        for number in range(first_page, count + 1)[:max_pages]:
            page = document.page(number)
            text = _marked(page, "is scanned or drawn. It is given as an image, for a model that can see")
            length += len(text) + 2
            if texts and length > EXCERPT_CHARACTERS:
                break
            if page.is_scan:
                if len(scans) == max_scans:
                    break
                scans.append(Image(media_type="image/jpeg", data=base64.b64encode(document.picture(number)).decode()))
            texts.append(text)
        last_page = first_page + len(texts) - 1
        remarks = [_place(document.unit, first_page, last_page, count), document.omissions]
        next_page = None
        if last_page < count:
            next_page = last_page + 1
            remarks.append(document.contents)
        return Excerpt("\n\n".join(texts), tuple(scans), " ".join(filter(None, remarks)), next_page)


def whole_text_of(data: bytes) -> str:
    texts = []
    length = 0
    has_unread_pages = False
    with open_document(data) as document:
        for page in document.sections():
            texts.append(_marked(page, "is scanned or drawn, and its picture is not read"))
            length += len(texts[-1])
            check_text_length(length)
            has_unread_pages = has_unread_pages or page.is_scan
        if document.omissions:
            texts.append(f"[{document.omissions}]")
    if has_unread_pages:  # Otherwise two different scans would have the same text.
        texts.append(f"[The file's SHA-256 is {hashlib.sha256(data).hexdigest()}.]")
    return "\n\n".join(texts)


def _marked(page: Page, about_a_scan: str) -> str:
    if page.is_scan:
        return f"[{page.label} {about_a_scan}.]\n{page.text}".rstrip()
    return f"[{page.label}]\n{page.text or '[No text.]'}"


def _place(unit: str, first_page: int, last_page: int, count: int) -> str:
    if last_page < first_page:
        return f"No {unit} of {count} is shown."
    if last_page == first_page:
        return f"{unit.capitalize()} {first_page} of {count}."
    return f"{unit.capitalize()}s {first_page} to {last_page} of {count}."
