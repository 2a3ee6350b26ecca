"""OpenAI's Chat Completions, which Ollama, llama.cpp, vLLM, Gemini, OpenRouter and DeepSeek speak too."""

import hashlib
import json
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from infinity_daemon.core.messages import Call, ModelMessage
from infinity_daemon.core.values import Image, Usage, clean
from infinity_daemon.models.base import Delta, ModelRequest, ToolSpec
from infinity_daemon.models.draft import Draft, DraftCall, Json, count
from infinity_daemon.models.encoding import CACHE_MARK, Encoder, data_url, to_json
from infinity_daemon.models.failures import Failure
from infinity_daemon.models.schemas import for_gemini, portable
from infinity_daemon.models.streaming import StreamingProvider

# Gemini refuses a call without a signature, and documents this one for calls that it did not make.
UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class OpenAISdkProvider(StreamingProvider):
    """What OpenAI's two APIs share."""

    sdk_name = vendor = "openai"

    def _make_client(self, sdk: ModuleType, api_key: str | None, **settings: Any) -> Any:
        if not (api_key := api_key or os.environ.get("OPENAI_API_KEY", "").strip()):
            raise self._no_key("OPENAI_API_KEY")
        return sdk.AsyncOpenAI(api_key=api_key, admin_api_key="", **settings)

    def _fields(self, request: ModelRequest) -> Json:
        fields = {"model": request.model.model_id, "stream": True}
        if self._client.base_url.host.endswith("api.openai.com"):  # Other servers may refuse the field.
            fields["prompt_cache_key"] = hashlib.sha256(request.thread_id.encode()).hexdigest()[:32]
        return fields


class OpenAIProvider(OpenAISdkProvider):
    """Chat Completions. For OpenAI's own recent models, use `OpenAIResponsesProvider`."""

    def _encode(self, request: ModelRequest) -> tuple[str, bytes]:
        encoder = _ChatEncoder(request, self._dialect(request.model.model_id.lower()))
        cached = encoder.dialect == "claude"
        system = [{**_text(request.system), **CACHE_MARK}] if cached else request.system
        return "/chat/completions", encoder.body(
            {**self._fields(request), "stream_options": {"include_usage": True}},
            opening=[{"role": "system", "content": system}] if request.system.strip() else [],
            cache_marks=cached,
        )

    def _draft(self, on_delta: Callable[[Delta], None]) -> Draft:
        return _ChatDraft(on_delta)

    def _dialect(self, model_id: str) -> str:
        where = f"{self.name} {self._host}"
        if "openrouter" in where:
            return "claude" if "anthropic/" in model_id else ""
        if "gemini" in where or "generativelanguage" in where or "gemini" in model_id:
            return "gemini"
        return "deepseek" if "deepseek" in where else ""


def openai_usage(usage: Json, sent: str, written: str) -> Usage | None:
    """Both APIs count alike, under other names."""
    details, total = usage.get(f"{sent}_details"), count(usage, sent)
    if not total:
        return None
    cost = usage.get("cost")  # OpenRouter knows best, unless another account is billed.
    return Usage(
        input_tokens=total,
        cache_read_tokens=count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        cache_write_tokens=count(details, "cache_write_tokens"),
        # Gemini counts its thinking in the total alone.
        output_tokens=max(count(usage, written), count(usage, "total_tokens") - total),
        cost=clean(cost) if isinstance(cost, int | float) and cost >= 0 and not usage.get("is_byok") else None,
    )


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}


def _call(call: Call) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": to_json(call.arguments)}}


