"""What a resume would do to a session, for `infinity resume` and the chat's /resume."""

from infinity_daemon.client.activity import waits_for_provider
from infinity_daemon.client.types import Session
from infinity_daemon.frontends.wording import count


def count_failed_events(session: Session) -> int:
    return sum(backlog["failed"] for thread in session["threads"] for backlog in thread["backlogs"])


def can_resume(session: Session) -> bool:
    """Return whether a resume would have anything to do."""
    is_held = any(thread["status"] in ("paused", "failed") for thread in session["threads"])
    return is_held or waits_for_provider(session) or count_failed_events(session) > 0


def describe_resume(session: Session) -> str:
    """Return what a resume does to a session in this state."""
    failed_events = count_failed_events(session)
    if failed_events:
        return f"Resumed {session['id']}. {count(failed_events, 'failed event')} will run again."
    if can_resume(session):
        return f"Resumed {session['id']}."
    if session["status"] == "stopped":
        return f"Nothing to resume: {session['id']} was stopped, which cancelled its work. A message starts it again."
    return f"Nothing to resume: {session['id']} is not paused and has not failed."
