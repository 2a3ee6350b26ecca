"""`Backend`: what `[store]` decides, which is where sessions are kept and which kind of system runs them."""

from typing import Protocol

from infinity_daemon.daemon.storage.repair import StoreReport
from infinity_daemon.stores.base import ConversationStore, StateStore
from infinity_daemon.stores.usage import UsageStore
from infinity_daemon.system.base import System
from infinity_daemon.system.builder import AgentSystemBuilder


class Backend(Protocol):
    """The stores, and the kind of system that runs on them. Enter it before the stores are used."""

    conversations: ConversationStore
    state: StateStore
    usage: UsageStore
    name: str
    """Where the sessions are kept. People are shown this, so it has no password."""

    @property
    def warning(self) -> str | None:
        """What the user should know about this choice of store, if anything."""
        return None

    def build(self, builder: AgentSystemBuilder, worker: int) -> System:
        """Return the system. `worker` is this process's number among the workers, or 0 for the daemon."""

    async def check(self, system: System | None, *, repair: bool) -> StoreReport:
        """Read every log. `system` is the one that runs on these stores in this process, if any does."""

    async def __aenter__(self) -> None: ...

    async def __aexit__(self, *_: object) -> None: ...
