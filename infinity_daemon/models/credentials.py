"""A provider's key and headers, and what keeps them, and the vendor's, from going where they do not belong."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from infinity_daemon.errors import BadInput
from infinity_daemon.models.known import SECRET_VARIABLES

PLACEHOLDER_KEY = "withheld"
"""Given to an SDK for a server that needs no key, or it would look for the vendor's. No request carries it."""

_SHORTEST_SECRET_IN_HEADER = 12
_SHORTEST_SECRET_IN_VARIABLE = 8


class SdkCredentials(NamedTuple):
    """What an SDK's client is told about credentials."""

    api_key: str | None
    """None lets the SDK find the vendor's."""
    headers: dict[str, str]
    withheld_headers: list[str]
    """The headers that the SDK would fill in, and that each request must tell it to leave out."""


class Credentials:
    """The key and the headers that a provider was given. Raises BadInput if HTTP cannot carry them."""

    def __init__(self, provider_name: str, api_key: str | None, headers: Mapping[str, str] | None) -> None:
        self.api_key = (api_key or "").strip() or None
        self.headers = dict(headers or {})
        for value in (self.api_key or "", *self.headers.values()):
            if not (value.isascii() and value.isprintable()):
                raise BadInput(
                    f"The key or a header of {provider_name} has a character that HTTP cannot carry. Set it again."
                )

    def for_sdk(self, sdk_name: str, base_url: str | None) -> SdkCredentials:
        """Return what to tell an SDK, so that what it finds in the vendor's variables goes to no other address."""
        api_key = self.api_key
        headers = dict(self.headers)
        withheld = []
        if base_url is not None and api_key is None:
            api_key = PLACEHOLDER_KEY
            withheld.append("Authorization")

        vendor_url = os.environ.get(f"{sdk_name.upper()}_BASE_URL", "")
        if base_url is not None and base_url.rstrip("/") != vendor_url.rstrip("/"):
            vendor_headers = _custom_header_names(sdk_name)
            withheld += [*vendor_headers, "OpenAI-Organization", "OpenAI-Project"]
            # Withholding the vendor's Authorization would take our own key with it, so ours replaces it instead.
            if self.api_key is not None and "authorization" in map(str.lower, vendor_headers):
                headers = {"Authorization": f"Bearer {self.api_key}", **headers}

        own_names = {name.lower() for name in headers}
        return SdkCredentials(api_key, headers, [name for name in withheld if name.lower() not in own_names])

    def secrets(self) -> list[str]:
        """Return the texts that no error message may show. A server may quote any of them back to us."""
        secrets = []
        if self.api_key:
            secrets.append(self.api_key)
        for value in self.headers.values():
            secrets += [word for word in value.split() if len(word) >= _SHORTEST_SECRET_IN_HEADER]
        for variable in SECRET_VARIABLES:
            value = os.environ.get(variable, "")
            if len(value) >= _SHORTEST_SECRET_IN_VARIABLE:
                secrets.append(value)
        return secrets


def _custom_header_names(sdk_name: str) -> list[str]:
    """Return the names of the headers that an SDK reads from its variable, one `Name: value` to a line."""
    lines = os.environ.get(f"{sdk_name.upper()}_CUSTOM_HEADERS", "").split("\n")
    names = [line.partition(":")[0].strip() for line in lines]
    return [name for name in names if name]
