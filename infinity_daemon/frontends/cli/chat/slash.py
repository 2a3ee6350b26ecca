"""The chat's own commands, such as /model. To add one, write its function and list it in `SLASH_COMMANDS`."""

import asyncio
import os
import re
import shlex
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from infinity_daemon.errors import BadInput
from infinity_daemon.frontends.cli.attachments import read_attachment
from infinity_daemon.frontends.cli.change_lines import change_lines, undo_lines
from infinity_daemon.frontends.cli.chat.state import Chat
from infinity_daemon.frontends.cli.finding import find_job, start_of_last_changing_turn
from infinity_daemon.frontends.cli.job_lines import job_list, job_overview
from infinity_daemon.frontends.cli.layout import field_lines
from infinity_daemon.frontends.cli.listing import session_table
from infinity_daemon.frontends.cli.operations import compact_and_wait
from infinity_daemon.frontends.cli.resuming import can_resume, describe_resume
from infinity_daemon.frontends.cli.session_lines import thread_tree
from infinity_daemon.frontends.cli.terminal import Line, dim_line

LISTED_SESSIONS = 15
LISTED_JOBS = 15
NARROWEST_HELP_TABLE = 70
"""In a narrower window, the help gives each description a line of its own."""
KEY_DESCRIPTIONS = {
    "Enter": "send, also while the agent works",
    "Alt-Enter, Ctrl-J": "start a new line; so does \\ before Enter",
    "↑ ↓, Ctrl-R": "recall or search earlier input",
    "Ctrl-X Ctrl-E": "write in your editor",
    "Ctrl-C": "interrupt the agent, or else clear the input",
    "Ctrl-D": "leave; the session carries on",
}


class SlashCommand(NamedTuple):
    run: Callable[[Chat, str], Awaitable[None]]
    """Its function, which is given the text that follows its name."""
    argument: str
    """What the help calls that text. It is empty if the command takes none."""
    description: str
    in_order: bool = True
    """True if it waits until the messages before it are sent."""


def skill_asked_for(text: str, chat: Chat) -> str | None:
    """Return the name of the skill that a text starts with, as in `/review the last commit`. A command's name wins."""
    match = re.match(r"/([\w-]+)(\s|$)", text)
    if match is None or match[1] in SLASH_COMMANDS or match[1] not in chat.skills():
        return None
    return match[1]


def parse_slash_command(text: str, may_be_answer: bool) -> tuple[SlashCommand, str] | None:
    """Return the command in a text and its argument, or None for other text, such as one that starts with a path.

    The start of a name will do, unless the text `may_be_answer` to a prompt. Raises BadInput.
    """
    match = re.fullmatch(r"/([a-z]+)(?:\s+(.*))?", text.rstrip(), re.DOTALL)
    if match is None:
        return None
    name, argument = match.groups(default="")
    if name not in SLASH_COMMANDS:
        if may_be_answer:
            return None
        full_names = [full_name for full_name in SLASH_COMMANDS if full_name.startswith(name)]
        if len(full_names) != 1:
            raise BadInput(f"/{name} is not a command. See /help, or start with a space to send it.")
        name = full_names[0]
    command = SLASH_COMMANDS[name]
    if argument and not command.argument:
        raise BadInput(f"/{name} takes nothing after it.")
    return command, argument


def _thread_id(chat: Chat) -> str:
    thread_id = chat.view.progress.thread_id
    if thread_id is None:
        raise BadInput("There is no session yet. Your first message starts one.")
    return thread_id


def _session_id(chat: Chat) -> str:
    session_id, _, _ = _thread_id(chat).partition(".")
    return session_id


async def _attach(chat: Chat, text: str) -> None:
    if not text:
        raise BadInput("Name the file: /attach FILE. Tab completes it.")
    for path in map(os.path.expanduser, _paths_in(text)):
        if os.path.exists(path) and not os.path.isfile(path):
            raise BadInput(f"{path} is not a regular file. Name an image, a document or a text file.")
        chat.attachments.append(read_attachment(path))


def _paths_in(text: str) -> list[str]:
    """Return the one path that a text is, or else the several that a terminal quotes when files are dropped on it."""
    if os.path.exists(os.path.expanduser(text)):
        return [text]
    try:
        return shlex.split(text)
    except ValueError:
        return [text]


async def _model(chat: Chat, name: str) -> None:
    thread_id = chat.view.progress.thread_id
    if not name:
        await _list_models(chat)
    elif thread_id:
        await asyncio.to_thread(chat.client.set_model, thread_id, name)
        chat.remark(dim_line(f"Using {name} from the next round."))
    else:
        chat.new_session_model = name


async def _list_models(chat: Chat) -> None:
    names = (await asyncio.to_thread(chat.client.models))["models"]
    if chat.model and chat.model not in names:
        names.append(chat.model)
    lines: list[Line] = [[("▸ " if name == chat.model else "  ", "cyan"), name] for name in names]
    chat.remark(*lines, dim_line("/model PROVIDER/MODEL changes it."))


async def _compact(chat: Chat, _: str) -> None:
    summary = await asyncio.to_thread(compact_and_wait, chat.client, _thread_id(chat))
    if summary is None:
        chat.remark(dim_line("There is too little to summarise yet."))


async def _threads(chat: Chat, name: str) -> None:
    session_id = _session_id(chat)
    if not name:
        session = await asyncio.to_thread(chat.client.session, session_id)
        tree = thread_tree(session["threads"], time.time())
        chat.remark(*tree, dim_line("/threads 1 opens the first child, and 0 the root."))
    else:
        await chat.open_thread(_thread_named(chat, name))


def _thread_named(chat: Chat, name: str) -> str:
    """Return the id of a thread that is given by its number in this session, or by its id."""
    session_id = _session_id(chat)
    if name == "0":
        return session_id
    if re.fullmatch(r"[\d.]+", name) and not name.startswith(session_id):
        return f"{session_id}.{name.lstrip('.')}"
    return name


async def _sessions(chat: Chat, name: str) -> None:
    if name:
        await chat.open_thread(name)
        return
    page = await asyncio.to_thread(chat.client.sessions, LISTED_SESSIONS)
    if page["sessions"]:
        chat.remark(*session_table(page["sessions"], chat.scrollback.width), dim_line("/sessions ID opens one."))
    else:
        chat.remark(dim_line("No sessions yet."))


async def _jobs(chat: Chat, name: str) -> None:
    if name:
        job = await asyncio.to_thread(find_job, chat.client, name)
        chat.remark(*job_overview(job, time.time()))
        return
    page = await asyncio.to_thread(chat.client.jobs, LISTED_JOBS)
    if not page["jobs"] and not page["problems"]:
        chat.remark(dim_line('No jobs yet. Ask for one, as in "Brief me at 07:30 on weekdays on what changed here".'))
        return
    hint = "/jobs ID shows one. `infinity jobs` steers them"
    hint += ", and lists the rest." if page["next"] else "."
    chat.remark(*job_list(page, time.time(), chat.scrollback.width), dim_line(hint))


async def _new(chat: Chat, _: str) -> None:
    await chat.open_new_session()


async def _stop(chat: Chat, name: str) -> None:
    await asyncio.to_thread(chat.client.stop_thread, _thread_named(chat, name or "0"))


async def _changes(chat: Chat, path: str) -> None:
    listing = await asyncio.to_thread(chat.client.file_changes, _thread_id(chat), path=path or None, diffs=bool(path))
    lines = list(change_lines(listing, time.time()))
    if listing["changes"] and not path:
        lines.append(dim_line("/changes FILE shows a diff, and /changes . all. /undo takes back the last turn."))
    chat.remark(*lines)


async def _undo(chat: Chat, what: str) -> None:
    thread_id = _thread_id(chat)
    since = None if what else await asyncio.to_thread(start_of_last_changing_turn, chat.client, thread_id)
    paths = [] if what in ("", "all") else [what]
    result = await asyncio.to_thread(chat.client.undo, thread_id, paths=paths, since=since)
    lines = list(undo_lines(result))
    if result["made"]:
        lines.append(dim_line("/redo takes this back."))
    chat.remark(*lines)


async def _redo(chat: Chat, _: str) -> None:
    chat.remark(*undo_lines(await asyncio.to_thread(chat.client.undo, _thread_id(chat), redo=True)))


async def _resume(chat: Chat, _: str) -> None:
    session = await asyncio.to_thread(chat.client.session, _session_id(chat))
    if not can_resume(session):
        raise BadInput(describe_resume(session))
    await asyncio.to_thread(chat.client.resume, session["id"])


async def _help(chat: Chat, _: str) -> None:
    descriptions = {
        f"/{name} {command.argument}".strip(): command.description for name, command in SLASH_COMMANDS.items()
    }
    descriptions["/SKILL [MESSAGE]"] = "use a skill; Tab lists them"
    descriptions["@FILE"] = "attach a file of the session's folder; Tab completes it"
    descriptions["!COMMAND"] = "run a shell command; the next message takes its output"
    descriptions |= KEY_DESCRIPTIONS
    lines: list[Line] = []
    if chat.scrollback.width >= NARROWEST_HELP_TABLE:
        lines += field_lines([(name, [description]) for name, description in descriptions.items()], "cyan")
    else:
        for name, description in descriptions.items():
            lines.append([(name, "cyan")])
            lines.append([f"  {description}"])
    chat.remark(*lines)


async def _quit(chat: Chat, _: str) -> None:
    chat.leave()


SLASH_COMMANDS = {
    "attach": SlashCommand(_attach, "FILE", "add an image, a document or a text file to the next message"),
    "changes": SlashCommand(_changes, "[FILE]", "list the changed files, or show a diff"),
    "undo": SlashCommand(_undo, "[FILE|all]", "take back the last turn's changes, a file's, or all"),
    "redo": SlashCommand(_redo, "", "take back the last undo"),
    "model": SlashCommand(_model, "[NAME]", "list the models, or change to one"),
    "compact": SlashCommand(_compact, "", "summarise older messages", in_order=False),
    "threads": SlashCommand(_threads, "[NUMBER]", "list the threads, or open one"),
    "sessions": SlashCommand(_sessions, "[ID]", "list the sessions, or open one"),
    "jobs": SlashCommand(_jobs, "[ID]", "list the jobs, or show one"),
    "new": SlashCommand(_new, "", "start a new session"),
    "stop": SlashCommand(_stop, "[NUMBER]", "cancel all calls, timers and threads, or one child"),
    "resume": SlashCommand(_resume, "", "go on after a pause"),
    "help": SlashCommand(_help, "", "list the commands and keys", in_order=False),
    "quit": SlashCommand(_quit, "", "leave; the session carries on", in_order=False),
}
