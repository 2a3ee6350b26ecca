"""`ToolHost`: one server with tools, of any protocol."""

from typing import Any, NamedTuple, Self

from infinity_daemon.errors import InfinityError
from infinity_daemon.tools.base import Tool


class FreshDefinitions(NamedTuple):
    """What a server listed before it had taken any call, and so what another copy of it would list."""

    definitions: dict[str, Any]
    depend_on_folder: bool = False
    """True if the server had asked which folder it is to work in."""


class ToolHost:
    """A tool server that starts when it is first needed, and again after a `stop`. `async with` stops it at the end."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.calls: set[str] = set()
        """The ids of the calls and subscriptions that it was given. Its manager takes out those that have ended."""
        self.problems: list[str] = []
        """Sentences for the session's warnings, such as that a tool had to be left out."""
        self.tools_changed = False
        """True once the server has said that `fetch` would give something new."""
        self.boot_outcome: FreshDefinitions | InfinityError | None = None
        """What its latest boot listed, or why that failed. Its manager takes this out, for other sessions to know."""
        self.instructions = ""
        """What the server tells a model about its tools, as of the definitions that `tools` was last given."""

    @property
    def is_up(self) -> bool:
        """Whether it holds a process or a connection."""
        return False

    async def fetch(self) -> Any:
        """Return its tools' definitions, as JSON that can be stored. Raises an InfinityError that names the server."""
        raise NotImplementedError

    def tools(self, definitions: Any) -> list[Tool]:
        """Make tools from what `fetch` returned. Nothing starts until one is called."""
        raise NotImplementedError

    async def load(self) -> list[Tool]:
        """Fetch the definitions, and make tools from them."""
        return self.tools(await self.fetch())

    async def call_cancelled(self, thread_id: str, call_id: str) -> None:
        """Tell the server, if it is running, that a call is no longer wanted."""

    async def thread_closed(self, thread_id: str) -> None:
        """Tell the server, if it is running, that a thread has closed."""

    async def stop(self) -> None:
        """End its process or connection."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()
