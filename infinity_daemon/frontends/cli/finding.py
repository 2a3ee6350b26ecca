"""Finds the session or thread that the user means, and its messages."""

from infinity_daemon.client import Client
from infinity_daemon.client.types import Message, Session
from infinity_daemon.errors import BadInput, NotFound
from infinity_daemon.frontends.cli.asking import current_folder

PAGE_MESSAGES = 1_000


def find_thread(client: Client, name: str) -> tuple[Session, str]:
    """The session and the full id of a thread whose root's part may be cut short."""
    root, dot, rest = name.partition(".")
    if not root:
        raise BadInput(f"'{name}' is not a session's id. `infinity ls` lists them.")
    session = client.session(root)
    return session, session["id"] + dot + rest


def find_session(client: Client, name: str) -> Session:
    session, thread = find_thread(client, name)
    if thread != session["id"]:
        raise BadInput(f"{thread} is a thread. Name its whole session: {session['id']}.")
    return session


def latest_here(client: Client) -> Session:
    folder = current_folder()
    for session in client.all_sessions(cwd=folder):
        if session["cwd"] == folder:
            return session
    raise NotFound("No session was started in this folder. `infinity ls` lists the others.")


def latest_seq(client: Client, thread: str) -> int:
    return max((message["seq"] for message in client.history(thread, limit=1)), default=0)


def newest_messages(client: Client, thread: str, limit: int | None) -> tuple[list[Message], bool]:
    """Also says whether there are older ones."""
    messages: list[Message] = []
    while limit is None or len(messages) <= limit:
        wanted = PAGE_MESSAGES if limit is None else min(limit + 1 - len(messages), PAGE_MESSAGES)
        page = client.history(thread, wanted, before=messages[0]["seq"] if messages else None)
        messages[:0] = page
        if len(page) < wanted:
            return messages, False
    return messages[1:], True
