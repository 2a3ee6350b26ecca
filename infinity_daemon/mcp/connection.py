"""`Connection`: one conversation with an MCP server through the SDK, of any protocol version and over any transport."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import anyio
from mcp import Client, types
from mcp.client import Transport
from mcp.client.subscriptions import ResourceUpdated, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage

from infinity_daemon.core.values import clip, explain
from infinity_daemon.errors import InfinityError
from infinity_daemon.mcp import forms, listing
from infinity_daemon.mcp.call import RunningCall
from infinity_daemon.mcp.failures import NotDelivered, NotUnderstood
from infinity_daemon.mcp.listing import OPTIONAL_ANSWER_SECONDS, as_json
from infinity_daemon.processes.on_demand import BOOT_SECONDS, first_to_finish
from infinity_daemon.processes.supervisor import BootFailed
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import OutcomeUnknown, ToolError, new_id
from infinity_daemon.version import __version__

T = TypeVar("T")
MAX_UNREAD_UPDATES = 1_000
_current_call: ContextVar[RunningCall | None] = ContextVar("current call", default=None)
"""The call that a request is made for. The SDK's callbacks inherit it where the transport tells requests apart."""


@dataclass(slots=True, eq=False)
class _UpdateQueue:
    """The changes that an older server has announced for one subscription."""

    uri: str
    changed_uris: dict[str, None] = field(default_factory=dict)
    """An ordered set."""
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def add_if_covered(self, changed_uri: str) -> None:
        is_covered = f"{changed_uri}/".startswith(self.uri.removesuffix("/") + "/")
        if is_covered and len(self.changed_uris) < MAX_UNREAD_UPDATES:
            self.changed_uris[changed_uri] = None
            self.has_news.set()


