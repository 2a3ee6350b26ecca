"""Request bodies as joined bytes. A message or a set of tools is encoded once, however often it is sent."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import ClassVar, NamedTuple, cast

from infinity_daemon.core.messages import ModelMessage
from infinity_daemon.core.values import Image
from infinity_daemon.models.base import ModelRequest, ToolSpec
from infinity_daemon.models.draft import Json

CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
NO_IMAGE = "[An image was here, which this model cannot see.]"
RUN_MESSAGES = 64

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


class _Run(NamedTuple):
    """Older messages in one piece, which the first of them keeps, so that a long history is a short list."""

    rest: Sequence[ModelMessage]
    data: bytes


class Encoder(ABC):
    """Writes one request. Subclasses give one API's shapes."""

    history_field: ClassVar[str] = "messages"

    def __init__(self, request: ModelRequest, dialect: str = "") -> None:
        self.request, self.dialect = request, dialect

    @abstractmethod
    def user(self, message: ModelMessage) -> list[Json]:
        """The history's items for this message."""

    @abstractmethod
    def assistant(self, message: ModelMessage) -> list[Json]:
        """The history's items for this message."""

    @abstractmethod
    def result(self, message: ModelMessage) -> tuple[list[Json], list[Json]]:
        """The history's items for a result, and blocks for the one user message that follows a reply's results."""

    @staticmethod
    @abstractmethod
    def tool(spec: ToolSpec, dialect: str) -> Json:
        """The tool as it is offered."""

    def visible(self, message: ModelMessage) -> tuple[str, tuple[Image, ...]]:
        """The text and the images that this model can take."""
        if self.request.model.images:
            return message.text, message.images
        return "\n".join([message.text, *(NO_IMAGE for _ in message.images)]), ()

    def body(self, fields: Json, *, opening: Iterable[Json] = (), cache_marks: bool = False) -> bytes:
        """`fields` under the model's options, then the tools, then the `opening` items and the messages."""
        fields = {**fields, **self.request.model.options}
        ours = [self.history_field, "tools"] + ([] if self.request.tools else ["tool_choice", "parallel_tool_calls"])
        head = _join([{name: value for name, value in fields.items() if name not in ours}])[:-1]
        tools = _tools(self.tool, self.dialect, self.request.tools) if self.request.tools else b""
        items = self._history()
        if cache_marks:
            _mark(items)
        if first := _join(opening):
            items.insert(0, first)
        items[0] = b'%b%b,"%b":[%b' % (head, tools, self.history_field.encode(), items[0])
        items[-1] += b"]}"
        return b",".join(items)

    def _history(self) -> list[bytes]:
        model = self.request.model
        prefix = self.request.prefix if self.request.with_reasoning else None
        key = sys.intern(f"{type(self).__name__} {self.dialect} {model.images} {model.name} {prefix}")
        messages, items, start = self.request.messages, list[bytes](), 0
        replies = (n for n in reversed(range(1, len(messages))) if _starts_reply(messages, n))
        last = next(islice(replies, 1, None), 0)  # Cache marks go after the reply before this one.
        while run := self._run_at(messages, start, last, key):
            items.append(run.data)
            start += len(run.rest) + 1
        return items + self._items(messages[start:], key)

    def _run_at(self, messages: Sequence[ModelMessage], start: int, last: int, key: str) -> _Run | None:
        """It ends before a reply, so that it parts no results."""
        known = messages[start].encoded.get((key, "run"))
        if known and known.rest == messages[start + 1 : (end := start + 1 + len(known.rest))]:
            return cast(_Run, known) if end < last and _starts_reply(messages, end) else None
        if not (end := next((n for n in range(start + RUN_MESSAGES, last) if _starts_reply(messages, n)), 0)):
            return None
        run = _Run(messages[start + 1 : end], b",".join(self._items(messages[start:end], key)))
        if not known:  # Or a parent and its child part within it, and each joins it again in turn.
            for message in messages[start:end]:
                message.encoded.pop(key, None)
        _keep(messages[start], (key, "run"), run)
        return run

    def _items(self, messages: Sequence[ModelMessage], key: str) -> list[bytes]:
        items: list[bytes] = []
        waiting: list[bytes] = []
        for message in messages:
            own, blocks = message.encoded.get(key) or self._encode(message, key)
            if waiting and message.role != "tool":
                items.append(_user_message(waiting))
                waiting = []
            if own:
                items.append(own)
            if blocks:
                waiting.append(blocks)
        if waiting:
            items.append(_user_message(waiting))
        return items

    def _encode(self, message: ModelMessage, key: str) -> tuple[bytes, bytes]:
        if message.role == "tool":
            own, blocks = self.result(message)
        else:
            own, blocks = self.user(message) if message.role == "user" else self.assistant(message), []
        _keep(message, key, encoded := (_join(own), _join(blocks)))
        return encoded


def _starts_reply(messages: Sequence[ModelMessage], index: int) -> bool:
    return messages[index].role == "assistant" != messages[index - 1].role


def _keep(message: ModelMessage, key: Hashable, encoded: object) -> None:
    if len(message.encoded) > 1 and key not in message.encoded:  # Two serve a model and its fallback.
        del message.encoded[next(iter(message.encoded))]
    message.encoded[key] = encoded


def _join(values: Iterable[Json]) -> bytes:
    return ",".join(map(to_json, values)).encode(errors="replace")


def _user_message(blocks: list[bytes]) -> bytes:
    return b'{"role":"user","content":[%b]}' % b",".join(blocks)


@lru_cache(maxsize=128)
def _tools(encode: Callable[[ToolSpec, str], Json], dialect: str, tools: tuple[ToolSpec, ...]) -> bytes:
    return b',"tools":[%b]' % _join(encode(spec, dialect) for spec in tools)


def _mark(items: list[bytes]) -> None:
    """Ask for the cache at the end of this request and at the end of the last, which may be too far back to be found.

    An encoder that asks for marks ends each user and tool item with its list of blocks.
    """
    ends, follows = 0, True
    for index in reversed(range(len(items))):
        spoken = items[index].startswith(b'{"role":"assistant"')
        if follows and not spoken:
            items[index] = b"%b,%b]}" % (items[index][: -len(b"}]}")], _join([CACHE_MARK])[1:])
            if (ends := ends + 1) == 2:
                return
        follows = spoken
