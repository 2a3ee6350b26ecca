"""`Call`: what a running call can show to the user, and ask of them."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar, cast

from infinity_daemon.core.inputs import CallQuestion, Input, Question, ViewUpdate
from infinity_daemon.core.values import clip
from infinity_daemon.errors import InfinityError
from infinity_daemon.hosts.on_demand import first_to_finish
from infinity_daemon.tools.base import ToolContext, new_id

T = TypeVar("T")
FIRST_PROGRESS_SECONDS = 0.2
PROGRESS_SECONDS = 1


class Call:
    def __init__(self, id: str, tool: str, context: ToolContext) -> None:
        self.id, self._tool, self._context = id, tool, context
        self.asking = asyncio.Lock()
        """A call has one prompt at a time, so whoever asks holds this until their last question."""
        self._answers: dict[str, asyncio.Future[int | str | None]] = {}
        self._progress: dict[str, Any] | None = None
        self._showing: asyncio.Task[None] | None = None
        self._shown = self._closed = False

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        """Each view is a synced commit, so only the latest report is shown, now and then."""
        message = message and clip(message, 500)
        self._progress = {"call": self.id, "tool": self._tool, "progress": progress, "total": total, "message": message}
        if not self._closed and (self._showing is None or self._showing.done()):
            self._showing = asyncio.create_task(self._show_progress())

    async def ask(self, question: Question) -> int | str | None:
        """The user's answer, or None if the question was dropped first."""
        if self._closed:
            return None
        key = new_id()
        self._answers[key] = asyncio.get_running_loop().create_future()
        try:
            return await self.prompt_until(question.model_copy(update={"reply_to": key}), self._answers[key])
        finally:
            del self._answers[key]

    async def prompt_until(self, question: Question, outcome: Awaitable[T]) -> T:
        async def prompt() -> T:
            try:
                await self._context.send(CallQuestion(call=self.id, question=question))
                return await outcome
            finally:
                await self._tell(CallQuestion(call=self.id, question=None))

        # In a task of its own, since the SDK cancels its callbacks again at every await, the one above included.
        return cast(T, await first_to_finish(prompt()))

    def take_answer(self, key: str | None, selected: int | str | None) -> None:
        """One that is repeated, or is for a question from before a restart, is dropped."""
        if (answer := self._answers.get(key or "")) and not answer.done():
            answer.set_result(selected)

    def drop_questions(self) -> None:
        for key in self._answers:
            self.take_answer(key, None)

    async def close(self) -> None:
        self._closed = True
        self.drop_questions()
        if self._showing:
            self._showing.cancel()
        if self._shown:
            await self._view(None)

    async def _show_progress(self) -> None:
        await asyncio.sleep(FIRST_PROGRESS_SECONDS)
        while latest := self._progress:
            self._progress, self._shown = None, True
            await self._view(latest)
            await asyncio.sleep(PROGRESS_SECONDS)

    async def _view(self, content: Any) -> None:
        await self._tell(ViewUpdate(view_type=clip(f"progress:{self._tool}", 128), content=content))

    async def _tell(self, content: Input) -> None:
        with suppress(InfinityError):  # The call does not depend on it.
            await self._context.send(content)
