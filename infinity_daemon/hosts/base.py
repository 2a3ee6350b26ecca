"""`ToolHost`: one server with tools, of any protocol."""

from typing import Any, Self

from infinity_daemon.tools.base import Tool


class ToolHost:
    """It starts when it is first needed, and again after a `stop`. `async with` stops it at the end."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.calls: set[str] = set()
        """Calls and subscriptions that it has been given. Whoever manages it takes out those that have ended."""
        self.problems: list[str] = []
        """For the session's warnings, such as a tool that had to be left out."""
        self.tools_changed = False
        """The server has said that `fetch` would give something new."""

    @property
    def is_up(self) -> bool:
        """It holds a process or a connection."""
        return False

    async def fetch(self) -> Any:
        """Its tools' definitions, as JSON that can be kept. Raises an InfinityError that names the server."""
        raise NotImplementedError

    def tools(self, definitions: Any) -> list[Tool]:
        """Tools from such definitions. Nothing starts until one is called."""
        raise NotImplementedError

    async def load(self) -> list[Tool]:
        return self.tools(await self.fetch())

    async def call_cancelled(self, thread_id: str, call_id: str) -> None: ...

    async def thread_closed(self, thread_id: str) -> None: ...

    async def stop(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()
