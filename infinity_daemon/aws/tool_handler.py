"""`ToolHandler`: a RAP server as one Lambda function.

A function cannot work on after its response. So its URL only puts a call on a queue, and the queue runs it.
"""

from collections.abc import Iterable
from functools import partial

from infinity_daemon.aws.events import LAST_SECONDS, Handler, UrlRequest, respond, take_batch
from infinity_daemon.aws.services import Json
from infinity_daemon.aws.stack import Stack
from infinity_daemon.aws.table import IS_NEW, key_of
from infinity_daemon.core.spend import DAY_SECONDS
from infinity_daemon.core.values import as_bad_input
from infinity_daemon.errors import BadInput, NotFound, Unavailable
from infinity_daemon.rap.protocol import DISCOVERY_PATH, Invocation
from infinity_daemon.rap.server import invoked_tool, toolset_of
from infinity_daemon.rap.server_calls import OpenCalls
from infinity_daemon.stores.base import file_name
from infinity_daemon.tools.base import Arguments, StreamTool, Tool, ToolContext, ToolError

CLAIM_SECONDS = 30 * DAY_SECONDS
"""How long the mark of a begun call is kept: longer than it can stay on its queue and then on the dead-letter queue."""
NOTIFICATIONS = ("/cancel_tool_call", "/close_thread")


class _NotAgain(Tool):
    """What runs in place of a tool when its call is delivered again."""

    name = "not_again"

    async def execute(self, args: Arguments, id: str, call_id: str | None, context: ToolContext) -> None:
        raise ToolError("Outcome unknown: the call was begun, and may have been cut off. Check before you repeat it.")


class ToolHandler(Handler):
    def __init__(self, stack: Stack, name: str, tools: Iterable[Tool], *, description: str = "") -> None:
        tools = list(tools)
        self._toolset = toolset_of(name, tools, description)
        for tool in tools:
            if isinstance(tool, StreamTool):
                raise BadInput(f"{tool.name} would have to outlive its function. Serve it with serve_tools.")
        self._tools = {tool.name: tool for tool in tools}
        self._stack = stack

    async def handle(self, event: Json, seconds_left: float) -> Json:
        if "Records" not in event:
            return await respond(self._receive(UrlRequest.of(event)))
        run = partial(self._run, max(seconds_left - 2 * LAST_SECONDS, seconds_left / 4))
        return await take_batch(self._stack.tool_calls, event, seconds_left, run)

    async def _receive(self, request: UrlRequest) -> Json:
        if request.path == DISCOVERY_PATH:
            toolset = self._toolset.model_copy(update={"endpoint": f"https://{request.host}/invoke"})
            return toolset.model_dump(mode="json")
        if request.path == "/invoke":
            with as_bad_input("That is not a RAP invocation"):
                invocation = Invocation.model_validate_json(request.body)
            invoked_tool(self._tools, invocation)
            await self._stack.tool_calls.send(invocation.model_dump(mode="json"), group=_name_of(invocation))
        elif request.path not in NOTIFICATIONS:  # Those cannot reach a call, which runs in another instance.
            raise NotFound("This RAP server has no such address.")
        return {}

    async def _run(self, seconds: float, messages: list[str | bytes]) -> None:
        # A group has one call, which may have been handed over several times.
        invocation = Invocation.model_validate_json(messages[0])
        tool = invoked_tool(self._tools, invocation)
        if not await self._claim(invocation):
            tool = _NotAgain()
        calls = OpenCalls(answer_url=invocation.callback_url)
        try:
            calls.start(tool, invocation)
            if not await calls.wait(seconds):
                # It comes again, until the runtime has at least heard that the outcome is unknown.
                raise Unavailable(f"The call of {invocation.operation} has not been answered in time.")
        finally:
            await calls.close()

    async def _claim(self, invocation: Invocation) -> bool:
        """Return whether this is the first time that the call is to run."""
        expires = {"expires": {"N": str(int(self._stack.clock.now() + CLAIM_SECONDS))}}
        return await self._stack.table.put(key_of(f"=call/{_name_of(invocation)}", "claim") | expires, IS_NEW)


def _name_of(invocation: Invocation) -> str:
    return file_name(f"{invocation.group_id} {invocation.id}".encode())
