"""`StoredSignIns`: the MCP SDK's store of OAuth tokens, on a system's values."""

import json
import math
import time
from collections.abc import Mapping
from typing import NamedTuple

from infinity_daemon.stores.values import Values

VALUES_NAME = "mcp"
"""The name of the values in which the daemon keeps its sign-ins."""
KEY = "sign-ins"


class StoredSecret(NamedTuple):
    """One of the SDK's entries: a user's tokens, our registration with a server, or a sign-in that is under way."""

    value: str
    expires_at: float


class StoredSignIns:
    """An `OAuthStore`. Its few entries are one value, so that one swap can compare, set, remove and prune."""

    def __init__(self, values: Values) -> None:
        self._values = values

    async def get(self, key: object, /) -> str | None:
        return _value_of(_decode(await self._values.get(KEY)), key)

    async def compare_and_set(self, key: object, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        """Store or remove an entry if it is as expected, and return whether it was."""
        was_expected = False
        expires_at = math.inf if ttl is None else time.time() + ttl

        def change(stored: bytes | None) -> bytes:
            nonlocal was_expected
            entries = _decode(stored)
            was_expected = _value_of(entries, key) == expected
            if was_expected:
                entries.pop(str(key), None)
                if value is not None:
                    entries[str(key)] = StoredSecret(value, expires_at)
            return json.dumps(entries).encode()

        await self._values.update(KEY, change)
        return was_expected

    async def add_missing(self, entries: Mapping[str, StoredSecret]) -> None:
        """Add the entries of another store. Those that this one has already are kept."""
        await self._values.update(KEY, lambda stored: json.dumps({**entries, **_decode(stored)}).encode())


def _decode(stored: bytes | None) -> dict[str, StoredSecret]:
    """Return the entries that have not expired. A damaged value has none, and the user is asked to sign in again."""
    try:
        entries = {key: StoredSecret(*fields) for key, fields in json.loads(stored or "{}").items()}
        return {key: entry for key, entry in entries.items() if entry.expires_at > time.time()}
    except (ValueError, TypeError, AttributeError):
        return {}


def _value_of(entries: Mapping[str, StoredSecret], key: object) -> str | None:
    entry = entries.get(str(key))
    if entry is None:
        return None
    return entry.value
