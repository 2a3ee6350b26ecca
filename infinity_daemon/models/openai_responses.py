"""OpenAI's Responses API, used without its server-side state."""

from collections.abc import Callable
from typing import Any

from infinity_daemon.core.messages import Call, ModelMessage
from infinity_daemon.core.values import Image
from infinity_daemon.models.base import Delta, ModelRequest, ToolSpec
from infinity_daemon.models.draft import Draft, DraftCall, Json, in_order, layout
from infinity_daemon.models.encoding import Encoder, data_url, to_json
from infinity_daemon.models.failures import Failure
from infinity_daemon.models.openai_chat import OpenAISdkProvider, openai_usage
from infinity_daemon.models.schemas import portable


class OpenAIResponsesProvider(OpenAISdkProvider):
    """Responses, with `store: false`: OpenAI keeps nothing, and reasoning travels encrypted with the history."""

    def _encode(self, request: ModelRequest) -> tuple[str, bytes]:
        fields = {**self._fields(request), "store": False}
        if request.system.strip():
            fields["instructions"] = request.system
        if not request.model.model_id.removeprefix("ft:").startswith(("gpt-3", "gpt-4", "chatgpt")):
            fields["include"] = ["reasoning.encrypted_content"]
        return "/responses", _ResponsesEncoder(request).body(fields)

    def _draft(self, on_delta: Callable[[Delta], None]) -> Draft:
        return _ResponsesDraft(on_delta)


def _content(text: str, images: tuple[Image, ...]) -> list[Json]:
    pictures = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images]
    return [{"type": "input_text", "text": text}, *pictures]


class _ResponsesEncoder(Encoder):
    history_field = "input"

    def user(self, message: ModelMessage) -> list[Json]:
        return [{"role": "user", "content": _content(*self.visible(message))}]

    def assistant(self, message: ModelMessage) -> list[Json]:
        items = []
        for piece, part in in_order(message, self.request.reasoning(message)):
            labels = {name: part[name] for name in ("id", "phase") if name in part}
            if isinstance(piece, str):
                content = [{"type": "output_text", "text": piece, "annotations": []}]
                piece = {"type": "message", "role": "assistant", "status": "completed", "content": content}
            elif isinstance(piece, Call):
                arguments = to_json(piece.arguments)
                piece = {"type": "function_call", "call_id": piece.id, "name": piece.name, "arguments": arguments}
            items.append(piece | labels)
        return items

    def result(self, message: ModelMessage) -> tuple[list[Json], list[Json]]:
        text, images = self.visible(message)
        item = {"type": "function_call_output", "call_id": message.call, "output": text}
        return [item], _content(f"Images from the call {message.call}:", images) if images else []

    @staticmethod
    def tool(spec: ToolSpec, dialect: str) -> Json:
        # Left unsaid, strict mode is on, and makes every optional argument a required one.
        offer = {"name": spec.name, "description": spec.description, "parameters": portable(spec.parameters)}
        return {"type": "function", **offer, "strict": False}


class _ResponsesDraft(Draft):
    """Deltas are shown as they come. The finished items are what is kept."""

    def __init__(self, on_delta: Callable[[Delta], None]) -> None:
        super().__init__(on_delta)
        self._done: list[Json] = []
        self._open: list[Json] = []
        self._parts: list[Json] = []

    def take(self, event: Json) -> None:
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self.write(event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.write(event["delta"], thinking=True)
            case "reasoning_summary_part.added":
                self.new_paragraph(thinking=True)
            case "output_item.added":
                self._open.append(event["item"])
                if event["item"]["type"] == "message":
                    self.new_paragraph()
            case "output_item.done":
                self._done.append(item := event["item"])
                self._open = [other for other in self._open if other.get("call_id") != item.get("call_id")]
            case "failed" | "cancelled":
                raise Failure(event["response"].get("error") or "the reply failed")
            case "completed" | "incomplete":
                self._finish(event["response"], event["type"] == "response.incomplete")

    def reasoning(self) -> Any:
        return layout(self._parts)

    def _finish(self, response: Json, incomplete: bool) -> None:
        reason = (response.get("incomplete_details") or {}).get("reason")
        self.cut = incomplete or response.get("status") == "incomplete"
        self.refusal = "its content filter objected" if reason == "content_filter" else None
        self.usage = openai_usage(response.get("usage") or {}, "input_tokens", "output_tokens")
        unfinished = [{**item, "arguments": "{"} for item in self._open if item["type"] == "function_call"]
        items = response.get("output") or self._done + unfinished
        # With nothing stored, reasoning can go back only if it has its content, and an id only with its reasoning.
        kept = [i for i in items if i["type"] == "reasoning" and (i.get("encrypted_content") or i.get("content"))]
        for item in items:
            labels = {name: item[name] for name in (("id", "phase") if kept else ("phase",)) if item.get(name)}
            if item["type"] == "function_call":
                self.calls.append(DraftCall(item["name"], item.get("arguments") or ""))
                self._parts.append({"call": True, **labels})
            elif item["type"] == "message":
                text = "".join(part.get("text") or part.get("refusal") or "" for part in item.get("content") or ())
                self._parts.append({"text": text, **labels})
                if any(part.get("refusal") for part in item.get("content") or ()):
                    self.declined = True
            elif item in kept:
                self._parts.append({"keep": item})
        if not self.written():
            self.write("\n\n".join(part["text"] for part in self._parts if part.get("text")))
        self.whole = True