class _ChatEncoder(Encoder):
    def user(self, message: ModelMessage) -> list[Json]:
        return [{"role": "user", "content": self._content(*self.visible(message))}]

    def assistant(self, message: ModelMessage) -> list[Json]:
        kept = self.request.reasoning(message, same_prefix=self.dialect == "claude")
        kept = kept if isinstance(kept, dict) else {}
        item: Json = {"role": "assistant", "content": message.text if message.text.strip() else None}
        if self.dialect == "deepseek":  # In thinking mode it wants the field even on messages that had none.
            item["reasoning_content"] = ""
        item |= kept.get("message", {})
        if calls := [_call(call) for call in message.calls]:
            if self.dialect == "gemini":
                calls[0] |= UNSIGNED
            for call, extra in zip(calls, kept.get("calls", ()), strict=False):
                call |= extra
            item["tool_calls"] = calls
        return [item]

    def result(self, message: ModelMessage) -> tuple[list[Json], list[Json]]:
        text, images = self.visible(message)
        item = {"role": "tool", "tool_call_id": message.call, "content": self._content(text)}
        return [item], [_text(f"Images from the call {message.call}:"), *map(_image, images)] if images else []

    @staticmethod
    def tool(spec: ToolSpec, dialect: str) -> Json:
        parameters = for_gemini(spec.parameters) if dialect == "gemini" else portable(spec.parameters)
        function = {"name": spec.name, "description": spec.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def _content(self, text: str, images: tuple[Image, ...] = ()) -> str | list[Json]:
        return [_text(text), *map(_image, images)] if images or self.dialect == "claude" else text


class _ChatDraft(Draft):
    def __init__(self, on_delta: Callable[[Delta], None]) -> None:
        super().__init__(on_delta)
        self._by_index: dict[int, DraftCall] = {}
        self._kept: Json = {}
        self._thinking_field = ""
        self._began = False

    def take(self, event: Json) -> None:
        if usage := event.get("usage"):
            self.usage = openai_usage(usage, "prompt_tokens", "completion_tokens") or self.usage
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._began = True
                self._take_delta(choice.get("delta") or {})
                if reason := choice.get("finish_reason"):
                    self._finish(reason.lower(), choice)

    def end_marker(self) -> None:
        # Some servers give no finish reason. Then nothing tells whether a call's arguments were still to come.
        if self._began and not self.whole:
            self.whole, self.cut = True, bool(self.calls)

    def reasoning(self) -> Any:
        message = self._kept
        if self._thinking_field and "reasoning_details" not in message:
            message = {**message, self._thinking_field: self.written(thinking=True)}
        calls = [call.extra for call in self.calls]
        return clean({"message": message, "calls": calls}) if message or any(calls) else None

    def _take_delta(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if delta.get(name):
                self._thinking_field = name
                self.write(delta[name], thinking=True)
                break
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self._kept.setdefault("reasoning_details", []), detail)
        if extra := delta.get("extra_content"):
            self._kept["extra_content"] = extra
        content = delta.get("content")
        self.write("".join(part.get("text", "") for part in content) if isinstance(content, list) else content)
        if delta.get("refusal"):
            self.declined = True
            self.write(delta["refusal"])
        for piece in delta.get("tool_calls") or ():
            self._take_call(piece)

    def _take_call(self, piece: Json) -> None:
        function, index = piece.get("function") or {}, piece.get("index")
        label, name, arguments = piece.get("id") or "", function.get("name") or "", function.get("arguments")
        arguments = arguments if isinstance(arguments, str) else "" if arguments is None else to_json(arguments)
        if index is None:
            call = next((call for call in reversed(self.calls) if not label or call.id == label), None)
        else:
            call = self._by_index.get(index) or (self.calls[-1] if self.calls and not (label or name) else None)
        if call is None or _starts_another(call, label, name, arguments):
            self.calls.append(call := DraftCall())
        if index is not None:
            self._by_index[index] = call
        call.id, call.name = call.id or label, call.name or name
        call.arguments += arguments
        if extra := piece.get("extra_content"):
            call.extra = {"extra_content": extra}

    def _finish(self, reason: str, choice: Json) -> None:
        if choice.get("error") or reason.endswith(("error", "malformed_function_call", "system_resource", "abort")):
            raise Failure(choice.get("error") or f"the reply ended with {reason}")
        if reason == "model_context_window_exceeded":
            raise Failure(reason)
        self.whole = True
        self.cut |= reason in ("length", "max_tokens", "model_length")
        if reason.startswith(("content_filter", "safety", "recitation", "prohibited", "sensitive", "refusal")):
            self.refusal = f"its content filter objected ({reason})"


def _starts_another(call: DraftCall, label: str, name: str, arguments: str) -> bool:
    """Servers reuse indexes, leave out ids, and repeat both id and name on every piece."""
    if label and call.id and label != call.id:
        return bool(name) or _parses(call.arguments or "{}")
    if not name or not call.name:
        return False
    if name != call.name:
        return True
    if not call.arguments:
        return not label and not arguments
    return _parses(call.arguments) and bool(arguments.strip() or not label)


def _parses(arguments: str) -> bool:
    try:
        return arguments.rstrip().endswith("}") and json.loads(arguments) is not None
    except (ValueError, RecursionError):
        return False


def _add_detail(details: list[Json], piece: Json) -> None:
    """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
    field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = details[-1] if details else {}
    if not field or last.get("signature") or any(last.get(key) != piece.get(key) for key in ("type", "index")):
        details.append(piece)
    else:
        text = (last.get(field) or "") + (piece.get(field) or "")
        last |= {key: value for key, value in piece.items() if value} | {field: text}
