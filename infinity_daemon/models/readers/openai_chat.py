"""Reads a reply of Chat Completions, from any of the servers that speak it."""

import json
from collections.abc import Callable
from typing import Any

from infinity_daemon.core.values import clean
from infinity_daemon.models.base import Delta
from infinity_daemon.models.failures import Failure
from infinity_daemon.models.json_text import JsonObject, to_json
from infinity_daemon.models.readers.base import UNFINISHED_ARGUMENTS, ReplyReader, StreamedCall
from infinity_daemon.models.readers.openai_usage import read_usage

# Finish reasons, which each server spells its own way.
_FAILURE_SUFFIXES = ("error", "malformed_function_call", "system_resource", "abort", "context_window_exceeded")
_FILTER_PREFIXES = ("content_filter", "safety", "recitation", "prohibited", "sensitive", "refusal")
_OUTPUT_LIMIT_REASONS = ("length", "max_tokens", "model_length")

_THINKING_FIELDS = ("reasoning_content", "reasoning")
_TEXT_FIELD_OF_DETAIL = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ChatReader(ReplyReader):
    """A reply is a series of deltas to one message.

    Its reasoning is stored as `{"message": fields, "calls": [fields, ...]}`: the fields to add to the message, and to
    each of its calls, when they are sent back.
    """

    def __init__(self, on_delta: Callable[[Delta], None]) -> None:
        super().__init__(on_delta)
        self._has_begun = False
        self._calls_by_index: dict[int, StreamedCall] = {}
        self._extra_fields: JsonObject = {}
        self._thinking_field: str | None = None
        """The name under which this server sends thinking, and wants it back."""

    def read_event(self, event: JsonObject) -> None:
        if event.get("usage"):
            self.usage = read_usage(event["usage"], "prompt_tokens", "completion_tokens") or self.usage
        for choice in event.get("choices") or ():
            if choice.get("index"):  # Options may ask for several choices. The first is the reply.
                continue
            self._has_begun = True
            self._read_delta(choice.get("delta") or {})
            if choice.get("finish_reason"):
                self._end(choice["finish_reason"].lower(), choice.get("error"))

    def read_end_marker(self) -> None:
        if self.has_ended or not self._has_begun:
            return
        # Some servers give no finish reason. Then nothing tells whether a call's arguments were still to come.
        for call in self.calls:
            if not call.arguments.strip():
                call.arguments = UNFINISHED_ARGUMENTS
        self.has_ended = True

    def reasoning(self) -> Any:
        message_fields = dict(self._extra_fields)
        # OpenRouter's details hold the thinking too, with its signatures.
        if self._thinking_field and "reasoning_details" not in message_fields:
            message_fields[self._thinking_field] = self.thinking.joined()
        call_fields = [call.extra_fields for call in self.calls]
        if not message_fields and not any(call_fields):
            return None
        return clean({"message": message_fields, "calls": call_fields})

    def _read_delta(self, delta: JsonObject) -> None:
        for field in _THINKING_FIELDS:
            if delta.get(field):
                self._thinking_field = field
                self.thinking.append(delta[field])
                break  # Some servers send the same text under both names.
        for detail in delta.get("reasoning_details") or ():
            _add_reasoning_detail(self._extra_fields.setdefault("reasoning_details", []), detail)
        if delta.get("extra_content"):
            self._extra_fields["extra_content"] = delta["extra_content"]

        content = delta.get("content")
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        self.text.append(content)
        if delta.get("refusal"):
            self.model_declined = True
            self.text.append(delta["refusal"])

        for tool_call in delta.get("tool_calls") or ():
            self._read_call_piece(tool_call)

    def _read_call_piece(self, tool_call: JsonObject) -> None:
        piece = _parse_call_piece(tool_call)
        index = tool_call.get("index")
        call = self._call_addressed_by(piece, index)
        if call is None or _starts_another_call(piece, call):
            call = StreamedCall()
            self.calls.append(call)
        if index is not None:
            self._calls_by_index[index] = call

        call.provider_id = call.provider_id or piece.provider_id
        call.name = call.name or piece.name
        call.arguments += piece.arguments
        call.extra_fields = piece.extra_fields or call.extra_fields

    def _call_addressed_by(self, piece: StreamedCall, index: int | None) -> StreamedCall | None:
        """Return the earlier call that this piece may continue."""
        if index is None:
            for call in reversed(self.calls):
                if not piece.provider_id or call.provider_id == piece.provider_id:
                    return call
            return None
        if index in self._calls_by_index:
            return self._calls_by_index[index]
        # A piece with a new index, but with no id and no name, cannot start a call.
        if self.calls and not piece.provider_id and not piece.name:
            return self.calls[-1]
        return None

    def _end(self, finish_reason: str, error: Any) -> None:
        if error or finish_reason.endswith(_FAILURE_SUFFIXES):
            raise Failure(error or f"the reply ended with {finish_reason}")
        if finish_reason in _OUTPUT_LIMIT_REASONS:
            self.hit_output_limit = True
        if finish_reason.startswith(_FILTER_PREFIXES):
            self.filter_reason = f"its content filter objected ({finish_reason})"
        self.has_ended = True


def _parse_call_piece(tool_call: JsonObject) -> StreamedCall:
    """Return one piece of a call. A field that is missing, null or empty is absent."""
    function = tool_call.get("function") or {}
    piece = StreamedCall(name=function.get("name") or "", provider_id=tool_call.get("id") or "")
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        piece.arguments = arguments
    elif arguments is not None:  # Some servers send the object itself, and not its JSON.
        piece.arguments = to_json(arguments)
    if tool_call.get("extra_content"):
        piece.extra_fields = {"extra_content": tool_call["extra_content"]}
    return piece


def _starts_another_call(piece: StreamedCall, call: StreamedCall) -> bool:
    """Tell whether a piece that is addressed to a call begins another.

    Servers reuse indexes, leave out ids, and repeat both id and name on every piece.
    """
    if piece.provider_id and call.provider_id and piece.provider_id != call.provider_id:
        # Some servers make up a new id for each piece, so a new id alone does not end a call that is half written.
        return bool(piece.name) or _is_whole_object(call.arguments or "{}")
    if not piece.name or not call.name:
        return False
    if piece.name != call.name:
        return True

    # The name is repeated. That is a second call of the same tool only if the first can be over.
    if not call.arguments:
        return not piece.provider_id and not piece.arguments
    if not _is_whole_object(call.arguments):
        return False
    return bool(piece.arguments.strip()) or not piece.provider_id


def _is_whole_object(arguments: str) -> bool:
    if not arguments.rstrip().endswith("}"):  # This spares parsing long arguments again at each piece.
        return False
    try:
        json.loads(arguments)
    except (ValueError, RecursionError):
        return False
    return True


def _add_reasoning_detail(details: list[JsonObject], piece: JsonObject) -> None:
    """Add a piece to OpenRouter's `reasoning_details`. It streams a block in pieces, and wants it back whole."""
    text_field = _TEXT_FIELD_OF_DETAIL.get(piece.get("type", ""))
    if text_field is None or not details or not _continues_detail(piece, details[-1]):
        details.append(piece)
        return
    detail = details[-1]
    text = (detail.get(text_field) or "") + (piece.get(text_field) or "")
    for name, value in piece.items():
        if value:
            detail[name] = value
    detail[text_field] = text


def _continues_detail(piece: JsonObject, detail: JsonObject) -> bool:
    if detail.get("signature"):  # The signature is a block's last piece.
        return False
    return piece.get("type") == detail.get("type") and piece.get("index") == detail.get("index")
