"""`Dependencies`: all that a builder was given, for a system to run on."""

import hmac
import json
import secrets
from dataclasses import dataclass, field
from typing import Protocol

from infinity_daemon.core.records import Notice
from infinity_daemon.core.spend import Limits
from infinity_daemon.models.base import ModelSource
from infinity_daemon.stores.base import ConversationStore, StateStore
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.toolbox import Toolbox
from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.config import ThreadConfig, ThreadConfigSource

KEPT_TOOLBOXES = 64


class NoticeSink(Protocol):
    """Hears when a session that nobody is watching finishes, fails, pauses or needs an answer."""

    @property
    def is_on(self) -> bool: ...

    async def store(self, thread_id: str, notice: Notice) -> None:
        """Raise Unavailable to be given it again. After a crash, it may come again in any case."""


@dataclass(slots=True)
class Dependencies:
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
