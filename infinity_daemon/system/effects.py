"""A step's effects on tools and on other threads. Each runs after the commit that owes it, and returns its outcome."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import aclosing, suppress
from functools import partial

from infinity_daemon.core import records as r
from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.inputs import CallEvent, CallLost, CallResult, Ended, Input, Stop, ToolResult, Wake
from infinity_daemon.core.outcomes import Accepted, Armed, Delivered, Unconfirmed
from infinity_daemon.core.spend import Spend
from infinity_daemon.core.thread import OpenCall
from infinity_daemon.core.values import clean
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.system.engine import Engine
from infinity_daemon.tools.base import (
    Arguments,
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

log = logging.getLogger(__name__)
NOTICE_SECONDS = 5
RESUME_BACKOFF_SECONDS = (5, 30, 120, 600, 0)  # Just after a boot, its server may fail for want of a network.
RESTARTED = "The system was restarted while it ran."


class Effects:
    def __init__(self, engine: Engine, thread_id: str) -> None:
        self.engine, self.id = engine, thread_id
        self.config: ThreadConfig | None = None
        """That of a round which has just ended, so that its calls run on the tools that they were checked against."""

    async def _config(self) -> ThreadConfig:
        return self.config or await self.engine.parts.config.resolve(self.id)

    async def _tool(self, name: str, call_id: str) -> tuple[Tool, ToolContext]:
        config = await self.engine.patiently(self._config)
        if (tool := config.holder(call_id, name) or self.engine.parts.toolbox(config).tools.get(name)) is None:
            raise ToolError(f"The tool {name} is no longer there.")
        return tool, await self.engine.patiently(partial(self.engine.context, self.id, call_id))

    async def dispatch(self, call: OpenCall) -> Input | Accepted | Unconfirmed:
        id, arguments = call.id, call.state.arguments or call.arguments
        try:
            if await self.engine.patiently(partial(self.engine.threads.is_cancelled, self.id)):
                return Stop()
            tool, context = await self._tool(call.name, id)
            if isinstance(tool, StreamTool) and not self.engine.lasts:
                raise ToolError(f"{tool.name} would have to outlive a step, so it needs a local system.")
            if (given := await tool.execute_synchronous(arguments, id, None, context)) is None:
                await tool.execute(arguments, id, None, context)
                return Accepted(id)
            if (result := as_result(given)).subscription:
                self._start_stream(tool, arguments, id, context)
            return CallResult(call=id, result=result)
        except OutcomeUnknown as error:
            return Unconfirmed(id, clean(str(error)))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return CallResult(call=id, result=ToolResult.failure(describe_failure(call.name, error)))

    async def resume(self, call: OpenCall) -> Input | Accepted:
        """Take up a subscription that an earlier run of the system held."""
        arguments, reason = call.state.arguments or call.arguments, RESTARTED
        for seconds in RESUME_BACKOFF_SECONDS:
            try:
                tool, context = await self._tool(call.name, call.id)
                if not await tool.resume(arguments, call.id, context):
                    break
                self._start_stream(tool, arguments, call.id, context)
                return Accepted(call.id)
            except Exception as error:
                reason = f"{RESTARTED} {describe_failure(call.name, error)}"
            await self.engine.parts.clock.sleep(seconds)
        return CallLost(call=call.id, reason=reason)

    def _start_stream(self, tool: Tool, arguments: Arguments, call_id: str, context: ToolContext) -> None:
        if isinstance(tool, StreamTool) and self.engine.streams.get(call_id) not in self.engine.background:
            self.engine.streams[call_id] = self.engine.background.start(self._stream(tool, arguments, call_id, context))

    async def _stream(self, tool: StreamTool, arguments: Arguments, call_id: str, context: ToolContext) -> None:
        async def send(event: CallEvent, id: str | None = None) -> None:
            await self.engine.patiently(partial(self.engine.sender.send, addressed(self.id, event, id)))

        last = ToolResult(text="The subscription has ended.")
        try:
            async with aclosing(tool.stream(arguments, call_id, context)) as values:  # type: ignore[type-var]
                async for value in values:
                    event = StreamEvent.of(value)
                    result, id = as_result(event.result), delivery_id(call_id, "stream", event.id)
                    await send(CallEvent(call=call_id, result=result, associative=tool.associative), id)
        except Exception as error:
            last = ToolResult.failure(f"The subscription has ended. {describe_failure(tool.name, error)}")
        with suppress(NotFound):
            await send(CallEvent(call=call_id, result=last, associative=True, final=True))

    async def arm(self, at: float) -> Armed:
        await self.engine.sender.send(addressed(self.id, Wake(at=at)), at)
        return Armed(at)

    async def pay(self, owed: dict[int, r.Owed]) -> Delivered:
        """Send these from the outbox, in order."""
        for item in owed.values():
            match item:
                case r.Deliver():
                    await self.engine.patiently(partial(self._deliver, item))
                case r.SendAnswer():
                    await self._answer(item)
                case r.CancelCall():
                    if stream := self.engine.streams.get(item.call):
                        stream.cancel()
                    await asyncio.gather(_at_best(self._cancel(item)), _at_best(self._announce(item)))
                case r.Notice() if sink := self.engine.parts.notices:
                    await self.engine.patiently(partial(sink.store, self.id, item))
                case r.AnnounceClose():
                    await _at_best(self._announce(item))
        return Delivered(tuple(owed))

    async def _deliver(self, item: r.Deliver) -> None:
        target = item.message.thread_id
        try:
            await self.engine.sender.send(item.message)
        except (NotFound, Damaged) as error:
            if parent_of(target) == self.id:  # It cannot tell of its own end.
                ending = Ended(child=target, report=f"The thread failed: {error}", spend=Spend())
                await self.engine.sender.send(addressed(self.id, ending))
            elif isinstance(error, Damaged):
                raise

    async def _answer(self, item: r.SendAnswer) -> None:
        try:
            tool, context = await self._tool(item.tool, item.call)
            await tool.answer(item.call, item.selected, item.reply_to, context)
        except Exception as error:
            # The answer may have arrived all the same, so a result that still comes must not be dropped.
            reason = f"The tool did not confirm the user's answer. {describe_failure(item.tool, error)}"
            message = addressed(self.id, CallLost(call=item.call, reason=reason))
            await self.engine.patiently(partial(self.engine.sender.send, message))

    async def _cancel(self, item: r.CancelCall) -> None:
        tool, context = await self._tool(item.tool, item.call)
        await tool.cancel(item.call, context)

    async def _announce(self, item: r.CancelCall | r.AnnounceClose) -> None:
        if notifier := (await self._config()).rap_notifier:
            if isinstance(item, r.CancelCall):
                await notifier.call_cancelled(self.id, item.call)
            else:
                await notifier.thread_closed(self.id)


async def _at_best(notice: Awaitable[None]) -> None:
    try:
        async with asyncio.timeout(NOTICE_SECONDS):
            await notice
    except Exception as error:
        log.info("A notice was not delivered: %r", error)
