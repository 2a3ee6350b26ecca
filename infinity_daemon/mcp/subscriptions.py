"""`ResourceSubscription`: follows one resource of an MCP server, over as many connections as it takes."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.errors import InfinityError
from infinity_daemon.mcp import content
from infinity_daemon.mcp.failures import SignInNeeded
from infinity_daemon.mcp.link import ServerLink
from infinity_daemon.tools.base import OutcomeUnknown, ToolError

if TYPE_CHECKING:  # This is no cycle. The module imports the SDK, which is slow.
    from infinity_daemon.mcp.connection import Connection

EVENT_SECONDS = 1
"""The least time between two events. Changes within it merge."""
LONGEST_RETRY_SECONDS = 60
RECONNECT_SECONDS = 3_600


class ResourceSubscription:
    """One subscription. It outlasts a lost connection to a remote server, and ends with the process of a local one."""

    def __init__(self, server: ServerLink, uri: str) -> None:
        self.uri = uri
        self._server = server
        self._connection: Connection
        self._updates: AsyncGenerator[str] | None = None
        """The URIs that change, while we are subscribed on `_connection`."""
        self._content_hash: int | None = None

    async def subscribe(self, connection: "Connection") -> ToolResult | None:
        """Subscribe on this connection. Returns an event if the resource is not as it was last seen."""
        updates = connection.updates(self.uri)
        await anext(updates)  # The first value only says that the server has agreed.
        previous_hash = self._content_hash
        try:
            event = await self._read_as_event(connection, self.uri)
        except BaseException:
            await updates.aclose()
            raise
        self._connection = connection
        self._updates = updates
        if previous_hash in (None, self._content_hash):
            return None
        return event

    async def close(self) -> None:
        """End a subscription whose `events` were never read."""
        if self._updates:
            await self._updates.aclose()

    async def events(self) -> AsyncGenerator[ToolResult]:
        """Yield an event for each change. Raises an InfinityError once the subscription cannot go on."""
        lost_at = time.monotonic()
        while True:
            try:
                if self._updates is None:
                    missed_event = await self._server.use(self.subscribe)
                    if missed_event:
                        yield missed_event
                try:
                    async with aclosing(self._events_of_connection()) as events:
                        async for event in events:
                            yield event
                            await asyncio.sleep(EVENT_SECONDS)
                finally:
                    lost_at = time.monotonic()
            except InfinityError as error:
                lost_seconds = time.monotonic() - lost_at
                if not self._server.is_remote or isinstance(error, SignInNeeded) or lost_seconds > RECONNECT_SECONDS:
                    raise
                await asyncio.sleep(min(EVENT_SECONDS + lost_seconds / 2, LONGEST_RETRY_SECONDS))

    async def _events_of_connection(self) -> AsyncGenerator[ToolResult]:
        """Yield events until the connection is lost or the server ends them, and then raise an InfinityError."""
        assert self._updates
        try:
            async with aclosing(self._updates) as updates:
                async for uri in updates:
                    yield await self._read_as_event(self._connection, uri)
        except Exception as error:
            raise self._connection.translate_error(error) from None
        finally:
            self._updates = None
        raise OutcomeUnknown(f"{self._server.name} ended it.")

    async def _read_as_event(self, connection: "Connection", uri: str) -> ToolResult:
        try:
            result = content.from_resource(await connection.run(lambda _: connection.read_resource(uri), None))
        except ToolError:
            result = ToolResult(text="It cannot be read now.")
        if uri == self.uri:  # Otherwise it is a part of the resource.
            self._content_hash = hash((result.text, result.images))
        return result.model_copy(update={"text": f"{uri} has changed.\n{result.text}"})
