"""`Telemetry`: watches model requests and commits, and turns them into metrics and, if configured, spans."""

import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from infinity_daemon.core.messages import Assistant, Message, Result
from infinity_daemon.core.records import Charged, Commit, Created, Held
from infinity_daemon.core.thread import Thread
from infinity_daemon.daemon.ops.metrics import Metrics
from infinity_daemon.models.base import (
    Delta,
    ModelProvider,
    ModelRequest,
    ModelSource,
    ProviderWrapper,
    Reply,
    ResolvedModel,
)
from infinity_daemon.system.base import System
from infinity_daemon.system.events.bus import Listener

if TYPE_CHECKING:  # This is no cycle. The module needs the extra `otel`, so `_start_spans` imports it on demand.
    from infinity_daemon.daemon.ops.spans import Spans

logger = logging.getLogger(__name__)
MAX_OPEN_CALLS = 2_000
COUNTED_HOLDS = ("retry", "parked", "paused", "failed")
ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
SECRET_VARIABLES = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")


class _OpenCall(NamedTuple):
    tool: str
    opened_at: float


class Telemetry(Listener):
    """A `ModelSource` that gives the models of another, with their requests measured."""

    def __init__(self, models: ModelSource) -> None:
        self.metrics = Metrics()
        self.spans: Spans | None = None
        self.error: str | None = None
        """Why the spans that were asked for are not exported."""
        self._models = models
        self._providers: dict[ModelProvider, _MeasuredProvider] = {}
        self._open_calls: dict[str, _OpenCall] = {}
        """The calls that have no result yet, by id, oldest first."""

    @asynccontextmanager
    async def watching(self, system: System) -> AsyncIterator[None]:
        """Count the system's commits meanwhile, and export spans if the environment asks for that."""
        if _spans_are_wanted():
            self._start_spans()
        try:
            with system.listening(self):
                yield
        finally:
            if self.spans:
                await self.spans.aclose()

    def _start_spans(self) -> None:
        try:
            from infinity_daemon.daemon.ops.spans import Spans

            self.spans = Spans()
        except ImportError:
            self.error = "No spans are exported: install infinity with its extra, `otel`, and restart it."
        except ValueError as error:
            self.error = f"No spans are exported: {error}. Correct the OTEL_ variables, and restart the daemon."
        if self.error:
            logger.warning("%s", self.error)

    # Requests

    async def resolve(self, thread_id: str) -> ResolvedModel:
        return self._measured(await self._models.resolve(thread_id))

    def _measured(self, model: ResolvedModel) -> ResolvedModel:
        # The system closes each provider object that it has used, so there must be only one for each.
        if model.provider not in self._providers:
            self._providers[model.provider] = _MeasuredProvider(model.provider, self)
        fallback = self._measured(model.fallback) if model.fallback else None
        return replace(model, provider=self._providers[model.provider], fallback=fallback)

    # Commits

    def committed(self, thread: Thread, commit: Commit) -> None:
        for record in commit.records:
            if isinstance(record, Message):
                self.metrics.add("infinity_messages_total", record.kind)
            if isinstance(record, Charged):
                self.metrics.add_usage(record.model, record.usage)
            if isinstance(record, Assistant):
                self._note_calls(record, commit.at)
            elif isinstance(record, Result):
                self._count_result(thread.id, record, commit.at)
            elif isinstance(record, Created):
                self.metrics.add("infinity_threads_started_total")
            elif isinstance(record, Held) and record.why in COUNTED_HOLDS:
                self.metrics.add("infinity_threads_held_total", record.why)
        if self.spans:
            self.spans.committed(thread)

    def _note_calls(self, reply: Assistant, at: float) -> None:
        for call in reply.calls:
            self._open_calls[call.id] = _OpenCall(call.name, at)
        while len(self._open_calls) > MAX_OPEN_CALLS:
            oldest = next(iter(self._open_calls))
            del self._open_calls[oldest]

    def _count_result(self, thread_id: str, result: Result, at: float) -> None:
        outcome = "error" if result.error else "ok"
        call = self._open_calls.pop(result.call, None)
        if call is None:  # It was made before a restart, or on another node.
            self.metrics.add("infinity_tool_calls_total", "unknown", outcome)
            return
        seconds = at - call.opened_at
        self.metrics.add("infinity_tool_calls_total", call.tool, outcome)
        self.metrics.observe("infinity_tool_call_seconds", call.tool, seconds=seconds)
        if self.spans:
            self.spans.add_call(thread_id, call.tool, result, seconds)


@dataclass(frozen=True, slots=True)
class _MeasuredProvider(ProviderWrapper):
    provider: ModelProvider
    telemetry: Telemetry

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        spans = self.telemetry.spans
        started = time.monotonic()
        outcome = "ok"
        try:
            if spans:
                return await spans.complete(self.provider, request, on_delta)
            return await self.provider.complete(request, on_delta)
        except BaseException as error:
            outcome = type(error).__name__
            raise
        finally:
            metrics = self.telemetry.metrics
            metrics.add("infinity_model_requests_total", request.model.name, outcome)
            metrics.observe("infinity_model_request_seconds", request.model.name, seconds=time.monotonic() - started)


def _spans_are_wanted() -> bool:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true" or exporter == "none":
        return False
    return bool(exporter) or any(map(os.environ.get, ENDPOINT_VARIABLES))
