"""`Engine`: the little that all steps of one system share."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from infinity_daemon.core.ids import lineage, parent_of, session_of
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.errors import Damaged, LimitExceeded, Unavailable
from infinity_daemon.models.base import ModelProvider
from infinity_daemon.system.budget import Budget
from infinity_daemon.system.dependencies import Dependencies
from infinity_daemon.system.events.bus import EventBus
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.system.threads import Threads
from infinity_daemon.tools.base import InputSender, Tool, ToolContext
from infinity_daemon.tools.config import ThreadConfig

logger = logging.getLogger(__name__)
T = TypeVar("T")
FIRST_RETRY_SECONDS = 0.5


class Engine:
    def __init__(
        self,
        dependencies: Dependencies,
        sender: InputSender,
        boot_id: str | None,
        threads: Threads | None = None,
        node: str | None = None,
    ) -> None:
        self.dependencies = dependencies
        self.sender = sender
        self.boot_id = boot_id
        """The name of this start of the system. None in step mode, where nothing outlives a step."""
        self.node = node
        """The system's name among those that share its stores, if any may."""
        self.threads = threads or Threads(dependencies, EventBus())
        self.bus = self.threads.bus
        self.budget = Budget(dependencies, self.threads)
        self.background = Tasks()
        self.streams: WeakValueDictionary[str, asyncio.Task[None]] = WeakValueDictionary()
        """The subscriptions that run in this process, by call id."""
        self.providers: dict[int, ModelProvider] = {}
        """The providers that rounds have used. Their connections are closed with the system."""
        self.is_draining = False
        """True once the system is stopping, and starts no more rounds."""

    @property
    def is_long_lived(self) -> bool:
        """True if the engine outlives its steps, and so can hold calls, keep deadlines and wait for a store."""
        return self.boot_id is not None

    async def session_of(self, thread_id: str) -> SessionInfo:
        root = await self.threads.state(session_of(thread_id))
        return SessionInfo.of(root.id, root.metadata, root.opening)

    async def node_for(self, tool: Tool, thread_id: str) -> str | None:
        """Return the one node that may judge and run that thread's calls of a tool, or None if any may."""
        if self.node is None or not tool.is_local:
            return None
        session = await self.session_of(thread_id)
        return session.node

    async def config_of(self, thread_id: str) -> ThreadConfig:
        """Return what a thread has to work with: what the builder was given, as each feature has changed it."""
        config = await self.dependencies.config.resolve(thread_id)
        if parent_of(thread_id) and (jobs := await self.threads.jobs_above(thread_id)):
            config = config.for_run_of([job.settings for _, job in jobs])
        if self.dependencies.features:
            session = await self.session_of(thread_id)
            for feature in self.dependencies.features:
                if feature.is_offered:
                    config = await feature.configure(session, thread_id, config)
        return config

    async def tool_context(self, thread_id: str, call_id: str) -> ToolContext:
        url = await self.dependencies.callbacks.url_for(thread_id, call_id)
        return ToolContext(url, lineage(thread_id), self.sender)

    async def retry(
        self,
        work: Callable[[], Awaitable[T]],
        on: tuple[type[Exception], ...] = (Unavailable, Damaged, LimitExceeded),
        longest_seconds: float = 30,
    ) -> T:
        """Try until the stores allow it. In step mode that is left to the transport, which delivers again."""
        seconds = FIRST_RETRY_SECONDS
        while True:
            try:
                return await work()
            except on as error:
                if not self.is_long_lived:
                    raise
                logger.warning("Trying again in %g s: %s", seconds, error)
            await self.dependencies.clock.sleep(seconds)
            seconds = min(seconds * 2, longest_seconds)
