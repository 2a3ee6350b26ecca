"""What a fetch gives: `Fetched`, or `FetchFailed`. These can be imported without the HTTP client."""

from typing import NamedTuple

from infinity_daemon.core.values import Text, Value
from infinity_daemon.errors import InfinityError


class FetchFailed(InfinityError):
    """A URL gave no content. The message is whole sentences, and names only the host, since a URL may hold a key."""


class PrivateAddress(FetchFailed):
    """A URL, or its redirect, leads to a private address that is out of reach. Nothing was sent there."""

    def __init__(self, host: str, url: str) -> None:
        super().__init__(f"It leads to {host}, a private address. Only a URL that the user has given may name one.")
        self.url = url


class Validators(Value):
    """What lets a server answer that its content is the same as last time, without sending it."""

    url: Text
    """The URL that has given the content, after any redirects. The others mean nothing at another."""
    etag: Text | None = None
    last_modified: Text | None = None


class Fetched(NamedTuple):
    url: str
    """The URL after any redirects, without a user's name and password."""
    body: bytes
    media_type: str
    """Such as "text/html", or empty if the server names none."""
    charset: str | None
    validators: Validators | None
    was_redirected: bool
