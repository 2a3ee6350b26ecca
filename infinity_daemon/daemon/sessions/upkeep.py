"""`SessionUpkeep`: acts on what all other features have made of a thread's configuration."""

from infinity_daemon.core.session_info import SessionInfo, session_metadata
from infinity_daemon.core.values import clean
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Feature
from infinity_daemon.tools.config import ThreadConfig

REMEMBERED_OFFERS = 10_000


class SessionUpkeep(Feature):
    """Stores a session's warnings for its status, and ties it to this node once it gets anything local."""

    name = "session upkeep"

    def __init__(self, system: System) -> None:
        self._system = system
        self._checked_offers: set[int] = set()
        """The hashes of what sessions were offered when it was last asked whether they need this node."""

    async def configure(self, session: SessionInfo, thread_id: str, config: ThreadConfig) -> ThreadConfig:
        warnings = tuple(map(clean, config.warnings))
        if warnings != session.warnings:
            root = await self._system.thread(session.id)
            await root.set_metadata(**session_metadata(warnings=list(warnings) or None))
        if self._system.node is not None:
            await self._tie_after_a_change(session.id, config)
        return config

    async def _tie_after_a_change(self, session_id: str, config: ThreadConfig) -> None:
        """Tie the session if its offer is new and local. The system does so for messages, but a job has only events."""
        offer = hash((session_id, config.extra_system_prompt, config.warnings, *(tool.name for tool in config.tools)))
        if offer in self._checked_offers:
            return
        await self._system.tie_if_needed(session_id)
        if len(self._checked_offers) >= REMEMBERED_OFFERS:
            self._checked_offers.clear()
        self._checked_offers.add(offer)
