"""`ScriptedModel`: a model that follows a script."""

import inspect
import json
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from typing import Any

from infinity_daemon.core.ids import parent_of
from infinity_daemon.core.values import Usage
from infinity_daemon.models.base import (
    Delta,
    ModelInfo,
    ModelRequest,
    ProviderError,
    Reply,
    RequestedCall,
    ResolvedModel,
)

Line = Reply | str | list[Reply] | Exception
KEPT_REQUESTS = 100


def says(text: str, *, thinking: str = "", usage: Usage | None = None) -> Reply:
    """Return a reply that is only text."""
    return Reply(text=text, thinking=thinking, usage=usage)


def calls(tool: str, /, **arguments: Any) -> Reply:
    """Return a reply that calls one tool. A list of replies is one reply with all of their text and calls."""
    return Reply(calls=[RequestedCall(tool, json.dumps(arguments))])


class ScriptedModel:
    """A `ModelSource` whose script each thread walks on its own.

    A line is a reply, a list of them, an exception to raise, or a function, plain or async, from the request to one
    of those. Children walk `children` if that is given. A thread that runs out of lines fails, unless `repeat` is
    set. A request for a summary takes no line.
    """

    name = "scripted"

    def __init__(
        self,
        *script: Line | Callable[[ModelRequest], Line | Awaitable[Line]],
        repeat: bool = False,
        children: "ScriptedModel | None" = None,
        summary: str = "A summary of the conversation.",
        context_window: int = 1_000_000,
        images: bool = True,
    ) -> None:
        self.script = script
        self.repeat = repeat
        self.children = children
        self.summary = summary
        self.requests: deque[ModelRequest] = deque(maxlen=KEPT_REQUESTS)
        """The latest requests, oldest first."""
        self._model = ResolvedModel(self, "model", context_window, images)
        self._lines_used: Counter[str] = Counter()
        """How many lines each thread has used."""

    @property
    def unused(self) -> int:
        """How many lines no thread has reached."""
        return max(0, len(self.script) - max(self._lines_used.values(), default=0))

    async def resolve(self, thread_id: str) -> ResolvedModel:
        if self.children and parent_of(thread_id):
            return await self.children.resolve(thread_id)
        return self._model

    async def describe(self, model_id: str) -> ModelInfo:
        return ModelInfo(self._model.context_window, self._model.images)

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        self.requests.append(request)
        if request.is_summary:
            return Reply(text=self.summary)
        reply = _as_reply(await self._next_line(request))
        if reply.thinking:
            on_delta(Delta(reply.thinking, thinking=True))
        if reply.text:
            on_delta(Delta(reply.text))
        return reply

    async def _next_line(self, request: ModelRequest) -> Line:
        used = self._lines_used[request.thread_id]
        if not self.script or (used >= len(self.script) and not self.repeat):
            raise ProviderError(f"The script has no line {used + 1}, for: {request.messages[-1].text[:200]!r}")
        self._lines_used[request.thread_id] += 1
        line = self.script[used % len(self.script)]
        if not callable(line):
            return line
        result = line(request)
        if inspect.isawaitable(result):
            return await result
        return result

    async def aclose(self) -> None:
        pass


def _as_reply(line: Line) -> Reply:
    if isinstance(line, Exception):
        raise line
    if isinstance(line, str):
        return says(line)
    if isinstance(line, list):
        text = "".join(part.text for part in line)
        return Reply(text=text, calls=[call for part in line for call in part.calls])
    return line
