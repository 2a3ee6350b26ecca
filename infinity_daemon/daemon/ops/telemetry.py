"""`Telemetry` watches model requests and commits, and turns them into metrics and, if configured, spans."""

import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from infinity_daemon.daemon.ops.spans import Spans

log = logging.getLogger(__name__)
MAX_OPEN_CALLS = 2_000
ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
SECRET_VARIABLES = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")


class Telemetry(Listener):
    """A `ModelSource` that gives the models of another, with their requests measured."""

    def __init__(self, models: ModelSource) -> None:
        self.metrics = Metrics()
        self.spans: Spans | None = None
        self.error: str | None = None
        """Why the spans that were asked for are not exported."""
        self._models = models
        self._providers: dict[ModelProvider, _Measured] = {}
        self._calls: dict[str, tuple[str, float]] = {}

    @asynccontextmanager
    async def watching(self, system: System) -> AsyncIterator[None]:
        if _spans_are_wanted():
            try:
                from infinity_daemon.daemon.ops.spans import Spans

                self.spans = Spans()
            except ImportError:
                self.error = "No spans are exported: install infinity with its extra, `otel`, and restart it."
            except ValueError as error:
                self.error = f"No spans are exported: {error}. Correct the OTEL_ variables, and restart the daemon."
            if self.error:
                log.warning("%s", self.error)
        try:
            with system.listening(self):
                yield
        finally:
            if self.spans:
                await self.spans.aclose()

    async def resolve(self, thread_id: str) -> ResolvedModel:
        return self._measured(await self._models.resolve(thread_id))

    def _measured(self, model: ResolvedModel) -> ResolvedModel:
        provider = self._providers.setdefault(model.provider, _Measured(model.provider, self))
        return replace(model, provider=provider, fallback=model.fallback and self._measured(model.fallback))

    def committed(self, thread: Thread, commit: Commit) -> None:
        metrics = self.metrics
        for record in commit.records:
            if isinstance(record, Message):
                metrics.add("infinity_messages_total", role=record.kind)
            if isinstance(record, Charged):
                metrics.spent(record.model, record.usage)
            if isinstance(record, Assistant):
                self._calls.update((call.id, (call.name, commit.at)) for call in record.calls)
                while len(self._calls) > MAX_OPEN_CALLS:
                    del self._calls[next(iter(self._calls))]
            elif isinstance(record, Result):
                tool, began = self._calls.pop(record.call, ("unknown", None))
                metrics.add("infinity_tool_calls_total", tool=tool, outcome="error" if record.error else "ok")
                if began is not None:
                    metrics.observe("infinity_tool_call_seconds", commit.at - began, tool=tool)
                    if self.spans:
                        self.spans.called(thread.id, tool, record, commit.at - began)
            elif isinstance(record, Created):
                metrics.add("infinity_threads_started_total")
            elif isinstance(record, Held) and record.why in ("retry", "parked", "paused", "failed"):
                metrics.add("infinity_threads_held_total", why=record.why)
        if self.spans:
            self.spans.committed(thread)


@dataclass(frozen=True, slots=True)
class _Measured(ProviderWrapper):
    provider: ModelProvider
    telemetry: Telemetry

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        metrics, spans, model = self.telemetry.metrics, self.telemetry.spans, request.model.name
        began, outcome = time.monotonic(), "ok"
        try:
            with spans.chat(request) if spans else nullcontext() as note:
                reply = await self.provider.complete(request, on_delta)
                if note:
                    note(reply)
                return reply
        except BaseException as error:
            outcome = type(error).__name__
            raise
        finally:
            metrics.add("infinity_model_requests_total", model=model, outcome=outcome)
            metrics.observe("infinity_model_request_seconds", time.monotonic() - began, model=model)


def _spans_are_wanted() -> bool:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true" or exporter == "none":
        return False
    return bool(exporter) or any(map(os.environ.get, ENDPOINT_VARIABLES))
