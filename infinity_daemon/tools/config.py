"""What a thread has to work with, and where that comes from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.permissions import Permissions


class Notifier(Protocol):
    """Hears of endings, once and at best effort. `RapNotifier` is one."""

    async def call_cancelled(self, thread_id: str, call_id: str) -> None: ...

    async def thread_closed(self, thread_id: str) -> None: ...


@dataclass(frozen=True, slots=True)
class ThreadConfig:
    tools: Sequence[Tool] = ()
    extra_system_prompt: str | None = None
    rap_notifier: Notifier | None = None
    permissions: Permissions = field(default_factory=Permissions)
    holder: Callable[[str, str], Tool | None] = lambda call_id, name: None
    """The tool that has an open call, if that may be one which `tools` no longer lists."""

    async def resolve(self, thread_id: str) -> "ThreadConfig":
        """A configuration is also the source that gives it to every thread."""
        return self


class ThreadConfigSource(Protocol):
    async def resolve(self, thread_id: str) -> ThreadConfig:
        """Called for each round, and when a step needs a tool. Return the same tool objects while nothing changes."""
