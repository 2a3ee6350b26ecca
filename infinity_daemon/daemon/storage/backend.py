"""`Backend`: what `[store]` decides, which is where sessions are kept and which kind of system runs them."""

from typing import Protocol

from infinity_daemon.daemon.storage.repair import StoreReport
from infinity_daemon.stores.base import ConversationStore, StateStore
from infinity_daemon.stores.usage import UsageStore
from infinity_daemon.system.base import System
from infinity_daemon.system.builder import AgentSystemBuilder


class Backend(Protocol):
    """Enter it before its stores are used."""

    conversations: ConversationStore
    state: StateStore
    usage: UsageStore
    name: str
    """What people are shown, so it has no password."""

    @property
    def warning(self) -> str | None:
        return None

    def build(self, builder: AgentSystemBuilder, worker: int) -> System: ...

    async def check(self, system: System | None, *, repair: bool) -> StoreReport:
        """Read every log. `system` is the one that runs on these stores in this process, if any does."""

    async def __aenter__(self) -> None: ...

    async def __aexit__(self, *_: object) -> None: ...
