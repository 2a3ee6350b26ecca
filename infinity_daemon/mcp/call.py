"""`RunningCall`: what a call to an MCP server can show to the user, and ask of them, while it runs."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar, cast

from infinity_daemon.core.inputs import CallQuestion, Input, Question, ViewUpdate
from infinity_daemon.core.values import clip
from infinity_daemon.errors import InfinityError
from infinity_daemon.processes.on_demand import first_to_finish
from infinity_daemon.tools.base import ToolContext, new_id

T = TypeVar("T")
FIRST_PROGRESS_SECONDS = 0.2
PROGRESS_SECONDS = 1
LONGEST_PROGRESS_MESSAGE = 500


class RunningCall:
    """One call's progress view and its questions."""

    def __init__(self, id: str, tool_name: str, context: ToolContext) -> None:
        self.id = id
        self.asking = asyncio.Lock()
        """Held by whoever asks, until their last question, since a call has one prompt at a time."""
        self._tool_name = tool_name
        self._context = context
        self._answers: dict[str, asyncio.Future[int | str | None]] = {}
        """The answers that are awaited, by their questions' `reply_to`."""
        self._unshown_progress: dict[str, Any] | None = None
        self._progress_task: asyncio.Task[None] | None = None
        self._has_view = False
        self._is_closed = False

    async def report_progress(self, progress: float, total: float | None, message: str | None) -> None:
        """Show the server's progress. Each view is a synced commit, so only the latest is shown, now and then."""
        self._unshown_progress = {
            "call": self.id,
            "tool": self._tool_name,
            "progress": progress,
            "total": total,
            "message": message and clip(message, LONGEST_PROGRESS_MESSAGE),
        }
        if not self._is_closed and (self._progress_task is None or self._progress_task.done()):
            self._progress_task = asyncio.create_task(self._show_progress())

    async def ask(self, question: Question) -> int | str | None:
        """Return the user's answer, or None if the question was dropped first."""
        if self._is_closed:
            return None
        key = new_id()
        self._answers[key] = asyncio.get_running_loop().create_future()
        try:
            return await self.prompt_until(question.model_copy(update={"reply_to": key}), self._answers[key])
        finally:
            del self._answers[key]

    async def prompt_until(self, question: Question, outcome: Awaitable[T]) -> T:
        """Keep a prompt open until `outcome` is there, and return that."""

        async def prompt() -> T:
            try:
                await self._context.send(CallQuestion(call=self.id, question=question))
                return await outcome
            finally:
                await self._send_if_possible(CallQuestion(call=self.id, question=None))

        # In a task of its own, since the SDK cancels its callbacks again at every await, the one above included.
        return cast(T, await first_to_finish(prompt()))

    def take_answer(self, key: str | None, selected: int | str | None) -> None:
        """Hand an answer to its question. One that is repeated, or is from before a restart, is dropped."""
        answer = self._answers.get(key or "")
        if answer is not None and not answer.done():
            answer.set_result(selected)

    def drop_questions(self) -> None:
        for key in self._answers:
            self.take_answer(key, None)

    async def close(self) -> None:
        """Withdraw its questions and its view."""
        self._is_closed = True
        self.drop_questions()
        if self._progress_task:
            self._progress_task.cancel()
        if self._has_view:
            await self._set_view(None)

    async def _show_progress(self) -> None:
        await asyncio.sleep(FIRST_PROGRESS_SECONDS)
        while self._unshown_progress:
            latest = self._unshown_progress
            self._unshown_progress = None
            self._has_view = True
            await self._set_view(latest)
            await asyncio.sleep(PROGRESS_SECONDS)

    async def _set_view(self, content: Any) -> None:
        await self._send_if_possible(ViewUpdate(view_type=clip(f"progress:{self._tool_name}", 128), content=content))

    async def _send_if_possible(self, content: Input) -> None:
        with suppress(InfinityError):  # The call does not depend on it.
            await self._context.send(content)
