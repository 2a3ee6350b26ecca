"""Reads a reply of OpenAI's Responses API."""

from collections.abc import Callable
from typing import Any

from infinity_daemon.models.base import Delta
from infinity_daemon.models.failures import Failure
from infinity_daemon.models.json_text import JsonObject
from infinity_daemon.models.readers.base import UNFINISHED_ARGUMENTS, ReplyReader, StreamedCall
from infinity_daemon.models.readers.openai_usage import read_usage
from infinity_daemon.models.reasoning import make_layout


class ResponsesReader(ReplyReader):
    """A reply is a list of items. Deltas are shown as they come, and the finished items are what is stored."""

    def __init__(self, on_delta: Callable[[Delta], None]) -> None:
        super().__init__(on_delta)
        self._finished_items: list[JsonObject] = []
        self._unfinished_calls: list[JsonObject] = []
        self._parts: list[JsonObject] = []

    def read_event(self, event: JsonObject) -> None:
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self.text.append(event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.thinking.append(event["delta"])
            case "reasoning_summary_part.added":
                self.thinking.start_paragraph()
            case "output_item.added":
                self._start_item(event["item"])
            case "output_item.done":
                self._finish_item(event["item"])
            case "failed" | "cancelled":
                raise Failure(event["response"].get("error") or "the reply failed")
            case "completed":
                self._end(event["response"], is_incomplete=event["response"].get("status") == "incomplete")
            case "incomplete":
                self._end(event["response"], is_incomplete=True)

    def reasoning(self) -> Any:
        return make_layout(self._parts)

    def _start_item(self, item: JsonObject) -> None:
        if item["type"] == "message":
            self.text.start_paragraph()
        elif item["type"] == "function_call":
            self._unfinished_calls.append({**item, "arguments": UNFINISHED_ARGUMENTS})

    def _finish_item(self, item: JsonObject) -> None:
        self._finished_items.append(item)
        call_id = item.get("call_id")
        self._unfinished_calls = [call for call in self._unfinished_calls if call.get("call_id") != call_id]

    def _end(self, response: JsonObject, *, is_incomplete: bool) -> None:
        details = response.get("incomplete_details") or {}
        if details.get("reason") == "content_filter":
            self.filter_reason = "its content filter objected"
        else:
            self.hit_output_limit = is_incomplete
        self.usage = read_usage(response.get("usage") or {}, "input_tokens", "output_tokens")

        # Some servers do not repeat the items in the last event.
        self._read_items(response.get("output") or [*self._finished_items, *self._unfinished_calls])
        if not self.text.joined():  # Others send no deltas.
            self.text.append("\n\n".join(part["text"] for part in self._parts if part.get("text")))
        self.has_ended = True

    def _read_items(self, items: list[JsonObject]) -> None:
        returned_fields = ["phase"]
        if any(_is_returnable_reasoning(item) for item in items):
            returned_fields = ["id", "phase"]  # An item's id is refused if its reasoning does not come with it.

        for item in items:
            fields = {name: item[name] for name in returned_fields if item.get(name)}
            if item["type"] == "function_call":
                self.calls.append(StreamedCall(item["name"], item.get("arguments") or ""))
                self._parts.append({"call": True, **fields})
            elif item["type"] == "message":
                contents = item.get("content") or ()
                text = "".join(content.get("text") or content.get("refusal") or "" for content in contents)
                self._parts.append({"text": text, **fields})
                if any(content.get("refusal") for content in contents):
                    self.model_declined = True
            elif _is_returnable_reasoning(item):
                self._parts.append({"keep": item})


def _is_returnable_reasoning(item: JsonObject) -> bool:
    """Tell whether an item is reasoning with its content. The server stores nothing, so an id alone is of no use."""
    return item["type"] == "reasoning" and bool(item.get("encrypted_content") or item.get("content"))
