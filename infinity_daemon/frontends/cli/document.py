"""A session as a Markdown document, for reading. Start at `document`."""

import json
import time
from collections.abc import Iterator

from infinity_daemon.client import Client
from infinity_daemon.client.types import Message, Session
from infinity_daemon.frontends.cli.finding import newest_messages
from infinity_daemon.frontends.cli.terminal import escape
from infinity_daemon.frontends.cli.transcript import SPEAKERS, displayed
from infinity_daemon.frontends.cli.words import fenced


def document(client: Client, session: Session) -> Iterator[bytes]:
    return (f"{escape(block)}\n\n".encode() for block in _blocks(client, session))


def _blocks(client: Client, session: Session) -> Iterator[str]:
    yield f"# Session {session['id']}"
    yield fenced(f"Title   {session['title']}\nFolder  {session['cwd']}\nModel   {session['model']}")
    for thread in session["threads"]:
        if thread["parent"]:
            yield f"# Thread {thread['id']}"
        for message in newest_messages(client, thread["id"], None)[0]:
            yield from _message(message)


def _message(message: Message) -> Iterator[str]:
    """Text that a tool wrote for people is left out: it can hold a secret, and documents get passed on."""
    if speaker := SPEAKERS.get(message["role"]):
        at = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(message["at"]))
        yield f"## {speaker[0]} ({at}, message {message['seq']})"
    if message["role"] in ("tool", "event"):
        yield "Error:" if message.get("error") else "Result:"
        yield fenced(message["text"])
        if patch := displayed(message)[1]:
            yield fenced(patch, "diff")
    elif text := message["text"].strip("\r\n"):
        yield text
    for call in message.get("calls", ()):
        yield "Call:"
        yield fenced(f"{call['name']} {json.dumps(call['arguments'], indent=2, ensure_ascii=False)}")
    for image in message.get("images", ()):
        yield f"*An image: {image['media_type']}*"
