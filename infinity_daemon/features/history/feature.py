"""`HistorySearch`: lets the model find messages that its window no longer holds."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Annotated

from pydantic import Field

from infinity_daemon.core.context import describe_call
from infinity_daemon.core.messages import Assistant, Entry, Result, Summary
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.core.values import clip, moment
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Feature
from infinity_daemon.tools.base import Tool, ToolContext
from infinity_daemon.tools.function import tool

MAX_MATCHES = 20
LONGEST_EXCERPT = 600
MESSAGES_AT_ONCE = 500


class HistorySearch(Feature):
    name = "history"

    def __init__(self, system: System) -> None:
        self._system = system
        self._tools = [self.search_history]

    def tools(self, session: SessionInfo) -> Sequence[Tool]:
        return self._tools

    @tool(read_only=True)
    async def search_history(self, query: Annotated[str, Field(min_length=1)], context: ToolContext) -> str:
        """Find earlier messages, also those that a summary has replaced: the newest that hold all the query's words."""
        words = query.casefold().split()
        excerpts = []
        async with aclosing(self._newest_first(context.thread_stack)) as entries:
            async for entry in entries:
                if excerpt := _excerpt(entry, words):
                    excerpts.append(excerpt)
                if len(excerpts) == MAX_MATCHES:
                    break
        return "\n\n".join(excerpts) or "No message has all of those words. Try fewer, or others."

    async def _newest_first(self, thread_stack: Sequence[str]) -> AsyncGenerator[Entry]:
        """Yield a thread's messages and those that it has inherited, less the results of earlier searches."""
        before = None
        searches = set()
        for thread_id in reversed(thread_stack):  # A child's numbers run on from its parent's.
            thread = await self._system.thread(thread_id)
            while page := await thread.history(MESSAGES_AT_ONCE, before=before):
                for entry in page:
                    if isinstance(entry.message, Assistant):
                        searches |= {call.id for call in entry.message.calls if call.name == "search_history"}
                for entry in reversed(page):
                    if not (isinstance(entry.message, Result) and entry.message.call in searches):
                        yield entry
                before = page[0].seq


def _excerpt(entry: Entry, words: list[str]) -> str | None:
    """Return the part of a message around the first word, if it has all the words."""
    if isinstance(entry.message, Summary) or not words:
        return None
    text = entry.text
    if isinstance(entry.message, Assistant):
        calls = [describe_call(call) for call in entry.message.calls if call.name != "search_history"]
        text = "\n".join([text, *calls])
    folded = text.casefold()
    if not all(word in folded for word in words):
        return None
    start = max(0, folded.find(words[0]) - LONGEST_EXCERPT // 3)
    excerpt = clip(text[start:].strip(), LONGEST_EXCERPT)
    if start:
        excerpt = f"…{excerpt}"
    return f"[{moment(entry.at)}] {entry.role}: {excerpt}"
