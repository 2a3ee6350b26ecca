"""The tools that the daemon adds for every session."""

from typing import Annotated

from pydantic import Field

from infinity_daemon.core.context import describe_call
from infinity_daemon.core.inputs import SetMetadata
from infinity_daemon.core.messages import Assistant, Entry, Summary
from infinity_daemon.core.values import clip, moment
from infinity_daemon.system.base import System
from infinity_daemon.tools.base import Tool, ToolContext, addressed
from infinity_daemon.tools.function import tool

MAX_MATCHES = 20
EXCERPT = 600


def own_tools(system: System) -> list[Tool]:
    @tool(idempotent=True)
    async def set_title(title: Annotated[str, Field(min_length=1)], context: ToolContext) -> str:
        """Name this session, in a few words, for the user's list of sessions."""
        values = {"title": clip(" ".join(title.split()), 120)}
        await context.sender.send(addressed(context.thread_stack[0], SetMetadata(values=values)))
        return "The title is set."

    @tool(read_only=True)
    async def search_history(query: Annotated[str, Field(min_length=1)], context: ToolContext) -> str:
        """Find earlier messages, also those that a summary has replaced: the newest that hold all the query's words."""
        words, found, before, asked = query.casefold().split(), list[str](), None, set[str]()
        for thread_id in reversed(context.thread_stack):  # A child's numbers run on from its parent's.
            thread = await system.thread(thread_id)
            while len(found) < MAX_MATCHES and (page := await thread.history(500, before=before)):
                calls = [c for e in page if isinstance(e.message, Assistant) for c in e.message.calls]
                asked |= {call.id for call in calls if call.name == "search_history"}
                entries = [entry for entry in reversed(page) if getattr(entry.message, "call", None) not in asked]
                found += filter(None, (_excerpt(entry, words) for entry in entries))
                before = page[0].seq
        return "\n\n".join(found[:MAX_MATCHES]) or "No message has all of those words. Try fewer, or others."

    return [set_title, search_history]


def _excerpt(entry: Entry, words: list[str]) -> str | None:
    text, message = entry.text, entry.message
    if isinstance(message, Assistant):
        text = "\n".join([text, *(describe_call(call) for call in message.calls if call.name != "search_history")])
    folded = text.casefold()
    if isinstance(message, Summary) or not words or not all(word in folded for word in words):
        return None
    start = max(0, folded.find(words[0]) - EXCERPT // 3)
    return f"[{moment(entry.at)}] {entry.role}: {'…' * bool(start)}{clip(text[start:].strip(), EXCERPT)}"
