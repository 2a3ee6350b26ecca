"""Chooses the proxy for an address from the usual variables: `proxy_for`.

The HTTP client would do this itself, but it fails on a `socks://` in any of the variables, even in one that does
not apply. Desktops set `ALL_PROXY` in just that form.
"""

import ipaddress
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies

from infinity_daemon.errors import BadInput
from infinity_daemon.net.addresses import is_this_machine

_PROXY_SCHEMES = {"http": "http", "https": "https", "socks": "socks5", "socks5": "socks5", "socks5h": "socks5h"}
"""The schemes that a variable may have, each with the HTTP client's name for it."""


def proxy_for(url: str) -> str | None:
    """Return the address of the proxy for a URL, or None if it is reached directly.

    Raises BadInput if that proxy is of a kind that cannot be used.
    """
    target = urlsplit(url)
    if is_this_machine(target.hostname or ""):  # A proxy cannot reach this machine's own servers.
        return None
    proxies = getproxies()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    if not proxy:
        return None
    if any(_exempts(entry.strip().lower(), target) for entry in proxies.get("no", "").split(",")):
        return None

    if "://" not in proxy:
        return f"http://{proxy}"
    scheme, _, rest = proxy.partition("://")
    if scheme.lower() not in _PROXY_SCHEMES:
        raise BadInput(
            f"The proxy for {target.hostname} is a {scheme}:// proxy, which cannot be used. "
            f"Set {target.scheme.upper()}_PROXY or ALL_PROXY to an http://, https:// or socks5:// address."
        )
    return f"{_PROXY_SCHEMES[scheme.lower()]}://{rest}"


def _exempts(entry: str, target: SplitResult) -> bool:
    """Tell whether one entry of `NO_PROXY` covers the target: as a star, an IP network, or a domain with its port."""
    if entry == "*":
        return True
    host = target.hostname or ""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        pass  # One of the two is a name.

    if "://" not in entry:
        entry = f"{target.scheme}://{entry}"
    try:
        exempt = urlsplit(entry)
        if exempt.scheme not in (target.scheme, "all") or exempt.port not in (None, _port_of(target)):
            return False
    except ValueError:  # As in curl, an entry that cannot be read covers nothing.
        return False
    domain = (exempt.hostname or "").lstrip("*.")
    return bool(domain) and (host == domain or host.endswith(f".{domain}"))


def _port_of(target: SplitResult) -> int:
    return target.port or {"http": 80, "https": 443}[target.scheme]
