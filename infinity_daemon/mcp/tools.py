"""An MCP server's tools as ours, and the tools that we add for its resources and its sign-in."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.errors import InfinityError
from infinity_daemon.mcp import content
from infinity_daemon.mcp.call import RunningCall
from infinity_daemon.mcp.link import ServerLink
from infinity_daemon.mcp.restarts import restart_note
from infinity_daemon.mcp.subscriptions import ResourceSubscription
from infinity_daemon.tools.base import Arguments, StreamTool, Tool, ToolContext, ToolError
from infinity_daemon.tools.changed import check_call_still_holds

if TYPE_CHECKING:  # This is no cycle. The module imports the SDK, which is slow.
    from infinity_daemon.mcp.connection import Connection

URI_PARAMETERS = {"type": "object", "properties": {"uri": {"type": "string", "minLength": 1}}, "required": ["uri"]}


class ServerTool(Tool):
    """A tool that makes requests to an MCP server. Cancelling its call's task cancels the request."""

    repeatable = True

    def __init__(self, server: ServerLink, name: str, description: str, parameters: dict[str, Any]) -> None:
        self.server = server
        self.name = f"{server.name}__{name}"
        self.description = description
        self.parameters = parameters

    async def run(self, args: Arguments, call: RunningCall, connection: "Connection") -> ToolResult:
        """Make the call's requests on a live connection."""
        raise NotImplementedError

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult:
        connections_tried: list[Connection] = []

        async def run_on(connection: "Connection") -> ToolResult:
            connections_tried.append(connection)
            return await self.run(args, call, connection)

        async with self.server.track_call(RunningCall(id, self.name, context)) as call:
            try:
                result = await self.server.use(run_on, call)
            except ToolError as error:
                if not connections_tried:
                    raise
                # An error such as "no page is open" is just when the model needs to know of a restart.
                result = ToolResult.failure(error)
            note = await self._restart_note(connections_tried[-1], context)
        if note:
            return result.model_copy(update={"text": f"{result.text}\n\n{note}".lstrip()})
        return result

    async def _restart_note(self, connection: "Connection", context: ToolContext) -> str:
        if not connection.holds_state:
            return ""
        try:
            return await restart_note(
                self.server.last_connections, context.thread_stack, self.server.name, connection.id
            )
        except InfinityError:
            return ""  # The call has run, so its result must not become an error. The next one tries again.

    async def answer(self, id: str, selected: int | str, reply_to: str | None, context: ToolContext) -> None:
        call = self.server.running_calls.get(id)
        if call:
            call.take_answer(reply_to, selected)


class McpTool(ServerTool):
    """One of the server's own tools."""

    def __init__(self, server: ServerLink, definition: Any) -> None:
        """`definition` is as the server gave it, unchecked. Raises ValueError if the tool cannot be called."""
        match definition:
            case {"name": str(name)} if name:
                self._name_on_server = name
            case _:
                raise ValueError("One of them has no name")
        schema = definition.get("inputSchema") or {}
        if not isinstance(schema, dict):
            raise ValueError(f"The tool {name} has a schema that is not an object")
        match definition:
            case {"execution": {"taskSupport": "required"}}:
                raise ValueError(f"The tool {name} runs only as an MCP task, which is not supported")
        super().__init__(server, name, str(definition.get("description") or definition.get("title") or name), schema)

        hints = definition.get("annotations")
        if not isinstance(hints, dict):
            hints = {}
        is_read_only = hints.get("readOnlyHint") is True
        self.repeatable = is_read_only or hints.get("idempotentHint") is True
        # In MCP, a tool is destructive unless it says otherwise.
        self.destructive = not is_read_only and hints.get("destructiveHint") is not False

    async def run(self, args: Arguments, call: RunningCall, connection: "Connection") -> ToolResult:
        definitions = await self.server.current_definitions(connection)
        check_call_still_holds(self, self._successor_in(definitions["tools"]), args)
        return content.from_call(await connection.call_tool(self._name_on_server, args, call))

    def _successor_in(self, definitions: list[Any]) -> "McpTool | None":
        """Return the tool that has this one's name in a later list, if that has one which can be called."""
        for definition in definitions:
            if isinstance(definition, dict) and definition.get("name") == self._name_on_server:
                with suppress(ValueError):
                    return McpTool(self.server, definition)
        return None


class SignIn(ServerTool):
    """Stands in for the tools of a server that lists none until the user has signed in."""

    def __init__(self, server: ServerLink) -> None:
        description = f"Have the user sign in to {server.name}. Its tools appear once they have."
        super().__init__(server, "sign_in", description, {"type": "object"})

    async def run(self, args: Arguments, call: RunningCall, connection: "Connection") -> ToolResult:
        await self.server.list_definitions(connection)  # The server refuses this at first, which starts the sign-in.
        self.server.tools_changed = True
        return ToolResult(text=f"The user is signed in to {self.server.name}.")


class ListResources(ServerTool):
    def __init__(self, server: ServerLink) -> None:
        cursor = {"type": "string", "description": "For a later page."}
        description = f"List the resources of {server.name}, and the templates of further URIs."
        super().__init__(server, "list_resources", description, {"type": "object", "properties": {"cursor": cursor}})

    async def run(self, args: Arguments, call: RunningCall, connection: "Connection") -> ToolResult:
        page = await connection.list_resources(args.get("cursor") or None)
        lines = [content.describe_resource(resource) for resource in page["resources"]]
        if page.get("nextCursor"):
            lines.append(f"[There are more. To read on, give the cursor {page['nextCursor']}]")
        return ToolResult(text="\n".join(lines) or "There are no resources.")


class ReadResource(ServerTool):
    def __init__(self, server: ServerLink) -> None:
        super().__init__(server, "read_resource", f"Read a resource of {server.name}.", URI_PARAMETERS)

    async def run(self, args: Arguments, call: RunningCall, connection: "Connection") -> ToolResult:
        return content.from_resource(await connection.read_resource(args["uri"]))


class SubscribeResource(ServerTool, StreamTool):
    def __init__(self, server: ServerLink) -> None:
        description = f"Get an event with the new content whenever a resource of {server.name} changes."
        super().__init__(server, "subscribe_resource", description, URI_PARAMETERS)
        self._awaiting_stream: dict[str, ResourceSubscription] = {}
        """The subscriptions that `run` has made and `stream` has not taken yet, by their calls' ids."""

    async def run(self, args: Arguments, call: RunningCall, connection: "Connection") -> ToolResult:
        # Subscribing here means that the server has agreed before the model is told so, and that no change is missed.
        subscription = ResourceSubscription(self.server, args["uri"])
        await subscription.subscribe(connection)
        self._awaiting_stream[call.id] = subscription
        return ToolResult(text=f"Subscribed to {subscription.uri}. Events will follow.", subscription=True)

    async def stream(self, args: Arguments, id: str, context: ToolContext) -> AsyncIterator[ToolResult]:
        subscription = self._awaiting_stream.pop(id, None)
        if subscription is None:  # The daemon has been restarted.
            subscription = ResourceSubscription(self.server, args["uri"])
        call = RunningCall(id, self.name, context)
        async with self.server.track_call(call), aclosing(subscription.events()) as events:
            async for event in events:
                yield event

    async def cancel(self, id: str, context: ToolContext) -> None:
        subscription = self._awaiting_stream.pop(id, None)
        if subscription:
            await subscription.close()
