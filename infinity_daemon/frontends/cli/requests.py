"""Requests of several steps, which both the commands and the chat make."""

from collections.abc import Sequence
from contextlib import closing, suppress

from infinity_daemon.client import Client, Disconnected
from infinity_daemon.client.types import Image, Message
from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.finding import latest_seq


def open_session(
    client: Client, folder: str, model: str | None, text: str, images: Sequence[Image], id: str | None = None
) -> str:
    """A new session with its first message."""
    session = client.create_session(folder, model)["id"]
    try:
        client.send(session, text, id=id, images=images)
    except InfinityError as error:
        if not isinstance(error, Disconnected):  # The message was refused, so the session is empty.
            with suppress(InfinityError):
                client.delete_session(session)
        raise
    return session


def compact_and_wait(client: Client, thread: str) -> Message | None:
    """The summary, or None if there is too little to summarise."""
    after = latest_seq(client, thread)
    client.compact(thread)
    with closing(client.events(thread, after)) as events:
        for event in events:
            if event[0] == "message" and event[1]["role"] == "summary":
                return event[1]
            if event[0] == "status":
                state = next((other for other in event[1]["threads"] if other["id"] == thread), None)
                if state and state["status"] == "running":
                    continue
                if state and state["error"]:
                    raise InfinityError(f"{thread} was not compacted. {state['error']}")
                break
    return None
