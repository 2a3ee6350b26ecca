"""The daemon as one node among several on a PostgreSQL database."""

import glob
import re
import secrets
import socket
from contextlib import suppress

from infinity_daemon.daemon.config.settings import StoreSettings
from infinity_daemon.daemon.storage.backend import Backend
from infinity_daemon.daemon.storage.repair import StoreReport
from infinity_daemon.errors import Damaged, InfinityError, NotFound
from infinity_daemon.paths import Paths
from infinity_daemon.postgres import PostgresAgentSystem, PostgresStores
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.system.base import System
from infinity_daemon.system.builder import AgentSystemBuilder


class SharedBackend(Backend):
    def __init__(self, paths: Paths, url: str, settings: StoreSettings) -> None:
        self._stores = stores = PostgresStores(url)
        self._paths, self._settings = paths, settings
        self.conversations, self.state, self.usage = stores.conversations, stores.state, stores.usage
        self.name = f"PostgreSQL at {stores.database.address}"

    @property
    def warning(self) -> str | None:
        if next(glob.iglob(f"{glob.escape(self._paths.data)}/sessions/*/*"), None) is None:
            return None
        return (
            f"The sessions in {self._paths.data} do not run while store.url is set. Without it, export and remove "
            "each. With it, import them."
        )

    def build(self, builder: AgentSystemBuilder, worker: int) -> System:
        node, settings = _name_of_home(self._paths) + (f"-{worker}" if worker else ""), self._settings
        return PostgresAgentSystem(builder, node=node, slots=settings.slots, takeover_seconds=settings.takeover_seconds)

    async def check(self, system: System | None, *, repair: bool) -> StoreReport:
        """A commit is stored whole or not at all and there is no index to rebuild, so there is nothing to repair."""
        count, faults, cursor = 0, [], None
        while sessions := await self.conversations.sessions(500, cursor):
            cursor = sessions[-1].cursor
            for thread_id in [id for session in sessions for id in await self.conversations.threads(session.id)]:
                count += 1
                try:
                    with suppress(NotFound):
                        await self.conversations.read(thread_id)
                except Damaged as damage:
                    faults.append(str(damage))
        return StoreReport(threads=count, faults=tuple(faults), repairs=())

    async def __aenter__(self) -> None:
        await self._stores.__aenter__()

    async def __aexit__(self, *_: object) -> None:
        await self._stores.__aexit__()


def _name_of_home(paths: Paths) -> str:
    """It stays when the machine is renamed, since sessions are tied to it."""
    disk, path = Disk(), f"{paths.data}/node"
    try:
        lock = disk.open(f"{path}.lock", create=True)
        try:
            if not disk.exists(path):
                host = re.sub("[^a-z0-9]+", "-", socket.gethostname().partition(".")[0].lower())[:16]
                disk.replace(path, f"{host}-{secrets.token_hex(4)}\n".encode())
            name = disk.read(path).decode("utf-8-sig", "replace").strip()
        finally:
            disk.close(lock)
    except OSError as error:
        raise InfinityError(f"{path} cannot be used: {error.strerror}.") from None
    if not re.fullmatch("[a-z0-9-]{1,25}", name):
        raise InfinityError(f"{path} must hold this node's name: 1 to 25 lower-case letters, digits and hyphens.")
    return name
