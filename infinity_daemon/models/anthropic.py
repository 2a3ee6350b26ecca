"""Anthropic's Messages API, from Anthropic, a compatible server or Amazon Bedrock."""

import os
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any
from urllib.parse import quote

from infinity_daemon.core.messages import Call, ModelMessage
from infinity_daemon.core.values import Usage
from infinity_daemon.models import catalog
from infinity_daemon.models.base import Delta, ModelInfo, ModelRequest, ProviderError, ToolSpec
from infinity_daemon.models.draft import Draft, DraftCall, Json, count, in_order, layout
from infinity_daemon.models.encoding import CACHE_MARK, Encoder, to_json
from infinity_daemon.models.failures import Failure
from infinity_daemon.models.schemas import for_claude
from infinity_daemon.models.streaming import StreamingProvider


class AnthropicProvider(StreamingProvider):
    """Messages, with prompt caching on."""

    sdk_name = vendor = "anthropic"

    def _make_client(self, sdk: ModuleType, api_key: str | None, **settings: Any) -> Any:
        try:
            client = sdk.AsyncAnthropic(api_key=api_key, **settings)
        except sdk.AnthropicError as error:
            raise ProviderError(f"The credentials of {self.name} cannot be loaded: {error}") from None
        if not (client.api_key or client.auth_token or client.credentials):
            raise self._no_key("ANTHROPIC_API_KEY")
        return client

    def _encode(self, request: ModelRequest) -> tuple[str, bytes]:
        return "/v1/messages", _body(request, model=request.model.model_id, stream=True)

    def _draft(self, on_delta: Callable[[Delta], None]) -> Draft:
        return _MessagesDraft(on_delta)


class BedrockProvider(AnthropicProvider):
    """Claude on Amazon Bedrock. `api_key` is a Bedrock API key; without one, AWS credentials sign each request."""

    vendor = "bedrock"

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        name: str | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        region: str | None = None,
        silence_seconds: float = 300,
    ) -> None:
        super().__init__(base_url, api_key, name, headers, silence_seconds=silence_seconds)
        self.region = region

    async def describe(self, model_id: str) -> ModelInfo | None:
        return (await catalog.find(self.name, self.vendor, model_id)).info

    def _make_client(self, sdk: ModuleType, api_key: str | None, **settings: Any) -> Any:
        import_module("botocore.parsers")  # The SDK would import it on the event loop.
        in_address = re.search(r"bedrock-runtime[\w-]*\.([\w-]+)\.", self._host)
        try:
            region = self.region or (in_address and in_address[1]) or os.environ.get("AWS_REGION")
            region = region or import_module("boto3").Session().region_name
        except import_module("botocore.exceptions").BotoCoreError as error:
            raise ProviderError(f"The AWS settings for {self.name} cannot be loaded: {error}") from None
        if not region and self.base_url is None:
            raise ProviderError(f"{self.name} has no region. Set AWS_REGION, for instance to us-east-1.")
        client = sdk.AsyncAnthropicBedrock(api_key=api_key, aws_region=region or "us-east-1", **settings)
        if self.base_url is not None:
            client.api_key = self._api_key  # None signs instead, and a signature is of no use at another address.
        return client

    def _encode(self, request: ModelRequest) -> tuple[str, bytes]:
        path = f"/model/{quote(request.model.model_id, safe=':')}/invoke-with-response-stream"
        version = import_module("anthropic._constants").ANTHROPIC_API_VERSION
        return path, _body(request, anthropic_version=version)


def _body(request: ModelRequest, **fields: Any) -> bytes:
    match request.model.options.get("thinking"):
        case {"budget_tokens": int(budget)}:  # The limit must be above the budget.
            least = budget + 1024
        case _:
            least = 1
    fields["max_tokens"] = max(least, catalog.output_limit(request.model.model_id, request.model.context_window))
    if request.system.strip():
        fields["system"] = [{"type": "text", "text": request.system, **CACHE_MARK}]
    return _MessagesEncoder(request).body(fields, cache_marks=True)


