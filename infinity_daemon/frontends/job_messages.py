"""The messages about jobs that every front end shows whole: notices, and a trigger that is said back in words."""

from infinity_daemon.client.types import Message

JOB_TOOLS = ("schedule", "watch_files", "create_webhook", "change_job")
"""The tools whose results begin with a line that has a job's id and its trigger. web/words.js lists them too."""


def is_notice(message: Message) -> bool:
    """Return whether a message is something that the user has been told, which gets no reply."""
    return message.get("source") == "notice"


def notice_title(message: Message) -> str:
    """Return who a notice is from: a thread, in its model's words, or else the daemon."""
    if "thread" in message:
        return f"Notification from {message['thread']}"
    return "Notice"


def trigger_said_back(tool_name: str, result: Message) -> str | None:
    """Return the line of a result that says a job's trigger in words, if it is the result of such a tool."""
    if tool_name not in JOB_TOOLS or result.get("error"):
        return None
    return result["text"].partition("\n")[0]
