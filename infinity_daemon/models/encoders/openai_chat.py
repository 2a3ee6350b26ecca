"""Writes a request of Chat Completions."""

from enum import StrEnum

from infinity_daemon.core.messages import Call, ModelMessage
from infinity_daemon.core.values import Image
from infinity_daemon.models.base import ModelRequest, ToolSpec
from infinity_daemon.models.caching import lasting_mark
from infinity_daemon.models.encoders.base import Encoder, ResultItems
from infinity_daemon.models.encoders.images import data_url
from infinity_daemon.models.encoders.schemas import for_gemini, portable
from infinity_daemon.models.json_text import JsonObject, to_json

GEMINI_PLACEHOLDER_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""Gemini refuses a call without a signature, and documents this one for calls that it did not make."""


class ChatDialect(StrEnum):
    """A variant of Chat Completions."""

    PLAIN = "plain"
    CLAUDE = "claude"
    """Claude behind OpenRouter: it takes cache marks, and binds its reasoning to the prefix."""
    GEMINI = "gemini"
    """It wants a signature on calls, and takes only a subset of JSON Schema."""
    DEEPSEEK = "deepseek"
    """It wants `reasoning_content` on every reply."""


class ChatEncoder(Encoder):
    """Each message is one item. The images of results follow in a user message, since a tool message takes none."""

    def __init__(self, request: ModelRequest, fields: JsonObject, dialect: ChatDialect) -> None:
        super().__init__(request, fields, dialect)
        self.uses_cache_marks = dialect == ChatDialect.CLAUDE

    def fields(self) -> JsonObject:
        return {"stream_options": {"include_usage": True}}

    def opening_items(self) -> list[JsonObject]:
        system = self.request.system
        if not system.strip():
            return []
        if self.uses_cache_marks:
            return [{"role": "system", "content": [{**_text_block(system), **lasting_mark(self.request)}]}]
        return [{"role": "system", "content": system}]

    def user_items(self, message: ModelMessage) -> list[JsonObject]:
        text, images = self.visible_content(message)
        return [{"role": "user", "content": self._content(text, images)}]

    def assistant_items(self, message: ModelMessage) -> list[JsonObject]:
        reasoning = self.request.reasoning(message, same_prefix=self.dialect == ChatDialect.CLAUDE)
        if not isinstance(reasoning, dict):  # There is none, or the model's name once stood for another API.
            reasoning = {}

        item: JsonObject = {"role": "assistant", "content": None}
        if message.text.strip():
            item["content"] = message.text
        if self.dialect == ChatDialect.DEEPSEEK:
            item["reasoning_content"] = ""
        item.update(reasoning.get("message", {}))

        if message.calls:
            tool_calls = [_tool_call(call) for call in message.calls]
            if self.dialect == ChatDialect.GEMINI:
                tool_calls[0].update(GEMINI_PLACEHOLDER_SIGNATURE)  # A true signature replaces it below.
            for tool_call, extra_fields in zip(tool_calls, reasoning.get("calls", ()), strict=False):
                tool_call.update(extra_fields)
            item["tool_calls"] = tool_calls
        return [item]

    def result_items(self, message: ModelMessage) -> ResultItems:
        text, images = self.visible_content(message)
        item = {"role": "tool", "tool_call_id": message.call, "content": self._content(text, ())}
        if not images:
            return ResultItems([item], user_blocks=[])
        return ResultItems([item], user_blocks=_content_blocks(f"Images from the call {message.call}:", images))

    @staticmethod
    def tool_definition(spec: ToolSpec, dialect: str) -> JsonObject:
        adapt_schema = portable
        if dialect == ChatDialect.GEMINI:
            adapt_schema = for_gemini
        function = {"name": spec.name, "description": spec.description, "parameters": adapt_schema(spec.parameters)}
        return {"type": "function", "function": function}

    def _content(self, text: str, images: tuple[Image, ...]) -> str | list[JsonObject]:
        # Every server takes a string, so blocks are sent only where an image or a cache mark needs them.
        if images or self.uses_cache_marks:
            return _content_blocks(text, images)
        return text


def _text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _content_blocks(text: str, images: tuple[Image, ...]) -> list[JsonObject]:
    image_blocks = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
    return [_text_block(text), *image_blocks]


def _tool_call(call: Call) -> JsonObject:
    function = {"name": call.name, "arguments": to_json(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}
