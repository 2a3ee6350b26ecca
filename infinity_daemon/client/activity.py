"""`is_busy`: whether a session is about to do something, which is when a front end stays with it."""

from infinity_daemon.client.types import Session, Status, Wait

LONG_SLEEP_SECONDS = 60
STATUSES_BY_URGENCY: tuple[Status, ...] = ("needs_input", "running", "paused", "failed", "stopped", "waiting", "idle")


def is_busy(session: Session, now: float) -> bool:
    """Return whether a session is at work, or waits for something that will soon come by itself."""
    if session["status"] != "waiting":
        return session["status"] == "running"
    if waits_for_provider(session):
        return False
    waits = session_waits(session)
    if not waits:
        return True  # Only a child is awaited, and that is about to start or to end.
    return not all(_is_long(wait, now) for wait in waits)


def part_below(session: Session, thread_id: str) -> Session:
    """Return a session as if it had only one thread and those below it."""
    threads = [thread for thread in session["threads"] if f"{thread['id']}.".startswith(f"{thread_id}.")]
    ids = {thread["id"] for thread in threads}
    part = session.copy()
    part["threads"] = threads
    part["prompts"] = [prompt for prompt in session["prompts"] if prompt["thread_id"] in ids]
    part["error"] = next((thread["error"] for thread in threads if thread["status"] != "closed"), None)
    statuses = {thread["status"] for thread in threads}
    part["status"] = next((status for status in STATUSES_BY_URGENCY if status in statuses), "closed")
    return part


def session_waits(session: Session) -> list[Wait]:
    """Return what all of a session's threads wait for. A wait for a child is left out: the child's own say more."""
    return [wait for thread in session["threads"] for wait in thread["waits"] if wait["kind"] != "child"]


def waits_for_provider(session: Session) -> bool:
    """Return whether a thread waits for a provider that has been down for a while."""
    return any(wait["kind"] == "provider" for wait in session_waits(session))


def _is_long(wait: Wait, now: float) -> bool:
    if wait["kind"] in ("sleep", "timer"):
        return wait["until"] is None or wait["until"] - now > LONG_SLEEP_SECONDS
    return wait["kind"] == "subscription"
