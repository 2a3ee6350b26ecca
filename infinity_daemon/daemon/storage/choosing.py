"""`backend_for`: the backend that the settings ask for, which by default is files."""

import os

from infinity_daemon.daemon.config.settings import StoreSettings
from infinity_daemon.daemon.storage.backend import Backend
from infinity_daemon.daemon.storage.repair import StoreReport, check_stores
from infinity_daemon.paths import Paths
from infinity_daemon.stores.files.stores import JsonStores
from infinity_daemon.system.base import System
from infinity_daemon.system.builder import AgentSystemBuilder


def backend_for(paths: Paths, settings: StoreSettings) -> Backend:
    if settings.url is None:
        return _FileBackend(paths)
    from infinity_daemon.daemon.storage.shared_backend import SharedBackend  # It needs the extra `postgres`.

    return SharedBackend(paths, settings.url, settings)


class _FileBackend(Backend):
    def __init__(self, paths: Paths) -> None:
        self._stores = JsonStores(paths.data)
        self.conversations = self._stores.conversations
        self.state = self._stores.state
        self.usage = self._stores.usage
        self.name = paths.data

    def build(self, builder: AgentSystemBuilder, worker: int) -> System:
        return builder.build_local()

    async def check(self, system: System | None, *, repair: bool) -> StoreReport:
        if not os.path.exists(self.name):
            return StoreReport(threads=0, faults=(), repairs=())
        return await check_stores(self._stores, system, repair=repair)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass
