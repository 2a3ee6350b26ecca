"""`Titles`: lets the model name its session."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from infinity_daemon.core.inputs import SetMetadata
from infinity_daemon.core.session_info import SessionInfo, session_metadata
from infinity_daemon.core.values import clip
from infinity_daemon.system.features import Feature
from infinity_daemon.tools.base import Tool, ToolContext, addressed
from infinity_daemon.tools.function import tool

LONGEST_TITLE = 120


class Titles(Feature):
    name = "titles"

    def tools(self, session: SessionInfo) -> Sequence[Tool]:
        return [set_title]


@tool(idempotent=True)
async def set_title(title: Annotated[str, Field(min_length=1)], context: ToolContext) -> str:
    """Name this session, in a few words, for the user's list of sessions."""
    values = session_metadata(title=clip(" ".join(title.split()), LONGEST_TITLE))
    await context.sender.send(addressed(context.thread_stack[0], SetMetadata(values=values)))
    return "The title is set."


set_title.needs_conversation = True
