"""The provider for OpenAI's Chat Completions, which Ollama, llama.cpp, vLLM, Gemini, OpenRouter and DeepSeek speak."""

from infinity_daemon.models.base import ModelRequest
from infinity_daemon.models.encoders.openai_chat import ChatDialect, ChatEncoder
from infinity_daemon.models.openai_sdk import OpenAISdkProvider
from infinity_daemon.models.readers.openai_chat import ChatReader


class OpenAIProvider(OpenAISdkProvider):
    """A provider that speaks Chat Completions. For OpenAI's own recent models, use `OpenAIResponsesProvider`."""

    reader_class = ChatReader

    def _encode(self, request: ModelRequest, host: str) -> tuple[str, bytes]:
        dialect = self._dialect(request.model.model_id.lower(), host)
        return "/chat/completions", ChatEncoder(request, self._shared_fields(request, host), dialect).encode()

    def _dialect(self, model_id: str, host: str) -> ChatDialect:
        name_and_host = f"{self.name} {host}"
        if "openrouter" in name_and_host:  # It adapts requests for every model but Claude itself.
            if "anthropic/" in model_id:
                return ChatDialect.CLAUDE
            return ChatDialect.PLAIN
        if "gemini" in name_and_host or "generativelanguage" in name_and_host or "gemini" in model_id:
            return ChatDialect.GEMINI
        if "deepseek" in name_and_host:
            return ChatDialect.DEEPSEEK
        return ChatDialect.PLAIN
