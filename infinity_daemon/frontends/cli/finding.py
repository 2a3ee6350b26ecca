"""Finds the folder, the session and the job that the user means, and a thread's messages."""

import os
from typing import NamedTuple

from infinity_daemon.client import Client
from infinity_daemon.client.types import Job, Message, Session
from infinity_daemon.errors import BadInput, NotFound

PAGE_MESSAGES = 1_000


class NewestMessages(NamedTuple):
    messages: list[Message]
    """The messages, oldest first."""
    has_older: bool


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise BadInput("The current folder has been deleted. Change to one that exists.") from None


def find_session(client: Client, name: str) -> Session:
    """Return the session whose id starts with `name`. Raises BadInput if that names a child thread."""
    session, thread_id = client.find_thread(name)
    if thread_id != session["id"]:
        raise BadInput(f"{thread_id} is a thread. Name its whole session: {session['id']}.")
    return session


def find_job(client: Client, name: str) -> Job:
    """Return the job with that id or file name, or else the one job from a conversation whose id starts so."""
    if not name:
        raise BadInput("Name a job. `infinity jobs` lists them.")
    try:
        return client.job(name.removesuffix(".toml"))
    except NotFound:
        # Only an id that was made up may be cut short: "new" must not reach the job that the user has called "news".
        matches = [job for job in client.all_jobs() if job["file"] is None and job["id"].startswith(name)]
        if len(matches) > 1:
            raise BadInput(f"{name} fits several jobs: {', '.join(job['id'] for job in matches[:5])}.") from None
        if not matches:
            raise
        return matches[0]


def newest_session_here(client: Client) -> Session:
    """Return the newest session of the current folder, leaving out those of the folders below it."""
    folder = current_folder()
    for session in client.all_sessions(cwd=folder):
        if session["cwd"] == folder:
            return session
    raise NotFound("No session was started in this folder. `infinity ls` lists the others.")


def latest_seq(client: Client, thread_id: str) -> int:
    """Return the number of a thread's latest message, or 0 if it has none."""
    return max((message["seq"] for message in client.history(thread_id, limit=1)), default=0)


def start_of_last_changing_turn(client: Client, thread_id: str) -> float | None:
    """Return the time of the user's last message before the thread's latest change that can still be undone."""
    changes = client.file_changes(thread_id)["changes"]
    changed_at = next((change["at"] for change in changes if not (change["undone"] or change["gap"])), 0)
    before = None
    while changed_at and (page := client.history(thread_id, PAGE_MESSAGES, before)):
        for message in reversed(page):
            if message["role"] == "user" and message["at"] <= changed_at:
                return float(message["at"])
        before = page[0]["seq"]
    return None


def newest_messages(client: Client, thread_id: str, limit: int | None) -> NewestMessages:
    """Return a thread's newest `limit` messages, or with None all of them."""
    messages: list[Message] = []
    # One more than the limit is read, which shows whether there are older ones.
    while limit is None or len(messages) <= limit:
        page_size = PAGE_MESSAGES
        if limit is not None:
            page_size = min(page_size, limit + 1 - len(messages))
        oldest_seq = messages[0]["seq"] if messages else None
        page = client.history(thread_id, page_size, before=oldest_seq)
        messages = page + messages
        if len(page) < page_size:
            return NewestMessages(messages, has_older=False)
    return NewestMessages(messages[1:], has_older=True)
