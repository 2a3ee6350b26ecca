"""The provider for OpenAI's Responses API."""

from infinity_daemon.models.base import ModelRequest
from infinity_daemon.models.encoders.openai_responses import ResponsesEncoder
from infinity_daemon.models.openai_sdk import OpenAISdkProvider, is_openai
from infinity_daemon.models.readers.openai_responses import ResponsesReader


class OpenAIResponsesProvider(OpenAISdkProvider):
    """A provider that speaks Responses. The server stores nothing, and reasoning travels encrypted with the history."""

    reader_class = ResponsesReader

    def _encode(self, request: ModelRequest, host: str) -> tuple[str, bytes]:
        encoder = ResponsesEncoder(request, self._shared_fields(request, host), is_openai=is_openai(host))
        return "/responses", encoder.encode()
