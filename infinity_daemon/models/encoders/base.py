"""What the encoders of all APIs share: `Encoder.encode` writes the body of a request.

A history is sent again with every round. So the JSON of each message is kept on the message, that of a set of tools is
cached too, and a body is joined from those bytes.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import ClassVar, NamedTuple

from infinity_daemon.core.messages import ModelMessage
from infinity_daemon.core.values import Image
from infinity_daemon.models.base import ModelRequest, ToolSpec
from infinity_daemon.models.caching import FIVE_MINUTE_MARK, lasting_mark
from infinity_daemon.models.encoders.images import visible_content
from infinity_daemon.models.json_text import JsonObject, to_json

ENCODINGS_PER_MESSAGE = 2
"""How many encodings a message keeps: enough for a model and its fallback."""


class ResultItems(NamedTuple):
    """How one API takes the result of a call."""

    items: list[JsonObject]
    """The items that it adds to the history."""
    user_blocks: list[JsonObject]
    """The blocks that it adds to the one user message that follows all the results of a reply."""


class _Encoding(NamedTuple):
    """A message as JSON. Each field is a list without its brackets, and may be empty."""

    items: bytes
    user_blocks: bytes


class Encoder(ABC):
    """Writes the body of one request. A subclass knows the shapes of one API."""

    history_field: ClassVar[str] = "messages"
    uses_cache_marks = False
    """If set, each user or tool item must end with its list of blocks."""

    def __init__(self, request: ModelRequest, fields: JsonObject, dialect: str = "") -> None:
        """`fields` are those of the body that depend on the server. `dialect` names a variant of the API."""
        self.request = request
        self.dialect = dialect
        self._server_fields = fields

    @abstractmethod
    def fields(self) -> JsonObject:
        """Return the body's fields, apart from the tools and the history."""

    @abstractmethod
    def user_items(self, message: ModelMessage) -> list[JsonObject]:
        """Return the history's items for a user message."""

    @abstractmethod
    def assistant_items(self, message: ModelMessage) -> list[JsonObject]:
        """Return the history's items for an assistant message."""

    @abstractmethod
    def result_items(self, message: ModelMessage) -> ResultItems:
        """Return what a call's result adds to the history."""

    @staticmethod
    @abstractmethod
    def tool_definition(spec: ToolSpec, dialect: str) -> JsonObject:
        """Return a tool as it is offered."""

    def opening_items(self) -> list[JsonObject]:
        """Return the history's items that come before the first message."""
        return []

    def visible_content(self, message: ModelMessage) -> tuple[str, tuple[Image, ...]]:
        """Return a message's text and images as this request's model can take them."""
        return visible_content(message, self.request.model)

    def mark_for_cache(self, history: list[bytes]) -> None:
        """Mark where this request ends, where the last one did, and where the part that the next wake reads does.

        Claude looks for a cache only a few blocks back from a mark, and a reply with many calls has more than that.
        """
        if not self.uses_cache_marks:
            return
        lasting = lasting_mark(self.request)
        if not lasting:
            return
        lasting_items = self.lasting_items(history)
        for index in {*_ends_of_requests(history, len(history), 2), *_ends_of_requests(history, lasting_items, 1)}:
            history[index] = with_mark(history[index], lasting if index < lasting_items else FIVE_MINUTE_MARK)

    def lasting_items(self, history: list[bytes]) -> int:
        """Return how many of the history's items the next wake's request will begin with."""
        count = self.request.reuse.messages
        if count is None:
            return len(history)
        return min(len(self._history(self.request.messages[:count])), len(history))

    def encode(self) -> bytes:
        """Return the body: the fields, then the tools, then the history."""
        history = self._history(self.request.messages)
        self.mark_for_cache(history)
        opening = _join(self.opening_items())
        if opening:
            history.insert(0, opening)

        members = [_members(self._fields_with_options())]
        if self.request.tools:
            members.append(b'"tools":[%b]' % _encode_tools(self.tool_definition, self.dialect, self.request.tools))
        members.append(b'"%b":[' % self.history_field.encode())
        return b"".join([b"{", b",".join(members), b",".join(history), b"]}"])

    def _fields_with_options(self) -> JsonObject:
        fields = {**self._server_fields, **self.fields(), **self.request.model.options}
        left_out = [self.history_field, "tools"]
        if not self.request.tools:  # These are refused in a request without tools, such as one for a summary.
            left_out += ["tool_choice", "parallel_tool_calls"]
        return {name: value for name, value in fields.items() if name not in left_out}

    def _history(self, messages: Sequence[ModelMessage]) -> list[bytes]:
        cache_key = self._cache_key()
        history: list[bytes] = []
        waiting_blocks: list[bytes] = []
        for message in messages:
            encoding = message.encoded.get(cache_key)
            if encoding is None:
                encoding = self._encode_message(message)
                _cache_encoding(message, cache_key, encoding)
            items, user_blocks = encoding

            if waiting_blocks and message.role != "tool":
                history.append(_user_message(waiting_blocks))
                waiting_blocks = []
            if items:
                history.append(items)
            if user_blocks:
                waiting_blocks.append(user_blocks)
        if waiting_blocks:
            history.append(_user_message(waiting_blocks))
        return history

    def _cache_key(self) -> str:
        """Return a name for all that a message's encoding depends on, besides the message."""
        model = self.request.model
        key = f"{type(self).__name__} {self.dialect} {model.images} {model.name}"
        if self.request.with_reasoning:
            key += f" with the reasoning of {self.request.prefix}"
        return sys.intern(key)  # All messages then share one string, which is compared by identity.

    def _encode_message(self, message: ModelMessage) -> _Encoding:
        if message.role == "user":
            return _Encoding(_join(self.user_items(message)), b"")
        if message.role == "assistant":
            return _Encoding(_join(self.assistant_items(message)), b"")
        result = self.result_items(message)
        return _Encoding(_join(result.items), _join(result.user_blocks))


def _cache_encoding(message: ModelMessage, cache_key: str, encoding: _Encoding) -> None:
    cached_keys = [key for key, value in message.encoded.items() if isinstance(value, _Encoding)]
    if len(cached_keys) >= ENCODINGS_PER_MESSAGE:
        del message.encoded[cached_keys[0]]
    message.encoded[cache_key] = encoding


def _join(values: Iterable[JsonObject]) -> bytes:
    """Return the JSON of a list, without its brackets."""
    return ",".join(map(to_json, values)).encode(errors="replace")


def _members(value: JsonObject) -> bytes:
    """Return the JSON of an object, without its braces."""
    return _join([value])[1:-1]


def _user_message(blocks: list[bytes]) -> bytes:
    return b'{"role":"user","content":[%b]}' % b",".join(blocks)


@lru_cache(maxsize=128)
def _encode_tools(define: Callable[[ToolSpec, str], JsonObject], dialect: str, tools: tuple[ToolSpec, ...]) -> bytes:
    return _join(define(spec, dialect) for spec in tools)


def _ends_of_requests(history: list[bytes], items: int, count: int) -> list[int]:
    """Return the last few places among a history's first items at which a request can have ended."""
    found: list[int] = []
    ends_a_request = True
    for index in reversed(range(items)):
        is_reply = history[index].startswith(b'{"role":"assistant"')
        if ends_a_request and not is_reply:
            found.append(index)
            if len(found) == count:
                break
        ends_a_request = is_reply
    return found


def with_mark(item: bytes, mark: JsonObject) -> bytes:
    """Return an item with more fields in its last block."""
    # The item ends by closing its last block, its list of blocks, and itself.
    return b"%b,%b}]}" % (item.removesuffix(b"}]}"), _members(mark))
