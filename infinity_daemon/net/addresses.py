"""What an address says about where a server is."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    """Return whether the URL names this machine, without asking DNS."""
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def is_this_machine(host: str) -> bool:
    """Return whether a host is one of the usual names of this machine."""
    return host in ("localhost", "127.0.0.1", "::1")
