"""What `[store]` decides: where sessions and spending are kept, and which kind of system runs them."""

import os
from typing import Protocol

from infinity_daemon.daemon.ledger import Book, FileBook
from infinity_daemon.daemon.repair import StoreReport, check_stores
from infinity_daemon.daemon.settings import StoreSettings
from infinity_daemon.paths import Paths
from infinity_daemon.stores.base import SearchableStore, StateStore
from infinity_daemon.stores.json_files import JsonStores
from infinity_daemon.system.base import System
from infinity_daemon.system.builder import AgentSystemBuilder


class Backend(Protocol):
    """Enter it before its stores are used."""

    conversations: SearchableStore
    state: StateStore
    book: Book
    name: str
    """For people, so it has no password."""

    @property
    def trouble(self) -> str | None:
        return None

    def build(self, builder: AgentSystemBuilder, worker: int) -> System: ...

    async def check(self, system: System | None, *, mend: bool) -> StoreReport: ...

    async def __aenter__(self) -> object: ...

    async def __aexit__(self, *_: object) -> None: ...


def backend_for(paths: Paths, settings: StoreSettings) -> Backend:
    if settings.url is None:
        return _Files(paths)
    from infinity_daemon.daemon.shared_backend import SharedBackend

    return SharedBackend(paths, settings.url, settings)


class _Files(Backend):
    def __init__(self, paths: Paths) -> None:
        self._stores = stores = JsonStores(paths.data)
        self.conversations, self.state, self.name = stores.conversations, stores.state, paths.data
        self.book = FileBook(f"{paths.data}/usage")

    def build(self, builder: AgentSystemBuilder, worker: int) -> System:
        return builder.build_local()

    async def check(self, system: System | None, *, mend: bool) -> StoreReport:
        if not os.path.exists(self.name):
            return StoreReport(threads=0, faults=(), repairs=())
        return await check_stores(self._stores, system, mend=mend)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass
