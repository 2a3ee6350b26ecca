"""`Address`: a web address in the one spelling that is judged, shown and sent. No I/O."""

import re
import socket
from ipaddress import IPv6Address
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from infinity_daemon.errors import BadInput
from infinity_daemon.net.address_policy import is_public

LONGEST_ADDRESS = 8_000
DEFAULT_PORTS = {"http": 80, "https": 443}
LOCAL_DOMAINS = (".localhost", ".localdomain", ".local", ".internal", ".lan", ".home", ".home.arpa", ".corp")

_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?![0-9]+(?:[/?#]|$))", re.IGNORECASE)  # `localhost:8080` has none.
_HOST_NAME = re.compile(r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*")
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")
_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_NEEDS_NO_ESCAPE = re.compile(r"[A-Za-z0-9._~-]")
_LEFT_AS_THEY_ARE = "%/?:@!$&'()*+,;=[]|"


class Address(NamedTuple):
    """Two spellings of one address are equal. A fragment is never sent, so it is no part of this."""

    scheme: str
    credentials: str
    """A user's name and password with their `@`, or nothing."""
    host: str
    """In lower-case ASCII, or an IP address in its usual form."""
    port: int | None
    """None for the scheme's own."""
    path: str
    query: str
    """With its `?`, or nothing."""

    @property
    def site(self) -> str:
        """The scheme, the host and the port."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        if self.port is None:
            return f"{self.scheme}://{host}"
        return f"{self.scheme}://{host}:{self.port}"

    @property
    def without_credentials(self) -> str:
        return f"{self.site}{self.path}{self.query}"

    @property
    def url(self) -> str:
        return self.without_credentials.replace("://", f"://{self.credentials}", 1)

    @property
    def has_ip_address(self) -> bool:
        return ":" in self.host or bool(_ENDS_IN_NUMBER.search(self.host))

    @property
    def is_private_by_name(self) -> bool:
        """True if it needs no lookup to tell that the host is this machine or on a local network."""
        if self.has_ip_address:
            return not is_public(self.host)
        return "." not in self.host or self.host.endswith(LOCAL_DOMAINS)

    def mentions_host_of(self, other: "Address") -> bool:
        """Return whether the other's host is written in this address, anywhere but as its own host."""
        rest = unquote(unquote(f"{self.credentials}{self.path}{self.query}"))
        return other.host in rest.lower()


def has_scheme(text: str) -> bool:
    return _SCHEME.match(text) is not None


def parse_address(text: str) -> Address:
    """Return the address that a text spells. With no scheme, it is taken for https. Raises BadInput."""
    text = text.strip()
    if len(text) > LONGEST_ADDRESS:
        raise BadInput(f"The address is over {LONGEST_ADDRESS:,} characters long.")
    if not has_scheme(text):
        text = f"https://{text.removeprefix('//')}"
    try:
        parts = urlsplit(text)
        if parts.scheme not in DEFAULT_PORTS:
            raise BadInput("Only http:// and https:// addresses can be fetched.")
        credentials, at_sign, _ = parts.netloc.rpartition("@")
        return Address(
            scheme=parts.scheme,
            credentials=quote(credentials, safe="%:") + at_sign,
            host=_plain_host(parts.hostname or ""),
            port=None if parts.port == DEFAULT_PORTS[parts.scheme] else parts.port,
            path=_plain_path(parts.path),
            query=f"?{quote(parts.query, safe=_LEFT_AS_THEY_ARE)}" if parts.query else "",
        )
    except (ValueError, OSError):
        raise BadInput("The address is malformed. Give one such as https://example.com/page.") from None


def _plain_host(host: str) -> str:
    """Raises ValueError or OSError for what is no host."""
    if ":" in host:
        address = IPv6Address(host)
        if address.scope_id:
            raise ValueError(host)
        return str(address.ipv4_mapped or address)
    if not host.isascii():
        import idna

        host = idna.encode(host, uts46=True).decode()
    host = host.removesuffix(".")
    if not _HOST_NAME.fullmatch(host):
        raise ValueError(host)
    if _ENDS_IN_NUMBER.search(host):
        return socket.inet_ntoa(socket.inet_aton(host))  # A resolver takes 127.1 and 0x7f000001 for addresses too.
    return host


def _plain_path(path: str) -> str:
    """Return a path with no needless escapes, and with `.` and `..` resolved as a server would."""
    segments = _ESCAPE.sub(_plain_escape, quote(path, safe=_LEFT_AS_THEY_ARE)).split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments and segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


def _plain_escape(escape: re.Match[str]) -> str:
    character = unquote(escape[0])
    return character if _NEEDS_NO_ESCAPE.fullmatch(character) else escape[0].upper()
