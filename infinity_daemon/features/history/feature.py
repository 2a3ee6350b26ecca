"""`HistorySearch`: lets the model find messages of its session that its window does not hold."""

from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import Annotated, NamedTuple

from pydantic import Field

from infinity_daemon.core.context import describe_call
from infinity_daemon.core.messages import Assistant, Entry, Result, Summary
from infinity_daemon.core.records import RunEnded
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.core.values import clip, moment
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Feature
from infinity_daemon.tools.base import Tool, ToolContext
from infinity_daemon.tools.function import tool

MAX_MATCHES = 20
LONGEST_EXCERPT = 600
MESSAGES_AT_ONCE = 500


class _Match(NamedTuple):
    at: float
    speaker: str
    excerpt: str


class HistorySearch(Feature):
    name = "history"

    def __init__(self, system: System) -> None:
        self._system = system
        self._tools = [self.search_history]

    def tools(self, session: SessionInfo) -> Sequence[Tool]:
        return self._tools

    @tool(read_only=True)
    async def search_history(self, query: Annotated[str, Field(min_length=1)], context: ToolContext) -> str:
        """Find the newest messages with all the query's words, also summarised ones and those of runs and children."""
        words = query.casefold().split()
        own = await _matches(self._own_messages(context.thread_stack), words)
        others = await _matches(self._messages_of_other_threads(context.thread_stack, query), words)
        if len(others) < MAX_MATCHES:
            others += await self._matching_summaries(context.thread_stack, words)
        newest_first = sorted(own + others, key=lambda match: match.at, reverse=True)
        excerpts = [f"[{moment(match.at)}] {match.speaker}: {match.excerpt}" for match in newest_first[:MAX_MATCHES]]
        return "\n\n".join(excerpts) or "No message has all of those words. Try fewer, or others."

    async def _own_messages(self, thread_stack: Sequence[str]) -> AsyncGenerator[tuple[str, Entry]]:
        """Yield a thread's messages and those of the threads above it, each with its speaker."""
        for thread_id in reversed(thread_stack):
            async for entry in self._newest_first(thread_id):
                yield entry.role, entry

    async def _messages_of_other_threads(
        self, thread_stack: Sequence[str], query: str
    ) -> AsyncGenerator[tuple[str, Entry]]:
        async for thread_id in self._system.threads_mentioning(thread_stack[0], query):
            if thread_id not in thread_stack:
                with suppress(NotFound, Damaged):  # It may have just been pruned.
                    async for entry in self._newest_first(thread_id):
                        yield f"{entry.role} in thread {thread_id}", entry

    async def _newest_first(self, thread_id: str) -> AsyncGenerator[Entry]:
        """Yield a thread's own messages, less the results of earlier searches."""
        thread = await self._system.thread(thread_id)
        before = None
        while page := await thread.history(MESSAGES_AT_ONCE, before=before):
            replies = [entry.message for entry in page if isinstance(entry.message, Assistant)]
            searches = {call.id for reply in replies for call in reply.calls if call.name == "search_history"}
            for entry in reversed(page):
                if not (isinstance(entry.message, Result) and entry.message.call in searches):
                    yield entry
            before = page[0].seq

    async def _matching_summaries(self, thread_stack: Sequence[str], words: list[str]) -> list[_Match]:
        """Return the matches among the summaries of the runs whose own logs have been pruned."""
        stored = set(await self._system.thread_ids(thread_stack[0]))
        matches: deque[_Match] = deque(maxlen=MAX_MATCHES)
        for thread_id in thread_stack:
            thread = await self._system.thread(thread_id)
            if all(f"{thread_id}.{number + 1}" in stored for number in range(await thread.children_spawned())):
                continue
            async for commit in thread.commits():
                for run in [record for record in commit.records if isinstance(record, RunEnded)]:
                    if run.thread not in stored and (excerpt := _excerpt(run.summary, words)):
                        matches.append(_Match(run.ended, f"summary of the run {run.thread}", excerpt))
        return list(matches)


async def _matches(messages: AsyncGenerator[tuple[str, Entry]], words: list[str]) -> list[_Match]:
    matches = []
    async with aclosing(messages):
        async for speaker, entry in messages:
            if excerpt := _excerpt(_searchable_text(entry), words):
                matches.append(_Match(entry.at, speaker, excerpt))
            if len(matches) == MAX_MATCHES:
                break
    return matches


def _searchable_text(entry: Entry) -> str:
    match entry.message:
        case Summary():
            return ""  # What it stands for is searched.
        case Assistant(calls=calls):
            return "\n".join([entry.text, *(describe_call(call) for call in calls if call.name != "search_history")])
    return entry.text


def _excerpt(text: str, words: list[str]) -> str | None:
    """Return the part of a text around the first word, if it has all the words."""
    folded = text.casefold()
    if not words or not all(word in folded for word in words):
        return None
    start = max(0, folded.find(words[0]) - LONGEST_EXCERPT // 3)
    excerpt = clip(text[start:].strip(), LONGEST_EXCERPT)
    return f"…{excerpt}" if start else excerpt
