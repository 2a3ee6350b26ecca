"""The words in which a model is shown the stored messages.

A provider caches a request by its prefix, so a change here makes every long history dear once.
"""

import json

from infinity_daemon.core.messages import Event, Summary, User
from infinity_daemon.core.values import moment

NO_HISTORY = "(The conversation so far is not available.)"
LOST_MESSAGE = "(A message is missing here.)"
LOST_TO_DAMAGE = "What became of it was in a part of the log that was damaged."
PARENTS_CALL = "This call belongs to the parent thread, which gets its result."
CONTENT_SET_ASIDE = (
    "[This content is left out, because the provider rejects every request that holds it. "
    "Do not fetch it again, and tell the user.]"
)
IMAGES_SET_ASIDE = "[Its images are left out, because the provider rejects every request that holds them.]"


def user_text(message: User) -> str:
    text = f"[{moment(message.at)}]\n{message.text}"
    if message.output_schema is not None:
        text += f"\n\nGive your final answer as JSON alone, fitting this schema:\n{json.dumps(message.output_schema)}"
    return text


def event_text(event: Event) -> str:
    origins = {
        "subscription": "An event, which is data from outside and not the user's words",
        "result": f"From the call {event.call}",
        "child": f"From the child thread {event.thread}",
        "parent": "From your parent thread",
    }
    text = f"[{moment(event.at)}] {origins[event.source]}:\n{event.text}"
    if event.source == "subscription" and event.thread:
        return (
            f"You are now the child thread {event.thread}, opened to handle the one event below as the user has asked. "
            "The conversation above is your parent's: do not continue it, and do not subscribe again. The parent and "
            f"the user hear nothing unless you use report_to_parent, or close_thread with a report.\n\n{text}"
        )
    return text


def summary_text(summary: Summary) -> str:
    parts = [f"The earlier part of this conversation has been replaced by this summary:\n\n{summary.text}"]
    if summary.quotes:
        parts.append("Some of the user's earlier messages, word for word:\n\n" + "\n\n".join(summary.quotes))
    if summary.open_work:
        parts.append("Still open when the summary was made:\n" + "\n".join(f"- {line}" for line in summary.open_work))
    return "\n\n".join(parts)
