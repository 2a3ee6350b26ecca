"""`Connection`: one conversation with an MCP server through the SDK, of any protocol version and over any transport."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import anyio
from mcp import Client, types
from mcp.client import Transport
from mcp.client.subscriptions import ResourceUpdated, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage

from infinity_daemon import __version__
from infinity_daemon.core.values import clip, explain
from infinity_daemon.errors import InfinityError
from infinity_daemon.hosts.on_demand import BOOT_SECONDS, first_to_finish
from infinity_daemon.hosts.supervisor import BootFailed
from infinity_daemon.mcp import forms, listing
from infinity_daemon.mcp.call import Call
from infinity_daemon.mcp.failures import NotDelivered, NotUnderstood
from infinity_daemon.mcp.listing import GLANCE_SECONDS, as_json
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.tools.base import OutcomeUnknown, ToolError

T = TypeVar("T")
MAX_UNREAD_UPDATES = 1_000
_caller: ContextVar[Call | None] = ContextVar("caller", default=None)


class Connection:
    """A subclass gives the transport. `open` belongs to one task; any task may `run` requests meanwhile."""

    client: Client

    def __init__(self, name: str, *, probe: bool) -> None:
        self.name, self._probe = name, probe
        self.root: str | None = None
        self.tools_changed: Callable[[], None] = lambda: None
        self.cause: str | None = None
        """Why it ended."""
        self._ended, self._quiet = asyncio.Event(), asyncio.Event()
        self._running: list[Call | None] = []
        self._watches: dict[asyncio.Event, tuple[str, dict[str, None]]] = {}
        self._offers_resources = True
        self._tasks = Tasks()
        # For a transport that hands the server's messages on itself.
        self._received, self._inbox = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)

    def _transport(self) -> Transport:
        raise NotImplementedError

    def _last_words(self) -> str:
        return ""

    @property
    def is_modern(self) -> bool:
        """Of protocol 2026-07-28 or later, which has no sessions and its own kind of subscription."""
        return self.client.session.discover_result is not None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        client = Client(
            self._transport(),
            mode="auto" if self._probe else "legacy",
            client_info=types.Implementation(name="infinity", version=__version__),
            elicitation_callback=self._elicit,
            list_roots_callback=self._roots if self.root else None,
            message_handler=self._notice,
            middleware=[listing.keep_tools_unchecked],
            validate_tool_results=False,  # The call has had its effect, so the model gets whatever came back.
            cache=None,
        )
        async with AsyncExitStack() as stack:
            stack.enter_context(self._inbox)
            stack.callback(self._stop)
            try:
                async with asyncio.timeout(BOOT_SECONDS):
                    self.client = await stack.enter_async_context(client)
            except Exception as error:
                raise self._boot_failure(_innermost(error)) from None
            stack.push_async_callback(self._tasks.cancel)
            stack.callback(self._stop)
            if self.is_modern:
                await self._listen_for_new_tools()
            yield

    def end(self, cause: str) -> None:
        """The first cause stands."""
        self.cause = self.cause or cause
        self._ended.set()
        self._received.close()
        for call in filter(None, self._running):
            call.drop_questions()
        for changed in self._watches:
            changed.set()

    async def ending(self) -> str:
        await self._ended.wait()
        return str(self.cause)

    async def run(self, work: Callable[["Connection"], Awaitable[T]], call: Call | None) -> T:
        """Whatever goes wrong is raised as an InfinityError. The server's questions go to that call's user."""
        if self.cause:
            raise NotDelivered(self.cause)
        self._running.append(call)
        self._quiet.clear()
        before = _caller.set(call)
        try:
            return await work(self)
        except Exception as error:
            raise self.failure(error) from None
        finally:
            _caller.reset(before)
            self._running.remove(call)
            if not self._running:
                self._quiet.set()

    async def retire(self, cause: str, patience_seconds: float | None = GLANCE_SECONDS) -> None:
        """End it once the requests under way have their answers, if only that they were not delivered."""
        with suppress(TimeoutError):
            if self._running and not self.cause:
                await asyncio.wait_for(self._quiet.wait(), patience_seconds)
        self.end(cause)

    def failure(self, error: BaseException) -> InfinityError:
        match error := _innermost(error):
            case InfinityError():
                return error
            case ConnectionClosedError() | SubscriptionLost():
                return OutcomeUnknown(self.cause or f"The connection to {self.name} broke.")
            case MCPError():
                return ToolError(f"{self.name} answered with an error: {clip(error.message, 4_000)}")
            case ValueError():
                return ToolError(f"{self.name} gave an answer that is not valid MCP: {explain(error)}")
            case TimeoutError():
                return ToolError(f"{self.name} did not answer within {BOOT_SECONDS} s.{self._last_words()}")
            case RuntimeError():
                return ToolError(f"{self.name} cannot be used: {clip(str(error), 500)}")
        return OutcomeUnknown(f"The connection to {self.name} failed: {type(error).__name__}.")

    def _boot_failure(self, error: BaseException) -> InfinityError:
        if isinstance(error, InfinityError | TimeoutError):
            return BootFailed(str(self.failure(error)))
        return NotUnderstood(self.cause or f"{self.failure(error)}{self._last_words()}")

    def _stop(self) -> None:
        self.end(f"{self.name} was stopped.")

    # Requests, each for `run`

    async def definitions(self) -> dict[str, Any]:
        async with asyncio.timeout(BOOT_SECONDS):
            tools, self._offers_resources = await listing.tools(self.client), await listing.has_resources(self.client)
        resources = self.client.server_capabilities.resources
        subscribe = bool(self._offers_resources and resources and resources.subscribe)
        return {"tools": tools, "resources": self._offers_resources, "subscribe": subscribe}

    async def call_tool(self, name: str, arguments: dict[str, Any], call: Call) -> dict[str, Any]:
        try:
            return as_json(await self.client.call_tool(name, arguments, progress_callback=call.progress))
        except MCPError as error:
            if error.code != types.URL_ELICITATION_REQUIRED:
                raise
            for link in types.ElicitationRequiredErrorData.model_validate(error.data).elicitations:
                if (await forms.elicit(call, self.name, as_json(link)))["action"] != "accept":
                    raise ToolError(f"{self.name} needs the user to open a link first, and they declined.") from None
        return as_json(await self.client.call_tool(name, arguments, progress_callback=call.progress))

    async def list_resources(self, cursor: str | None) -> dict[str, Any]:
        return await listing.resources(self.client, cursor)

    async def read_resource(self, uri: str) -> dict[str, Any]:
        return as_json(await self.client.read_resource(uri))

    async def updates(self, uri: str) -> AsyncGenerator[str]:
        """Yields `uri` once it is subscribed to, and then each URI that changes, until the server ends it."""
        if self.is_modern:
            async with self.client.listen(resource_subscriptions=[uri]) as subscription:
                if not subscription.honored.resource_subscriptions:
                    raise ToolError(f"{self.name} does not report changes of that resource.")
                yield uri
                async for event in subscription:
                    if isinstance(event, ResourceUpdated):
                        yield event.uri
            return
        changed, unread = asyncio.Event(), dict[str, None]()
        self._watches[changed] = uri, unread
        try:
            await self._request(types.SubscribeRequest(params=types.SubscribeRequestParams(uri=uri)))
            yield uri
            while await changed.wait() and not self.cause:
                changed.clear()
                while unread:
                    del unread[oldest := next(iter(unread))]
                    yield oldest
            raise OutcomeUnknown(self.cause)
        finally:
            del self._watches[changed]
            if not self.cause:
                self._tasks.start(self._unsubscribe(uri))

    async def _unsubscribe(self, uri: str) -> None:
        if all(uri != watched for watched, _ in self._watches.values()):
            with suppress(Exception):  # At worst, it sends updates that nobody reads.
                await self._request(types.UnsubscribeRequest(params=types.UnsubscribeRequestParams(uri=uri)))

    async def _request(self, request: types.SubscribeRequest | types.UnsubscribeRequest) -> None:
        await self.client.session.send_request(request, types.EmptyResult)

    # What the server starts

    async def _listen_for_new_tools(self) -> None:
        """Such a server sends notices only to those who ask. They then reach `_notice` like any other."""

        async def listen() -> None:
            while True:
                with suppress(Exception):
                    async with self.client.listen(tools_list_changed=True, resources_list_changed=True) as notices:
                        listening.set()
                        async for _ in notices:
                            pass
                listening.set()
                await asyncio.sleep(BOOT_SECONDS)
                self.tools_changed()  # A notice may have been missed.

        listening, tools = asyncio.Event(), self.client.server_capabilities.tools
        if tools and tools.list_changed:
            self._tasks.start(listen())
            await first_to_finish(listening.wait(), asyncio.sleep(GLANCE_SECONDS))

    async def _notice(self, message: object) -> None:
        match message:
            case types.ToolListChangedNotification():
                self.tools_changed()
            case types.ResourceListChangedNotification() if not self._offers_resources:
                self.tools_changed()
            case types.ResourceUpdatedNotification(params=update):
                for changed, (uri, unread) in self._watches.items():
                    if f"{update.uri}/".startswith(uri.removesuffix("/") + "/") and len(unread) < MAX_UNREAD_UPDATES:
                        unread[update.uri] = None
                        changed.set()

    async def _roots(self, context: object) -> types.ListRootsResult:
        root = Path(str(self.root)).absolute()
        return types.ListRootsResult.model_validate({"roots": [{"uri": root.as_uri(), "name": root.name}]})

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        call = _caller.get()
        if call is None or call not in self._running:
            # An older server on one shared stream does not say which call it asks for. The newest is the likeliest.
            call = min(filter(None, reversed(self._running)), key=lambda one: one.asking.locked(), default=None)
        if call is None:
            return types.ElicitResult(action="cancel")
        try:
            return types.ElicitResult.model_validate(await forms.elicit(call, self.name, as_json(params)))
        except ValueError as error:
            return types.ErrorData(code=types.INVALID_PARAMS, message=f"That cannot be asked: {explain(error)}")


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
