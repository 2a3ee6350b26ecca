"""An MCP server's tools as ours, and those that we add for its resources and its sign-in."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.errors import InfinityError
from infinity_daemon.mcp import content
from infinity_daemon.mcp.call import Call
from infinity_daemon.mcp.failures import SignInNeeded
from infinity_daemon.tools.base import Arguments, OutcomeUnknown, StreamTool, Tool, ToolContext, ToolError

if TYPE_CHECKING:
    from infinity_daemon.mcp.connection import Connection
    from infinity_daemon.mcp.host import McpServer

EVENT_SECONDS = 1
RECONNECT_SECONDS = 3_600
_URI = {"type": "object", "properties": {"uri": {"type": "string", "minLength": 1}}, "required": ["uri"]}


class ServerTool(Tool):
    """A call runs in its thread's step, so cancelling that task cancels the request."""

    repeatable = True

    def __init__(self, server: "McpServer", name: str, description: str, parameters: dict[str, Any]) -> None:
        self.server = server
        self.name, self.description, self.parameters = f"{server.name}__{name}", description, parameters

    async def run(self, args: Arguments, call: Call, connection: "Connection") -> ToolResult | str:
        raise NotImplementedError

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult | str | None:
        async with self.server.taking(Call(id, self.name, context)) as call:
            return await self.server.use(partial(self.run, args, call), call)

    async def answer(self, id: str, selected: int | str, reply_to: str | None, context: ToolContext) -> None:
        if call := self.server.running.get(id):
            call.take_answer(reply_to, selected)


class McpTool(ServerTool):
    def __init__(self, server: "McpServer", definition: Any) -> None:
        """Raises ValueError if it cannot be called."""
        if not isinstance(definition, dict) or not isinstance(name := definition.get("name"), str) or not name:
            raise ValueError("One of them has no name")
        schema, marks = definition.get("inputSchema") or {}, definition.get("annotations")
        if not isinstance(schema, dict):
            raise ValueError(f"The tool {name} has a schema that is not an object")
        match definition:
            case {"execution": {"taskSupport": "required"}}:
                raise ValueError(f"The tool {name} runs only as an MCP task, which is not supported")
        super().__init__(server, name, str(definition.get("description") or definition.get("title") or name), schema)
        self._own_name, marks = name, marks if isinstance(marks, dict) else {}
        read_only = marks.get("readOnlyHint") is True
        self.repeatable = read_only or marks.get("idempotentHint") is True
        self.destructive = not read_only and marks.get("destructiveHint") is not False

    async def run(self, args: Arguments, call: Call, connection: "Connection") -> ToolResult:
        return content.from_call(await connection.call_tool(self._own_name, args, call))


class SignIn(ServerTool):
    def __init__(self, server: "McpServer") -> None:
        description = f"Have the user sign in to {server.name}. Its tools appear once they have."
        super().__init__(server, "sign_in", description, {"type": "object"})

    async def run(self, args: Arguments, call: Call, connection: "Connection") -> str:
        await connection.definitions()
        self.server.tools_changed = True
        return f"The user is signed in to {self.server.name}."


class ListResources(ServerTool):
    def __init__(self, server: "McpServer") -> None:
        cursor = {"type": "string", "description": "For a later page."}
        description = f"List the resources of {server.name}, and the templates of further URIs."
        super().__init__(server, "list_resources", description, {"type": "object", "properties": {"cursor": cursor}})

    async def run(self, args: Arguments, call: Call, connection: "Connection") -> str:
        page = await connection.list_resources(args.get("cursor") or None)
        lines = [content.describe(resource) for resource in page["resources"]]
        more = [f"[There are more. To read on, give the cursor {page['nextCursor']}]"] if page.get("nextCursor") else []
        return "\n".join(lines + more) or "There are no resources."


class ReadResource(ServerTool):
    def __init__(self, server: "McpServer") -> None:
        super().__init__(server, "read_resource", f"Read a resource of {server.name}.", _URI)

    async def run(self, args: Arguments, call: Call, connection: "Connection") -> ToolResult:
        return content.from_resource(await connection.read_resource(args["uri"]))


class SubscribeResource(ServerTool, StreamTool):
    def __init__(self, server: "McpServer") -> None:
        description = f"Get an event with the new content whenever a resource of {server.name} changes."
        super().__init__(server, "subscribe_resource", description, _URI)
        self._begun: dict[str, _Watch] = {}

    async def run(self, args: Arguments, call: Call, connection: "Connection") -> ToolResult:
        """The server has agreed before the model is told so, and no change in between is lost."""
        watch = _Watch(self.server, args["uri"])
        await watch.begin(connection)
        self._begun[call.id] = watch
        return ToolResult(text=f"Subscribed to {watch.uri}. Events will follow.", subscription=True)

    async def stream(self, args: Arguments, id: str, context: ToolContext) -> AsyncIterator[ToolResult]:
        watch = self._begun.pop(id, None) or _Watch(self.server, args["uri"])
        async with self.server.taking(Call(id, self.name, context)), aclosing(watch.events()) as events:
            async for event in events:
                yield event
                await asyncio.sleep(EVENT_SECONDS)  # Changes in the meantime merge.

    async def cancel(self, id: str, context: ToolContext) -> None:
        if (watch := self._begun.pop(id, None)) and watch.updates:
            await watch.updates.aclose()


class _Watch:
    """One subscription, over as many connections to a remote server as it takes."""

    def __init__(self, server: "McpServer", uri: str) -> None:
        self._server, self.uri = server, uri
        self.updates: AsyncGenerator[str] | None = None
        self._seen: int | None = None

    async def begin(self, connection: "Connection") -> ToolResult | None:
        """Returns an event if the resource is not as it was last seen."""
        await anext(updates := connection.updates(self.uri))
        try:
            before, event = self._seen, await self._read(connection, self.uri)
        except BaseException:
            await updates.aclose()
            raise
        self._connection, self.updates = connection, updates
        return None if before in (None, self._seen) else event

    async def events(self) -> AsyncGenerator[ToolResult]:
        lost_at = time.monotonic()
        while True:
            try:
                if self.updates is None and (missed := await self._server.use(self.begin)):
                    yield missed
                assert self.updates
                async with aclosing(self.updates) as updates:
                    try:
                        async for uri in updates:
                            yield await self._read(self._connection, uri)
                    except Exception as error:
                        raise self._connection.failure(error) from None
                    finally:
                        self.updates, lost_at = None, time.monotonic()
                raise OutcomeUnknown(f"{self._server.name} ended it.")
            except InfinityError as error:
                away = time.monotonic() - lost_at
                if not self._server.is_remote or isinstance(error, SignInNeeded) or away > RECONNECT_SECONDS:
                    raise
                await asyncio.sleep(min(EVENT_SECONDS + away / 2, 60))

    async def _read(self, connection: "Connection", uri: str) -> ToolResult:
        now = ToolResult(text="It cannot be read now.")
        with suppress(ToolError):
            now = content.from_resource(await connection.run(lambda _: connection.read_resource(uri), None))
        if uri == self.uri:
            self._seen = hash((now.text, now.images))
        return now.model_copy(update={"text": f"{uri} has changed.\n{now.text}"})