class Connection:
    """One conversation with a server. A subclass gives the transport.

    One task enters and leaves `open`. Any task may `run` requests meanwhile.
    """

    client: Client

    def __init__(self, name: str, *, probe: bool) -> None:
        """With `probe`, the newest protocol that both sides know is used, and otherwise the older greeting."""
        self.name = name
        self.id = new_id()
        self.root: str | None = None
        """The folder that the server is told it may work in."""
        self.on_tools_changed: Callable[[], None] = lambda: None
        self.has_asked_for_root = False
        self.has_taken_call = False
        """True once a tool has been called, which may have changed what this copy of the server lists."""
        self.end_reason: str | None = None
        """A sentence on why the connection ended, once it has."""
        self._probe = probe
        self._ended = asyncio.Event()
        self._requests: list[RunningCall | None] = []
        """The call of each `run` that is under way, oldest first."""
        self._has_no_requests = asyncio.Event()
        self._update_queues: list[_UpdateQueue] = []
        self._offers_resources = True
        self._tasks = Tasks()
        # A transport that reads the server's messages itself gives them to the SDK through this stream.
        stream = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        self._to_read_stream, self._read_stream = stream

    def _transport(self) -> Transport:
        raise NotImplementedError

    def _last_words(self) -> str:
        """Return the end of the server's own output, as a sentence to append to an error."""
        return ""

    @property
    def is_modern(self) -> bool:
        """Whether it speaks protocol 2026-07-28 or later, which has no sessions and its own kind of subscription."""
        return self.client.session.discover_result is not None

    @property
    def holds_state(self) -> bool:
        """Whether the server may remember things that end with this connection."""
        return True

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Connect and greet the server. Raises NotUnderstood if another greeting may work, and else BootFailed."""
        client = Client(
            self._transport(),
            mode="auto" if self._probe else "legacy",
            client_info=types.Implementation(name="infinity", version=__version__),
            elicitation_callback=self._on_elicitation,
            list_roots_callback=self._on_list_roots if self.root else None,
            message_handler=self._on_notification,
            middleware=[listing.keep_tools_unchecked],
            validate_tool_results=False,  # The call has had its effect, so the model gets whatever came back.
            cache=None,
        )
        async with AsyncExitStack() as stack:
            stack.enter_context(self._read_stream)
            stack.callback(self._end_as_stopped)  # In case the greeting fails.
            try:
                async with asyncio.timeout(BOOT_SECONDS):
                    self.client = await stack.enter_async_context(client)
            except Exception as error:
                raise self._translate_boot_error(_innermost(error)) from None
            stack.push_async_callback(self._tasks.cancel)
            stack.callback(self._end_as_stopped)  # Before the client closes, which would look like a failure.
            if self.is_modern:
                await self._listen_for_new_tools()
            yield

    def end(self, reason: str) -> None:
        """Mark the connection as ended, and wake all that waits on it. The first reason stands."""
        self.end_reason = self.end_reason or reason
        self._ended.set()
        self._to_read_stream.close()
        for call in filter(None, self._requests):
            call.drop_questions()
        for queue in self._update_queues:
            queue.has_news.set()

    async def end_after_requests(self, reason: str, timeout_seconds: float | None = OPTIONAL_ANSWER_SECONDS) -> None:
        """End it once the requests under way have their answers, if only that they were not delivered."""
        if self._requests and not self.end_reason:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_no_requests.wait(), timeout_seconds)
        self.end(reason)

    def _end_as_stopped(self) -> None:
        self.end(f"{self.name} was stopped.")

    async def ending(self) -> str:
        """Wait until it has ended, and return the reason."""
        await self._ended.wait()
        return str(self.end_reason)

    async def run(self, work: Callable[["Connection"], Awaitable[T]], call: RunningCall | None) -> T:
        """Make requests for a call, whose user gets the server's questions. Any failure is an InfinityError."""
        if self.end_reason:
            raise NotDelivered(self.end_reason)
        self._requests.append(call)
        self._has_no_requests.clear()
        reset_token = _current_call.set(call)
        try:
            return await work(self)
        except Exception as error:
            raise self.translate_error(error) from None
        finally:
            _current_call.reset(reset_token)
            self._requests.remove(call)
            if not self._requests:
                self._has_no_requests.set()

    def translate_error(self, error: BaseException) -> InfinityError:
        """Turn the SDK's exception into ours, whose type says whether the request may have had its effect."""
        error = _innermost(error)
        match error:
            case InfinityError():
                return error
            case ConnectionClosedError() | SubscriptionLost():
                return OutcomeUnknown(self.end_reason or f"The connection to {self.name} broke.")
            case MCPError():
                return ToolError(f"{self.name} answered with an error: {clip(error.message, 4_000)}")
            case ValueError():
                return ToolError(f"{self.name} gave an answer that is not valid MCP: {explain(error)}")
            case TimeoutError():
                return ToolError(f"{self.name} did not answer within {BOOT_SECONDS} s.{self._last_words()}")
            case RuntimeError():
                return ToolError(f"{self.name} cannot be used: {clip(str(error), 500)}")
        return OutcomeUnknown(f"The connection to {self.name} failed: {type(error).__name__}.")

    def _translate_boot_error(self, error: BaseException) -> InfinityError:
        if isinstance(error, InfinityError | TimeoutError):
            return BootFailed(str(self.translate_error(error)))
        return NotUnderstood(self.end_reason or f"{self.translate_error(error)}{self._last_words()}")

    # Our requests, which are made inside `run`

    async def definitions(self) -> dict[str, Any]:
        """Return the server's tools and instructions, and whether it has resources to read and to subscribe to."""
        async with asyncio.timeout(BOOT_SECONDS):
            tools = await listing.list_tools(self.client)
            self._offers_resources = await listing.has_resources(self.client)
        capability = self.client.server_capabilities.resources
        can_subscribe = bool(self._offers_resources and capability and capability.subscribe)
        return {
            "tools": tools,
            "instructions": self.client.instructions or "",
            "resources": self._offers_resources,
            "subscribe": can_subscribe,
        }

    async def call_tool(self, name: str, arguments: dict[str, Any], call: RunningCall) -> dict[str, Any]:
        """Call a tool. If the server first wants the user to open links, call it again once they have."""
        self.has_taken_call = True
        try:
            return as_json(await self.client.call_tool(name, arguments, progress_callback=call.report_progress))
        except MCPError as error:
            if error.code != types.URL_ELICITATION_REQUIRED:
                raise
            links = types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
        for link in links:
            answer = await forms.elicit(call, self.name, as_json(link))
            if answer["action"] != "accept":
                raise ToolError(f"{self.name} needs the user to open a link first, and they declined.")
        return as_json(await self.client.call_tool(name, arguments, progress_callback=call.report_progress))

    async def list_resources(self, cursor: str | None) -> dict[str, Any]:
        return await listing.list_resources(self.client, cursor)

    async def read_resource(self, uri: str) -> dict[str, Any]:
        return as_json(await self.client.read_resource(uri))

    def updates(self, uri: str) -> AsyncGenerator[str]:
        """Yield `uri` once it is subscribed to, and then each URI that changes, until the server ends that."""
        if self.is_modern:
            return self._modern_updates(uri)
        return self._older_updates(uri)

    async def _modern_updates(self, uri: str) -> AsyncGenerator[str]:
        async with self.client.listen(resource_subscriptions=[uri]) as subscription:
            if not subscription.honored.resource_subscriptions:
                raise ToolError(f"{self.name} does not report changes of that resource.")
            yield uri
            async for event in subscription:
                if isinstance(event, ResourceUpdated):
                    yield event.uri

    async def _older_updates(self, uri: str) -> AsyncGenerator[str]:
        queue = _UpdateQueue(uri)
        self._update_queues.append(queue)
        try:
            request = types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri))
            await self.client.session.send_request(request, types.EmptyResult)
            yield uri
            while True:
                await queue.has_news.wait()
                if self.end_reason:
                    raise OutcomeUnknown(self.end_reason)
                queue.has_news.clear()
                while queue.changed_uris:
                    oldest = next(iter(queue.changed_uris))
                    del queue.changed_uris[oldest]
                    yield oldest
        finally:
            self._update_queues.remove(queue)
            if not self.end_reason:
                self._tasks.start(self._unsubscribe_if_unused(uri))

    async def _unsubscribe_if_unused(self, uri: str) -> None:
        if any(queue.uri == uri for queue in self._update_queues):
            return
        with suppress(Exception):  # At worst, it sends updates that nobody reads.
            request = types.UnsubscribeRequest(params=types.UnsubscribeRequestParams(uri=uri))
            await self.client.session.send_request(request, types.EmptyResult)

    # The server's requests and notifications

    async def _listen_for_new_tools(self) -> None:
        """Ask a modern server to say when its lists change. That then reaches `_on_notification` like the rest."""
        capability = self.client.server_capabilities.tools
        if not (capability and capability.list_changed):
            return
        has_tried = asyncio.Event()

        async def listen() -> None:
            while True:
                with suppress(Exception):
                    async with self.client.listen(tools_list_changed=True, resources_list_changed=True) as changes:
                        has_tried.set()
                        async for _ in changes:
                            pass
                has_tried.set()
                await asyncio.sleep(BOOT_SECONDS)
                self.on_tools_changed()  # A change may have been missed.

        self._tasks.start(listen())
        await first_to_finish(has_tried.wait(), asyncio.sleep(OPTIONAL_ANSWER_SECONDS))

    async def _on_notification(self, message: object) -> None:
        match message:
            case types.ToolListChangedNotification():
                self.on_tools_changed()
            case types.ResourceListChangedNotification() if not self._offers_resources:
                self.on_tools_changed()  # Its first resource brings our tools for resources.
            case types.ResourceUpdatedNotification(params=update):
                for queue in self._update_queues:
                    queue.add_if_covered(update.uri)

    async def _on_list_roots(self, context: object) -> types.ListRootsResult:
        self.has_asked_for_root = True
        root = Path(str(self.root)).absolute()
        return types.ListRootsResult.model_validate({"roots": [{"uri": root.as_uri(), "name": root.name}]})

    async def _on_elicitation(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        call = self._call_that_asks()
        if call is None:
            return types.ElicitResult(action="cancel")
        try:
            return types.ElicitResult.model_validate(await forms.elicit(call, self.name, as_json(params)))
        except ValueError as error:
            return types.ErrorData(code=types.INVALID_PARAMS, message=f"That cannot be asked: {explain(error)}")

    def _call_that_asks(self) -> RunningCall | None:
        call = _current_call.get()
        if call is not None and call in self._requests:
            return call
        # An older server on one shared stream does not say. The newest call that is not asking yet is the likeliest.
        newest_first = [call for call in reversed(self._requests) if call is not None]
        not_asking = [call for call in newest_first if not call.asking.locked()]
        return next(iter(not_asking or newest_first), None)


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
