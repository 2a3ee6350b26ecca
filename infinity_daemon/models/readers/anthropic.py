"""Reads a reply of Anthropic's Messages API."""

from collections.abc import Callable
from typing import Any

from infinity_daemon.core.values import Usage
from infinity_daemon.models.base import Delta
from infinity_daemon.models.failures import Failure
from infinity_daemon.models.json_text import JsonObject, to_json
from infinity_daemon.models.readers.base import ReplyReader, StreamedCall, token_count
from infinity_daemon.models.reasoning import make_layout

_FAILED_STOP_REASONS = ("model_context_window_exceeded", "schema_enforcement_failed")


class MessagesReader(ReplyReader):
    """A reply is a list of blocks. Each begins with an event of its own, and grows by deltas."""

    def __init__(self, on_delta: Callable[[Delta], None]) -> None:
        super().__init__(on_delta)
        self._blocks: dict[int, JsonObject] = {}
        self._token_counts: JsonObject = {}

    def read_event(self, event: JsonObject) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._extend_block(self._blocks[event["index"]], event["delta"])
            case "content_block_start":
                self._start_block(event["index"], event["content_block"])
            case "message_start":
                self._read_usage(event["message"].get("usage") or {})
            case "message_delta":
                self._read_usage(event.get("usage") or {})
                delta = event["delta"]
                if delta.get("stop_reason"):
                    self._end(delta["stop_reason"], delta.get("stop_details") or {})
            case "message_stop" if not self.has_ended:  # Some compatible servers give no stop reason.
                self._end("", {})

    def reasoning(self) -> Any:
        parts: list[JsonObject] = []
        for block in self._blocks.values():
            if block["type"] == "text":
                parts.append({"text": block.get("text") or ""})
            elif block["type"] == "tool_use":
                parts.append({"call": True})
            else:
                parts.append({"keep": block})
        return make_layout(parts)

    def _start_block(self, index: int, block: JsonObject) -> None:
        self._blocks[index] = block
        if block["type"] == "text":
            self.text.start_paragraph()
            self.text.append(block.get("text"))
        elif block["type"] == "thinking":
            self.thinking.start_paragraph()
            self.thinking.append(block.get("thinking"))

    def _extend_block(self, block: JsonObject, delta: JsonObject) -> None:
        for field in ("text", "thinking", "signature", "partial_json"):
            if delta.get(field):
                block[field] = (block.get(field) or "") + delta[field]
        self.text.append(delta.get("text"))
        self.thinking.append(delta.get("thinking"))

    def _read_usage(self, usage: JsonObject) -> None:
        # The first event has the input, and the last has the output, with null or 0 for what it does not repeat.
        for name, count in usage.items():
            if count:
                self._token_counts[name] = count
        cache_read_tokens = token_count(self._token_counts, "cache_read_input_tokens")
        cache_write_tokens = token_count(self._token_counts, "cache_creation_input_tokens")
        by_lifetime = self._token_counts.get("cache_creation")
        if isinstance(by_lifetime, dict):
            self.hour_cache_tokens = min(token_count(by_lifetime, "ephemeral_1h_input_tokens"), cache_write_tokens)
        # Anthropic's input_tokens leaves out what is cached, and ours is the whole request.
        input_tokens = token_count(self._token_counts, "input_tokens") + cache_read_tokens + cache_write_tokens
        if input_tokens:
            self.usage = Usage(
                input_tokens=input_tokens,
                cache_read_tokens=cache_read_tokens,
                cache_write_tokens=cache_write_tokens,
                output_tokens=token_count(self._token_counts, "output_tokens"),
            )

    def _end(self, stop_reason: str, details: JsonObject) -> None:
        if stop_reason in _FAILED_STOP_REASONS:
            raise Failure(f"the reply ended with {stop_reason}")
        self.hit_output_limit = stop_reason == "max_tokens"
        if stop_reason == "refusal":
            category = details.get("category") or stop_reason
            self.filter_reason = details.get("explanation") or f"the model declined ({category})"

        blocks = list(self._blocks.values())
        self.calls = [
            StreamedCall(block["name"], _arguments(block, is_last=block is blocks[-1]))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        self.has_ended = True


def _arguments(block: JsonObject, *, is_last: bool) -> str:
    """Return the arguments of a tool_use block as JSON, or nothing if they may have been still to come."""
    if block.get("partial_json"):
        return str(block["partial_json"])
    if block.get("input"):
        return to_json(block["input"])
    # A call without arguments has no deltas. It is known to be complete only once another block follows it.
    if is_last:
        return ""
    return "{}"
