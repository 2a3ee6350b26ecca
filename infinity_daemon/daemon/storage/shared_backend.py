"""`SharedBackend`: the daemon as one node among several on a PostgreSQL database."""

import glob
import re
import secrets
import socket
from collections.abc import AsyncIterator

from infinity_daemon.daemon.config.settings import StoreSettings
from infinity_daemon.daemon.storage.backend import Backend
from infinity_daemon.daemon.storage.repair import StoreReport
from infinity_daemon.errors import Damaged, InfinityError, NotFound
from infinity_daemon.paths import Paths
from infinity_daemon.postgres import PostgresAgentSystem, PostgresStores
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.system.base import System
from infinity_daemon.system.builder import AgentSystemBuilder

SESSIONS_PER_PAGE = 500


class SharedBackend(Backend):
    def __init__(self, paths: Paths, url: str, settings: StoreSettings) -> None:
        self._paths = paths
        self._settings = settings
        self._stores = PostgresStores(url)
        self.conversations = self._stores.conversations
        self.state = self._stores.state
        self.usage = self._stores.usage
        self.name = f"PostgreSQL at {self._stores.database.address}"

    @property
    def warning(self) -> str | None:
        has_sessions_in_files = any(glob.iglob(f"{glob.escape(self._paths.data)}/sessions/*/*"))
        if not has_sessions_in_files:
            return None
        return (
            f"The sessions in {self._paths.data} do not run while store.url is set. Without it, export and remove "
            "each. With it, import them."
        )

    def build(self, builder: AgentSystemBuilder, worker: int) -> System:
        node = _node_name(self._paths)
        if worker:
            node += f"-{worker}"
        settings = self._settings
        return PostgresAgentSystem(builder, node=node, slots=settings.slots, takeover_seconds=settings.takeover_seconds)

    async def check(self, system: System | None, *, repair: bool) -> StoreReport:
        """Read every log. There is nothing to repair: a commit is stored whole or not at all, and has no index."""
        count = 0
        faults = []
        async for thread_id in self._all_thread_ids():
            count += 1
            try:
                await self.conversations.read(thread_id)
            except NotFound:
                pass  # It has just been deleted.
            except Damaged as damage:
                faults.append(str(damage))
        return StoreReport(threads=count, faults=tuple(faults), repairs=())

    async def _all_thread_ids(self) -> AsyncIterator[str]:
        cursor = None
        while sessions := await self.conversations.sessions(SESSIONS_PER_PAGE, cursor):
            cursor = sessions[-1].cursor
            for session in sessions:
                for thread_id in await self.conversations.threads(session.id):
                    yield thread_id

    async def __aenter__(self) -> None:
        await self._stores.__aenter__()

    async def __aexit__(self, *_: object) -> None:
        await self._stores.__aexit__()


def _node_name(paths: Paths) -> str:
    """Return the daemon's name among the nodes. Sessions are tied to it, so it outlasts a change of host name."""
    disk = Disk()
    path = f"{paths.data}/node"
    try:
        lock = disk.open(f"{path}.lock", create=True)  # The daemon and its workers may all start at once.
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
