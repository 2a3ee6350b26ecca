"""What steps run on: the parts that a builder was given, and the little that steps share."""

import asyncio
import hmac
import json
import logging
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

from infinity_daemon.core.ids import lineage
from infinity_daemon.core.records import Notice
from infinity_daemon.core.spend import Limits
from infinity_daemon.errors import Damaged, LimitExceeded, Unavailable
from infinity_daemon.models.base import ModelProvider, ModelSource
from infinity_daemon.stores.base import ConversationStore, StateStore
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.hub import Hub
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.system.threads import Threads
from infinity_daemon.system.toolbox import Toolbox
from infinity_daemon.tools.base import InputSender, Tool, ToolContext
from infinity_daemon.tools.config import ThreadConfig, ThreadConfigSource

log = logging.getLogger(__name__)
T = TypeVar("T")
KEPT_TOOLBOXES = 64


class NoticeSink(Protocol):
    """Hears when a session that nobody is watching finishes, fails, pauses or needs an answer."""

    @property
    def is_on(self) -> bool: ...

    async def store(self, thread_id: str, notice: Notice) -> None:
        """Raise Unavailable to be given it again. After a crash, it may come again in any case."""


@dataclass(slots=True)
class Parts:
    conversations: ConversationStore
    states: StateStore
    model: ModelSource
    config: ThreadConfigSource = field(default_factory=ThreadConfig)
    builtins: tuple[Tool, ...] = ()
    callback_url: str | None = None
    notices: NoticeSink | None = None
    limits: Limits = field(default_factory=Limits)
    clock: Clock = field(default_factory=Clock)
    _key: bytes | None = None
    _toolboxes: dict[object, Toolbox] = field(default_factory=dict)

    async def token(self, *names: str) -> str:
        """A secret for exactly these names, the same after a restart and on every machine that shares the store."""
        if self._key is None:
            self._key = (await self.conversations.keep("callback-key", secrets.token_hex(32))).encode()
        return hmac.digest(self._key, json.dumps(names).encode(), "sha256").hex()[:32]

    def toolbox(self, config: ThreadConfig, only: frozenset[str] | None = None) -> Toolbox:
        key = (config.extra_system_prompt, only, *map(id, config.tools))  # A toolbox keeps its tools, and so their ids.
        if key not in self._toolboxes:
            if len(self._toolboxes) >= KEPT_TOOLBOXES:
                del self._toolboxes[next(iter(self._toolboxes))]
            self._toolboxes[key] = Toolbox([*self.builtins, *config.tools], config.extra_system_prompt, only)
        return self._toolboxes[key]


class Engine:
    def __init__(self, parts: Parts, sender: InputSender, host: str | None, threads: Threads | None = None) -> None:
        self.parts, self.sender = parts, sender
        self.host = host
        """Names this run of a system. None in step mode, where nothing outlives a step."""
        self.threads = threads or Threads(parts.conversations, parts.states)
        self.hub = Hub()
        self.background = Tasks()
        self.streams: WeakValueDictionary[str, asyncio.Task[None]] = WeakValueDictionary()
        """In-process subscriptions, by call."""
        self.providers: dict[int, ModelProvider] = {}
        """Those that rounds have used, whose connections are closed with the system."""
        self.draining = False
        """No new rounds start."""
        self.admitted = False
        """Inputs were checked and acknowledged before they came, so it is too late to refuse them."""

    @property
    def lasts(self) -> bool:
        """It outlives its steps, so it can hold calls, keep deadlines and wait for a store."""
        return self.host is not None

    async def context(self, thread_id: str, call_id: str) -> ToolContext:
        url = self.parts.callback_url
        if url is not None:
            url = f"{url.rstrip('/')}/{thread_id}/{call_id}/{await self.parts.token(thread_id, call_id)}"
        return ToolContext(url, lineage(thread_id), self.sender)

    async def patiently(
        self,
        work: Callable[[], Awaitable[T]],
        troubles: tuple[type[Exception], ...] = (Unavailable, Damaged, LimitExceeded),
        longest_seconds: float = 30,
    ) -> T:
        """Try until the stores allow it. In step mode that is left to the transport, which delivers again."""
        seconds = 0.5
        while True:
            try:
                return await work()
            except troubles as error:
                if not self.lasts:
                    raise
                log.warning("Trying again in %g s: %s", seconds, error)
            await self.parts.clock.sleep(seconds)
            seconds = min(seconds * 2, longest_seconds)
