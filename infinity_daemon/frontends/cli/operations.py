"""Operations of several requests, which the commands and the chat share."""

from contextlib import closing, suppress

from infinity_daemon.client import Client, Disconnected
from infinity_daemon.client.asking import thread_in
from infinity_daemon.client.types import Message
from infinity_daemon.errors import InfinityError
from infinity_daemon.frontends.cli.attachments import OutgoingMessage
from infinity_daemon.frontends.cli.finding import latest_seq


def start_session(
    client: Client,
    folder: str,
    model: str | None,
    message: OutgoingMessage,
    message_id: str | None = None,
    skill: str | None = None,
) -> str:
    """Make a session, send it its first message, and return its id. If the message is refused, no session is left."""
    session_id = client.create_session(folder, model)["id"]
    try:
        send_message(client, session_id, message, message_id, skill)
    except Disconnected:
        raise  # The message may have been stored.
    except InfinityError:
        with suppress(InfinityError):
            client.delete_session(session_id)
        raise
    return session_id


def send_message(
    client: Client, thread_id: str, message: OutgoingMessage, message_id: str | None, skill: str | None
) -> None:
    """Send a message, after loading the skill that it asks for, if any."""
    if skill:
        client.load_skill(thread_id, skill)
    client.send(thread_id, message.text, id=message_id, images=message.images, attachments=message.attachments)


def compact_and_wait(client: Client, thread_id: str) -> Message | None:
    """Have a thread's older messages summarised. Returns the summary, or None if there is too little to summarise."""
    after = latest_seq(client, thread_id)
    client.compact(thread_id)
    with closing(client.events(thread_id, after)) as events:
        while True:
            match next(events):
                case ("message", message) if message["role"] == "summary":
                    return message
                case ("status", session):
                    thread = thread_in(session, thread_id)
                    if thread and thread["status"] == "running":
                        continue
                    if thread and thread["error"]:
                        raise InfinityError(f"{thread_id} was not compacted. {thread['error']}")
                    return None
