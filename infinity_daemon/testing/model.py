"""A model that follows a script."""

import inspect
import json
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from typing import Any

from infinity_daemon.core.compaction import SYSTEM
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
    return Reply(text=text, thinking=thinking, usage=usage)


def calls(tool: str, /, **arguments: Any) -> Reply:
    """A reply that calls one tool. A list of replies is one reply with all of their text and calls."""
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
        self.script, self.repeat, self.children, self.summary = script, repeat, children, summary
        self.requests: deque[ModelRequest] = deque(maxlen=KEPT_REQUESTS)
        """The latest, oldest first."""
        self._model = ResolvedModel(self, "model", context_window, images)
        self._places: Counter[str] = Counter()

    @property
    def unused(self) -> int:
        """How many lines no thread has reached."""
        return max(0, len(self.script) - max(self._places.values(), default=0))

    async def resolve(self, thread_id: str) -> ResolvedModel:
        return await self.children.resolve(thread_id) if self.children and "." in thread_id else self._model

    async def describe(self, model_id: str) -> ModelInfo:
        return ModelInfo(self._model.context_window, self._model.images)

    async def complete(self, request: ModelRequest, on_delta: Callable[[Delta], None]) -> Reply:
        self.requests.append(request)
        if request.system == SYSTEM:
            return Reply(text=self.summary)
        place = self._places[request.thread_id]
        if place >= len(self.script) and not (self.repeat and self.script):
            raise ProviderError(f"The script has no line {place + 1}, for: {request.messages[-1].text[:200]!r}")
        self._places[request.thread_id] += 1
        line = self.script[place % len(self.script)]
        made = line(request) if callable(line) else line
        reply = await made if inspect.isawaitable(made) else made
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, str):
            reply = says(reply)
        if isinstance(reply, list):
            reply = Reply(text="".join(r.text for r in reply), calls=[call for r in reply for call in r.calls])
        for delta in (Delta(reply.thinking, thinking=True), Delta(reply.text)):
            if delta.text:
                on_delta(delta)
        return reply

    async def aclose(self) -> None:
        pass
