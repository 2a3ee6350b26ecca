"""OpenTelemetry spans by the GenAI conventions. They hold names, ids and counts, and never a message's text."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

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
from infinity_daemon.models.base import ModelRequest, Reply
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.version import __version__

FLUSH_SECONDS = 3
MAX_OPEN_SPANS = 2_000
PROVIDER_NAMES = {"bedrock": "aws.bedrock", "gemini": "gcp.gemini"}


class Spans:
    """A thread's `invoke_agent` span runs from its first request until it rests. Requests and calls are inside it."""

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
        self._agents: dict[str, Span] = {}

    @contextmanager
    def chat(self, request: ModelRequest) -> Iterator[Callable[[Reply], None]]:
        """Gives a function that notes the reply."""
        id, model = request.thread_id, request.model
        about = {
            "gen_ai.provider.name": PROVIDER_NAMES.get(model.provider.name, model.provider.name),
            "gen_ai.request.model": model.model_id,
        }
        if id not in self._agents:
            if len(self._agents) >= MAX_OPEN_SPANS:
                self._agents.pop(next(iter(self._agents))).end()
            self._agents[id] = self._start("invoke_agent", "infinity", id, parent_of(id), about)
        span = self._start("chat", model.model_id, id, id, about)

        def note(reply: Reply) -> None:
            if usage := reply.usage:
                span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
                span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
                span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens)
                span.set_attribute("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens)

        try:
            yield note
        except BaseException as error:
            _fail(span, type(error).__name__)  # A provider's words may quote the request.
            raise
        finally:
            span.end()

    def called(self, thread_id: str, tool: str, result: Result, seconds: float) -> None:
        about = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": result.call, "gen_ai.tool.type": "function"}
        span = self._start("execute_tool", tool, thread_id, thread_id, about, max(seconds, 0))
        if result.error:
            _fail(span, "tool_error")
        span.end()

    def committed(self, thread: Thread) -> None:
        if thread.id in self._agents:
            found = thread_status(thread)
            if found.status != "running" and not any(wait.kind in ("call", "prompt") for wait in found.waits):
                span = self._agents.pop(thread.id)
                if found.status in ("failed", "paused"):
                    _fail(span, found.status)
                span.end()

    def _start(
        self, operation: str, subject: str, thread_id: str, within: str | None, about: dict[str, str], ago: float = 0
    ) -> Span:
        parent = self._agents.get(within or "")
        attributes = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": session_of(thread_id), **about}
        return self._tracer.start_span(
            f"{operation} {subject}",
            set_span_in_context(parent) if parent else Context(),
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            {**attributes, "gen_ai.agent.name": "infinity", "infinity.thread.id": thread_id},
            start_time=time.time_ns() - int(ago * 1e9),
        )

    async def aclose(self) -> None:
        while self._agents:
            self._agents.popitem()[1].end()
        with suppress(TimeoutError):  # A collector that is down must not hold up a restart.
            await asyncio.wait_for(call_without_blocking(self._provider.shutdown), FLUSH_SECONDS)


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
