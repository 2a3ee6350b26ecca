"""`markdown_export`: a session as a Markdown document, for reading."""

import json
import time
from collections.abc import Iterator

from infinity_daemon.client import Client
from infinity_daemon.client.types import Message, Session
from infinity_daemon.content.plain_text import fenced
from infinity_daemon.frontends.cli.finding import newest_messages
from infinity_daemon.frontends.cli.terminal import escape
from infinity_daemon.frontends.cli.tool_output import display_of
from infinity_daemon.frontends.cli.transcript import SPEAKERS_BY_ROLE
from infinity_daemon.frontends.job_messages import is_notice, notice_title


def markdown_export(client: Client, session: Session) -> Iterator[bytes]:
    """Yield the document, a block at a time."""
    for block in _session_blocks(client, session):
        yield f"{escape(block)}\n\n".encode()


def _session_blocks(client: Client, session: Session) -> Iterator[str]:
    yield f"# Session {session['id']}"
    yield fenced(f"Title   {session['title']}\nFolder  {session['cwd']}\nModel   {session['model']}")
    for thread in session["threads"]:
        if thread["parent"]:
            yield f"# Thread {thread['id']}"
        for message in newest_messages(client, thread["id"], limit=None).messages:
            yield from _message_blocks(message)


def _message_blocks(message: Message) -> Iterator[str]:
    role = message["role"]
    if role in SPEAKERS_BY_ROLE:
        speaker, _ = SPEAKERS_BY_ROLE[role]
        at = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(message["at"]))
        yield f"## {speaker} ({at}, message {message['seq']})"
    speech = message["text"].strip("\r\n")
    if role in ("tool", "event"):
        yield from _output_blocks(message)
    elif speech:
        yield speech
    for call in message.get("calls", ()):
        yield "Call:"
        yield fenced(f"{call['name']} {json.dumps(call['arguments'], indent=2, ensure_ascii=False)}")
    for image in message.get("images", ()):
        yield f"*An image: {image['media_type']}*"


def _output_blocks(message: Message) -> Iterator[str]:
    if is_notice(message):
        yield f"{notice_title(message)}:"
    else:
        yield "Error:" if message.get("error") else "Result:"
    yield fenced(message["text"])
    # Text that a tool wrote for people is left out: it can hold a secret, and documents get passed on.
    display = display_of(message)
    if display and display.patch:
        yield fenced(display.patch, "diff")
