"""Writes a request of Anthropic's Messages API."""

from infinity_daemon.core.messages import Call, ModelMessage
from infinity_daemon.models import catalog
from infinity_daemon.models.base import ToolSpec
from infinity_daemon.models.caching import lasting_mark
from infinity_daemon.models.encoders.base import Encoder, ResultItems
from infinity_daemon.models.encoders.schemas import for_claude
from infinity_daemon.models.json_text import JsonObject
from infinity_daemon.models.reasoning import pieces_in_order

TOKENS_BEYOND_THINKING_BUDGET = 1024


class MessagesEncoder(Encoder):
    """Each message is a list of blocks, and the results of a reply's calls are the blocks of one user message."""

    uses_cache_marks = True

    def fields(self) -> JsonObject:
        fields: JsonObject = {"max_tokens": self._max_tokens()}
        if self.request.system.strip():
            fields["system"] = [{"type": "text", "text": self.request.system, **lasting_mark(self.request)}]
        return fields

    def user_items(self, message: ModelMessage) -> list[JsonObject]:
        return [{"role": "user", "content": self._content_blocks(message)}]

    def assistant_items(self, message: ModelMessage) -> list[JsonObject]:
        # A thinking block's signature records the system prompt, tools and messages that we sent before it. So it goes
        # back only under the same prefix. Our own call ids do no harm: they are the ones that we sent from the start.
        layout = self.request.reasoning(message, same_prefix=True)
        blocks: list[JsonObject] = []
        for piece, _ in pieces_in_order(message, layout):
            if isinstance(piece, str):
                blocks.append({"type": "text", "text": piece})
            elif isinstance(piece, Call):
                blocks.append({"type": "tool_use", "id": piece.id, "name": piece.name, "input": piece.arguments})
            else:
                blocks.append(piece)
        return [{"role": "assistant", "content": blocks}]

    def result_items(self, message: ModelMessage) -> ResultItems:
        content = self._content_blocks(message)
        block: JsonObject = {"type": "tool_result", "tool_use_id": message.call, "content": content}
        if message.error:
            # A failed result may hold only text, so one with images goes unmarked.
            block["is_error"] = len(content) == 1
        return ResultItems(items=[], user_blocks=[block])

    @staticmethod
    def tool_definition(spec: ToolSpec, dialect: str) -> JsonObject:
        return {"name": spec.name, "description": spec.description, "input_schema": for_claude(spec.parameters)}

    def _max_tokens(self) -> int:
        model = self.request.model
        limit = catalog.output_limit(model.model_id, model.context_window)
        match model.options.get("thinking"):
            case {"budget_tokens": int(budget)}:  # The API wants the limit to be above the budget.
                return max(limit, budget + TOKENS_BEYOND_THINKING_BUDGET)
        return max(limit, 1)

    def _content_blocks(self, message: ModelMessage) -> list[JsonObject]:
        text, images = self.visible_content(message)
        blocks: list[JsonObject] = [{"type": "text", "text": text}]
        for image in images:
            source = {"type": "base64", "media_type": image.media_type, "data": image.data}
            blocks.append({"type": "image", "source": source})
        return blocks
