"""`Resource`: what the methods of every resource make their requests with."""

import json
import os
from collections.abc import Mapping
from typing import Any

from infinity_daemon.client.wire import exchange
from infinity_daemon.paths import Paths

Folder = str | os.PathLike[str]
Query = Mapping[str, object]


class Resource:
    """A group of `Client`'s methods."""

    def __init__(self, socket: str | os.PathLike[str] | None = None, timeout_seconds: float = 60) -> None:
        self.socket = os.fspath(socket or Paths.find().socket)
        self.timeout_seconds = timeout_seconds

    def _request(
        self, route: str, *, query: Query | None = None, body: object = None, is_slow: bool = False, **path_values: str
    ) -> Any:
        """Make a request, and return the JSON of its response.

        `route` is written as the daemon declares it, such as "GET /v1/sessions/{id}". A request `is_slow` if its work
        grows with what is stored, and it then has no timeout.
        """
        timeout_seconds = None if is_slow else self.timeout_seconds
        return json.loads(exchange(self.socket, request_line(route, path_values, query), body, timeout_seconds))

    def _request_bytes(self, route: str, **path_values: str) -> bytes:
        """Make a request whose response is not JSON, and return its body."""
        return exchange(self.socket, request_line(route, path_values), None, self.timeout_seconds)


def request_line(route: str, path_values: Mapping[str, str], query: Query | None = None) -> str:
    """Return a route with its values filled in and quoted. A value of None is left out of the query."""
    line = route.format_map({name: _quote(value) for name, value in path_values.items()})
    pairs = [f"{name}={_quote(str(value))}" for name, value in without_none(query or {}).items()]
    if pairs:
        line += "?" + "&".join(pairs)
    return line


def without_none(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def absolute(folder: Folder | None) -> str | None:
    """Return a folder's absolute path, since the daemon has a working folder of its own."""
    if folder is None:
        return None
    return os.path.abspath(folder)


def _quote(text: str) -> str:
    from urllib.parse import quote  # It is slow to import, and plain `infinity ls` quotes nothing.

    return quote(text, safe="", errors="replace")
