"""`Observation`: one output of a check, and whether it holds any news."""

import re
from typing import Self

from infinity_daemon.content.readable import ContentKind, FeedItem, Readable
from infinity_daemon.core.values import Value, clip
from infinity_daemon.errors import InfinityError
from infinity_daemon.net.fetched import Validators

MAX_PAST_ITEMS = 5_000
"""How many items are remembered after they have dropped off their feed."""
MAX_NEW_ITEMS = 200
LONGEST_FEED_TEXT = 10_000

# The query and the fragment of a Markdown link, where sites put tokens that differ in every answer.
_END_OF_LINK = re.compile(r"(\]\([^\s()?#]*+)[?#][^\s()]*+")


class CheckFailed(InfinityError):
    """A check gave no output. The message is whole sentences that name the cause."""

    code = "check_failed"
    status = 409


class Observation(Value):
    """One output of a check, as it is stored."""

    text: str
    """The readable text. Of a feed it is only the start, which a run by hand is shown."""
    kind: ContentKind = "text"
    digest: str = ""
    """The digest of the bytes that it was read from."""
    validators: Validators | None = None
    known_items: tuple[str, ...] = ()
    """The keys of a feed's items, and then of those that have dropped off it, the latest first."""
    new_items: tuple[FeedItem, ...] = ()
    """The items that no run has dealt with yet, even if they have dropped off meanwhile."""
    new_item_count: int = 0
    """How many of those there are, with those that are too many to keep."""

    def has_news_since(self, earlier: "Observation") -> bool:
        if self.kind == earlier.kind == "feed":
            return self.new_item_count > earlier.new_item_count
        if self.text == earlier.text:
            return False
        if self.kind == earlier.kind == "page":
            return _words_of_page(self.text) != _words_of_page(earlier.text)
        return True

    def as_baseline(self) -> Self:
        """Return this output as it is remembered once a run has dealt with it."""
        return self.model_copy(update={"new_items": (), "new_item_count": 0})


def _words_of_page(markdown: str) -> list[str]:
    return _END_OF_LINK.sub(r"\1", markdown).split()


def observation_of(content: Readable, digest: str, previous: Observation | None) -> Observation:
    """Return what is to be remembered of some content, which follows `previous`. Raises CheckFailed."""
    if content.kind == "feed":
        return _observation_of_feed(content, digest, previous)
    if previous and previous.kind == "feed":
        # It is most likely a page about an outage. To take that as a change would make all items new afterwards.
        raise CheckFailed("It used to give a feed, and now gives something else. See whether the feed has moved.")
    if content.kind == "page" and not content.text:
        raise CheckFailed(
            "The page has no readable text, as happens when scripts build it. Check its feed or its API instead."
        )
    return Observation(text=content.text, kind=content.kind, digest=digest)


def _observation_of_feed(feed: Readable, digest: str, previous: Observation | None) -> Observation:
    keys = tuple(item.key for item in feed.items)
    first = Observation(text=clip(feed.text, LONGEST_FEED_TEXT), kind="feed", digest=digest, known_items=keys)
    if previous is None:
        return first
    known = set(previous.known_items)
    present = set(keys)
    arrived = [item for item in feed.items if item.key not in known]
    past = [key for key in previous.known_items if key not in present]
    return first.model_copy(
        update={
            "known_items": (*keys, *past[:MAX_PAST_ITEMS]),
            "new_items": (*arrived, *previous.new_items)[:MAX_NEW_ITEMS],
            "new_item_count": len(arrived) + previous.new_item_count,
        }
    )
