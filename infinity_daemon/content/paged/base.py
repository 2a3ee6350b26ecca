"""`Document`: what every kind of document offers, and the errors that all kinds share."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from infinity_daemon.content.readable import UnreadableContent

ENCRYPTED = "The document is encrypted. It can be read once it has been saved without its password."
DAMAGED = "The document is damaged or incomplete. It has to be saved or downloaded again."
MAX_TEXT_CHARACTERS = 20_000_000


class Page(NamedTuple):
    label: str
    """Such as "Page 3" or "Slide 2"."""
    text: str
    is_scan: bool = False
    """True if what it says is in a picture."""


class Document(Protocol):
    @property
    def unit(self) -> str:
        """What its pages are called: "page", "slide" or "part"."""

    @property
    def page_count(self) -> int: ...

    @property
    def contents(self) -> str:
        """A line that helps to choose a page, or nothing."""

    @property
    def omissions(self) -> str:
        """Sentences on what it has that its text lacks, or nothing."""

    def page(self, number: int) -> Page:
        """Return one page, counted from 1."""

    def sections(self) -> Iterable[Page]:
        """Return all of its text, divided only where the document itself is."""

    def picture(self, number: int) -> bytes:
        """Return a page that is a scan, as a JPEG."""


def check_text_length(characters: int) -> None:
    if characters > MAX_TEXT_CHARACTERS:
        raise UnreadableContent(f"The document is too large: it has over {MAX_TEXT_CHARACTERS:,} characters of text.")
