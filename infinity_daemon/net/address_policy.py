"""Which addresses a fetch may reach: `is_public`, and the `Reach` that a chain of redirects has left. No I/O."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")


def is_public(address: str) -> bool:
    """Return whether an IP address is a host's on the internet, and not this machine's, a local or a reserved one."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address):
        carried = _ipv4_within(parsed)
        if carried is None:
            return parsed in _GLOBAL_UNICAST and parsed.is_global
        parsed = carried
    return parsed.is_global and not parsed.is_multicast


def _ipv4_within(address: IPv6Address) -> IPv4Address | None:
    """Return the IPv4 address that this one is only another way to reach."""
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour


@dataclass(frozen=True, slots=True)
class Reach:
    """Where a request may go. A private address is in reach only while no public host has had a say in the URL."""

    includes_private: bool
    is_public: Callable[[str], bool] = is_public
    only_at: tuple[str, int | None] | None = None
    """The one host that may be private, if not any, with its port unless that is the scheme's own."""

    def toward(self, host: str, port: int | None) -> "Reach":
        """Return the reach of a request to this host."""
        if self.only_at in (None, (host, port)):
            return self
        return replace(self, includes_private=False)

    def refuses(self, addresses: Collection[str]) -> bool:
        """Return whether a host with these IP addresses is out of reach."""
        return not self.includes_private and not all(map(self.is_public, addresses))

    def after(self, addresses: Collection[str]) -> "Reach":
        """Return the reach of a redirect from a host with these addresses. One with none known counts as public."""
        is_private_host = bool(addresses) and not any(map(self.is_public, addresses))
        return replace(self, includes_private=self.includes_private and is_private_host)


PUBLIC_ONLY = Reach(includes_private=False)
ANY_ADDRESS = Reach(includes_private=True)
"""For a URL that the user has written or approved for a check."""
