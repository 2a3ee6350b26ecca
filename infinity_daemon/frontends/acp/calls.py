"""Tool calls and their results as an editor draws them: titles, kinds, places and diffs."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from acp import schema

from infinity_daemon.client.types import Call, Message
from infinity_daemon.content.plain_text import fenced

TITLE_CHARACTERS = 200
Content = (
    schema.ContentToolCallContent
    | schema.FileEditToolCallContent
    | schema.TerminalToolCallContent
    | schema.ToolCallContentSession
)


class _Appearance(NamedTuple):
    kind: schema.ToolKind
    title_start: str
    title_argument: str
    """The argument whose value completes the title."""


APPEARANCES = {
    "read_file": _Appearance("read", "Read", "path"),
    "write_file": _Appearance("edit", "Write", "path"),
    "edit_file": _Appearance("edit", "Edit", "path"),
    "list_files": _Appearance("search", "List", "path"),
    "grep": _Appearance("search", "Search for", "pattern"),
    "run_command": _Appearance("execute", "", "command"),
    "spawn_thread": _Appearance("think", "Start a thread:", "instructions"),
}


def as_title(text: str) -> str:
    """Return text as one line that is short enough for a title."""
    line = " ".join(text.split())
    if len(line) <= TITLE_CHARACTERS:
        return line
    return f"{line[: TITLE_CHARACTERS - 1]}…"


def call_start(call: Call, folder: str) -> schema.ToolCallStart:
    """Return the update that makes the editor draw a call."""
    name = call["name"]
    arguments = call["arguments"]
    appearance = APPEARANCES.get(name, _Appearance("other", name, ""))
    title = name
    if appearance.title_argument in arguments:
        title = f"{appearance.title_start} {arguments[appearance.title_argument]}"
    locations = None
    if appearance.kind in ("read", "edit"):
        locations = _locations_in(arguments, folder)
    return schema.ToolCallStart(
        tool_call_id=call["id"],
        title=as_title(title) or name,
        kind=appearance.kind,
        status="pending",
        locations=locations,
        raw_input=arguments,
    )


def _locations_in(arguments: dict[str, Any], folder: str) -> list[schema.ToolCallLocation] | None:
    """Return the place in a file that a call is about. Its arguments are as the model gave them, unchecked."""
    path = arguments.get("path")
    if not isinstance(path, str):
        return None
    line = arguments.get("offset")
    if not (isinstance(line, int) and 0 < line < 2**31):
        line = None
    return [schema.ToolCallLocation(path=_absolute(path, folder), line=line)]


def result_fields(message: Message, folder: str) -> dict[str, Any]:
    """Return the fields that a result or an event adds to its call."""
    content = _displayed(message, folder) or plain_text(message["text"])
    content += [schema.ContentToolCallContent(content=image) for image in images_of(message)]
    status = "failed" if message.get("error") else "completed"
    return {"status": status, "content": content}


def images_of(message: Message) -> list[schema.ImageContentBlock]:
    """Return those of a message's images whose data has been fetched."""
    fetched = [image for image in message.get("images", ()) if "data" in image]
    return [schema.ImageContentBlock(data=image["data"], mime_type=image["media_type"]) for image in fetched]


def plain_text(text: str) -> list[Content]:
    """Return a tool's text as content. It is fenced, since editors draw text as Markdown."""
    if not text.strip():
        return []
    return [schema.ContentToolCallContent(content=schema.TextContentBlock(text=fenced(text)))]


def _displayed(message: Message, folder: str) -> list[Content]:
    """Return the first `display` segment that an editor can draw. Tools may send anything there."""
    for segment in message.get("display", ()):
        match segment:
            case {"type": "text", "content": str(text)}:
                return plain_text(text)
            case {"type": "diff", "content": {"path": str(path), "patch": str(patch)}}:
                return [*_diffs(_absolute(path, folder), patch)] or plain_text(patch)
    return []


def _diffs(path: str, patch: str) -> Iterator[schema.FileEditToolCallContent]:
    """Yield a diff for each hunk. The protocol wants the text before and after, which a patch has only for those."""
    pieces = re.split(r"^@@ (\S+).*\n", patch, flags=re.MULTILINE)
    old_ranges = pieces[1::2]
    hunks = pieces[2::2]
    for old_range, hunk in zip(old_ranges, hunks, strict=True):
        lines: list[str] = []
        for line in re.findall(r".*\n|.+", hunk):
            if line.startswith("\\") and lines:  # "\ No newline at end of file"
                lines[-1] = lines[-1].removesuffix("\n")
            else:
                lines.append(line)
        old_text = "".join(line[1:] for line in lines if line.startswith((" ", "-")))
        new_text = "".join(line[1:] for line in lines if line.startswith((" ", "+")))
        is_new_file = old_range == "-0,0"
        yield schema.FileEditToolCallContent(path=path, old_text=None if is_new_file else old_text, new_text=new_text)


def _absolute(path: str, folder: str) -> str:
    if path.startswith("~/"):
        path = os.path.expanduser(path)
    return os.path.normpath(os.path.join(folder, path))
