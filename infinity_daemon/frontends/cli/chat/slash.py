"""The chat's own commands, such as /model. `COMMANDS` lists them."""

import asyncio
import os
import re
import shlex
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from infinity_daemon.client import Client
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.frontends.cli.attachments import Attachment
from infinity_daemon.frontends.cli.layout import fields
from infinity_daemon.frontends.cli.listing import session_table
from infinity_daemon.frontends.cli.requests import compact_and_wait
from infinity_daemon.frontends.cli.sessions import can_resume, describe_resume, thread_tree
from infinity_daemon.frontends.cli.terminal import Line, clip

if TYPE_CHECKING:
    from infinity_daemon.frontends.cli.chat.controller import Chat

LISTED_SESSIONS = 15
KEYS = {
    "Enter": "send, also while the agent works",
    "Alt-Enter, Ctrl-J": "start a new line; so does \\ before Enter",
    "↑ ↓, Ctrl-R": "recall or search earlier input",
    "Ctrl-X Ctrl-E": "write in your editor",
    "Ctrl-C": "interrupt the agent, or else clear the input",
    "Ctrl-D": "leave; the session carries on",
}


class Command(NamedTuple):
    run: Callable[["Chat", str], Awaitable[None]]
    argument: str
    does: str
    in_turn: bool = True
    """Whether it waits until the messages before it are sent."""


def _thread(chat: "Chat") -> str:
    if chat.progress.thread is None:
        raise BadInput("There is no session yet. Your first message starts one.")
    return chat.progress.thread


def _session(chat: "Chat") -> str:
    return _thread(chat).partition(".")[0]


async def _model(chat: "Chat", name: str) -> None:
    if not name:
        current = chat.progress.session["model"] if chat.progress.session else chat.model
        names = dict.fromkeys(filter(None, [*(await asyncio.to_thread(chat.client.models))["models"], current]))
        listed: list[Line] = [[("▸ " if other == current else "  ", "cyan"), other] for other in names]
        chat.note(*listed, [("/model PROVIDER/MODEL changes it.", "dim")])
    elif chat.progress.thread:
        await asyncio.to_thread(chat.client.set_model, chat.progress.thread, name)
        chat.note([(f"Using {name} from the next round.", "dim")])
    else:
        chat.model = name


async def _compact(chat: "Chat", _: str) -> None:
    if await asyncio.to_thread(compact_and_wait, chat.client, _thread(chat)) is None:
        chat.note([("There is too little to summarise yet.", "dim")])


async def _threads(chat: "Chat", name: str) -> None:
    session = _session(chat)
    if name:
        is_number = re.fullmatch(r"[\d.]+", name) and not name.startswith(session)
        await chat.open(session if name == "0" else f"{session}.{name.lstrip('.')}" if is_number else name)
    else:
        threads = (await asyncio.to_thread(chat.client.session, session))["threads"]
        chat.note(*thread_tree(threads, time.time()), [("/threads 1 opens the first child, and 0 the root.", "dim")])


async def _sessions(chat: "Chat", name: str) -> None:
    if name:
        await chat.open(name)
    elif sessions := (await asyncio.to_thread(chat.client.sessions, LISTED_SESSIONS))["sessions"]:
        chat.note(*session_table(sessions, chat.scrollback.columns), [("/sessions ID opens one.", "dim")])
    else:
        chat.note([("No sessions yet.", "dim")])


async def _new(chat: "Chat", _: str) -> None:
    await chat.open(None)


async def _stop(chat: "Chat", _: str) -> None:
    await asyncio.to_thread(chat.client.stop, _session(chat))


async def _resume(chat: "Chat", _: str) -> None:
    before = await asyncio.to_thread(chat.client.session, _session(chat))
    if not can_resume(before):
        raise BadInput(describe_resume(before))
    await asyncio.to_thread(chat.client.resume, before["id"])


async def _attach(chat: "Chat", text: str) -> None:
    if not text:
        raise BadInput("Name the file: /attach FILE. Tab completes it.")
    paths = [text]
    if not os.path.exists(os.path.expanduser(text)):
        with suppress(ValueError):
            paths = shlex.split(text)  # A terminal quotes the files that are dropped on it.
    for path in map(os.path.expanduser, paths):
        if os.path.exists(path) and not os.path.isfile(path):
            raise BadInput(f"{path} is not a regular file. Name an image or a text file.")
        chat.attachments.append(Attachment.read(path))


async def _help(chat: "Chat", _: str) -> None:
    commands = {f"/{name} {command.argument}".strip(): command.does for name, command in COMMANDS.items()}
    rows = [*commands.items(), *KEYS.items()]
    if chat.scrollback.columns >= 70:
        lines = fields(((name, [does]) for name, does in rows), "cyan")
    else:
        lines = [line for name, does in rows for line in ([(name, "cyan")], [(f"  {does}", "")])]
    chat.note(*lines)


async def _quit(chat: "Chat", _: str) -> None:
    chat.leave()


COMMANDS = {
    "attach": Command(_attach, "FILE", "add an image or a text file to the next message"),
    "model": Command(_model, "[NAME]", "list the models, or change to one"),
    "compact": Command(_compact, "", "summarise older messages", in_turn=False),
    "threads": Command(_threads, "[NUMBER]", "list the threads, or open one"),
    "sessions": Command(_sessions, "[ID]", "list the sessions, or open one"),
    "new": Command(_new, "", "start a new session"),
    "stop": Command(_stop, "", "cancel all calls, timers and threads"),
    "resume": Command(_resume, "", "go on after a pause"),
    "help": Command(_help, "", "list the commands and keys", in_turn=False),
    "quit": Command(_quit, "", "leave; the session carries on", in_turn=False),
}


def parse(text: str, is_answer: bool) -> tuple[Command, str] | None:
    """The command and its argument, or None for other text, such as one that starts with a path."""
    if not (found := re.fullmatch(r"/([a-z]+)(?:\s+(.*))?", text.rstrip(), re.DOTALL)):
        return None
    name, argument = found[1], found[2] or ""
    names = [other for other in COMMANDS if other == name or (other.startswith(name) and not is_answer)]
    if len(names) != 1:
        if is_answer:
            return None
        raise BadInput(f"/{name} is not a command. See /help, or start with a space to send it.")
    if argument and not COMMANDS[names[0]].argument:
        raise BadInput(f"/{names[0]} takes nothing after it.")
    return COMMANDS[names[0]], argument


class SlashCompleter(Completer):
    """It asks the daemon, so it must run on a thread."""

    def __init__(self, client: Client) -> None:
        self._client = Client(client.socket, timeout_seconds=2)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        name, space, start = document.text_before_cursor.partition(" ")
        options: dict[str, str] = {}
        with suppress(InfinityError):
            if name.startswith("/") and not space:
                options, start = {f"/{name}": command.does for name, command in COMMANDS.items()}, name
            elif name == "/attach":
                return PathCompleter(expanduser=True).get_completions(Document(start), complete_event)
            elif name == "/model":
                options = dict.fromkeys(self._client.models()["models"], "")
            elif name == "/sessions":
                options = {session["id"]: clip(session["title"], 60) for session in self._client.sessions()["sessions"]}
        return [
            Completion(word, -len(start), display_meta=about)
            for word, about in options.items()
            if word.startswith(start)
        ]
