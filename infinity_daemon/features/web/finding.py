"""The addresses in a text: `links_in` a page, and `addresses_in` what a person has written. No I/O."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from infinity_daemon.errors import BadInput
from infinity_daemon.features.web.address import Address, has_scheme, parse_address

MAX_CLOSING_MARKS = 6
_CLOSING_MARKS = tuple(".,;:!?'*_~|’…")  # noqa: RUF001
_NEVER_WITHIN = r"""\s<>"`()\[\]“”«»，。、；！？（）「」"""  # noqa: RUF001
_PIECE = rf"(?![,;]https?://)[^{_NEVER_WITHIN}]"
# A bracket belongs to an address only as one of a pair. One that closes alone is the sentence's, or Markdown's.
_REST = rf"(?:{_PIECE}|\((?:{_PIECE})*+\)|\[(?:{_PIECE})*+\])*+"
_WITH_SCHEME = rf"https?://{_REST}"
# What stands before or after the `@` of an e-mail address is no web address, and neither is a part of a file's path.
_WITHOUT_SCHEME = rf"(?<![\w@./\\-])[\w-]++(?:\.[\w-]++)++(?![@+])(?::[0-9]++)?(?:[/?#]{_REST})?"
_LINK = re.compile(_WITH_SCHEME, re.IGNORECASE)
_LINK_OR_NAME = re.compile(f"{_WITH_SCHEME}|{_WITHOUT_SCHEME}", re.IGNORECASE)


def links_in(text: str) -> set[Address]:
    """Return the addresses that a text spells with their scheme."""
    return _addresses_of(_LINK.findall(text))


def addresses_in(text: str) -> set[Address]:
    """Return those, and the ones with no scheme, such as `example.com/prices`."""
    return _addresses_of(_LINK_OR_NAME.findall(text))


def _addresses_of(words: Iterable[str]) -> set[Address]:
    found = set()
    for word in set(words):
        for reading in _readings_of(word):
            with suppress(BadInput):
                address = parse_address(reading if has_scheme(reading) else f"http://{reading}")
                found.add(address)
                found.add(address._replace(scheme="https"))  # To encrypt is no change. To stop doing so is one.
    return found


def _readings_of(word: str) -> Iterator[str]:
    """Yield what a word may mean. Nothing tells whether a full stop is the address's own or the sentence's."""
    unescaped = word.replace("\\", "").replace("&amp;", "&")
    for reading in {word, unescaped}:
        yield reading
        for _ in range(MAX_CLOSING_MARKS):
            if not reading.endswith(_CLOSING_MARKS):
                break
            reading = reading[:-1]
            yield reading
