"""The open calls of a tool server. `Calls.start` runs one, and it stays open until its last message is delivered."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import aiohttp

from infinity_daemon.core.inputs import CallEvent, CallQuestion, CallResult, InputMessage, ToolResult
from infinity_daemon.errors import InfinityError
from infinity_daemon.rap.protocol import Invocation
from infinity_daemon.rap.server_callbacks import callback_for, deliver
from infinity_daemon.tools.base import StreamEvent, StreamTool, Tool, ToolContext, as_result, new_id

CALLBACK_SECONDS = 60
CLEAN_UP_SECONDS = 3
FAREWELL_SECONDS = 1
LOOK_AT_CLOCK_SECONDS = 30

Work = Coroutine[Any, Any, None]
log = logging.getLogger(__name__)


class Call:
    """One invocation. It is also its tool's `InputSender`."""

    def __init__(self, calls: "Calls", tool: Tool, invocation: Invocation) -> None:
        self.calls, self.tool, self.invocation = calls, tool, invocation
        self.key = (invocation.group_id, invocation.id)
        self.context = ToolContext(invocation.callback_url, (*invocation.thread_ancestors, invocation.group_id), self)
        self.subscribed = False
        self.asked: CallQuestion | None = None
        self.tasks: set[asyncio.Task[None]] = set()
        self._in_order = asyncio.Lock()

    def spawn(self, work: Work) -> None:
        """Do work that a cancellation ends, and whose failure ends the call."""
        task = self.calls.own(self._report_failure(work))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        task.add_done_callback(lambda _: work.close())  # It never starts if it is cancelled at once.

    async def _report_failure(self, work: Work) -> None:
        try:
            await work
        except InfinityError as error:
            await self.fail(str(error))
        except Exception as error:
            log.exception("%s failed.", self.tool.name)
            await self.fail(f"{type(error).__name__}: {error}")

    async def fail(self, reason: str) -> None:
        id, failure = self.invocation.id, ToolResult.failure(reason)
        if self.subscribed:
            await self.context.send_event(id, failure, associative=True, final=True)
        else:
            await self.context.send_result(id, failure)

    async def run(self) -> None:
        tool, id, args, context = self.tool, self.invocation.id, self.invocation.arguments, self.context
        result = await tool.execute_synchronous(args, id, self.invocation.call_id, context)
        if result is None:
            await tool.execute(args, id, self.invocation.call_id, context)
            return
        await context.send_result(id, result)
        if isinstance(tool, StreamTool) and as_result(result).subscription:
            events = tool.stream(args, id, context)
            try:
                async for event in events:
                    await context.send_event(id, StreamEvent.of(event).result, associative=tool.associative)
            finally:
                if close := getattr(events, "aclose", None):
                    await close()
            await context.send_event(id, "The subscription has ended.", associative=True, final=True)

    async def send(self, message: InputMessage, at: float | None = None) -> None:
        """Return once the runtime has it, or at once if it is for later. What is sent to a closed call is dropped."""
        content = message.content
        about_a_call = isinstance(content, CallResult | CallEvent | CallQuestion)
        call = self.calls.open.get((message.thread_id, getattr(content, "call", ""))) if about_a_call else self
        if call is None:
            return
        if at is not None:
            call.spawn(call._send_later(message, at))
            return
        response_url = f"{self.calls.answer_url}?{urlencode({'thread': message.thread_id})}"
        body = callback_for(content, call.invocation, response_url)
        async with call._in_order:
            if about_a_call and self.calls.open.get(call.key) is not call:
                return
            if isinstance(content, CallQuestion):
                call.asked = content
            if body and not await deliver(self.calls.http, call.invocation, body, message.id or new_id()):
                self.calls.cancel(call.key)
            elif isinstance(content, CallResult) and content.result.subscription:
                call.subscribed = True
            elif isinstance(content, CallResult) or (isinstance(content, CallEvent) and content.final):
                self.calls.open.pop(call.key, None)

    async def _send_later(self, message: InputMessage, at: float) -> None:
        while (seconds := at - time.time()) > 0:
            await asyncio.sleep(min(seconds, LOOK_AT_CLOCK_SECONDS))
        await self.send(message)

    async def stop(self, *, tell_tool: bool = True) -> None:
        for task in self.tasks:
            task.cancel()
        try:
            async with asyncio.timeout(CLEAN_UP_SECONDS):
                if tell_tool:
                    await self.tool.cancel(self.invocation.id, self.context)
                if self.tasks:
                    await asyncio.wait(self.tasks)
        except Exception:
            log.exception("%s did not stop cleanly.", self.tool.name)


class Calls:
    def __init__(self, answer_url: str) -> None:
        self.answer_url = answer_url
        self.http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=CALLBACK_SECONDS))
        self.open: dict[tuple[str, str], Call] = {}
        """By thread id and call id."""
        self._tasks: set[asyncio.Task[None]] = set()

    def own(self, work: Work) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def start(self, tool: Tool, invocation: Invocation) -> None:
        """A call that is handed over again while it is open runs only once."""
        call = Call(self, tool, invocation)
        if self.open.setdefault(call.key, call) is call:
            call.spawn(call.run())

    def cancel(self, key: tuple[str, str]) -> None:
        if call := self.open.pop(key, None):
            self.own(call.stop())

    async def close(self) -> None:
        """End all work, and tell the runtime, which might otherwise wait for ever. Durable work goes on elsewhere."""
        await asyncio.gather(*(call.stop(tell_tool=not call.tool.durable) for call in self.open.values()))
        reason = "The tool's server stopped before this was finished. Its outcome is unknown."
        with suppress(TimeoutError):
            async with asyncio.timeout(FAREWELL_SECONDS):
                await asyncio.gather(*(call.fail(reason) for call in self.open.values() if not call.tool.durable))
        self.open.clear()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CLEAN_UP_SECONDS)
        await self.http.close()
