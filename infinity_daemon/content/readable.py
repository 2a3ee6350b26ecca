"""`Readable`: what has been made of some bytes."""

from typing import Literal, NamedTuple

from infinity_daemon.errors import BadInput

ContentKind = Literal["page", "feed", "json", "document", "text", "binary"]


class UnreadableContent(BadInput):
    """A parser has failed, or met a limit. The message is a whole sentence."""


class FeedItem(NamedTuple):
    key: str
    """A short digest that stays the same while the item is in its feed."""
    heading: str
    """Its title, address and date, each on a line."""
    summary: str

    @property
    def text(self) -> str:
        return f"{self.heading}\n{self.summary}".strip()


class Readable(NamedTuple):
    kind: ContentKind
    text: str
    """The same for two contents that differ only in their markup, layout or encoding."""
    items: tuple[FeedItem, ...] = ()
    """A feed's items, in the feed's order."""
