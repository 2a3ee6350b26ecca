"""`Values`: one feature's part of a key-value store."""

import re
from collections.abc import Callable

from infinity_daemon.core.ids import session_of
from infinity_daemon.errors import BadInput
from infinity_daemon.stores.base import KeyValueStore

PRIVATE = "_"
"""The start of the keys that stay out of a session's export, and that no import can set."""
_NAME = re.compile(r"[a-z][a-z0-9-]{0,19}")
_KEY = re.compile(r"[a-z0-9_-][a-z0-9_.-]{0,199}")
"""Keys become file names, and not every file system tells cases apart. Hash any other text to make a key of it."""


def is_exported_key(key: str) -> bool:
    """Return whether a stored key is one that `Values` makes, and that travels with its session."""
    name, _, rest = key.partition("/")
    return bool(_NAME.fullmatch(name) and _KEY.fullmatch(rest))


class Values:
    """Durable bytes by key, under one name. They belong to a session, and are deleted with it, or to the system."""

    def __init__(
        self, store: KeyValueStore, name: str, session_id: str | None = None, *, private: bool = False
    ) -> None:
        """A session's values are exported with it, unless they are `private`. Any of its threads' ids will do."""
        if not _NAME.fullmatch(name):
            raise BadInput("The name of some values has 1 to 20 lower-case letters, digits and hyphens.")
        self._store = store
        self._session_id = None if session_id is None else session_of(session_id)
        self._prefix = f"{PRIVATE}{name}/" if private else f"{name}/"

    async def get(self, key: str) -> bytes | None:
        return await self._store.get_value(self._session_id, self._stored(key))

    async def set(self, key: str, value: bytes, *, durable: bool = True) -> None:
        """Store a value. One that is not `durable` costs no sync, and a power cut may lose or garble it."""
        await self._store.set_value(self._session_id, self._stored(key), _as_bytes(value), durable=durable)

    async def delete(self, key: str) -> None:
        await self._store.set_value(self._session_id, self._stored(key), None)

    async def items(self, *, after: str = "", limit: int | None = None) -> dict[str, bytes]:
        """Return the values in the order of their keys: all, or a page of those after a key."""
        found = await self._store.list_values(self._session_id, self._prefix, self._prefix + after, limit)
        return {key.removeprefix(self._prefix): value for key, value in found}

    async def update(self, key: str, change: Callable[[bytes | None], bytes]) -> bytes:
        """Replace a value by a function of it, with no other writer's change lost. Returns the new value."""
        return await update_value(self._store, self._session_id, self._stored(key), change)

    async def get_or_create(self, key: str, value: bytes) -> bytes:
        """Store the value unless the key has one, and return the one that it has now."""
        return await self.update(key, lambda stored: value if stored is None else stored)

    def _stored(self, key: str) -> str:
        if not _KEY.fullmatch(key):
            raise BadInput("A key has 1 to 200 lower-case letters, digits, dots, hyphens and underscores.")
        return self._prefix + key


async def take_lease(values: Values, key: str, node: str, now: float, seconds: float) -> bool:
    """Take or renew a node's sole right to something for some seconds, and return whether it has it."""
    ours = f"{now + seconds} {node}".encode()

    def take_if_free(lease: bytes | None) -> bytes:
        if lease is None:
            return ours
        until, holder = lease.decode().split()
        return ours if holder == node or float(until) <= now else lease

    return await values.update(key, take_if_free) == ours


def _as_bytes(value: object) -> bytes:
    if not isinstance(value, bytes):
        raise BadInput(f"A value is bytes, and not a {type(value).__name__}. Encode it first.")
    return value


async def update_value(
    store: KeyValueStore, session_id: str | None, key: str, change: Callable[[bytes | None], bytes]
) -> bytes:
    while True:
        before = await store.get_value(session_id, key)
        after = _as_bytes(change(before))
        # Even one that stays the same is swapped, which makes it durable: its writer may have died before its sync.
        if await store.swap_value(session_id, key, before, after):
            return after
