"""`Dispatcher`: all that a thread says to its tools. Nothing here runs before the commit that owes it."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial

from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import CallEvent, CallLost, CallResult, Stop, ToolResult
from infinity_daemon.core.isolation import MERGE_CALL
from infinity_daemon.core.outcomes import Accepted, Unconfirmed
from infinity_daemon.core.records import SendAnswer
from infinity_daemon.core.thread import OpenCall
from infinity_daemon.core.values import clean
from infinity_daemon.errors import NotFound
from infinity_daemon.models.shortage import lacked_descriptors
from infinity_daemon.system.engine import Engine
from infinity_daemon.tools.base import (
    OutcomeUnknown,
    StreamEvent,
    StreamTool,
    Tool,
    ToolContext,
    ToolError,
    addressed,
    as_result,
    delivery_id,
    describe_failure,
)
from infinity_daemon.tools.config import ThreadConfig

RESUME_PAUSES_SECONDS = (5, 30, 120, 600, 0)  # Just after a boot, a server may fail for want of a network.
RESTARTED = "The system was restarted while it ran."


class _Shortage(Exception):
    """A call that is safe to repeat has failed for want of file descriptors."""


class Dispatcher:
    def __init__(self, engine: Engine, thread_id: str, config: ThreadConfig | None) -> None:
        """With no `config`, the thread's is resolved when a tool is needed."""
        self._engine = engine
        self._id = thread_id
        self._given_config = config

    async def _config(self) -> ThreadConfig:
        return self._given_config or await self._engine.config_of(self._id)

    async def _find(self, name: str, call_id: str) -> tuple[Tool, ToolContext]:
        return await self._engine.retry(partial(self._look_up, name, call_id))

    async def _look_up(self, name: str, call_id: str) -> tuple[Tool, ToolContext]:
        config = await self._config()
        tool = config.holder(call_id, name) or self._engine.dependencies.toolbox(config).tools.get(name)
        if tool is None:
            raise ToolError(f"The tool {name} is no longer there.")
        return tool, await self._engine.tool_context(self._id, call_id)

    # Calls

    async def dispatch(self, call: OpenCall) -> CallResult | Accepted | Unconfirmed | Stop:
        try:
            # A child that has been stopped still has its copy to deal with.
            if parent_of(self._id) is not None and call.id != MERGE_CALL and await self._is_cancelled():
                return Stop()
            return await self._engine.retry(partial(self._run_unless_short, call), on=(_Shortage,))
        except OutcomeUnknown as error:
            return Unconfirmed(call.id, clean(str(error)))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A CancelledError that nobody has asked for comes from within the tool, and is its failure like any other.
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            return CallResult(call=call.id, result=ToolResult.failure(describe_failure(call.name, error)))

    async def _is_cancelled(self) -> bool:
        return await self._engine.retry(partial(self._engine.threads.is_cancelled, self._id))

    async def _run_unless_short(self, call: OpenCall) -> CallResult | Accepted:
        try:
            return await self._run(call)
        except Exception as error:
            # A want of descriptors passes, and says nothing about the call.
            if call.state.repeatable and self._engine.is_long_lived and lacked_descriptors(error):
                raise _Shortage(f"{call.name} has failed for want of file descriptors.") from error
            raise

    async def _run(self, call: OpenCall) -> CallResult | Accepted:
        tool, context = await self._find(call.name, call.id)
        if call.state.repeats and call.state.repeatable and not tool.repeatable:
            raise ToolError(f"The call was cut off, and not made again: {tool.name} is no longer safe to repeat.")
        if isinstance(tool, StreamTool) and not self._engine.is_long_lived:
            raise ToolError(f"{tool.name} would have to outlive a step, so it needs a local system.")
        if await self._engine.node_for(tool, self._id) not in (None, self._engine.node):
            raise ToolError("The session's folder has moved to another machine, so the call was not run.")
        returned = await tool.execute_synchronous(call.arguments, call.id, None, context)
        if returned is None:
            await tool.execute(call.arguments, call.id, None, context)
            return Accepted(call.id)
        result = as_result(returned)
        if result.subscription:
            self._start_stream(tool, call, context)
        return CallResult(call=call.id, result=result)

    async def answer(self, answer: SendAnswer) -> None:
        tool, context = await self._find(answer.tool, answer.call)
        await tool.answer(answer.call, answer.selected, answer.reply_to, context)

    async def cancel(self, tool_name: str, call_id: str) -> None:
        tool, context = await self._find(tool_name, call_id)
        await tool.cancel(call_id, context)

    async def announce_cancel(self, call_id: str) -> None:
        if notifier := (await self._config()).rap_notifier:
            await notifier.call_cancelled(self._id, call_id)

    async def announce_close(self) -> None:
        if notifier := (await self._config()).rap_notifier:
            await notifier.thread_closed(self._id)

    # Subscriptions that need this process

    async def resume(self, call: OpenCall) -> Accepted | CallLost:
        """Take up a subscription that an earlier start of the system held."""
        reason = RESTARTED
        for seconds in RESUME_PAUSES_SECONDS:
            try:
                tool, context = await self._find(call.name, call.id)
                if not await tool.resume(call.arguments, call.id, context):
                    break
                self._start_stream(tool, call, context)
                return Accepted(call.id)
            except Exception as error:
                reason = f"{RESTARTED} {describe_failure(call.name, error)}"
            await self._engine.dependencies.clock.sleep(seconds)
        return CallLost(call=call.id, reason=reason)

    def _start_stream(self, tool: Tool, call: OpenCall, context: ToolContext) -> None:
        engine = self._engine
        is_running = engine.streams.get(call.id) in engine.background
        if isinstance(tool, StreamTool) and not is_running:
            engine.streams[call.id] = engine.background.start(self._stream(tool, call, context))

    async def _stream(self, tool: StreamTool, call: OpenCall, context: ToolContext) -> None:
        last = ToolResult(text="The subscription has ended.")
        try:
            async with aclosing(tool.stream(call.arguments, call.id, context)) as values:  # type: ignore[type-var]
                async for value in values:
                    streamed = StreamEvent.of(value)
                    event = CallEvent(call=call.id, result=as_result(streamed.result), associative=tool.associative)
                    await self._send_event(event, delivery_id(call.id, "stream", streamed.id))
        except Exception as error:
            last = ToolResult.failure(f"The subscription has ended. {describe_failure(tool.name, error)}")
        with suppress(NotFound):
            await self._send_event(CallEvent(call=call.id, result=last, associative=True, final=True))

    async def _send_event(self, event: CallEvent, message_id: str | None = None) -> None:
        await self._engine.retry(partial(self._engine.sender.send, addressed(self._id, event, message_id)))
