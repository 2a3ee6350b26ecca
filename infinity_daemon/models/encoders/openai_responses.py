"""Writes a request of OpenAI's Responses API."""

from infinity_daemon.core.messages import Call, ModelMessage
from infinity_daemon.core.values import Image
from infinity_daemon.models import catalog
from infinity_daemon.models.base import ModelRequest, ToolSpec
from infinity_daemon.models.encoders.base import Encoder, ResultItems, with_mark
from infinity_daemon.models.encoders.images import data_url
from infinity_daemon.models.encoders.schemas import portable
from infinity_daemon.models.json_text import JsonObject, to_json
from infinity_daemon.models.reasoning import pieces_in_order

_FAMILIES_WITHOUT_REASONING = ("gpt-3", "gpt-4", "chatgpt")
"""These refuse a request that asks for encrypted reasoning."""
FIRST_GPT_WITH_BREAKPOINTS = (5, 6)
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


class ResponsesEncoder(Encoder):
    """Each text, call, result and piece of reasoning is an item of its own."""

    history_field = "input"

    def __init__(self, request: ModelRequest, fields: JsonObject, *, is_openai: bool = False) -> None:
        super().__init__(request, fields)
        self._is_openai = is_openai

    def mark_for_cache(self, history: list[bytes]) -> None:
        """Mark what a job's runs share. Left to themselves, recent models cache only a request as a whole."""
        if self.request.reuse.messages is None or not self._is_openai:
            return
        if catalog.gpt_version(self.request.model.model_id) < FIRST_GPT_WITH_BREAKPOINTS:
            return
        for index in reversed(range(self.lasting_items(history))):
            if history[index].startswith(b'{"role":"user"'):
                history[index] = with_mark(history[index], BREAKPOINT)
                return

    def fields(self) -> JsonObject:
        fields: JsonObject = {"store": False}
        if self.request.system.strip():
            fields["instructions"] = self.request.system
        base_model = self.request.model.model_id.removeprefix("ft:")
        if not base_model.startswith(_FAMILIES_WITHOUT_REASONING):
            fields["include"] = ["reasoning.encrypted_content"]
        return fields

    def user_items(self, message: ModelMessage) -> list[JsonObject]:
        text, images = self.visible_content(message)
        return [{"role": "user", "content": _content_blocks(text, images)}]

    def assistant_items(self, message: ModelMessage) -> list[JsonObject]:
        items = []
        for piece, part in pieces_in_order(message, self.request.reasoning(message)):
            returned_fields = {name: part[name] for name in ("id", "phase") if name in part}
            items.append(_assistant_item(piece) | returned_fields)
        return items

    def result_items(self, message: ModelMessage) -> ResultItems:
        text, images = self.visible_content(message)
        item = {"type": "function_call_output", "call_id": message.call, "output": text}
        if not images:
            return ResultItems([item], user_blocks=[])
        return ResultItems([item], user_blocks=_content_blocks(f"Images from the call {message.call}:", images))

    @staticmethod
    def tool_definition(spec: ToolSpec, dialect: str) -> JsonObject:
        return {
            "type": "function",
            "name": spec.name,
            "description": spec.description,
            "parameters": portable(spec.parameters),
            # Left unsaid, strict mode is on, and makes every optional argument a required one.
            "strict": False,
        }


def _assistant_item(piece: str | Call | JsonObject) -> JsonObject:
    if isinstance(piece, str):
        content = [{"type": "output_text", "text": piece, "annotations": []}]
        return {"type": "message", "role": "assistant", "status": "completed", "content": content}
    if isinstance(piece, Call):
        return {"type": "function_call", "call_id": piece.id, "name": piece.name, "arguments": to_json(piece.arguments)}
    return piece


def _content_blocks(text: str, images: tuple[Image, ...]) -> list[JsonObject]:
    image_blocks = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images]
    return [{"type": "input_text", "text": text}, *image_blocks]
