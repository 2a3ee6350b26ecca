"""A provider's `base_url`, checked and taken apart: `parse_address`."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit, urlunsplit

from infinity_daemon.errors import BadInput

_ENDPOINT_PATHS = ("/chat/completions", "/responses", "/v1/messages")
_LOCAL_DOMAINS = (".localhost", ".local", ".lan", ".internal", ".home.arpa")


@dataclass(frozen=True, slots=True)
class Address:
    """Where a provider's server is."""

    url: str
    """What the path of a request is added to. It has no query, and no slash at its end."""
    query: dict[str, str]
    """What every request has after its path, such as Azure's `api-version`."""
    host: str


def parse_address(base_url: str, provider_name: str) -> Address:
    """Raises BadInput unless `base_url` is an HTTP address."""
    try:
        parts = urlsplit(base_url)
        is_http_address = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        is_http_address = False
    if not is_http_address or not parts.hostname:
        raise BadInput(f"The base_url of {provider_name} is not an address. Write it like http://127.0.0.1:8080/v1.")

    path = parts.path.rstrip("/")
    for endpoint_path in _ENDPOINT_PATHS:  # Azure's portal shows the address of the endpoint, and people paste it.
        path = path.removesuffix(endpoint_path)
    url = urlunsplit((parts.scheme, parts.netloc, path, "", ""))
    return Address(url, dict(parse_qsl(parts.query, keep_blank_values=True)), parts.hostname)


def is_on_local_network(host: str) -> bool:
    """Tell whether a host is this machine or one near it, going by its name alone."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_DOMAINS)
