"""`approval_for`: whether a fetch asks, and what rules and a grant for the session make of it. No I/O."""

import re
from functools import partial
from urllib.parse import unquote

from infinity_daemon.features.web.address import Address
from infinity_daemon.tools.base import Approval, Span

PRIVATE_MARK = "private "
"""Starts the subject of a name that only its lookup shows to be private, which no rule for a public one may cover."""
MADE_UP = "Neither you nor a fetched page gave this address, so it may carry data out."
PRIVATE = "This address is on this machine or on a private network."


def approval_for(address: Address, *, is_given: bool, resolves_to_private: bool) -> Approval | None:
    """Return what to ask before this address is fetched, or None if it needs no consent."""
    is_private = address.is_private_by_name or resolves_to_private
    if is_given and not is_private:
        return None
    mark = PRIVATE_MARK if is_private and not address.is_private_by_name else ""
    return Approval(
        subject=mark + address.without_credentials,
        scope=f"{mark}{address.site}/*",
        reason=PRIVATE if is_private else MADE_UP,
        arguments={"url": address.url, "private": is_private},
        accepts_stars=partial(_accepts_stars, address, mark, is_private),
    )


def _accepts_stars(address: Address, mark: str, is_private: bool, stars: list[Span]) -> bool:
    """Return whether a rule that matches the subject also means this address."""
    if stars and ".." in re.split(r"[/\\;]", unquote(address.path)):
        return False  # Some servers decode `..%2F` before they resolve it.
    host_start = len(mark) + address.site.index(address.host, len(f"{address.scheme}://"))
    host_end = host_start + len(address.host)
    site_end = len(mark + address.site)
    subject_end = len(mark + address.without_credentials)
    for start, end in stars:
        if start < len(mark):
            return False
        if start < site_end < end < subject_end:
            return False  # In `https://*.example.com/*`, the name must not be found in another site's path.
        if start <= host_start and end >= host_end and is_private:
            return False  # A private host must be named.
        if host_start < start < host_end <= end and not address.has_ip_address:
            return False  # `https://example.com*` does not mean example.com.other.org.
    return True


def spellings_of(address: Address) -> list[str]:
    """Return the ways in which a `deny` rule may name this address."""
    paths = {address.path, re.sub(r"[/\\]+", "/", unquote(address.path))}
    endings = {path + query for path in paths for query in (address.query, "")}
    endings |= {ending.lower() for ending in endings}
    endings.add("")  # A rule that names only a site forbids all of it.
    names = {site.partition("://")[2] for site in (address.site, address._replace(port=None).site)}
    starts = {scheme + name for scheme in ("http://", "https://", "") for name in names}
    return [start + ending for start in starts for ending in endings]
