"""Tool calls and their results as an editor draws them: titles, kinds, places and diffs."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from acp import schema

from infinity_daemon.client.types import Call, Message

TITLE_CHARACTERS = 200
Content = (
    schema.ContentToolCallContent
    | schema.FileEditToolCallContent
    | schema.TerminalToolCallContent
    | schema.ToolCallContentSession
)
_KNOWN: dict[str, tuple[schema.ToolKind, str, str]] = {
    "read_file": ("read", "Read", "path"),
    "write_file": ("edit", "Write", "path"),
    "edit_file": ("edit", "Edit", "path"),
    "list_files": ("search", "List", "path"),
    "grep": ("search", "Search for", "pattern"),
    "run_command": ("execute", "", "command"),
    "spawn_thread": ("think", "Start a thread:", "instructions"),
}
"""A tool's kind, the start of its title, and the argument that completes it."""


def title(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= TITLE_CHARACTERS else f"{line[: TITLE_CHARACTERS - 1]}…"


def call_start(call: Call, folder: str) -> schema.ToolCallStart:
    name, arguments = call["name"], call["arguments"]
    kind, verb, key = _KNOWN.get(name, ("other", name, ""))
    path, line = arguments.get("path"), arguments.get("offset")
    places = None
    if kind in ("read", "edit") and isinstance(path, str):
        line = line if isinstance(line, int) and 0 < line < 2**31 else None
        places = [schema.ToolCallLocation(path=_absolute(path, folder), line=line)]
    return schema.ToolCallStart(
        tool_call_id=call["id"],
        title=title(f"{verb} {arguments[key]}" if key in arguments else name) or name,
        kind=kind,
        status="pending",
        locations=places,
        raw_input=arguments,
    )


def result_fields(message: Message, folder: str, fenced: Callable[[str], str]) -> dict[str, Any]:
    """What a result or an event adds to its call."""
    content = _displayed(message, folder, fenced) or plain_text(message["text"], fenced)
    content += [schema.ContentToolCallContent(content=image) for image in images_of(message)]
    return {"status": "failed" if message.get("error") else "completed", "content": content}


def images_of(message: Message) -> list[schema.ImageContentBlock]:
    fetched = [image for image in message.get("images", ()) if "data" in image]
    return [schema.ImageContentBlock(data=image["data"], mime_type=image["media_type"]) for image in fetched]


def plain_text(text: str, fenced: Callable[[str], str]) -> list[Content]:
    """Editors draw text as Markdown, which a tool's is not."""
    return [schema.ContentToolCallContent(content=schema.TextContentBlock(text=fenced(text)))] if text.strip() else []


def _displayed(message: Message, folder: str, fenced: Callable[[str], str]) -> list[Content]:
    """The first `display` segment that an editor can draw. Tools may send anything here."""
    for segment in message.get("display", ()):
        match segment:
            case {"type": "text", "content": str(text)}:
                return plain_text(text, fenced)
            case {"type": "diff", "content": {"path": str(path), "patch": str(patch)}}:
                return [*_diffs(_absolute(path, folder), patch)] or plain_text(patch, fenced)
    return []


def _diffs(path: str, patch: str) -> Iterator[schema.FileEditToolCallContent]:
    """The protocol wants the text before and after, which a patch has for each of its hunks."""
    _, *pieces = re.split(r"^@@ (\S+).*\n", patch, flags=re.MULTILINE)
    for old_range, hunk in zip(pieces[::2], pieces[1::2], strict=True):
        lines = re.findall(r".*\n|.+", hunk)
        lines = [
            line.removesuffix("\n") if following.startswith("\\") else line  # "\ No newline at end of file"
            for line, following in zip(lines, [*lines[1:], ""], strict=False)
        ]
        old, new = ("".join(line[1:] for line in lines if line[0] in marks) for marks in (" -", " +"))
        yield schema.FileEditToolCallContent(path=path, old_text=None if old_range == "-0,0" else old, new_text=new)


def _absolute(path: str, folder: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path) if path.startswith("~/") else path))
