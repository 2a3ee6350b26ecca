"""`Spans`: OpenTelemetry spans by the GenAI conventions. They hold names, ids and counts, never a message's text."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context

from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.messages import Result
from infinity_daemon.core.status import thread_status
from infinity_daemon.core.thread import Thread
from infinity_daemon.models.base import Delta, ModelProvider, ModelRequest, Reply
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.version import __version__

FLUSH_SECONDS = 3
MAX_OPEN_SPANS = 2_000
PROVIDER_NAMES = {"bedrock": "aws.bedrock", "gemini": "gcp.gemini"}


class Spans:
    """A thread's `invoke_agent` span runs from its first request until it has no work. All others are inside it."""

    def __init__(self) -> None:
        """Raises ValueError if the variables ask for what cannot be done."""
        if "otlp" not in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower():
            raise ValueError("the only exporter is otlp")
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        if protocol and protocol != "http/protobuf":
            raise ValueError("the only protocol is http/protobuf")
        resource = Resource.create({"service.version": __version__})
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "infinity"}))
        # Not the global provider: libraries would add spans of their own, and those may hold text.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("infinity_daemon", __version__)
        self._agent_spans: dict[str, Span] = {}
        """The open `invoke_agent` spans by thread id, oldest first."""

    async def complete(
        self, provider: ModelProvider, request: ModelRequest, on_delta: Callable[[Delta], None]
    ) -> Reply:
        """Have the provider make a request, inside a `chat` span."""
        thread_id = request.thread_id
        model = request.model
        attributes = {
            "gen_ai.provider.name": PROVIDER_NAMES.get(model.provider.name, model.provider.name),
            "gen_ai.request.model": model.model_id,
        }
        if thread_id not in self._agent_spans:
            self._start_agent_span(thread_id, attributes)
        span = self._start("chat", model.model_id, thread_id, attributes, parent=self._agent_spans[thread_id])
        try:
            reply = await provider.complete(request, on_delta)
        except BaseException as error:
            _fail(span, type(error).__name__)  # Its text is left out, since a provider's words may quote the request.
            raise
        else:
            if reply.usage:
                span.set_attribute("gen_ai.usage.input_tokens", reply.usage.input_tokens)
                span.set_attribute("gen_ai.usage.output_tokens", reply.usage.output_tokens)
                span.set_attribute("gen_ai.usage.cache_read.input_tokens", reply.usage.cache_read_tokens)
                span.set_attribute("gen_ai.usage.cache_creation.input_tokens", reply.usage.cache_write_tokens)
            return reply
        finally:
            span.end()

    def add_call(self, thread_id: str, tool: str, result: Result, seconds: float) -> None:
        """Add the span of a call that has just got its result, after that many seconds."""
        attributes = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": result.call, "gen_ai.tool.type": "function"}
        parent = self._agent_spans.get(thread_id)
        span = self._start("execute_tool", tool, thread_id, attributes, parent=parent, seconds_ago=max(seconds, 0))
        if result.error:
            _fail(span, "tool_error")
        span.end()

    def committed(self, thread: Thread) -> None:
        """End the thread's span if it has no more work."""
        if thread.id not in self._agent_spans:
            return
        status = thread_status(thread)
        if status.status == "running" or any(wait.kind in ("call", "prompt") for wait in status.waits):
            return
        span = self._agent_spans.pop(thread.id)
        if status.status in ("failed", "paused"):
            _fail(span, status.status)
        span.end()

    def _start_agent_span(self, thread_id: str, attributes: dict[str, str]) -> None:
        if len(self._agent_spans) >= MAX_OPEN_SPANS:
            oldest = next(iter(self._agent_spans))
            self._agent_spans.pop(oldest).end()
        parent = self._agent_spans.get(parent_of(thread_id) or "")
        self._agent_spans[thread_id] = self._start("invoke_agent", "infinity", thread_id, attributes, parent=parent)

    def _start(
        self,
        operation: str,
        subject: str,
        thread_id: str,
        attributes: dict[str, str],
        *,
        parent: Span | None,
        seconds_ago: float = 0,
    ) -> Span:
        return self._tracer.start_span(
            f"{operation} {subject}",
            context=set_span_in_context(parent) if parent else Context(),
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            attributes={
                "gen_ai.operation.name": operation,
                "gen_ai.conversation.id": session_of(thread_id),
                "gen_ai.agent.name": "infinity",
                "infinity.thread.id": thread_id,
                **attributes,
            },
            start_time=time.time_ns() - int(seconds_ago * 1e9),
        )

    async def aclose(self) -> None:
        for span in self._agent_spans.values():
            span.end()
        self._agent_spans.clear()
        with suppress(TimeoutError):  # A collector that is down must not hold up a restart.
            await asyncio.wait_for(call_without_blocking(self._provider.shutdown), FLUSH_SECONDS)


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
