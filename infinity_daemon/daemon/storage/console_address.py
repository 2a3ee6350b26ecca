"""`StoredConsoleAddress`: the port and token of the web console, in the key-value store."""

from infinity_daemon.system.base import System


class StoredConsoleAddress:
    """One value for each node, since each has its own console. Every method may raise Unavailable."""

    def __init__(self, system: System) -> None:
        self._values = system.values("console")
        self._key = system.node or "local"

    async def load(self) -> bytes | None:
        return await self._values.get(self._key)

    async def save(self, address: bytes) -> None:
        await self._values.set(self._key, address)

    async def save_unless_stored(self, address: bytes) -> None:
        await self._values.get_or_create(self._key, address)

    async def remove(self) -> None:
        await self._values.delete(self._key)
