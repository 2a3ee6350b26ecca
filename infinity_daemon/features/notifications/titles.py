"""`notice_title`: the first line of a notification, whichever way it is sent."""

from infinity_daemon.core.records import Notice
from infinity_daemon.core.values import clip
from infinity_daemon.system.base import System

HEADLINES = {
    "finished": "has finished",
    "failed": "has failed",
    "paused": "is paused",
    "needs_input": "needs an answer",
}


async def notice_title(system: System, session_id: str, notice: Notice) -> str:
    if not session_id:
        return "infinity needs your attention"
    name = (await system.status(session_id)).info.title
    return f"infinity: {clip(name, 60)} ({session_id[:8]}) {HEADLINES.get(notice.about, '')}".strip()
