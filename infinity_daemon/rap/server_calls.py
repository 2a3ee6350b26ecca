"""A tool server's calls. `OpenCalls.start` runs one, and it stays open until its last message is delivered."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import aiohttp

from infinity_daemon.core.inputs import CallEvent, CallQuestion, CallResult, InputMessage, Question, ToolResult
from infinity_daemon.errors import InfinityError
from infinity_daemon.rap.protocol import Invocation
from infinity_daemon.rap.server_callbacks import TooLargeToDeliver, callback_for, deliver
from infinity_daemon.tools.base import StreamEvent, StreamTool, Tool, ToolContext, as_result, new_id

CALLBACK_SECONDS = 60
CLEAN_UP_SECONDS = 3
FAREWELL_SECONDS = 1
LOOK_AT_CLOCK_SECONDS = 30

Work = Coroutine[Any, Any, None]
CallKey = tuple[str, str]
"""A thread's id and a call's id."""
logger = logging.getLogger(__name__)


class ServedCall:
    """One invocation that is being served. It is also its tool's `InputSender`."""

    def __init__(self, open_calls: "OpenCalls", tool: Tool, invocation: Invocation) -> None:
        self.tool = tool
        self.key: CallKey = (invocation.group_id, invocation.id)
        thread_stack = (*invocation.thread_ancestors, invocation.group_id)
        self.context = ToolContext(invocation.callback_url, thread_stack, self)
        self.question: Question | None = None
        """The question that waits for the user's answer."""
        self._open_calls = open_calls
        self._invocation = invocation
        self._is_subscription = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._delivering = asyncio.Lock()
        """Keeps the call's messages in order."""

    def spawn(self, work: Work) -> None:
        """Do work that a cancellation ends, and whose failure ends the call."""
        task = self._open_calls.start_task(self._report_failure(work))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())  # It never starts if it is cancelled at once.

    async def _report_failure(self, work: Work) -> None:
        try:
            await work
        except InfinityError as error:
            await self.fail(str(error))
        except Exception as error:
            logger.exception("%s failed.", self.tool.name)
            await self.fail(f"{type(error).__name__}: {error}")

    async def fail(self, reason: str) -> None:
        """End the call with an error: as its result, or as its last event if it has had a result."""
        failure = ToolResult.failure(reason)
        if self._is_subscription:
            await self.context.send_event(self._invocation.id, failure, associative=True, final=True)
        else:
            await self.context.send_result(self._invocation.id, failure)

    async def run(self) -> None:
        """Call the tool, and send what it gives."""
        invocation = self._invocation
        arguments = (invocation.arguments, invocation.id, invocation.call_id, self.context)
        result = await self.tool.execute_synchronous(*arguments)
        if result is None:
            await self.tool.execute(*arguments)
            return
        await self.context.send_result(invocation.id, result)
        if isinstance(self.tool, StreamTool) and as_result(result).subscription:
            await self._send_events(self.tool)

    async def _send_events(self, tool: StreamTool) -> None:
        call_id = self._invocation.id
        events = tool.stream(self._invocation.arguments, call_id, self.context)
        try:
            async for event in events:
                await self.context.send_event(call_id, StreamEvent.of(event).result, associative=tool.associative)
        finally:
            if hasattr(events, "aclose"):  # A generator has this, and a plain iterator need not.
                await events.aclose()
        await self.context.send_event(call_id, "The subscription has ended.", associative=True, final=True)

    async def send(self, message: InputMessage, at: float | None = None) -> None:
        """Return once the runtime has it, or at once if it is for later. What is sent to a closed call is dropped."""
        call: ServedCall | None = self
        if isinstance(message.content, CallResult | CallEvent | CallQuestion):
            # A tool may use one call's context to speak for another, which has a callback URL of its own.
            call = self._open_calls.by_key.get((message.thread_id, message.content.call))
        if call is None:
            return
        if at is None:
            await call._deliver(message)
        else:
            call.spawn(call._send_later(message, at))

    async def _deliver(self, message: InputMessage) -> None:
        content = message.content
        open_calls = self._open_calls
        response_url = f"{open_calls.answer_url}?{urlencode({'thread': message.thread_id})}"
        body = callback_for(content, self._invocation, response_url)
        async with self._delivering:
            has_closed = open_calls.by_key.get(self.key) is not self
            if has_closed and isinstance(content, CallResult | CallEvent | CallQuestion):
                return
            if isinstance(content, CallQuestion):
                self.question = content.question
            if body and not await self._post(message, body):
                open_calls.cancel(self.key)
            elif isinstance(content, CallResult) and content.result.subscription:
                self._is_subscription = True
            elif isinstance(content, CallResult) or (isinstance(content, CallEvent) and content.final):
                open_calls.by_key.pop(self.key, None)

    async def _post(self, message: InputMessage, body: bytes) -> bool:
        """Return False if the runtime no longer wants this call."""
        try:
            return await deliver(self._open_calls.http, self._invocation, body, message.id or new_id())
        except TooLargeToDeliver as error:
            if isinstance(message.content, CallResult):  # The runtime waits for that, so it gets the error instead.
                raise
            logger.warning("A callback of %s was refused. %s", self.tool.name, error)
            return True

    async def _send_later(self, message: InputMessage, at: float) -> None:
        # The loop's own clock stands still while the machine is suspended, so one long sleep would be late.
        while time.time() < at:
            await asyncio.sleep(min(at - time.time(), LOOK_AT_CLOCK_SECONDS))
        await self.send(message)

    async def stop(self, *, tell_tool: bool = True) -> None:
        """Cancel the call's work, and give it a moment to clean up."""
        for task in self._tasks:
            task.cancel()
        try:
            async with asyncio.timeout(CLEAN_UP_SECONDS):
                if tell_tool:
                    await self.tool.cancel(self._invocation.id, self.context)
                if self._tasks:
                    await asyncio.wait(self._tasks)
        except Exception:
            logger.exception("%s did not stop cleanly.", self.tool.name)


class OpenCalls:
    """All calls that a tool server has taken and not yet ended. `answer_url` is where users' answers are posted."""

    def __init__(self, answer_url: str) -> None:
        self.answer_url = answer_url
        self.http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=CALLBACK_SECONDS))
        self.by_key: dict[CallKey, ServedCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def start_task(self, work: Work) -> asyncio.Task[None]:
        """Start a task that `close` will end."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def start(self, tool: Tool, invocation: Invocation) -> None:
        """Start a call, unless it is open already: one that is handed over again runs only once."""
        call = ServedCall(self, tool, invocation)
        if call.key not in self.by_key:
            self.by_key[call.key] = call
            call.spawn(call.run())

    def cancel(self, key: CallKey) -> None:
        call = self.by_key.pop(key, None)
        if call:
            self.start_task(call.stop())

    async def wait(self, seconds: float) -> bool:
        """Wait until no work is under way, and return True, or else for that long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._tasks:
                    await asyncio.wait(self._tasks)
        return not self._tasks

    async def close(self) -> None:
        """End all work, and tell the runtime, which might otherwise wait for ever. Durable work goes on elsewhere."""
        await asyncio.gather(*(call.stop(tell_tool=not call.tool.durable) for call in self.by_key.values()))
        reason = "The tool's server stopped before this was finished. Its outcome is unknown."
        lost_calls = [call for call in self.by_key.values() if not call.tool.durable]
        with suppress(TimeoutError):
            async with asyncio.timeout(FAREWELL_SECONDS):
                await asyncio.gather(*(call.fail(reason) for call in lost_calls))
        self.by_key.clear()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=CLEAN_UP_SECONDS)
        await self.http.close()