class _MessagesEncoder(Encoder):
    def user(self, message: ModelMessage) -> list[Json]:
        return [{"role": "user", "content": self._blocks(message)}]

    def assistant(self, message: ModelMessage) -> list[Json]:
        blocks = []
        for piece, _ in in_order(message, self.request.reasoning(message, same_prefix=True)):
            if isinstance(piece, str):
                piece = {"type": "text", "text": piece}
            elif isinstance(piece, Call):
                piece = {"type": "tool_use", "id": piece.id, "name": piece.name, "input": piece.arguments}
            blocks.append(piece)
        return [{"role": "assistant", "content": blocks}]

    def result(self, message: ModelMessage) -> tuple[list[Json], list[Json]]:
        block: Json = {"type": "tool_result", "tool_use_id": message.call, "content": self._blocks(message)}
        if not message.error:
            return [], [block]
        # A failed result may hold only text, so one with images goes unmarked.
        return [], [block | {"is_error": len(block["content"]) == 1}]

    @staticmethod
    def tool(spec: ToolSpec, dialect: str) -> Json:
        return {"name": spec.name, "description": spec.description, "input_schema": for_claude(spec.parameters)}

    def _blocks(self, message: ModelMessage) -> list[Json]:
        text, images = self.visible(message)
        sources = [{"type": "base64", "media_type": image.media_type, "data": image.data} for image in images]
        return [{"type": "text", "text": text}, *({"type": "image", "source": source} for source in sources)]


class _MessagesDraft(Draft):
    def __init__(self, on_delta: Callable[[Delta], None]) -> None:
        super().__init__(on_delta)
        self._blocks: dict[int, Json] = {}
        self._counts: Json = {}

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._take_delta(self._blocks[event["index"]], event["delta"])
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                if block["type"] in ("text", "thinking"):
                    self.new_paragraph(thinking=block["type"] == "thinking")
                    self.write(block.get(block["type"]), thinking=block["type"] == "thinking")
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                if reason := event["delta"].get("stop_reason"):
                    self._finish(reason, event["delta"].get("stop_details") or {})
            case "message_stop" if not self.whole:
                self._finish("", {})

    def reasoning(self) -> Any:
        parts: list[Json] = []
        for block in self._blocks.values():
            if block["type"] == "text":
                parts.append({"text": block.get("text") or ""})
            else:
                parts.append({"call": True} if block["type"] == "tool_use" else {"keep": block})
        return layout(parts)

    def _take_delta(self, block: Json, delta: Json) -> None:
        for name in ("text", "thinking", "signature", "partial_json"):
            if piece := delta.get(name):
                block[name] = (block.get(name) or "") + piece
                if name in ("text", "thinking"):
                    self.write(piece, thinking=name == "thinking")

    def _count(self, usage: Json | None) -> None:
        self._counts |= {name: value for name, value in (usage or {}).items() if value}
        read, written = (count(self._counts, f"cache_{what}_input_tokens") for what in ("read", "creation"))
        if total := count(self._counts, "input_tokens") + read + written:
            output = count(self._counts, "output_tokens")
            self.usage = Usage(
                input_tokens=total, cache_read_tokens=read, cache_write_tokens=written, output_tokens=output
            )

    def _finish(self, reason: str, details: Json) -> None:
        if reason in ("model_context_window_exceeded", "schema_enforcement_failed"):
            raise Failure(f"the reply ended with {reason}")
        self.cut = reason == "max_tokens"
        if reason == "refusal":
            self.refusal = details.get("explanation") or f"the model declined ({details.get('category') or reason})"
        blocks = list(self._blocks.values())
        self.calls = [
            # A call without arguments has no deltas, and is known to be complete once another block follows it.
            DraftCall(block["name"], block.get("partial_json") or _given_input(block, block is not blocks[-1]))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        self.whole = True


def _given_input(block: Json, complete: bool) -> str:
    return to_json(block.get("input") or {}) if block.get("input") or complete else ""
