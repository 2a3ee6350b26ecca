"""`ThreadConfig`: what a thread has to work with, and where that comes from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from infinity_daemon.tools.base import Tool
from infinity_daemon.tools.permissions import Permissions

SYSTEM_PROMPT = "You are a helpful agent. Each message starts with the time at which it arrived."


class EndingListener(Protocol):
    """Hears of cancelled calls and closed threads, once and at best effort. `RapNotifier` is one."""

    async def call_cancelled(self, thread_id: str, call_id: str) -> None: ...

    async def thread_closed(self, thread_id: str) -> None: ...


@dataclass(frozen=True, slots=True)
class ThreadConfig:
    tools: Sequence[Tool] = ()
    extra_system_prompt: str | None = None
    """A text that follows `system_prompt`."""
    rap_notifier: EndingListener | None = None
    permissions: Permissions = field(default_factory=Permissions)
    holder: Callable[[str, str], Tool | None] = lambda call_id, name: None
    """Returns the tool that has an open call, if that may be one which `tools` no longer lists."""
    system_prompt: str = SYSTEM_PROMPT

    @property
    def whole_prompt(self) -> str:
        return f"{self.system_prompt}\n\n{self.extra_system_prompt or ''}".strip()

    def extended(self, tools: Sequence[Tool] = (), prompt: str = "") -> Self:
        """Return the configuration with more tools, and with more text at the end of its prompt."""
        if not tools and not prompt:
            return self
        extra = "\n\n".join(filter(None, [self.extra_system_prompt, prompt]))
        return replace(self, tools=(*self.tools, *tools), extra_system_prompt=extra)

    async def resolve(self, thread_id: str) -> "ThreadConfig":
        """A configuration is also the source that gives it to every thread."""
        return self


class ThreadConfigSource(Protocol):
    async def resolve(self, thread_id: str) -> ThreadConfig:
        """Called for each round, and when a step needs a tool. Return the same tool objects while nothing changes."""
